import numpy as np
import pytest
from support.graphs import Built, check, weights
from support.text_onnx import parsed, saved

import planish
from planish import operators as ops
from planish.base.errors import InputError
from planish.runtime.cpu.stored import artifact_of
from planish.system import HOST
from planish.targets.cpu.machine import generator


def kernels(program):
    return [launch["kernel"] for launch in program.report.to_dict()["launches"]]


def test_kernels_that_differ_only_in_their_sizes_share_code():
    def model(x, y):
        return ops.elementwise("exp", x), ops.elementwise("exp", y)

    program = check(model, "f32[A,B]", "f32[C,D]", sizes=[{"A": 3, "B": 70, "C": 40, "D": 5}])
    assert kernels(program) == ["planish_kernel_0"] * 2


def test_shared_code_blames_its_own_operation():
    def model(x, i, y, j):
        for name, data, places in (("first", x, i), ("second", y, j)):
            with ops.source_operation(name, "Gather"):
                yield ops.gather(data, [places])

    program = planish.compile(Built(lambda *x: list(model(*x)), ["f32[A]", "i64[B]", "f32[C]", "i64[D]"]))
    assert len(set(kernels(program))) == 1
    assert [y.tolist() for y in program([1, 2], [1], [3, 4, 5], [2, 0])] == [[2], [5, 3]]
    with pytest.raises(InputError, match="second"):
        program([1, 2], [1], [3, 4, 5], [3])


def test_the_code_is_the_same_on_any_number_of_threads(monkeypatch):
    def model(x):
        for features in range(3, 12):
            x = ops.softmax(ops.matmul(x, weights(x.shape[1], 8 * features)))
        return x

    def objects(cores):
        monkeypatch.setattr(type(HOST), "cores", lambda _: cores)
        program = planish.compile(Built(model, ["f32[N,8]"]))
        compiled, _ = program.compiled_for({"x0": np.zeros((1, 8), np.float32)})
        return artifact_of(compiled).objects

    monkeypatch.setattr(generator, "_LINES_AT_ONCE", 1)
    alone = objects(1)
    assert len(alone) > 8
    assert objects(4) == alone


def test_a_compile_for_the_host_leaves_the_code_of_other_targets_alone(python, tmp_path):
    """LLVM's options hold for the whole process."""
    code = """if True:
        import sys, planish
        from planish.targets.cpu.device.device import Device

        emit = Device.object_from_text
        Device.object_from_text = lambda *arguments: print((code := emit(*arguments)).hex()) or code
        for target in ("cortex-m", "hexagon", "cpu", "cortex-m", "hexagon"):
            planish.compile(sys.argv[1], target=target, inputs={"x": "f32[5,64]"}, cache=False)
    """
    model = parsed("g (float[N,64] x) => (float[N,64] y) { e = Exp(x)  y = Mul(e, x) }")
    objects = python("-c", code, saved(model, tmp_path / "m.onnx")).split()
    half = len(objects) // 2
    assert half >= 2 and objects[:half] == objects[half:]
