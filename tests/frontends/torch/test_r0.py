"""One block in four languages is one program."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from support import needs
from support.graphs import launches
from support.torch_peer import decibels, normal, torch

import planish

ROOT = Path(__file__).parents[3]
TYPES = {"x": "f32[1,128,T]", "mask": "f32[1,1,T]"}


@pytest.mark.filterwarnings("ignore")
def test_r0_agrees_in_value_and_in_launches(tmp_path):
    needs.module("onnxscript")
    recipe = runpy.run_path(ROOT / "benchmarks/torch_models.py")["RECIPES"]["r0"]()
    model, path = recipe.module.requires_grad_(False), tmp_path / "r0.onnx"
    torch.onnx.export(model, recipe.example, path, dynamic_shapes=recipe.dynamic, verbose=False)
    passes = [each.state_dict() for pair in zip(model.first, model.second) for each in pair]
    names = {"scale": "scale", "offset": "offset", "freq": "freq", "w": "conv.weight", "bias": "conv.bias"}
    weights = {name: np.stack([each[key].numpy() for each in passes]) for name, key in names.items()}
    programs = [
        planish.compile(ROOT / "examples/r0.ps1", inputs=TYPES, weights=weights),
        planish.compile(runpy.run_path(ROOT / "examples/r0.py")["r0"], inputs=TYPES, weights=weights),
        planish.compile(model, inputs=TYPES),
        planish.compile(path),
    ]
    x, mask = normal(1, 128, 301), (torch.arange(301) < 270).float().reshape(1, 1, -1)
    want = model.double()(x.double(), mask.double())
    for program in programs:
        (got,) = program.run({"x": x.numpy(), "mask": mask.numpy()}).values()
        assert decibels(torch.from_numpy(got), want) > 100
    counts = [len(launches(program)) for program in programs]
    assert counts == [counts[0]] * 4
