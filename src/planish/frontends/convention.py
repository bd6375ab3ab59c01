"""How `program(*args, **kwargs)` maps nested arguments to feeds, and outputs to a nested result.

A convention is plain data, which `.planish` files store. Reading one never imports a module that it names.
"""

import sys
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from planish.base.errors import InputError, suggestion

SPARSE_PARTS = ("data", "indices", "indptr")
LAYOUTS = {  # each asks more than the one before
    "ordered": "whose axes are not transposed",
    "contiguous": "that is contiguous",
    "whole": "that is contiguous and starts its storage",
}
_OPTIONAL = ("writes", "layouts", "draws", "numbers")


@dataclass(frozen=True)
class Tree:
    """The structure of an argument or a result.

    | kind | label | |
    |---|---|---|
    | `array` | its input or output | |
    | `fixed` | the value | None, or a value that was compiled in |
    | `tuple`, `list` | | |
    | `dict`, `namedtuple` | module and name of the class | `keys` names the children |
    | `sparse` | rows and columns | a SciPy matrix, whose children are its `SPARSE_PARTS` |
    | `complex` | | a complex torch tensor, whose one child has a last axis for its two parts |
    """

    kind: str
    label: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple["Tree", ...] = ()
    made_by: type | None = field(default=None, compare=False)

    def names(self) -> Iterator[str]:
        """Those of its arrays, in order."""
        if self.kind == "array":
            yield self.label
        for child in self.children:
            yield from child.names()

    def take_apart(self, given: Any, arrays: dict[str, Any], where: str) -> None:
        """Adds the arrays of `given`, which must have this structure."""
        if self.kind == "array":
            arrays[self.label] = given
            return
        if self.kind == "fixed":
            if not (given is self.label or (_spelt(given) == _spelt(self.label))):
                raise InputError(f"{where} was {self.label!r} when the program was compiled, and cannot be {given!r}")
            return
        if self.kind == "sparse":
            if not is_sparse(given) or list(given.shape) != list(self.label):
                raise InputError("{} must be a SciPy sparse matrix of {} x {}".format(where, *self.label))
            parts = sparse_parts(given)
        elif self.kind == "complex":
            parts = [_real_view(given, where)]
        elif self.kind == "dict":
            if not isinstance(given, Mapping) or set(given) != set(self.keys):
                raise InputError(f"{where} must be a dict with the keys {', '.join(map(repr, self.keys))}")
            parts = [given[key] for key in self.keys]
        elif isinstance(given, tuple | list) and len(given) == len(self.children):
            parts = list(given)
        else:
            raise InputError(f"{where} must be a tuple or a list of {len(self.children)}")
        for key, child, part in zip(self.keys or range(len(parts)), self.children, parts):
            child.take_apart(part, arrays, f"{where}[{key!r}]")

    def put_together(self, arrays: Mapping[str, Any], sparse: Callable[..., Any] | None = None) -> Any:
        """The nested value. `sparse(data, indices, indptr, shape)` makes a matrix; by default SciPy's."""
        if self.kind == "array":
            return arrays[self.label]
        if self.kind == "fixed":
            return self.label
        parts = [child.put_together(arrays, sparse) for child in self.children]
        if self.kind == "sparse":
            return (sparse or _scipy_matrix)(*parts, shape=tuple(self.label))
        if self.kind == "complex":
            return _complex_view(parts[0])
        if self.kind in ("tuple", "list"):
            return tuple(parts) if self.kind == "tuple" else parts
        if self.kind == "namedtuple":
            made = self._loaded_class(tuple)
            if getattr(made, "_fields", None) == self.keys:
                return made(*parts)
            return namedtuple(self.label[1].rpartition(".")[2], self.keys)(*parts)
        entries = dict(zip(self.keys, parts))
        made = self._loaded_class(dict)
        # Only a dataclass, such as the results of transformers, is known to take its entries as keywords.
        return made(**entries) if made and hasattr(made, "__dataclass_fields__") else entries

    def _loaded_class(self, base: type) -> Any:
        """The class that the label names, if its module is imported already and it derives from `base`."""
        found = self.made_by
        if found is None and self.label:
            module, name = self.label
            found = vars(sys.modules.get(module, object)).get(name)
        return found if isinstance(found, type) and issubclass(found, base) else None

    def to_data(self) -> list[Any]:
        label = _spelt(self.label) if self.kind == "fixed" else self.label
        return [self.kind, label, list(self.keys), [child.to_data() for child in self.children]]

    @staticmethod
    def from_data(data: list[Any]) -> "Tree":
        kind, label, keys, children = data
        label = tuple(label) if isinstance(label, list) else label
        keys = [tuple(key) if isinstance(key, list) else key for key in keys]
        return Tree(kind, label, tuple(keys), tuple(map(Tree.from_data, children)))


def describe(value: Any, name: str) -> tuple[Tree, dict[str, Any]]:
    """The structure of a nested value and its leaves, which are named `name.key.0`. None and text are fixed."""
    leaves: dict[str, Any] = {}

    def visit(part: Any, path: str) -> Tree:
        if part is None or isinstance(part, str):
            return Tree("fixed", part)
        made = type(part)
        label: Any = (made.__module__, made.__qualname__)
        keys: tuple[Any, ...]
        if is_sparse(part):
            kind = "sparse"
            label = tuple(map(int, part.shape))
            keys = SPARSE_PARTS
            parts = sparse_parts(part)
        elif isinstance(part, Mapping):
            kind = "dict"
            keys = tuple(part)
            parts = list(part.values())
        elif isinstance(part, tuple) and hasattr(part, "_fields"):
            kind = "namedtuple"
            keys = part._fields
            parts = list(part)
        elif isinstance(part, tuple | list):
            kind = "tuple" if isinstance(part, tuple) else "list"
            label = None
            keys = ()
            parts = list(part)
        else:
            while path in leaves:
                path += "_"
            leaves[path] = part
            return Tree("array", path)
        children = (visit(child, f"{path}.{key}") for key, child in zip(keys or range(len(parts)), parts))
        return Tree(kind, label, keys, tuple(children), made)

    return visit(value, name), leaves


def describe_result(value: Any) -> tuple[Tree, dict[str, Any]]:
    """As `describe`. Entries of dicts and named tuples keep their names; the rest are `output_0`, `output_1`, ..."""
    tree, leaves = describe(value, "")
    named: dict[str, Any] = {}

    def rename(part: Tree) -> Tree:
        if part.kind != "array":
            return Tree(part.kind, part.label, part.keys, tuple(map(rename, part.children)), part.made_by)
        name = part.label[1:] if tree.keys else f"output_{len(named)}"
        named[name] = leaves[part.label]
        return Tree("array", name)

    return rename(tree), named


@dataclass(frozen=True)
class Convention:
    """The arguments and the result of a program whose source was a Python function or a module."""

    parameters: tuple[tuple[str, Tree], ...]
    """In the order of the function. One whose arrays are all weights, or that is fixed, may be left out of a call."""
    result: Tree
    tensors: str = "numpy"
    """`torch`: the results are torch tensors."""
    writes: Mapping[str, str] = field(default_factory=dict)
    """For each input that the model changes in place, the output that holds its new value."""
    layouts: Mapping[str, str] = field(default_factory=dict)
    """For each input whose place in memory the model can tell, the one of `LAYOUTS` that the trace assumed."""
    draws: bool = False
    """Whether it draws random numbers, whose seed then comes from PyTorch's generator."""
    numbers: Sequence[str] = ()
    """The outputs that the model returns as Python numbers."""

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Call":
        """Takes the arguments of a call apart into feeds. `finish` puts its outputs together."""
        trees = dict(self.parameters)
        if len(args) > len(trees):
            raise InputError(f"the program takes {len(trees)} arguments ({', '.join(trees)}), not {len(args)}")
        given = dict(zip(trees, args))
        arrays: dict[str, Any] = {}
        for name, value in kwargs.items():
            if name in given:
                raise InputError(f"the argument '{name}' is given twice")
            if name not in trees:
                raise InputError(f"the program has no argument '{name}'{suggestion(name, trees)}")
            given[name] = value
        for name, value in given.items():
            trees[name].take_apart(value, arrays, name)
        if self.tensors == "torch":
            return Call(arrays, {name: _from_torch(array) for name, array in arrays.items()})
        return Call(arrays, arrays)

    def finish(self, call: "Call", outputs: Mapping[str, Any]) -> Any:
        """The result of a call. The arguments that the model changes get their new values, all of them or none."""
        for name, layout in self.layouts.items():
            _check_layout(name, call.feeds[name], call.given[name], layout)
        for name in self.writes:
            _check_writable(name, call)
        if self.tensors == "torch":
            outputs = {name: _to_torch(array) for name, array in outputs.items()}
        for name, output in self.writes.items():
            target = call.given[name]
            if isinstance(target, np.ndarray):
                target[...] = _from_torch(outputs[output])
            else:
                target.detach().copy_(outputs[output])
        if self.numbers:
            outputs = {name: x.item() if name in self.numbers else x for name, x in outputs.items()}
        return self.result.put_together(outputs)

    def to_data(self) -> dict[str, Any]:
        """What JSON can hold."""
        parameters = [[name, tree.to_data()] for name, tree in self.parameters]
        data = {"parameters": parameters, "result": self.result.to_data(), "tensors": self.tensors}
        return data | {key: getattr(self, key) for key in _OPTIONAL if getattr(self, key)}

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> "Convention":
        parameters = tuple((name, Tree.from_data(tree)) for name, tree in data["parameters"])
        optional = {key: data[key] for key in _OPTIONAL if key in data}
        return Convention(parameters, Tree.from_data(data["result"]), data["tensors"], **optional)


@dataclass
class Call:
    """The arrays of one call, by the names of the inputs."""

    given: dict[str, Any]
    """The caller's own objects."""
    feeds: dict[str, Any]
    _seed: int | None = None

    def seed(self) -> int | None:
        """Drawn once from PyTorch's generator, so that `torch.manual_seed` repeats the call."""
        torch = sys.modules.get("torch")
        if self._seed is None and torch is not None:
            self._seed = int(torch.randint(1 << 62, (), device="cpu"))
        return self._seed


def _check_layout(name: str, feed: Any, given: Any, layout: str) -> None:
    array = np.asarray(feed)
    if array.size == 0:
        return
    strides = [stride for stride, extent in zip(array.strides, array.shape) if extent > 1 and stride]
    fits = strides == sorted(strides, reverse=True) if layout == "ordered" else array.flags.c_contiguous
    starts_its_storage = not hasattr(given, "storage_offset") or given.storage_offset() == 0
    if not fits or (layout == "whole" and not starts_its_storage):
        raise InputError(
            f"the model depends on how '{name}' lies in memory, and was compiled for a tensor {LAYOUTS[layout]}: "
            "pass its clone(memory_format=torch.contiguous_format), or use torch.compile"
        )


def _check_writable(name: str, call: Call) -> None:
    array = call.feeds[name]
    problem = f"the model changes '{name}' in place, so it"
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise InputError(f"{problem} must be a tensor or an array that can be written")
    if array.size and any(stride == 0 and extent > 1 for stride, extent in zip(array.strides, array.shape)):
        raise InputError(f"{problem} cannot be an expanded tensor: pass a copy")
    for other, feed in call.feeds.items():
        is_same = call.given[other] is call.given[name]
        if other != name and (is_same or (isinstance(feed, np.ndarray) and np.shares_memory(array, feed))):
            raise InputError(f"{problem} cannot share memory with '{other}': pass a copy")


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def sparse_parts(matrix: Any) -> list[Any]:
    """The arrays of its compressed rows, with indices of one type whatever SciPy chose."""
    if matrix.ndim != 2:
        raise InputError(f"a sparse matrix has two axes, not {matrix.ndim}")
    rows = matrix.tocsr()
    if not rows.has_canonical_format:  # so that no row is longer than the matrix is wide
        rows = rows.copy()
        rows.sum_duplicates()
    if max(rows.nnz, *rows.shape) >= 2**31:
        raise InputError("a sparse matrix must have fewer than 2^31 rows, columns and entries")
    indices = rows.indices[: rows.nnz].astype(np.int32, copy=False)
    return [rows.data[: rows.nnz], indices, rows.indptr.astype(np.int32, copy=False)]


def _scipy_matrix(*parts: Any, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    return csr_array(parts, shape)


def _real_view(given: Any, where: str) -> Any:
    """A complex tensor or array, with a last axis for its two parts. It shares their memory, or cannot be written."""
    if isinstance(given, np.ndarray) and given.dtype.kind == "c":
        return given[..., None].view(given.real.dtype)
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor) or not given.is_complex():
        raise InputError(f"{where} must be a complex tensor")
    if not given.is_conj():
        return torch.view_as_real(given)
    copy = _from_torch(torch.view_as_real(given.resolve_conj()))
    copy.flags.writeable = False
    return copy


def _complex_view(pairs: Any) -> Any:
    if isinstance(pairs, np.ndarray):
        return pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]
    return sys.modules["torch"].view_as_complex(pairs)


def _spelt(value: Any) -> Any:
    """A fixed value as JSON holds it."""
    if isinstance(value, tuple | list):
        return [_spelt(part) for part in value]
    value = value.item() if isinstance(value, np.generic) else value
    return value if value is None or isinstance(value, str | int | float) else repr(value)


def _from_torch(tensor: Any) -> Any:
    """Shares the tensor's memory."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return tensor
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InputError(
            "an input requires a gradient, but Planish is for inference only: use torch.no_grad(), or detach() it"
        )
    tensor = tensor.detach().cpu()
    if tensor.dtype is torch.bfloat16:
        import ml_dtypes

        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.resolve_neg().numpy()


def _to_torch(array: Any) -> Any:
    try:
        import torch
    except ImportError:  # a saved program also runs where there is no PyTorch
        return array
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
