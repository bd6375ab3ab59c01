import numpy as np
import pytest
from support.mlir import check, matmul, tasks_of, zero_fill

import planish
from planish.cgra import Gemm, TileArray, register_template

_PRODUCT = matmul(3, 3, 3, before=zero_fill())


def test_it_compiles_alone(example):
    array, x = example("tile_array.py")["systolic"](), np.arange(9, dtype=np.int32).reshape(3, 3)
    program = planish.compile(array, target="cgra")
    np.testing.assert_array_equal(program(x, x.T - 4), x @ (x.T - 4))
    assert array.metadata == {"template": "gemm", "strategy": "template", "mode": "spatial-only", "ii": 1}
    assert [(task["strategy"], task["mode"]) for task in tasks_of(program)] == [("template", "spatial-only")]
    with pytest.raises(planish.PlanishError, match="only with target='cgra'"):
        planish.compile(array)


def test_a_value_is_carried_between_iterations():
    array = TileArray("running_sum", ii=2)
    x, y, i = array.input("x", "f32[5]"), array.output("y", "f32[5]"), array.loop(5)
    before = array.op("PHI_START", 0.5, type="f32", tile=(1, 1))
    total = array.op("FADD", before, array.load(x[4 - i], tile=(0, 1)), tile=(1, 1))
    array.carry(before, total)
    array.store(y[i], total, tile=(3, 3))
    assert planish.compile(array, target="cgra")([1, 2, 3, 4, 5]).tolist() == [5.5, 9.5, 12.5, 14.5, 15.5]


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"tile": (3, 3), "time": 1}, "cannot reach"),
        ({"tile": (0, 0)}, "same cycle"),
        ({"tile": (1, 1)}, "no unit mem"),
    ],
)
def test_a_bad_placement_is_explained(place, message):
    array = TileArray()
    x, y = array.input("x", "i32[1]"), array.output("y", "i32[1]")
    array.store(y[0], array.load(x[0], tile=(0, 0)), **place)
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(array, target="cgra")


def test_it_replaces_the_pattern_where_it_fits(example):
    with register_template(example("tile_array.py")["systolic"]()):
        authors = [
            tasks_of(check(text))[0]["author"]
            for text in (_PRODUCT, matmul(3, 3, 3), matmul(3, 2, 3, before=zero_fill()))
        ]
    assert authors == ["registered", "compiler", "compiler"]
    assert tasks_of(check(_PRODUCT))[0]["author"] == "compiler"


def test_a_wrong_template_is_passed_over():
    asked = []

    def copy_instead(gemm, architecture):
        asked.append((gemm, architecture.columns))
        array = TileArray("copy")
        a, _, c = array.input("a", "i32[3,3]"), array.input("b", "i32[3,3]"), array.output("c", "i32[3,3]")
        i, j = array.loop(3), array.loop(3)
        array.store(c[i, j], array.load(a[i, j], tile=(0, 0)), tile=(0, 1))
        return array

    with register_template(copy_instead), pytest.warns(UserWarning, match="copy is not used.*wrong"):
        assert tasks_of(check(_PRODUCT))[0]["author"] == "compiler"
    assert asked == [(Gemm(3, 3, 3, "i32", accumulates=False), 4)]
