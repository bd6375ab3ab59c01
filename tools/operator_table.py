"""Writes docs/operators.md from the table of converters and the schemas of the onnx package."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

import onnx

from planish.base.dtypes import DTYPES
from planish.frontends.onnx.registry import CONVERTERS
from planish.frontends.onnx.schemas import NEWEST_OPSET
from planish.frontends.onnx.structure import ML
from planish.frontends.onnx.survey import is_supported

_IMAGES = "bmp_rgb jpeg2k_rgb jpeg_bgr jpeg_grayscale jpeg_rgb png_rgb pnm_rgb tiff_rgb webp_rgb"
LEFT = {
    "They expect the very numbers that NumPy's generator draws": [
        f"bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")
    ],
    "They expect 1.9e-7, the rounding error of NumPy's FFT, where the exact value is 0": [
        "dft_inverse",
        "dft_inverse_opset19",
    ],
    "It counts the cells that `ceil_mode` adds as padding. onnxruntime does not, and neither do we": [
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ],
    "DequantizePacked, which decodes GGUF blocks, is not supported": [
        f"dequantizepacked_{kind}" for kind in ("empty", "iq4_nl_float16", "mxfp4", "q4_0", "q5_1")
    ],
    "ImageDecoder is not supported": [f"image_decoder_decode_{kind}" for kind in _IMAGES.split()],
}
_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DTYPES.values()}


def is_ordinary(model: onnx.ModelProto) -> bool:
    """Whether a node test is about inference, on tensors of the element types that Planish has."""
    graph = model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    types |= {tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if "training" in node.domain or (node.op_type == "Dropout" and node.input[2:]):
            return False
        types |= {a.t.data_type for a in node.attribute if a.HasField("t")}
        types |= {a.i for a in node.attribute if a.name == "to"}
    return types <= _TYPES


def _paragraph(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(sorted(names, key=str.lower)), 120)


def page() -> str:
    standard = {
        (schema.domain, schema.name)
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.domain in ("", "ai.onnx.preview") and schema.since_version <= NEWEST_OPSET
    }
    supported = {key for key in standard if is_supported(*key, 1 if key[0] else NEWEST_OPSET)}
    classical = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ML}
    others = CONVERTERS.keys() - standard
    left = "\n".join(f"| {', '.join(f'`{name}`' for name in names)} | {cause} |" for cause, names in LEFT.items())
    return f"""\
# ONNX operators

<!-- Written by tools/operator_table.py. -->

Planish compiles {len(supported)} of the {len(standard)} standard ops of opsets 1 to {NEWEST_OPSET}.
[ONNX models](onnx.md) gives the element types and the limits.

## Converted directly

{_paragraph(name for _, name in supported & CONVERTERS.keys())}

## Compiled from the standard's own definition

{_paragraph(name for _, name in supported - CONVERTERS.keys())}

## Classical machine learning

These are in the domain `ai.onnx.ml`. See [scikit-learn and boosted trees](onnx.md#scikit-learn-and-boosted-trees).

{_paragraph(name for domain, name in others if domain == ML)}

## onnxruntime's own ops

They include those that the standard has retired.

{_paragraph(name for domain, name in others if domain != ML)}

## Not supported

{_paragraph(name for _, name in standard - supported)}

Nor is the domain `ai.onnx.preview.training`, nor are the ops of `ai.onnx.ml` that read strings or maps:
{_paragraph(name for name in classical if (ML, name) not in CONVERTERS)}.

## ONNX's node tests

`tests/frontends/onnx/test_standard.py` runs every node test of the `onnx` package that is about inference on tensors of
our element types. All pass but these:

| Tests | Cause |
|---|---|
{left}
"""


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/operators.md").write_text(page())
