"""Small models that are modelled on public miscompilations. Each case.json says what its model checks."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import planish

CASES = sorted(path.parent for path in (Path(__file__).parent / "cases").glob("*/case.json"))


def arrays(folder, stem, count):
    return [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"{stem}_{i}.pb")).copy() for i in range(count)]


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(folder):
    settings, program = (
        json.loads((folder / "case.json").read_text()),
        planish.compile(folder / "model.onnx", threads=2),
    )
    graph, sets = onnx.load(folder / "model.onnx").graph, sorted(folder.glob("test_data_set_*"))
    calls = [dict(zip((x.name for x in graph.input), arrays(data, "input", len(graph.input)))) for data in sets]
    results = [program.run(feeds) for feeds in calls]  # all first, so that a call that spoils an earlier one shows
    assert sets
    for data, feeds, result in zip(sets, calls, results):
        assert [x.tobytes() for x in feeds.values()] == [x.tobytes() for x in arrays(data, "input", len(feeds))]
        for output, want in zip(graph.output, arrays(data, "output", len(graph.output))):
            got = result[output.name]
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert not any(np.shares_memory(got, x) for x in feeds.values())
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, settings["rtol"], settings["atol"])
            else:
                np.testing.assert_array_equal(got, want)
