import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import needs, small_onnx
from support.graphs import Built, assert_close, weights

import planish
from planish import PlanishError
from planish import operators as ops
from planish.targets.cuda import Cuda, compiler, driver
from planish.targets.cuda.arrays import tensor_in


def compiled(function=lambda x: x * 2 + 1, type="f32[A,B]"):
    return planish.compile(Built(function, [type]), target="cuda")


def matrix(rows=3, columns=5):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


class Foreign:
    """Another library's view of an array in the model's device memory. NumPy writes its DLPack description."""

    def __init__(self, model, array, view=lambda x: x, device=0):
        address = int(model._cuMemAlloc(array.nbytes))
        block = model.memory[address][0]
        self.array = block[address - block.ctypes.data :][: array.nbytes].view(array.dtype).reshape(array.shape)
        self.array[...] = array
        self.view, self.device = view, device

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        assert stream == 1
        capsule = self.view(self.array).__dlpack__()
        tensor_in(capsule).device_type, tensor_in(capsule).device_id = 2, self.device
        return capsule


def test_a_run_is_one_graph_and_weights_stay_resident(model):
    program = planish.compile(small_onnx.two_layers(), target="cuda")
    reference = planish.compile(small_onnx.two_layers(), target="reference")
    program(**small_onnx.rows(16))
    for rows, updates in [(16, 0), (9, 2), (9, 0), (16, 2)]:
        model.calls.clear()
        x = small_onnx.rows(rows)["x"] + rows + updates
        assert_close(program(x), reference(x))
        work = {name: count for name, count in model.calls.items() if not name.startswith("cuCtx")}
        changes = {"cuGraphExecKernelNodeSetParams": updates} if updates else {}
        assert work == {"cuMemcpyHtoD": 1, "cuGraphLaunch": 1, "cuMemcpyDtoH": 1} | changes


def test_a_loop_and_a_branch_are_decided_on_the_device(model):
    def halve(x):
        def step(state):
            count, y = state
            return count + 1, planish.cond(count < 2, lambda y: y / 4, lambda y: y / 2, y)

        return planish.while_loop(lambda state: planish.ops.max(state[1]) > 1, step, (np.int32(0), x))

    program = planish.compile(halve, inputs={"x": "f32[N]"}, target="cuda")
    count, y = program(np.float32([3, 256]))
    assert (count, y.tolist()) == (6, [3 / 256, 1])
    assert model.calls["cuGraphLaunch"] <= 2


def test_outputs_stay_on_the_device_and_feed_back(gpu):
    program = compiled()
    first = program.run({"x0": matrix()}, on_device=True)["y0"]
    second = program.run({"x0": first}, on_device=True)["y0"]
    program(matrix() + 5)
    np.testing.assert_array_equal(first, matrix() * 2 + 1)
    np.testing.assert_array_equal(second, matrix() * 4 + 3)


def test_dlpack_copies_nothing(model):
    program, given = compiled(), Foreign(model, matrix())
    result = program.run({"x0": given}, on_device=True)["y0"]
    assert not [name for name in model.calls if name.startswith("cuMemcpy")]
    capsule, address = result.__dlpack__(), result.buffer.address
    assert (tensor_in(capsule).device_type, tensor_in(capsule).data) == (2, address)
    del result
    program.run({"x0": matrix() * 7}, on_device=True)  # which must not reuse the memory that the capsule holds
    tensor_in(capsule).device_type = 1  # the model's device memory is the host's, so PyTorch can read it
    np.testing.assert_array_equal(needs.module("torch").from_dlpack(capsule).numpy(), matrix() * 2 + 1)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (matrix(), {"view": np.transpose}, "must be contiguous"),
        (matrix(), {"device": 1}, "is on GPU 1"),
        (matrix().astype(np.int32), {}, "its elements are int32"),
        (matrix().ravel(), {}, "has rank 1"),
    ],
)
def test_unfit_device_inputs_are_refused(array, options, message, model):
    with pytest.raises(PlanishError, match=f"'x0'.*{message}"):
        compiled().run({"x0": Foreign(model, array, **options)})


def test_a_bad_index_is_an_error_and_the_program_goes_on(gpu):
    program = compiled(lambda i: ops.gather(weights(5, 3), [i]), "i64[N]")
    good = program(np.array([4, -1]))
    with pytest.raises(PlanishError, match="index 7 is out of range"):
        program(np.array([1, 7]))
    np.testing.assert_array_equal(program(np.array([4, -1])), good)


def test_a_profile_times_each_launch_with_events(gpu):
    profile = planish.compile(small_onnx.two_layers(), target="cuda").profile(small_onnx.rows()).to_dict()
    assert [launch["ms"] > 0 for launch in profile["launches"] if launch["calls"]] == [True, True]


def test_threads_share_a_program(gpu):
    program = compiled()
    with ThreadPoolExecutor(3) as pool:
        for rows, result in enumerate(pool.map(lambda rows: program(matrix(rows)), range(9))):
            np.testing.assert_array_equal(result, matrix(rows) * 2 + 1)


def test_a_dropped_program_gives_everything_back(model):
    program = compiled()
    program.profile({"x0": matrix()})
    del program
    gc.collect()
    with driver.current_gpu().current():
        assert [kind for kind, _ in model.objects.values() if kind != "CUfunction"] == ["CUcontext"]
    assert sorted(address for _, address in driver.current_gpu().idle) == sorted(model.memory)


def test_memory_that_runs_out(model):
    model.capacity, program = 300_000, compiled()
    for rows in (100, 110, 120):  # only after the blocks of the smaller sizes are freed
        program(matrix(rows, 200))
    with pytest.raises(PlanishError, match="cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY"):
        program(matrix(1000, 200))
    np.testing.assert_array_equal(program(matrix()), matrix() * 2 + 1)


@pytest.mark.parametrize("call", ["cuModuleLoadDataEx", "cuGraphInstantiate", "cuGraphLaunch", "cuMemcpyDtoH"])
def test_driver_errors_are_planish_errors(call, model):
    program, model.failures[call] = compiled(), "UNKNOWN"
    with pytest.raises(PlanishError, match=f"{call} failed with CUDA_ERROR_UNKNOWN"):
        program(matrix())
    assert model._contexts == []
    model.failures.clear()
    np.testing.assert_array_equal(program(matrix()), matrix() * 2 + 1)


def test_ptx_that_the_driver_refuses_shows_its_log(model):
    model.compiler_error = b"ptxas application ptx input, line 9; fatal: Parsing error"
    with pytest.raises(PlanishError, match=r"INVALID_PTX\nptxas .* line 9; fatal: Parsing error$"):
        compiled()(matrix())


def test_a_device_input_of_2_gib_is_refused(model):
    def huge(array):
        return np.lib.stride_tricks.as_strided(array, (1 << 15, 1 << 14), (4 << 14, 4))

    with pytest.raises(PlanishError, match="'x0' has 2,048 MiB"):
        compiled().run({"x0": Foreign(model, matrix(), huge)})


def test_a_kernel_with_too_many_parameters_is_refused(monkeypatch):
    ptx = compiled().whole().executable.artifact.graph.kernels[0].code
    size = 0
    for bits in re.findall(r"^\s*\.param \.[ub](\d+)", ptx, re.M):
        size += -size % (int(bits) // 8) + int(bits) // 8
    monkeypatch.setattr(compiler, "_MOST_PARAMETER_BYTES", size - 1)
    with pytest.raises(PlanishError, match=f"its kernel has {size} bytes of parameters"):
        compiled()


def test_what_is_missing_is_named(model):
    model.failures["cuInit"] = "NO_DEVICE"
    assert "no GPU is visible" in Cuda().status()
    model.failures.clear()
    model.version = 11040
    assert "is for CUDA 11.4, and the cuda target needs 12.0" in Cuda().status()
    model.version, model.capability = 12000, (7, 5)
    assert "needs sm_80" in Cuda().status()
    model.capability = (9, 0)
    assert Cuda().status() == "ready: Host model, sm_90 (this target has not yet run on hardware)"


def test_without_a_driver(monkeypatch):
    def no_library(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    monkeypatch.setattr(needs.module("cuda.bindings.driver"), "cuInit", no_library)
    monkeypatch.setattr(driver, "_gpu", None)
    assert "driver (libcuda) is not installed" in Cuda().status()
    with pytest.raises(PlanishError, match="libcuda"):
        compiled()(matrix())
