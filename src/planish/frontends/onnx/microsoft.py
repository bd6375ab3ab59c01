"""The signatures of onnxruntime's own ops, which the `onnx` package does not know.

An op's inputs are written `name:type`, with `?` after one that may be left out and `*` after one that repeats. An
attribute is given by its default, or by its kind where it has none.
"""

from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx.defs import OpSchema

MICROSOFT = "com.microsoft"

_FLOATS = ("float", "double", "float16", "bfloat16")
_BYTES = ("int8", "uint8")
_WIDE_INTEGERS = ("int32", "uint32", "int64", "uint64")
_TYPES = {  # inputs that share one of these names have one element type
    "F": _FLOATS,
    "G": _FLOATS,
    "A": _BYTES,
    "B": _BYTES,
    "Y": _BYTES,
    "Q": (*_BYTES, "int16", "uint16", "int32"),
    "I": ("int32",),
    "J": ("int32",),
    "long": ("int64",),
    "indices": ("int32", "int64"),
    "bool": ("bool",),
    "cache": (*_BYTES, *_FLOATS, "float8e4m3fn"),
    "mixed": (*_BYTES, *_FLOATS),
    "wide": (*_FLOATS, *_WIDE_INTEGERS),
    "any": (*_BYTES, "int16", "uint16", *_WIDE_INTEGERS, *_FLOATS, "bool", "string", "complex64", "complex128"),
}
_OPTIONS = {"?": OpSchema.FormalParameterOption.Optional, "*": OpSchema.FormalParameterOption.Variadic}
_INT = OpSchema.AttrType.INT
_INTS = OpSchema.AttrType.INTS
_FLOAT = OpSchema.AttrType.FLOAT
_FLOAT_LIST = OpSchema.AttrType.FLOATS
_STRING = OpSchema.AttrType.STRING


@dataclass(frozen=True)
class _Signature:
    inputs: str
    attributes: dict[str, Any] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    outputs: int = 1


_ATTENDING = {"num_heads": _INT, "scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}
_SELF_ATTENDING = _ATTENDING | {"do_rotary": 0, "past_present_share_buffer": 0}
_PRODUCT = {"alpha": 1.0, "transA": 0, "transB": 0}
_UNARY = "X:A x_scale:F x_zero_point:A? y_scale:F y_zero_point:A?"
_BINARY = "A:A A_scale:F A_zero_point:A? B:A B_scale:F B_zero_point:A? C_scale:F C_zero_point:A?"

_SIGNATURES = {
    "Attention": _Signature(
        "input:F weights:F bias:F? mask_index:I? past:F? attention_bias:F? past_sequence_length:J?",
        _SELF_ATTENDING | {"qkv_hidden_sizes": _INTS, "rotary_embedding_dim": 0},
        required=("num_heads",),
        outputs=2,
    ),
    "BiasGelu": _Signature("A:F B:F"),
    "DequantizeLinear": _Signature("x:Q x_scale:F x_zero_point:Q?", {"axis": _INT}),
    "DynamicQuantizeLSTM": _Signature(
        "X:F W:B R:B B:F? sequence_lens:I? initial_h:F? initial_c:F? P:F?"
        " W_scale:F W_zero_point:B R_scale:F R_zero_point:B",
        {
            "activation_alpha": _FLOAT_LIST,
            "activation_beta": _FLOAT_LIST,
            "activations": OpSchema.AttrType.STRINGS,
            "clip": _FLOAT,
            "direction": "forward",
            "hidden_size": _INT,
            "input_forget": 0,
        },
        outputs=3,
    ),
    "DynamicQuantizeMatMul": _Signature("A:F B:B b_scale:F b_zero_point:B? bias:F?"),
    "EmbedLayerNormalization": _Signature(
        "input_ids:I segment_ids:I? word_embedding:F position_embedding:F segment_embedding:F? gamma:F beta:F"
        " mask:J? position_ids:I?",
        {"epsilon": 1e-12, "mask_index_type": _INT},
        outputs=3,
    ),
    "FastGelu": _Signature("X:F bias:F?"),
    "FusedConv": _Signature(
        "X:F W:F B:F? Z:F?",
        {
            "activation": _STRING,
            "activation_params": _FLOAT_LIST,
            "auto_pad": "NOTSET",
            "dilations": _INTS,
            "group": 1,
            "kernel_shape": _INTS,
            "pads": _INTS,
            "strides": _INTS,
        },
    ),
    "FusedGemm": _Signature(
        "A:wide B:wide C:wide?",
        _PRODUCT
        | {"beta": 1.0, "activation": _STRING}
        | dict.fromkeys(("activation_alpha", "activation_beta", "activation_gamma"), _FLOAT),
    ),
    "FusedMatMul": _Signature("A:F B:F", _PRODUCT | {"transBatchA": 0, "transBatchB": 0}),
    "GatherBlockQuantized": _Signature(
        "data:B indices:indices scales:F zero_points:B?",
        {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
    ),
    "Gelu": _Signature("X:F"),
    "GroupQueryAttention": _Signature(
        "query:F key:F? value:F? past_key:cache? past_value:cache? seqlens_k:I total_sequence_length:I cos_cache:F?"
        " sin_cache:F? position_ids:long? attention_bias:F? head_sink:F? k_scale:G? v_scale:G? q_norm_weight:F?"
        " k_norm_weight:F? query_seqlens:I?",
        {
            "causal": 1,
            "do_rotary": 0,
            "k_norm_epsilon": _FLOAT,
            "k_quant_type": "NONE",
            "kv_cache_bit_width": _INT,
            "kv_num_heads": _INT,
            "local_window_size": -1,
            "num_heads": _INT,
            "q_norm_epsilon": _FLOAT,
            "qk_norm_epsilon": 1e-6,
            "qk_output": 0,
            "rotary_interleaved": 0,
            "scale": 0.0,
            "sliding_window_cache": 0,
            "smooth_softmax": -1,
            "softcap": 0.0,
            "v_quant_type": "NONE",
        },
        required=("kv_num_heads", "num_heads"),
        outputs=4,
    ),
    "MatMulBnb4": _Signature(
        "A:F B:B absmax:F",
        {"K": _INT, "N": _INT, "block_size": _INT, "quant_type": _INT, "training_mode": 0, "transB": 1},
        required=("K", "N", "block_size", "quant_type"),
    ),
    "MatMulIntegerToFloat": _Signature("A:A B:B a_scale:F b_scale:F a_zero_point:A? b_zero_point:B? bias:F?"),
    "MatMulNBits": _Signature(
        "A:F B:B scales:F zero_points:mixed? g_idx:I? bias:F?",
        {"K": _INT, "N": _INT, "bits": 4, "block_size": _INT, "accuracy_level": 0, "weight_prepacked": 0},
        required=("K", "N", "block_size"),
    ),
    "MultiHeadAttention": _Signature(
        "query:F key:F? value:F? bias:F? key_padding_mask:I? attention_bias:F? past_key:F? past_value:F?"
        " past_sequence_length:J? cache_indirection:J?",
        _ATTENDING,
        required=("num_heads",),
        outputs=4,
    ),
    "QAttention": _Signature(
        "input:A weight:B bias:F input_scale:F weight_scale:F mask_index:I? input_zero_point:A? weight_zero_point:B?"
        " past:F?",
        _SELF_ATTENDING,
        required=("num_heads",),
        outputs=2,
    ),
    "QGemm": _Signature(
        "A:A a_scale:F a_zero_point:A B:B b_scale:F b_zero_point:B C:I? y_scale:F? y_zero_point:Y?", _PRODUCT
    ),
    "QLinearAdd": _Signature(_BINARY),
    "QLinearAveragePool": _Signature(
        _UNARY,
        {
            "auto_pad": "NOTSET",
            "ceil_mode": 0,
            "channels_last": 0,
            "count_include_pad": 0,
            "kernel_shape": _INTS,
            "pads": _INTS,
            "strides": _INTS,
        },
        required=("kernel_shape",),
    ),
    "QLinearConcat": _Signature("Y_scale:F Y_zero_point:A inputs:mixed*", {"axis": _INT}, required=("axis",)),
    "QLinearGlobalAveragePool": _Signature(_UNARY, {"channels_last": 0}),
    "QLinearLeakyRelu": _Signature(_UNARY, {"alpha": 0.01}),
    "QLinearMul": _Signature(_BINARY),
    "QLinearSigmoid": _Signature(_UNARY),
    "QLinearSoftmax": _Signature(_UNARY, {"axis": -1, "opset": _INT}, required=("opset",)),
    "QLinearWhere": _Signature(
        "condition:bool X:A x_scale:F x_zero_point:A Y:A y_scale:F y_zero_point:A z_scale:F z_zero_point:A"
    ),
    "QuantizeLinear": _Signature("x:F y_scale:F y_zero_point:Q?", {"axis": _INT}),
    "QuickGelu": _Signature("X:F", {"alpha": 1.702}),
    "RotaryEmbedding": _Signature(
        "input:F position_ids:long cos_cache:F sin_cache:F",
        {"interleaved": 0, "is_packed_batching": 0, "num_heads": 0, "rotary_embedding_dim": 0, "scale": 1.0},
    ),
    "SkipLayerNormalization": _Signature("input:F skip:F gamma:F beta:F? bias:F?", {"epsilon": 1e-12}, outputs=4),
    "SkipSimplifiedLayerNormalization": _Signature("input:F skip:F gamma:F bias:F?", {"epsilon": 1e-12}, outputs=4),
    "TransposeMatMul": _Signature("A:F B:F", _PRODUCT),
}

# These have no domain: the standard retired them, or they predate onnxruntime's own.
_WITHOUT_DOMAIN = {
    "Affine": _Signature("X:F", {"alpha": 1.0, "beta": 0.0}),
    "Crop": _Signature("input:F", {"border": _INTS, "scale": _INTS}, required=("border",)),
    "DynamicSlice": _Signature("data:any starts:indices ends:indices axes:indices?"),
    "ImageScaler": _Signature("input:F", {"bias": _FLOAT_LIST, "scale": 1.0}),
    "ParametricSoftplus": _Signature("X:F", {"alpha": _FLOAT, "beta": _FLOAT}, required=("alpha", "beta")),
    "Scale": _Signature("input:F", {"scale": 1.0}),
    "ScaledTanh": _Signature("input:F", {"alpha": _FLOAT, "beta": _FLOAT}, required=("alpha", "beta")),
    "SimplifiedLayerNormalization": _Signature(
        "X:F scale:G", {"axis": -1, "epsilon": 1e-5, "stash_type": 1}, outputs=2
    ),
}


def microsoft_schema(domain: str, op_type: str) -> OpSchema | None:
    signature = {"": _WITHOUT_DOMAIN, MICROSOFT: _SIGNATURES}.get(domain, {}).get(op_type)
    if signature is None:
        return None
    return OpSchema(
        op_type,
        domain,
        1,
        inputs=[_parameter(text) for text in signature.inputs.split()],
        outputs=[_parameter(f"output_{number}:mixed?") for number in range(signature.outputs)],
        type_constraints=[(name, [f"tensor({type})" for type in types], "") for name, types in _TYPES.items()],
        attributes=[_attribute(name, given, signature.required) for name, given in signature.attributes.items()],
    )


def _parameter(text: str) -> OpSchema.FormalParameter:
    name, type = text.rstrip("?*").split(":")
    option = _OPTIONS.get(text[-1], OpSchema.FormalParameterOption.Single)
    return OpSchema.FormalParameter(name, type, param_option=option, is_homogeneous=type != "mixed")


def _attribute(name: str, given: Any, required: tuple[str, ...]) -> OpSchema.Attribute:
    if isinstance(given, OpSchema.AttrType):
        return OpSchema.Attribute(name, given, required=name in required)
    return OpSchema.Attribute(name, onnx.helper.make_attribute(name, given))
