"""The Taskflow IR that `--format mlir` writes."""

import re
import subprocess

import numpy as np
import pytest
from support import needs
from support.mlir import EXAMPLES, assert_same, compiled, function, random_feeds, tasks_of
from support.nests import random_nest

import planish
from planish.cgra import TileArray


def written(program, folder):
    program.whole().executable.export("mlir", folder / "mapped.mlir")
    return (folder / "mapped.mlir").read_text()


def assert_is_read_back(program, folder, feeds=None):
    text = written(program, folder)
    again = compiled(text)
    assert (again.inputs, list(again.outputs.items())) == (program.inputs, list(program.outputs.items()))
    feeds = feeds or random_feeds(program)
    assert_same(again.run(feeds), program.run(feeds))
    # LLVM does not know Taskflow, but it can verify all the rest.
    rest = "module {\n" + text[text.index("\n  }\n") + 5 :]
    subprocess.run([needs.program("mlir-opt-19")], input=rest, text=True, check=True, stdout=subprocess.DEVNULL)
    return text


def test_the_mapping_is_written_in_full(tmp_path):
    program = compiled((EXAMPLES / "four_tasks.mlir").read_text(), "cgra")
    text = assert_is_read_back(program, tmp_path)
    assert "No outside tool is known to accept it" in text.splitlines()[0]
    kernels = text.split("neura.kernel")[1:]
    for kernel, task in zip(kernels, tasks_of(program), strict=True):
        assert f"compiled_ii = {task['ii']} : i32" in kernel
        slots = []
        for location in re.findall(r"\{id = [^}]*\}", kernel):
            fields = dict(re.findall(r'(\w+) = "?(\w+)', location))
            time = int(fields["time_step"])
            assert divmod(time, task["ii"]) == (int(fields["invalid_iterations"]), int(fields["index_per_ii"]))
            if fields["resource"] == "tile":
                slots.append((fields["x"], fields["y"], fields["index_per_ii"]))
        assert len(slots) == len(set(slots)) >= 3
        assert all("mapping_locs" in line for line in kernel.splitlines() if "neura.data_mov" in line)


def test_a_writer_waits_for_the_reader_before_it(tmp_path):
    body = "linalg.copy ins(%A : $A) outs(%B : $B)\nlinalg.copy ins(%C : $C) outs(%A : $A)"
    text = written(compiled(function("A 4xi32, B 4xi32, C 4xi32", body), "cgra"), tmp_path)
    (read, _), _ = (names.split(", ") for names in re.findall(r"(%.*) = taskflow.task", text))
    assert f"will_writes({read} : " in text
    assert text.count("done_reads") == 1


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 24))])
def test_any_control_flow_is_read_back(seed, tmp_path):
    assert_is_read_back(compiled(random_nest(seed), "cgra"), tmp_path)


def test_another_front_end_keeps_its_names_types_and_weights(tmp_path):
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("Max", ['in "é"/0', "floor"], ["raised"]),
        helper.make_node("Cast", ["raised"], ["y:0"], to=TensorProto.FLOAT),
        helper.make_node("Less", ["floor", 'in "é"/0'], ["above"]),
    ]
    types = {'in "é"/0': TensorProto.UINT8, "y:0": TensorProto.FLOAT, "above": TensorProto.BOOL}
    x, *outputs = (helper.make_tensor_value_info(name, type, [4]) for name, type in types.items())
    floor = numpy_helper.from_array(np.uint8([1, 200, 3, 130]), "floor")
    program = planish.compile(helper.make_model(helper.make_graph(nodes, "g", [x], outputs, [floor])), target="cgra")
    assert_is_read_back(program, tmp_path, {x.name: np.uint8([255, 7, 0, 131])})


def test_an_assertion_is_kept(tmp_path):
    body = 'affine.for %i = 0 to 2 {\n%ok = affine.load %B[%i] : $B\ncf.assert %ok, "both, please"\n}'
    again = compiled(written(compiled(function("B 2xi1", body), "cgra"), tmp_path))
    assert again.run({"B": [True, True]}) == {}
    with pytest.raises(planish.PlanishError, match="both, please"):
        again.run({"B": [True, False]})


def test_a_kernel_with_no_loops_behind_it_is_refused(tmp_path):
    array = TileArray()
    array.store(array.output("y", "i32[1]")[0], 1, tile=(0, 0))
    with pytest.raises(planish.PlanishError, match="TileArray has no loops"):
        written(planish.compile(array, target="cgra"), tmp_path)
