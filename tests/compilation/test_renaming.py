import numpy as np
import onnx
import pytest
from support.text_onnx import assert_is_layer, layer, lookup, saved

import planish


def test_a_copy_of_a_model_is_found_and_has_its_own_name(tmp_path, compilations):
    planish.compile(saved(lookup(), tmp_path / "first.onnx"))
    program = planish.compile(path := saved(lookup(), tmp_path / "second.onnx"))
    assert len(compilations) == 1
    assert program.report.to_dict() == planish.compile(path, cache=False).report.to_dict()


def test_a_copy_of_a_script_names_its_own_lines(compilations):
    def compiled(name, **options):
        source = planish.Source("param($x, $i)\nGather (Relu $x) $i", "powershell", name)
        return planish.compile(source, inputs={"x": "f32[3]", "i": "i64[1]"}, **options)

    compiled("x")
    program = compiled("other.ps1")
    assert len(compilations) == 1
    assert program.report.to_dict() == compiled("other.ps1", cache=False).report.to_dict()
    with pytest.raises(planish.PlanishError, match=r"^other\.ps1:2: .*index 7"):
        program(np.ones(3, np.float32), [7])


def test_models_that_differ_only_in_external_data_each_keep_an_entry(tmp_path, compilations):
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        onnx.save(layer(seed), tmp_path / f"{seed}/m.onnx", save_as_external_data=True, location="m.data")
    for seed in (0, 1, 0, 1):
        assert_is_layer(planish.compile(tmp_path / f"{seed}/m.onnx"), seed)
    assert len(compilations) == 2
