"""Random PyTorch programs with views, writes in place, graph breaks and sizes of 0 and 1, against eager.

    PYTHONPATH=tests python -m support.torch_fuzzer --seeds 200 [--first 0] [--route backend|module]

All values are small whole numbers, so every result must be exact. A failure prints the program as Python.
"""

import argparse
import linecache
import logging
import random
import warnings
from collections import Counter

import planish
from planish.frontends.torch.backend import backend
from support.torch_peer import Calls, torch

ROWS = (5, 1, 0, 2, 7)
COLUMNS = 4

# {a} and {b} are tensors, {d} is an axis of {a}, and {k} is from 0 to 2. What eager refuses is drawn again.
COMPUTED = [
    "{a} + {b}",
    "{a} * 2 - {k}",
    "-{a}",
    "{a}.clone()",
    "{a}.sum({d})",
    "{a}.sum({d}, keepdim=True) + {a}",
    "{a}.cumsum({d})",
    "{a}.flip({d})",
    "{a}.roll({k}, {d})",
    "{a}.tril({k} - 1)",
    "torch.maximum({a}, {b})",
    "torch.where({a} > {k}, {a}, {b})",
    "torch.cat([{a}, {b}], {d})",
    "({a}.clamp(-9, 9) @ {b}.clamp(-9, 9).transpose(0, -1))",
    "torch.nn.functional.pad({a}, ({k}, 1))",
    "{a} * {a}.shape[{d}]",
    "{a} + max({a}.shape[{d}], {k}) - min({a}.shape[{d}], 2)",
    "{a} + 1 if {a}.shape[{d}] == {k} else {a} - 1",
    "{a} * 2 if {a}.shape[{d}] > {k} else -{a}",
    "{a} + 3 if {a}.numel() else {b} + 1",
]
VIEWS = [
    "{a}[{k}:]",
    "{a}[:{k}]",
    "{a}[:-1]",
    "{a}[..., {k}::2]",
    "{a}.select({d}, {k})",
    "{a}.select({d}, -1)",
    "{a}.transpose(0, -1)",
    "{a}.unsqueeze({d})",
    "{a}.squeeze()",
    "{a}.squeeze({d})",
    "{a}.view(-1)",
    "{a}.detach()",
    "{a}.diagonal({k} - 1)",
    "{a}.chunk(2, {d})[-1]",
    "{a}.split(2, {d})[0]",
    "{a}.unfold({d}, 2, {k} + 1)",
    "{a}.expand(2, *{a}.shape)",
    "{a}.as_strided((2, 2), (1, 2))",
    "{a}.as_strided((2,), (3,), {k})",
]
WRITES = [
    "{a}.add_({k} + 1)",
    "{a}.mul_(-2)",
    "{a}.sub_({b}.clone())",
    "{a}.copy_({b}.clone())",
    "{a}.fill_({k})",
    "{a}.relu_()",
    "{a}.masked_fill_({a} > {k}, -1)",
    "{a}[{k}] = 7",
    "{a}[..., {k}:] += 1",
    "{a}[{a} < 0] = {k}",
]


def arguments(rows, arrangement):
    """Two tensors of [rows, 4], after the memory that they are views of."""
    memory = (torch.arange(2 * (rows + 2) * COLUMNS) * 7 % 11 - 5.0).view(2, rows + 2, COLUMNS).clone()
    x, y = {
        "apart": lambda: (memory[0, :rows].clone(), memory[1, :rows].clone()),
        "slices": lambda: (memory[0, 1:-1], memory[1, 2:]),
        "overlapping": lambda: (memory[0, 1:-1], memory[0, 2:]),
        "transposed": lambda: (memory[0, :rows].t().contiguous().t(), memory[1, :rows].clone()),
    }[arrangement]()
    return memory, x, y


def draw_source(generator):
    """Each line is run as it is drawn, so the program is valid for the first of ROWS."""
    values = dict(zip("xy", arguments(ROWS[0], "apart")[1:]))
    lines = []
    length = generator.randint(4, 11)
    while len(lines) < length:
        kind = generator.choices([COMPUTED, VIEWS, WRITES, ["torch._dynamo.graph_break()"]], [6, 8, 6, 3])[0]
        a, b = generator.choices(list(values), range(1, len(values) + 1), k=2)
        axis = generator.randrange(max(values[a].ndim, 1))
        line = generator.choice(kind).format(a=a, b=b, d=axis, k=generator.randrange(3))
        if kind is WRITES and overlaps_itself(values[a]):
            continue
        line = f"v{len(values)} = {line}" if kind in (COMPUTED, VIEWS) else line
        try:
            exec(line, {"torch": torch}, values)
        except (RuntimeError, IndexError):
            continue
        lines.append(line)
    results = generator.sample(list(values), min(3, len(values)))
    return "\n    ".join(["def program(x, y):", *lines, f"return {', '.join(results)}"]) + "\n"


def overlaps_itself(x):
    """Eager's result of a write to all of such a view depends on the order of its loops."""
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return places.unique().numel() < x.numel()


def function_of(source, name):
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = {"torch": torch, "__name__": "fuzzed"}
    exec(compile(source, name, "exec"), namespace)
    return namespace["program"]


def observed(function, rows, arrangement, *, with_aliasing):
    """The results and the arguments' memory, and then the same after a write through each result."""
    memory, x, y = arguments(rows, arrangement)
    results = function(x, y)
    seen = [each.clone() for each in (*results, memory, x, y)]
    for result in results if with_aliasing else ():
        if result.numel():
            result[(0,) * result.ndim] += 100
        seen += [each.clone() for each in (*results, memory, x, y)]
    return seen


def check(seed, route):
    """Raises if a number is wrong or the compiler crashes. Returns how each call ended."""
    generator = random.Random(seed)
    source = draw_source(generator)
    eager = function_of(source, f"<seed {seed}>")
    calls = [(ROWS[0], "apart")]
    for rows in generator.sample([ROWS[0], *ROWS], 4):
        calls.append((rows, generator.choice(["apart", "apart", "slices", "overlapping", "transposed"])))
    torch.compiler.reset()
    compiled = None
    outcomes = Counter()
    for rows, arrangement in calls:
        try:
            want = observed(eager, rows, arrangement, with_aliasing=route == "backend")
        except (RuntimeError, IndexError):
            continue
        try:
            if compiled is None and route == "backend":
                dynamic = generator.choice([None, True, False])
                compiled = torch.compile(eager, backend=backend, dynamic=dynamic, options={"threads": 1})
            elif compiled is None:
                compiled = planish.compile(Calls(eager), inputs=[f"f32[N,{COLUMNS}]"] * 2, threads=1)
            got = observed(compiled, rows, arrangement, with_aliasing=route == "backend")
            torch.testing.assert_close(got, want, rtol=0, atol=0)
            outcomes["equal"] += 1
        except Exception as error:
            cause = getattr(error, "inner_exception", error)
            # PyTorch itself refuses some writes through as_strided, for every backend.
            if not isinstance(cause, planish.PlanishError) and "banned in compile" not in str(cause):
                raise AssertionError(f"seed {seed}, {route}, {rows} rows, {arrangement}: {error}\n{source}") from error
            outcomes[f"refused: {str(cause).splitlines()[0]}"] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--route", choices=["backend", "module"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    totals = Counter()
    for seed in range(options.first, options.first + options.seeds):
        for route in [options.route] if options.route else ["backend", "module"]:
            try:
                outcomes = check(seed, route)
            except AssertionError as error:
                print(error, flush=True)
                outcomes = Counter(["failed"])
            for outcome, count in outcomes.items():
                totals[outcome.partition(":")[0]] += count
                if outcome.startswith("refused"):
                    print(f"seed {seed}, {route}: {outcome}", flush=True)
    print(", ".join(f"{totals[kind]} {kind}" for kind in ("equal", "refused", "failed")))
    return bool(totals["failed"])


if __name__ == "__main__":
    raise SystemExit(main())
