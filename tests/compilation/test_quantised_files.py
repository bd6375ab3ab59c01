"""Quantised weights stay packed in saved programs and in C output."""

import pytest
from support.c_programs import CProgram
from support.quantised_cases import CASES

import planish


@pytest.mark.parametrize("name", CASES)
def test_a_saved_program(name, tmp_path):
    CASES[name].compile(precision="strict").save(tmp_path / "model.planish")
    loaded = planish.load(tmp_path / "model.planish")
    CASES[name].check(loaded, loaded.whole().executable.artifact.weights.nbytes)


@pytest.mark.parametrize("name", ["MatMulBnb4", "a tied GatherBlockQuantized", "quantize=int4"])
def test_c_output(name, tmp_path):
    built = CProgram.of(CASES[name].compile(precision="strict"), tmp_path)
    CASES[name].check(lambda x: built([x])[0], (tmp_path / "model.weights").stat().st_size)
