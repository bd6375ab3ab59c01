"""Builds a model straight from the op table, and compares what it compiles to with the interpreter."""

import numpy as np

import planish
from planish import operators as ops
from planish.frontends.request import Frontend
from planish.ir.declared import Declared
from planish.ir.graph import Value


class Built(Frontend):
    """A function of values, whose arguments have these types."""

    name = "test"

    def __init__(self, function, types):
        self.function, self.types = function, {f"x{i}": Declared.parse(text) for i, text in enumerate(types)}

    def build(self, request):
        with ops.building(request.new_graph(self.name)) as graph:
            inputs = request.add_inputs(self.types)
            with ops.source_operation("body", "Test"):
                results = self.function(*inputs.values())
                for number, value in enumerate([results] if isinstance(results, Value) else results):
                    graph.add_output(f"y{number}", value)
        return graph


def weights(*shape, dtype=np.float32, seed=1):
    return ops.constant(random_array(np.random.default_rng(seed), shape, np.dtype(dtype)))


def random_array(rng, shape, dtype):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(max(limits.min, -128), min(limits.max, 255), shape, dtype, endpoint=True))
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def random_feeds(program, sizes, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: random_array(rng, tuple(sizes.get(n, n) for n in type.shape), type.dtype.numpy)
        for name, type in program.inputs.items()
    }


def assert_close(got, want, tolerance=2e-5):
    """Exact for integers. For floats the error is measured against the largest finite value, as sums cancel."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
        return
    tolerance = {"float16": 2e-3, "bfloat16": 2e-2, "float64": 1e-12}.get(want.dtype.name, tolerance)
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want[np.isfinite(want)]).max(initial=1e-30))


def check(function, *types, sizes=({},), **options):
    """Compiles once, runs at each of `sizes`, and returns the program."""
    model = Built(function, types)
    program = planish.compile(model, **{"threads": 2} | options)
    reference = planish.compile(model, target="reference")
    for each in sizes:
        feeds = random_feeds(program, each)
        for got, want in zip(program.run(feeds).values(), reference.run(feeds).values(), strict=True):
            assert_close(got, want)
    return program


def launches(program):
    return [launch["kind"] for launch in program.report.to_dict()["launches"]]


def choices(program):
    return [decision["choice"] for decision in program.report.to_dict()["decisions"]]
