"""`np.fft`, and the complex arrays that it gives. Each is traced as two real arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.trace import arithmetic, creation, shapes
from planish.frontends.trace.calls import traced, traced_with_memory
from planish.frontends.trace.promotion import lift, promote, size
from planish.frontends.trace.recording import TraceAttributeError, TraceError
from planish.frontends.trace.tracer import LIBRARY, Tracer, length
from planish.frontends.trace.views import as_array, read_only
from planish.ir.graph import Value
from planish.operators.library.fourier import dft

_LIMITS = "a complex array has only + - * /, np.exp, indexing and np.fft: use its .real, .imag, abs or np.angle"


def _apply(name: str, *operands: Any) -> Any:
    if name not in _FUNCTIONS:
        raise TraceError(_LIMITS)
    return _FUNCTIONS[name](*operands)


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: _FUNCTIONS[name](*(operands[::-1] if reflected else operands))


def _in_place(name: str) -> Callable[..., Any]:
    def apply(self: "Complex", other: Any) -> Any:
        if self.real.is_scalar:
            return NotImplemented
        self[...] = _FUNCTIONS[name](self, other)
        return self

    return apply


class Complex:
    real: Tracer
    imag: Tracer

    def __init__(self, real: Tracer, imag: Tracer) -> None:
        vars(self).update(real=real, imag=imag)

    def __getattr__(self, name: str) -> NoReturn:
        raise TraceAttributeError(_LIMITS)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise TraceAttributeError(f"the {name} of a complex array cannot be assigned to: make a new array")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.real.dtype, np.complex64)

    def pairs(self) -> Value:
        """With a last axis for the two parts."""
        return ops.stack(promote(self.real, self.imag, inexact=True), -1)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.real.shape

    @property
    def ndim(self) -> int:
        return self.real.ndim

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Any:
        return map(Complex, self.real, self.imag)

    def __getitem__(self, key: Any) -> "Complex":
        return Complex(self.real[key], self.imag[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        self.real[key], self.imag[key] = (part.copy() for part in _parts(values))

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "subtract", "multiply", "divide"))
    __neg__ = _operator("negative")
    __abs__ = _operator("absolute")
    conj = conjugate = _operator("conjugate")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _apply(ufunc.__name__ if method == "__call__" and not kwargs else "", *args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if name not in LIBRARY:
            self.__array__()
        return LIBRARY[name](*args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(_LIMITS)

    __eq__ = __ne__ = __bool__ = __pow__ = __matmul__ = __rmatmul__ = __array__
    __hash__ = object.__hash__


def _parts(z: Any) -> tuple[Tracer, Tracer]:
    if isinstance(z, Complex) or (not isinstance(z, Tracer) and np.iscomplexobj(z)):
        return lift(z.real), lift(z.imag)
    return lift(z), creation.zeros_like(z)


def _add(a: Any, b: Any) -> Complex:
    return Complex(*map(arithmetic.add, _parts(a), _parts(b)))


def _subtract(a: Any, b: Any) -> Complex:
    return Complex(*map(arithmetic.subtract, _parts(a), _parts(b)))


def _multiply(a: Any, b: Any) -> Complex:
    (p, q), (r, s) = _parts(a), _parts(b)
    return Complex(p * r - q * s, p * s + q * r)


def _divide(a: Any, b: Any) -> Complex:
    """The divisor is scaled first, so that its square cannot overflow."""
    r, s = _parts(b)
    scale = arithmetic.maximum(abs(r), abs(s))
    r, s = r / scale, s / scale
    product = _multiply(a, Complex(r, -s))
    divisor = (r * r + s * s) * scale
    return Complex(product.real / divisor, product.imag / divisor)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "negative": lambda z: Complex(-z.real, -z.imag),
    "conjugate": lambda z: Complex(+z.real, -z.imag),
    "absolute": lambda z: arithmetic.hypot(z.real, z.imag),
    "exp": lambda z: Complex(*(arithmetic.exp(z.real) * f(z.imag) for f in (arithmetic.cos, arithmetic.sin))),
}
LIBRARY["complex"] = _apply


@traced_with_memory
def real(val: Any) -> Tracer:
    return val.real if isinstance(val, Complex) else as_array(val)


@traced_with_memory
def imag(val: Any) -> Tracer:
    return (
        val.imag if isinstance(val, Complex) else read_only(creation.zeros_like(val), "a real array's imaginary part")
    )


@traced
def angle(z: Any) -> Tracer:
    return arithmetic.arctan2(*reversed(_parts(z)))


def _transform(a: Any, n: Any = None, axis: int = -1, norm: str | None = None, *, inverse: bool, onesided: bool) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ModelError(f"the norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    takes_real = onesided and not inverse
    pairs = ops.stack(promote(*([a] if takes_real else _parts(a)), inexact=True), -1)
    axis = ops.normalise_axis(axis, pairs.rank - 1)
    count = size(n) if n is not None else 2 * (pairs.shape[axis] - 1) if onesided and inverse else pairs.shape[axis]
    found = Tracer(dft(pairs, axis, count, inverse=inverse, onesided=onesided))
    if norm in ("ortho", "forward"):
        scale = creation.array(length(count), found.dtype) ** (0.5 if norm == "ortho" else 1)
        found = found * scale if inverse else found / scale
    return found[..., 0] if onesided and inverse else Complex(found[..., 0].copy(), found[..., 1].copy())


def _transform_2d(a: Any, s: Any = (None, None), axes: Any = (-2, -1), norm: Any = None, **kind: bool) -> Any:
    """The real side of a one-sided transform is its last axis."""
    steps = list(zip(s or (None, None), axes, (False, kind["onesided"]), strict=True))
    for n, axis, onesided in steps if kind["inverse"] else reversed(steps):
        a = _transform(a, n, axis, norm, inverse=kind["inverse"], onesided=onesided)
    return a


def _shifted(x: Any, axes: Any = None, *, inverse: bool) -> Any:
    if isinstance(x, Complex):
        return Complex(*(_shifted(part, axes, inverse=inverse) for part in (x.real, x.imag)))
    listed = list(range(x.ndim) if axes is None else np.atleast_1d(axes))
    return shapes.roll(x, [-(x.shape[d] // 2) if inverse else x.shape[d] // 2 for d in listed], listed)


for _inverse in (False, True):
    traced(partial(_shifted, inverse=_inverse), f"fft.{'i' * _inverse}fftshift")
    for _onesided in (False, True):
        _name = f"fft.{'i' * _inverse}{'r' * _onesided}fft"
        traced(partial(_transform, inverse=_inverse, onesided=_onesided), _name)
        traced(partial(_transform_2d, inverse=_inverse, onesided=_onesided), f"{_name}2")
