"""Scalar expressions: how the loop IR says what one element is. They are interned, so equal work is shared."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeGuard

import numpy as np

from planish.base.dtypes import BOOL, I64, DType
from planish.base.interning import InternTable
from planish.base.origins import Origins
from planish.base.walks import operands_first
from planish.ir.tensors import Tensor
from planish.symbolic import (
    Atom,
    Opaque,
    Size,
    Symbol,
    atoms_of,
    map_atoms,
    proves_nonnegative,
    remembering,
    substitute,
    symbols_of,
)
from planish.symbolic.polynomial import abbreviated

_interned = InternTable()


class Scalar:
    """An expression. Each kind has a `make`, which gives the one object that stands for those parts."""

    __slots__ = ("__weakref__", "args", "digest", "dtype", "lookups", "sizes", "symbols")
    dtype: DType
    args: tuple[Scalar, ...]
    sizes: tuple[Size, ...]
    lookups: tuple[Scalar, ...]  # the expressions behind the indirect indices in `sizes`
    symbols: frozenset[Symbol]
    digest: int  # a hash that is the same in every process

    @classmethod
    def _intern(
        cls,
        dtype: DType,
        args: tuple[Scalar, ...] = (),
        sizes: tuple[Size, ...] = (),
        *,
        own_field: Hashable = None,
        label: str = "",
    ) -> Self:
        """`own_field` is what the subclass adds, and sets afterwards. Only its `label` enters the digest."""
        key = (cls, dtype, own_field, args, sizes)
        found = _interned.get(key)
        if found is None:
            found = object.__new__(cls)
            found.dtype = dtype
            found.args = args
            found.sizes = sizes
            found.symbols = symbols_of(*sizes).union(*[arg.symbols for arg in args])
            found.lookups = tuple(
                [lookup_of(atom) for size in sizes for atom in atoms_of(size, nested=True) if type(atom) is Opaque]
            )
            digests = [getattr(part, "digest", part) for part in args + sizes]
            found.digest = hash((zlib.crc32(label.encode(errors="replace")), *digests))
            found = _interned.add(key, found)
        return found

    def rebuild(self, args: tuple[Scalar, ...], sizes: tuple[Size, ...]) -> Scalar:
        """The same kind of expression, of other parts."""
        if args == self.args and sizes == self.sizes:
            return self
        return self._remake(args, sizes)

    def _remake(self, args: tuple[Scalar, ...], sizes: tuple[Size, ...]) -> Scalar:
        raise NotImplementedError(f"a {type(self).__name__} has no parts")

    def substitute(self, mapping: Mapping[Symbol, Size]) -> Scalar:
        """The expression with these symbols replaced in all of its sizes."""
        return self._substituted(mapping, {})

    def _substituted(self, mapping: Mapping[Symbol, Size], done: dict[Scalar, Scalar]) -> Scalar:
        if self.symbols.isdisjoint(mapping):
            return self
        if self not in done:
            sizes = tuple([substitute(size, mapping) for size in self.sizes])
            done[self] = self.rebuild(tuple([arg._substituted(mapping, done) for arg in self.args]), sizes)
        return done[self]

    def text(self, args: list[str]) -> str:
        """Its text form, given that of each of its `args`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        texts: dict[Scalar, str] = {}

        def visit(part: Scalar) -> str:
            if part not in texts:
                texts[part] = part.text([abbreviated(visit(argument), argument.digest) for argument in part.args])
            return texts[part]

        return visit(self)


class Literal(Scalar):
    """A number. It is held as its bytes, which tell the two zeros and the NaNs apart."""

    __slots__ = ("bits",)
    bits: bytes

    @classmethod
    def make(cls, dtype: DType, bits: bytes) -> Self:
        found = cls._intern(dtype, own_field=bits)
        found.bits = bits
        return found

    @property
    def value(self) -> Any:
        """A NumPy scalar of its type."""
        return np.frombuffer(self.bits, self.dtype.numpy)[0]

    def text(self, args: list[str]) -> str:
        return str(self.value)


class IndexValue(Scalar):
    """`sizes[0]`, a size or an index, as an i64."""

    __slots__ = ()

    @classmethod
    def make(cls, size: Size) -> Self:
        return cls._intern(I64, sizes=(size,))

    def _remake(self, args: tuple[Scalar, ...], sizes: tuple[Size, ...]) -> Scalar:
        return self.make(sizes[0])

    def text(self, args: list[str]) -> str:
        return f"index({self.sizes[0]})"


class Load(Scalar):
    """The element of `tensor` at the index `sizes`."""

    __slots__ = ("tensor",)
    tensor: Tensor

    @classmethod
    def make(cls, tensor: Tensor, index: tuple[Size, ...]) -> Self:
        found = cls._intern(tensor.type.dtype, sizes=index, own_field=tensor, label=tensor.name)
        found.tensor = tensor
        return found

    def _remake(self, args: tuple[Scalar, ...], sizes: tuple[Size, ...]) -> Scalar:
        return self.make(self.tensor, sizes)

    def text(self, args: list[str]) -> str:
        return f"{self.tensor.name}[{', '.join(map(str, self.sizes))}]"


class Apply(Scalar):
    """`function` of `args`: cast, bitcast, after, or one of the pointwise operators' `FUNCTIONS`."""

    __slots__ = ("function",)
    function: str

    @classmethod
    def make(cls, dtype: DType, function: str, args: tuple[Scalar, ...]) -> Self:
        found = cls._intern(dtype, args, own_field=function, label=function)
        found.function = function
        return found

    def _remake(self, args: tuple[Scalar, ...], sizes: tuple[Size, ...]) -> Scalar:
        return self.make(self.dtype, self.function, args)

    def text(self, args: list[str]) -> str:
        name = {"cast": self.dtype.name, "bitcast": f"as_{self.dtype}"}.get(self.function, self.function)
        return f"{name}({', '.join(args)})"


class Guard(Scalar):
    """`args[0]` where every one of `sizes` is non-negative, else `args[1]`. Only the chosen side is evaluated."""

    __slots__ = ()

    @classmethod
    def make(cls, conditions: tuple[Size, ...], inside: Scalar, outside: Scalar) -> Self:
        return cls._intern(inside.dtype, (inside, outside), conditions)

    def _remake(self, args: tuple[Scalar, ...], sizes: tuple[Size, ...]) -> Scalar:
        return guard(sizes, *args)

    def text(self, args: list[str]) -> str:
        return f"({args[0]} if {' and '.join(f'{size} >= 0' for size in self.sizes)} else {args[1]})"


@dataclass(frozen=True)
class RangeCheck:
    """Names the operation to blame for an index that is out of range."""

    origins: Origins


class Checked(Scalar):
    """`args[0]` as an index below `sizes[0]`, negative values counting from the end. Any other ends the run."""

    __slots__ = ("check",)
    check: RangeCheck

    @classmethod
    def make(cls, check: RangeCheck, index: Scalar, extent: Size) -> Self:
        found = cls._intern(I64, (index,), (extent,), own_field=check)
        found.check = check
        return found

    def _remake(self, args: tuple[Scalar, ...], sizes: tuple[Size, ...]) -> Scalar:
        return self.make(self.check, args[0], sizes[0])

    def text(self, args: list[str]) -> str:
        return f"checked({args[0]}, {self.sizes[0]})"


class Named(Scalar):
    """A value that is known by its name, and that whoever evaluates the expression supplies."""

    __slots__ = ("name",)
    name: str

    @classmethod
    def make(cls, dtype: DType, name: str) -> Self:
        found = cls._intern(dtype, own_field=name, label=name)
        found.name = name
        return found

    def text(self, args: list[str]) -> str:
        return self.name


class Result(Named):
    """The result of the stage's core, such as a contraction's sum."""

    __slots__ = ()


def applies(expression: Scalar, *functions: str) -> TypeGuard[Apply]:
    """Whether the outermost part of an expression is one of these functions."""
    return isinstance(expression, Apply) and expression.function in functions


def as_load(expression: Scalar) -> Load:
    """An expression that the caller knows to be a load."""
    assert isinstance(expression, Load), f"{expression} is not a load"
    return expression


def lookup_of(index: Opaque) -> Scalar:
    """The expression that computes an indirect index."""
    assert isinstance(index.payload, Scalar)
    return index.payload


def literal(value: Any, dtype: DType) -> Literal:
    return Literal.make(dtype, np.asarray(value).astype(dtype.numpy).tobytes())


def index_value(size: Size) -> Scalar:
    return literal(size, I64) if isinstance(size, int) else IndexValue.make(size)


def load(tensor: Tensor, index: Iterable[Size]) -> Load:
    return Load.make(tensor, tuple(index))


def result(dtype: DType, name: str = "result") -> Result:
    return Result.make(dtype, name)


def cast(value: Scalar, dtype: DType) -> Scalar:
    if isinstance(value, Literal) and (value.dtype.compute is dtype or not any(value.bits)):
        return literal(value.value, dtype)
    if isinstance(value, Guard) and value.dtype is not dtype:  # guards stay outermost, where loops can be cut at them
        return guard(value.sizes, *(cast(side, dtype) for side in value.args))
    return value if value.dtype is dtype else Apply.make(dtype, "cast", (value,))


def after(first: Scalar, value: Scalar) -> Scalar:
    """`value`, once `first` was evaluated for the sake of its checks."""
    return Apply.make(value.dtype, "after", (first, value))


def bitcast(value: Scalar, dtype: DType) -> Scalar:
    return Apply.make(dtype, "bitcast", (value,))


PREDICATES = frozenset({"eq", "ne", "lt", "le", "isnan"})


def apply(name: str, *args: Scalar) -> Scalar:
    """Applies a function; 16-bit floats are widened for it, and the result is rounded."""
    dtype = args[-1].dtype
    if name == "select":
        return Apply.make(dtype, name, args)
    wide = tuple(cast(arg, dtype.compute) for arg in args)
    if name in PREDICATES:
        return Apply.make(BOOL, name, wide)
    return cast(Apply.make(dtype.compute, name, wide), dtype)


def guard(conditions: Iterable[Size], inside: Scalar, outside: Scalar) -> Scalar:
    """`inside` where no condition is negative, else `outside`. What can be proved is not tested."""
    if isinstance(inside, Guard) and inside.args[1] is outside and not inside.lookups:
        conditions = (*conditions, *inside.sizes)
        inside = inside.args[0]
    if inside is outside:
        return inside
    open_conditions = tuple(dict.fromkeys(c for c in conditions if not proves_nonnegative(c)))
    if any(proves_nonnegative(-c - 1) for c in open_conditions):
        return outside
    return Guard.make(open_conditions, inside, outside) if open_conditions else inside


def choose(position: Size, starts: Sequence[Size], options: Sequence[Scalar]) -> Scalar:
    """The last option whose start is not above `position`, by bisection."""
    if len(options) == 1:
        return options[0]
    half = len(options) // 2
    below = choose(position, starts[:half], options[:half])
    above = choose(position, starts[half:], options[half:])
    return guard([position - starts[half]], above, below)


def checked_index(value: Scalar, extent: Size, origins: Origins) -> Size:
    """An index from data. If it is out of range, the run ends with an error that names `origins`."""
    return _lookup(Checked.make(RangeCheck(origins), cast(value, I64), extent), extent)


def _lookup(check: Scalar, extent: Size) -> Size:
    """An index that is known to be in range needs no check, and stays in the algebra."""
    value = check.args[0]
    if isinstance(value, IndexValue | Literal):
        size = int(value.value) if isinstance(value, Literal) else value.sizes[0]
        if not any(isinstance(atom, Opaque) for atom in atoms_of(size, nested=True)):
            for candidate in (size, size + extent):
                if proves_nonnegative(candidate) and proves_nonnegative(extent - 1 - candidate):
                    is_sign_known = candidate is size or proves_nonnegative(-1 - size)
                    return candidate if is_sign_known else Opaque(check, extent)
    return Opaque(check, extent)


def walk(*roots: Scalar) -> list[Scalar]:
    """Every distinct part of these expressions, operands first."""
    return operands_first(roots, _parts)


def _parts(expression: Scalar) -> tuple[Scalar, ...]:
    return expression.args + expression.lookups


def loads_in(*roots: Scalar) -> list[Load]:
    return list(_loads_in(roots))


@remembering(1 << 12)
def _loads_in(roots: tuple[Scalar, ...]) -> list[Load]:
    return [part for part in walk(*roots) if isinstance(part, Load)]


def transform(root: Scalar, replace: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """Rebuilds an expression from its leaves up; `replace` gets each old part and its rebuilt form."""
    done: dict[Scalar, Scalar] = {}

    def leaf(atom: Atom) -> Size:
        return _lookup(done[lookup_of(atom)], atom.extent) if isinstance(atom, Opaque) else atom

    for part in walk(root):
        sizes = tuple(map_atoms(size, leaf) for size in part.sizes) if part.lookups else part.sizes
        done[part] = replace(part, part.rebuild(tuple([done[arg] for arg in part.args]), sizes))
    return done[root]


def replace_parts(root: Scalar, replacements: Mapping[Scalar, Scalar]) -> Scalar:
    return transform(root, lambda old, new: replacements.get(old, new))
