"""Quantised weights give the interpreter's results, and are uploaded packed."""

import pytest
from support.quantised_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_right_and_packed(name, gpu):
    program = CASES[name].compile(target="webgpu")
    CASES[name].check(program, sum(block.nbytes for block in program.whole().executable.artifact.weights))
