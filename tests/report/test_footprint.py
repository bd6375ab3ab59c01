"""Footprints, and profiles that count."""

import numpy as np
import pytest
from support import needs, small_onnx

import planish


@pytest.mark.parametrize("target", ["cpu", "cuda", "cortex-m"])
def test_a_footprint_holds_the_weights_and_every_tensor(target):
    footprint = planish.compile(small_onnx.two_layers(rows=16), target=target).report.to_dict()["footprint"]
    weights, tensors = 4 * 64 * (32 + 1 + 48), 4 * 16 * (64 + 48)
    assert weights <= footprint["weight_bytes"] < 1.5 * weights
    assert tensors <= footprint["arena_bytes"] < 4 * tensors
    assert footprint["code_bytes"] > 200


def test_open_sizes_have_no_arena():
    assert planish.compile(small_onnx.two_layers()).report.to_dict()["footprint"]["arena_bytes"] is None


def test_the_inspector_shows_counts_in_place_of_times(browser, show):
    needs.program("qemu-system-arm")
    program = planish.compile(lambda x: x * 2, inputs={"x": "f32[4000]"}, target="cortex-m")
    profile = program.profile({"x": np.ones(4000, np.float32)})
    show(profile.to_html())
    summary, details = browser.texts("#summary")[0], browser.texts("#details")[0]
    assert f"{profile.to_dict()['counted']['total']:,} instructions" in summary
    assert "Arena" in details
    assert " ms" not in details
