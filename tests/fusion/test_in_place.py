"""Updates that overwrite their operand, and random loops that mix them with reads of old values."""

import random
import runpy

import numpy as np
import pytest

import planish

N = 12


def choices(program):
    return [decision["choice"] for decision in program.report.to_dict()["decisions"]]


def test_a_while_loop_updates_its_state_in_place_and_leaves_the_feed_alone():
    def solve(lower, b):
        def step(state):
            i, x = state
            return i + 1, x.at[i].set((x[i] - lower[i, :i] @ x[:i]) / lower[i, i])

        return planish.while_loop(lambda state: state[0] < len(b), step, (0, b))[1]

    program = planish.compile(solve, inputs={"lower": "f64[N,N]", "b": "f64[N]"})
    assert "updated in place" in choices(program) and "copied, then updated" not in choices(program)
    lower = np.tril(np.random.default_rng(0).random((N, N))) + np.eye(N)
    b = np.ones(N)
    np.testing.assert_allclose(program(lower, b), np.linalg.solve(lower, np.ones(N)))
    np.testing.assert_array_equal(b, 1)


def test_state_that_is_still_needed_is_copied():
    def function(x):
        def step(i, state):
            new, _ = state
            return new.at[i].add(1), new

        doubled = x * 2
        return *planish.fori_loop(0, 3, step, (doubled, doubled)), doubled

    x = np.arange(4.0)
    jitted = planish.jit(function)
    np.testing.assert_array_equal(jitted(x), [2 * x + [1, 1, 1, 0], 2 * x + [1, 1, 0, 0], 2 * x])
    assert "copied, then updated" in choices(jitted.compile(x))


def test_a_write_at_a_traced_position_is_checked():
    def function(x, i):
        x[1:, i] = 7

    jitted = planish.jit(function)
    x = np.zeros((2, 3))
    jitted(x, -3)
    with pytest.raises(planish.PlanishError, match="index 3 is out of range"):
        jitted(x, 3)
    np.testing.assert_array_equal(x, [[0, 0, 0], [7, 0, 0]])


def random_program(generator):
    """Nested loops over two matrices a and b, a vector v and a number s. Each statement keeps them bounded."""

    def position(counters):
        counter = generator.choice(counters)
        return generator.choice(
            [counter, counter, f"{counter} - 1", f"{N - 1} - {counter}", "3", "-1", f"p[{counter}]"]
        )

    def vector(counters, part):
        matrix = generator.choice(["a", "b", "a.T", "old"])
        at = position(counters)
        whole = generator.choice([f"{matrix}[{at}]", f"{matrix}[:, {at}]", f"{matrix}[{at}, ::-1]", "v", "row", "v[p]"])
        return f"{whole}[{part()}]"

    def statement(counters):
        i = generator.choice(counters)
        parts = generator.choice([[":"], [f":{i}", f"{N} - {i}:"], [f"{i}:"], ["1:", ":-1"], ["::2", "1::2", "::-2"]])
        x, y = (vector(counters, lambda: generator.choice(parts)) for _ in range(2))
        matrix = generator.choice("ab")
        at = position(counters)
        part = generator.choice(parts)
        target = generator.choice([f"{matrix}[{at}, {part}]", f"{matrix}[{part}, {at}]", f"v[{part}]", f"row[{part}]"])
        return generator.choice(
            [
                f"{target} = np.sin({x} + {y} * s)",
                f"{target} = {x}.copy()",  # NumPy itself misses some overlaps of a row with a column
                f"{target} *= np.cos({y})",
                f"{matrix}[{at}, {position(counters)}] = np.sin({x} @ {y})",
                f"s = np.cos(s + {matrix}[{at}, {position(counters)}])",
                f"old = {matrix}.copy()",
                f"{matrix}[1:, {i}:] = np.sin({matrix}.T[:-1, {i}:] + old[1:, {i}:])",
                f"v[p[:{i}]] = {matrix}[{at}, :{i}]",
                f"np.maximum.at(v, p // 2, {matrix}[{at}] - 0.5)",
                f"{matrix}[{matrix} > s] *= 0.5",
            ]
        )

    def block(counters):
        indent = "    " * (len(counters) + 1)
        lines = []
        for _ in range(generator.randint(2, 4)):
            if len(counters) < 2 and (not counters or generator.random() < 0.3):
                counter = "ij"[len(counters)]
                bounds = generator.choice([f"{N}", f"{N - 1}, 0, -1", *(f"{i}, {N}, 5" for i in counters), *counters])
                lines += [f"{indent}for {counter} in range({bounds}):", *block([*counters, counter])]
            else:
                lines.append(indent + statement(counters))
        return lines

    start = "import numpy as np\ndef f(a, b, p):\n    v = np.zeros(len(a)); s = a[0, 0]; row = b[2]; old = a * 2"
    return "\n".join([start, *block([]), "    return v, s, old"])


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 14))])
def test_random_loops_do_what_numpy_does(seed, tmp_path, monkeypatch):
    for limit in ("_MOST_UNROLLED", "_MOST_UNROLLED_INSIDE"):
        monkeypatch.setattr(f"planish.frontends.trace.python.rolling.{limit}", 0)
    text = random_program(random.Random(seed))
    (tmp_path / "program.py").write_text(text)
    function = runpy.run_path(tmp_path / "program.py")["f"]
    generator = np.random.default_rng(seed)
    theirs = [*generator.random((2, N, N)), generator.permutation(N)]
    ours = [x.copy() for x in theirs]
    for got, want in zip([*planish.jit(function)(*ours), *ours], [*function(*theirs), *theirs]):
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, err_msg=text)
