"""Small ONNX models from their text, and the published models that the tests of the product use."""

import json
from pathlib import Path

import numpy as np
import onnx

from support import needs

PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def parsed(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def saved(model, path):
    onnx.save(model, path)
    return path


def layer_weights(seed=0, width=24):
    return np.random.default_rng(seed).standard_normal((16, width), np.float32)


def layer(seed=0, width=24):
    text = f"layer (float[N,16] x) => (float[N,{width}] y) {{ h = MatMul(x, w)  y = Tanh(h) }}"
    return parsed(text, w=layer_weights(seed, width))


def layer_feeds(rows=5):
    return {"x": np.random.default_rng(9).standard_normal((rows, 16), np.float32)}


def assert_is_layer(program, seed=0, width=24):
    feeds = layer_feeds()
    np.testing.assert_allclose(program.run(feeds)["y"], np.tanh(feeds["x"] @ layer_weights(seed, width)), atol=1e-5)


def lookup():
    text = """lookup (int64[N] ids, float[N,4] gain) => (float[N,4] y) {
        ["embed"] rows = Gather(table, ids)  y = Mul(rows, gain) }"""
    return parsed(text, table=np.arange(40, dtype=np.float32).reshape(10, 4))


def two_lengths():
    """Compiled on the guess that A equals B."""
    return parsed("add (float[A] a, float[B] b) => (float[C] y) { y = Add(a, b) }")


def summed_over_fed_axes():
    """Compiled on first use."""
    return parsed("total (float[N,3] x, int64[1] axes) => (float[M] y) { y = ReduceSum<keepdims=0>(x, axes) }")


def minilm(file="model.onnx"):
    return needs.hub_file("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")


def minilm_feeds(batch, length):
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    lengths = np.linspace(length, (length + 1) // 2, batch)[:, None]
    mask = (np.arange(length) < lengths).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def piper():
    needs.hub_file("rhasspy/piper-voices", f"{PIPER_VOICE}.json")
    return needs.hub_file("rhasspy/piper-voices", PIPER_VOICE)


def piper_feeds():
    """Without noise, so that the audio repeats."""
    table = json.loads(Path(f"{piper()}.json").read_bytes())["phoneme_id_map"]
    ids = [i for phoneme in "^hello" for i in table[phoneme] + table["_"]] + table["$"]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}


def decibels(wanted, found):
    assert wanted.shape == found.shape
    wide = wanted.astype(np.float64)
    return 10 * np.log10(np.square(wide).sum() / (np.square(wide - found).sum() + 1e-30))
