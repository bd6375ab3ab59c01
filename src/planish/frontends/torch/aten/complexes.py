"""Ops on complex tensors, which have a last axis for their two parts."""

from collections.abc import Callable
from typing import Any

import torch

from planish import operators as ops
from planish.base.dtypes import BOOL
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.registry import Call, complex_converter, converter, converter_of
from planish.frontends.torch.tensors import element_type, is_complex
from planish.ir.graph import Value
from planish.operators.library.arithmetic import atan2, copy_sign

Parts = tuple[Value, Value]

# These treat the two parts alike. Each has the places of the arguments that hold elements, and not sizes or indices.
_PART_BY_PART = {
    **dict.fromkeys(("expand", "repeat", "flip", "tril", "triu", "diagonal", "unfold", "unfold_backward"), (0,)),
    **dict.fromkeys(("split_with_sizes", "cat", "index", "_unsafe_index", "index_select", "gather"), (0,)),
    **dict.fromkeys(("embedding", "masked_select", "sum", "mean", "cumsum", "scalar_tensor"), (0,)),
    **{f"{kind}_pad{rank}d": (0,) for kind in ("reflection", "replication") for rank in (1, 2, 3)},
    **dict.fromkeys(("slice_scatter", "select_scatter", "diagonal_scatter", "full_like", "fill"), (0, 1)),
    **dict.fromkeys(("constant_pad_nd", "index_put", "masked_scatter"), (0, 2)),
    **dict.fromkeys(("empty", "empty_strided", "empty_permuted"), ()),
    "scatter_add": (0, 3),
    "where": (1, 2),
    "full": (1,),
}


def _parts(x: Any, example: Any) -> tuple[Any, Any]:
    """Of a tensor, a number or a list of tensors, complex or not."""
    if isinstance(x, list | tuple):
        reals, imaginaries = zip(*map(_parts, x, example))
        return list(reals), list(imaginaries)
    if is_complex(example):
        real, imaginary = (ops.squeeze(part, -1) for part in ops.split(x, -1, (1, 1)))
        return real, imaginary
    if isinstance(x, complex):
        return x.real, x.imag
    return x, ops.full(x.shape, 0, x.dtype) if isinstance(x, Value) else 0


def _wide(call: Call, x: Any, place: int) -> Parts:
    real, imaginary = _parts(x, call.examples[place])
    return call.wide(real), call.wide(imaginary)


def joined(real: Value, imaginary: Value) -> Value:
    shape = ops.broadcast_shape(real.shape, imaginary.shape)
    return ops.stack([ops.broadcast_to(part, shape) for part in (real, imaginary)], -1)


@complex_converter(" ".join(_PART_BY_PART))
def part_by_part(call: Call, *arguments: Any, **named: Any) -> Any:
    places = _PART_BY_PART[call.name]
    pairs = [_parts(x, call.examples[place]) if place in places else (x, x) for place, x in enumerate(arguments)]
    for_reals = converter_of(call.node.target)
    assert for_reals is not None
    real, imaginary = (for_reals.function(call, *side, **named) for side in zip(*pairs))
    return list(map(joined, real, imaginary)) if isinstance(real, list) else joined(real, imaginary)


@complex_converter("_to_copy convert_element_type")
def convert(call: Call, x: Value, dtype: Any = None) -> Value:
    real, imaginary = (typed(part, call.dtype) for part in _parts(x, call.examples[0]))
    if call.result.is_complex():
        return joined(real, imaginary)
    return real | imaginary if call.dtype is BOOL else real


@complex_converter("copy")
def copy(call: Call, target: Value, source: Any, non_blocking: bool) -> Value:
    real, imaginary = (typed(part, call.dtype) for part in _parts(source, call.examples[1]))
    return ops.broadcast_to(joined(real, imaginary) if call.result.is_complex() else real, target.shape)


@converter("_conj _conj_physical conj_physical", takes_complex=True)
def conjugate(call: Call, x: Value) -> Value:
    """PyTorch only marks the tensor. A value here is always the one that such a mark stands for."""
    return x * ops.constant([1, -1], x.dtype) if call.result.is_complex() else x


def _times(a: Parts, b: Parts, multiply: Callable[[Value, Value], Value] = Value.__mul__) -> Parts:
    return multiply(a[0], b[0]) - multiply(a[1], b[1]), multiply(a[0], b[1]) + multiply(a[1], b[0])


def _magnitude(z: Parts) -> Value:
    return ops.norm(joined(*z), 2, -1)


def _over(a: Parts, b: Parts) -> Parts:
    """The divisor is scaled first, so that its square does not overflow."""
    size = ops.maximum(*(ops.elementwise("abs", part) for part in b))
    real, imaginary = b[0] / size, b[1] / size
    square = real * real + imaginary * imaginary
    product = _times(a, (real / square, -imaginary / square))
    is_by_zero = ops.equal(size, 0)
    return ops.where(is_by_zero, a[0], product[0]) / size, ops.where(is_by_zero, a[1], product[1]) / size


def _exp(z: Parts) -> Parts:
    radius = ops.elementwise("exp", z[0])
    imaginary = ops.where(ops.equal(z[1], 0), z[1], radius * ops.elementwise("sin", z[1]))
    return radius * ops.elementwise("cos", z[1]), imaginary


def _log(z: Parts) -> Parts:
    return ops.elementwise("log", _magnitude(z)), atan2(z[1], z[0])


def _sqrt(z: Parts) -> Parts:
    larger = ops.elementwise("sqrt", _magnitude(z) / 2 + ops.elementwise("abs", z[0]) / 2)
    smaller = ops.where(ops.equal(larger, 0), 0, ops.elementwise("abs", z[1]) / (2 * larger))
    return ops.where(z[0] < 0, smaller, larger), copy_sign(ops.where(z[0] < 0, larger, smaller), z[1])


def _products(z: Parts, *functions: tuple[str, str]) -> list[Value]:
    return [ops.elementwise(of_real, z[0]) * ops.elementwise(of_imaginary, z[1]) for of_real, of_imaginary in functions]


def _sin(z: Parts) -> Parts:
    real, imaginary = _products(z, ("sin", "cosh"), ("cos", "sinh"))
    return real, imaginary


def _cos(z: Parts) -> Parts:
    real, imaginary = _products(z, ("cos", "cosh"), ("sin", "sinh"))
    return real, -imaginary


def _one(like: Value) -> Parts:
    return ops.constant(1, like.dtype), ops.constant(0, like.dtype)


def _sign(z: Parts) -> Parts:
    size = _magnitude(z)
    size = ops.where(ops.equal(size, 0), 1, size)
    return z[0] / size, z[1] / size


_FUNCTIONS: dict[str, Callable[[Parts], Parts]] = {
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "sin": _sin,
    "cos": _cos,
    "sgn": _sign,
    "reciprocal": lambda z: _over(_one(z[0]), z),
}


@complex_converter(" ".join(_FUNCTIONS))
def function(call: Call, x: Value) -> Value:
    return joined(*_FUNCTIONS[call.name](_wide(call, x, 0)))


@complex_converter("div true_divide")
def divide(call: Call, a: Any, b: Any, *, rounding_mode: None = None) -> Value:
    real, imaginary = _wide(call, a, 0)
    if is_complex(call.examples[1]) or isinstance(b, complex):
        return joined(*_over((real, imaginary), _wide(call, b, 1)))
    return joined(real / call.wide(b), imaginary / call.wide(b))


@complex_converter("pow")
def power(call: Call, base: Any, exponent: Any) -> Value:
    z = _wide(call, base, 0)
    if isinstance(exponent, int | float) and exponent in (1, 2, 3):
        found = z
        for _ in range(int(exponent) - 1):
            found = _times(found, z)
        return joined(*found)
    w = _wide(call, exponent, 1)
    real, imaginary = _exp(_times(_log(z), w))
    is_one = ops.equal(w[0], 0) & ops.equal(w[1], 0)
    is_exact = is_one | (ops.equal(z[0], 0) & ops.equal(z[1], 0) & (w[0] > 0))
    return joined(ops.where(is_exact, call.wide(is_one), real), ops.where(is_exact, 0, imaginary))


@complex_converter("mm bmm mv dot matmul")
def matmul(call: Call, a: Value, b: Value) -> Value:
    return joined(*_times(_wide(call, a, 0), _wide(call, b, 1), ops.matmul))


@complex_converter("eq ne")
def compare(call: Call, a: Any, b: Any) -> Value:
    dtype = element_type(torch.result_type(*call.examples).to_real())
    pairs = zip(*map(_parts, (a, b), call.examples))
    real, imaginary = (ops.equal(typed(left, dtype), typed(right, dtype)) for left, right in pairs)
    return real & imaginary if call.name == "eq" else ~(real & imaginary)


@complex_converter("linalg_vector_norm")
def norm(call: Call, x: Value, *settings: Any) -> Value:
    for_reals = converter_of(call.node.target)
    assert for_reals is not None
    return for_reals.function(call, _magnitude(_wide(call, x, 0)), *settings)
