"""Arrays that stay on the device, the report, the profile, and devices that fail."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import needs, small_onnx
from support.graphs import Built, assert_close

import planish
from planish import operators as ops
from planish.targets.webgpu import WebGpu, adapter
from planish.targets.webgpu.queue import WgpuQueue

ONES = np.ones(5, np.float32)


@pytest.fixture
def double(gpu):
    return planish.compile(Built(lambda x: x * 2, ["f32[N]"]), target="webgpu")


def test_outputs_stay_on_the_device_until_they_are_wanted(double, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(WgpuQueue, "read", None)
        first = double.run({"x0": ONES}, on_device=True)["y0"]
        second = double.run({"x0": first}, on_device=True)["y0"]
    assert [np.asarray(x).tolist() for x in (first, second, double(second))] == [[2] * 5, [4] * 5, [8] * 5]
    with pytest.raises(planish.PlanishError, match="must be i32"):
        planish.compile(Built(lambda x: x + 1, ["i32[N]"]), target="webgpu")(first)


def test_weights_are_uploaded_once(gpu, monkeypatch):
    program = planish.compile(small_onnx.two_layers(), target="webgpu")
    first, sizes, write = program(**small_onnx.rows(4)), [], WgpuQueue.write
    monkeypatch.setattr(WgpuQueue, "write", lambda self, to, data: (sizes.append(data.nbytes), write(self, to, data)))
    assert_close(program(**small_onnx.rows(4)), first, 0)
    assert sum(sizes) < 64 * 32 * 4


def test_threads_share_a_program(double):
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: double(np.ones(n, np.float32)).sum(), range(0, 4000, 200))
    assert list(sums) == list(range(0, 8000, 400))


def test_a_solve_is_traced_down_to_its_commands_and_profiled(gpu):
    sparse = needs.module("scipy.sparse")
    matrix, b = sparse.diags_array([-1, 3, -1], offsets=[-1, 0, 1], shape=(40, 40), dtype=np.float32), np.ones(40, "f")
    program = planish.jit(lambda b: planish.sparse.pcg(matrix, b), target="webgpu").compile(b)
    profile = program.profile({"b": b}).to_dict()
    for part in ("SpMV", "dot", "update"):
        ids = {o["id"] for o in profile["operations"] if {"PCG", "iteration", part} <= set(o["path"])}
        launches = [x for x in profile["launches"] if ids & set(x["operations"]) and x["kind"] not in ("gate", "copy")]
        assert launches
        for launch in launches:
            assert launch["condition"] and launch["geometry"]["dispatch"] == "indirect"
            assert launch["ms"] > 0 and launch["calls"] == program(b).iterations
    assert {(t["kind"], t["what"]) for t in profile["transfers"]} >= {("upload", "b"), ("read-back", "x")}
    assert "@workgroup_size" in program.report.code(launch["id"])


def test_no_adapter_says_how_to_get_one(double, monkeypatch):
    monkeypatch.setattr(adapter, "_current", None)
    monkeypatch.setenv(adapter.ADAPTER_VARIABLE, "abacus")
    with pytest.raises(planish.PlanishError, match="but the adapters are"):
        double(ONES)
    monkeypatch.setattr(needs.module("wgpu").gpu, "enumerate_adapters_sync", list)
    with pytest.raises(planish.PlanishError, match="mesa-vulkan-drivers"):
        double(ONES)
    assert not WebGpu().status().startswith("ready")


def test_a_lost_device_is_an_error_and_is_opened_again(double, gpu):
    kept = double.run({"x0": ONES}, on_device=True)["y0"]
    gpu.device.destroy()
    with pytest.raises(planish.PlanishError, match="was lost"):
        double(ONES)
    assert double(ONES).tolist() == [2] * 5
    with pytest.raises(planish.PlanishError, match="lost"):
        double(kept)


def test_a_failed_allocation_is_an_error(gpu, monkeypatch):
    program = planish.compile(Built(lambda n: ops.iota(ops.read_shape(n)[0]), ["i64[1]"]), target="webgpu")
    with pytest.raises(planish.PlanishError, match=r"Test 'body': needs 8,192 MiB"):
        program([1 << 30])

    def exhausted(**arguments):
        raise gpu.wgpu.GPUOutOfMemoryError("Not enough memory left")

    with monkeypatch.context() as patch:
        patch.setattr(gpu.device, "create_buffer", exhausted)
        with pytest.raises(planish.PlanishError, match="run out of memory"):
            program([1000])
    assert program([3]).tolist() == [0, 1, 2]


def test_each_stage_prints(tmp_path, cli):
    path = tmp_path / "model.onnx"
    path.write_bytes(small_onnx.two_layers().SerializeToString())
    for stage, part in [("kernels", "barrier"), ("commands", "contraction_"), ("wgsl", "@compute")]:
        assert part in cli("explain", path, "--target", "webgpu", "--stage", stage).out
