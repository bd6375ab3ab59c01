"""Python's own loops, which are kept where that cannot be told from unrolling them, and `fori_loop` and `scan`."""

import itertools

import numpy as np
import pytest

import planish

N = 150


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def check(function, *arguments, **options):
    """Compares results and arguments with NumPy's. Gives the number of loops that were kept."""
    ours, theirs = ([x.copy() for x in arguments] for _ in range(2))
    jitted = planish.jit(function, **options)
    for got, want in zip([jitted(*ours), *ours], [function(*theirs), *theirs]):
        np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12)
        assert np.shape(got) == np.shape(want)
    operations = jitted.compile(*arguments).report.to_dict()["operations"]
    return sum(operation["kind"] == "for" for operation in operations)


def forward_substitution(a, b):
    x = np.zeros(len(b))
    for i in range(len(b)):
        total = 0
        for j in range(i):
            total += a[i, j] * x[j]
        x[i] = (b[i] - total) / (a[i, i] + 50)
    return x


def smooth(u, v):
    v[1:-1] = (u[:-2] + u[2:]) / 2


def time_steps(a, b):
    row = a[0]
    for t in range(N):
        before = b.copy()
        smooth(b, row)
        b[1:] += b[:-1] / (t + 900)
        b[::-2] -= before[::2] * 1e-3
    return before + row + t


def recurrence(a, b):
    scale = 1.0
    state = b[:8]
    for i in range(N - 1, 0, -3):
        scale *= 1 - 1e-2 * b[i]
        state = np.tanh(state * scale + a[i, :8]) + max(b[i], 0.0)
        a[: min(i, 5), i] = state[: min(i, 5)]
    return state


def swaps_rows(a, b):
    for i in range(N - 1):
        old = a[i].copy()
        a[i] = a[i + 1]
        a[i + 1] = old + a[:, i]
    return a.sum()


def iterates(a, b):
    for i in range(3, N):
        b = b / 2 + a[i]
    return b * i


@pytest.mark.parametrize("function", [forward_substitution, time_steps, recurrence, swaps_rows, iterates])
def test_a_long_loop_is_kept(function):
    assert check(function, normal(N, N), normal(N))


def appends(x):
    found = []
    for i in range(N):
        found.append(x[i] * 2)
    return np.stack(found)


def counts_in_python(x):
    seed = 1
    for _ in range(N):
        seed = seed * 6364136223846793005 % (2**61 - 1)
        x[0] += seed % 7
    return x


def doubles_past_64_bits(x):
    for i in range(N):
        x[i] /= float(2**i)
    return x


def shifts_past_64_bits(x):
    for i in range(N):
        x[i] += (1 << i) % 1000
    return x


def draws(x):
    generator = np.random.default_rng(0)
    for i in range(N):
        x[i] += generator.normal()
    return x


def consumes_an_iterator(x):
    numbers = itertools.count()
    for i in range(N):
        for _, n in zip((0,), numbers):
            x[i] += n
    return x


def looks_its_counter_up(x):
    special = {"77": 0, 99: 0}
    for i in range(N):
        x[i] += (i in special) + 2 * (f"{i}" in special)
    return x


def changes_a_weight(x):
    w = np.arange(2.0)
    for i in range(N):
        np.add(w, 1, out=w)
        x[i] *= w[0]
    return x


def calls_a_counter(x):
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    for i in range(N):
        x[i] += count()
    return x


def swaps_names(x):
    a, b = x, x * 2
    for _ in range(N + 1):
        a[0] += b[1] / N
        a, b = b, a
    return a


def keeps_a_view(x):
    part = x[:2]
    for i in range(N - 2):
        x[i] += part[0] / 2
        part = x[i : i + 2]
    part[1] = 0
    return x


def closes_over_its_counter(x):
    def current():
        return x[i]

    for i in range(N):
        x[i] = current() * 2
    return x


def branches_on_its_counter(x):
    for i in range(N):
        if i % 3 == 0:
            x[i] = x[i] * 2 + 1
    return x


@pytest.mark.parametrize(
    "function",
    [
        appends,
        counts_in_python,
        doubles_past_64_bits,
        shifts_past_64_bits,
        draws,
        consumes_an_iterator,
        looks_its_counter_up,
        changes_a_weight,
        calls_a_counter,
        swaps_names,
        keeps_a_view,
        closes_over_its_counter,
        branches_on_its_counter,
    ],
)
def test_a_loop_that_python_could_tell_from_a_kept_one_is_unrolled(function, monkeypatch):
    # The interpreter compiles hundreds of unrolled trips much sooner.
    monkeypatch.setattr("planish.targets.reference.Reference.updates_in_place", True)
    assert not check(function, normal(N), target="reference")


def counts_with_a_ufunc(x):
    counts = np.zeros(N)
    for i in range(N):
        np.add.at(counts, [0, 1], 1)
        x[i] *= 2
    return x + counts


def wraps_around(x):
    for i in range(N):
        x[i] += i * np.uint8(3)
    return x


def rounds_its_counter(x):
    for i in range(N):
        x[i] += (round(i / 3) + 2**60) % 7
    return x


def adds_truth_values(x):
    for i in range(N):
        x[i] *= (i / 2 > 5) + (i / 2 > 50)
    return x


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("function", [counts_with_a_ufunc, wraps_around, rounds_its_counter, adds_truth_values])
def test_what_a_kept_loop_would_compute_otherwise_is_unrolled(function, monkeypatch):
    monkeypatch.setattr("planish.targets.reference.Reference.updates_in_place", True)
    assert not check(function, normal(N), target="reference")


def test_max_and_min_give_a_python_integer_that_the_other_operand_cannot_hold():
    def function(x, narrow):
        for i in range(N):
            x[i] += max(narrow[i], 3 * i)
        return x + min(narrow[0], -1)

    assert check(function, normal(N), np.full(N, 100, np.uint8))


def test_filling_one_array_leaves_the_others_readable_by_python():
    def function(x):
        y = np.zeros(3)
        y[0] = x[0]
        return y * np.array([2, 5]).tolist()[1] + np.ones(1).item()

    check(function, normal(2), target="reference")


def test_decorated_functions_and_callable_objects_can_fill_arrays():
    class Twice:
        @staticmethod
        def __call__(x):
            return 2 * x

    @planish.scope("part")
    @np.errstate(all="ignore")
    def function(x):
        y = np.zeros(3)
        y[1] = Twice()(x[0])
        return y

    check(function, normal(2), target="reference")


def test_layers_with_stacked_weights_are_unrolled_so_that_those_can_be_packed():
    def layers(x, w):
        for i in range(N):
            x = np.tanh(x @ w[i])
        return x

    program = planish.compile(layers, inputs={"x": "f64[2,4]"}, weights={"w": normal(N, 4, 4)})
    assert all(operation["kind"] != "for" for operation in program.report.to_dict()["operations"])


def test_a_loop_over_a_symbolic_size_serves_every_size():
    jitted = planish.jit(forward_substitution, inputs={"a": "f64[N,N]", "b": "f64[N]"})
    for n in (9, 1, 0):
        np.testing.assert_allclose(jitted(normal(n, n), normal(n)), forward_substitution(normal(n, n), normal(n)))


@pytest.mark.parametrize("inputs", [None, {"a": "f64[N,2]"}])
def test_a_write_through_a_reshape_inside_a_loop_reaches_the_argument(inputs):
    def function(a):
        for i in range(len(a)):
            a.reshape(-1)[:i] = i
        return a * 2

    assert check(function, normal(N, 2), inputs=inputs)


def test_a_loop_that_must_be_kept_and_cannot_says_why():
    def count(x):
        total = 1
        for _ in range(len(x)):
            total *= 3
        return x * total

    with pytest.raises(planish.PlanishError, match=r"'total' is not an array.*fori_loop"):
        planish.compile(count, inputs={"x": "f32[N]"})


def test_an_array_that_numpy_makes_is_filled_and_keeps_numpys_type():
    def function(x):
        table = np.full((2, 3), 0.1, order="F")
        table.T.reshape(-1)[1:4] = x
        mask = np.zeros(2, bool)
        mask[1] = True
        counts = np.arange(3).copy()
        counts += x > 0
        return table * counts if mask[1] else None

    x = np.float32([1, -2, 3])
    np.testing.assert_array_equal(planish.jit(function)(x), function(x), strict=True)


def test_an_edited_file_is_not_mistaken_for_the_function(tmp_path):
    path = tmp_path / "model.py"
    text = "def f(x):\n    for i in range(3):\n        x = abs(x) + {}\n    return x\n"
    path.write_text(text.format(100))
    names = {}
    exec(compile(text.format(1), str(path), "exec"), names)
    assert planish.jit(names["f"], target="reference")(np.float32(0)) == 3


def test_fori_loop_and_scan_do_the_same_traced_or_not():
    def function(xs, count):
        def step(state, x):
            return {"total": state["total"] + x[0]}, (state["total"] * x[1], None)

        last, (ys, _) = planish.scan(step, {"total": np.zeros(3)}, (xs, xs.sum(1)), reverse=True)
        return planish.fori_loop(1, count, lambda i, s: s * i + ys[i], last["total"]), ys

    jitted = planish.jit(function, inputs={"xs": "f64[T,3]"})
    for length, count in ((5, 4), (1, 1), (0, -2)):
        xs = normal(length, 3)
        sums = np.cumsum(xs[::-1], 0)[::-1] - xs
        for found in (jitted(xs, count), function(xs, count)):
            np.testing.assert_allclose(found[1], sums * xs.sum(1, keepdims=True), atol=1e-12, strict=True)
            want = xs.sum(0)
            for i in range(1, count):
                want = want * i + found[1][i]
            np.testing.assert_allclose(found[0], want)


def test_scan_refuses_unequal_lengths():
    with pytest.raises(planish.PlanishError, match="lengths to scan over are 3 and 4"):
        planish.jit(lambda a, b: planish.scan(lambda s, x: (s, x[0]), 0, (a, b)))(normal(3), normal(4))
