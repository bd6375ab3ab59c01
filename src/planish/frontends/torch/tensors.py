"""PyTorch's element types and tensors in Planish's terms."""

from collections.abc import Hashable
from typing import Any

import torch

from planish.base.dtypes import BF16, DTYPES, Array, DType
from planish.base.errors import UnsupportedError
from planish.ir.declared import Declared

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.numpy.name) for dtype in DTYPES.values()}
_OWN_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}


def element_type(dtype: torch.dtype) -> DType:
    if dtype not in _OWN_TYPES:
        raise UnsupportedError(f"element type {dtype} is not supported")
    return _OWN_TYPES[dtype]


def is_complex(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.is_complex()


def dimension(size: Any) -> int | str:
    """A traced size as a number, or else as the text of its expression."""
    return int(size) if isinstance(size, int) or size.node.expr.is_number else str(size.node.expr)


def declared(example: torch.Tensor) -> Declared:
    """A complex tensor gets a last axis for its two parts."""
    parts = (2,) if example.is_complex() else ()
    return Declared(element_type(example.dtype.to_real()), (*map(dimension, example.shape), *parts))


def snapshot(tensor: torch.Tensor, *, copy: bool = True) -> Array:
    """A copy, so that a compiled program does not change with its module."""
    if tensor.is_meta or tensor.layout is not torch.strided:
        raise UnsupportedError("a weight is sparse, or has no data")
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.detach().resolve_conj())
    tensor = tensor.resolve_neg()
    dtype = element_type(tensor.dtype)
    copied = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=copy).contiguous()
    return copied.view(torch.int16).numpy().view(BF16.numpy) if dtype is BF16 else copied.numpy()


def identity(tensor: torch.Tensor) -> Hashable:
    """Equal for tied weights, as long as they are alive."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj()


def _has_data(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    return is_plain and tensor.layout is torch.strided and not tensor.is_meta and not tensor.is_nested


class Weights:
    """A model's tensors as they were when it was compiled. Each is copied once, however often it is traced."""

    def __init__(self) -> None:
        # Each entry holds the tensor that its key is of, so that no other gets that address.
        self._copies: dict[Hashable, tuple[torch.Tensor, torch.Tensor]] = {}
        self._originals: dict[Hashable, torch.Tensor] = {}

    def freeze(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy, to be traced in the tensor's place."""
        if not _has_data(tensor):
            return tensor
        if identity(tensor) not in self._originals:
            self._originals[identity(tensor)] = tensor.detach().clone()
        frozen = self._originals[identity(tensor)].detach()
        self._copies[identity(frozen)] = frozen, frozen
        made = torch.nn.Parameter(frozen, tensor.requires_grad) if isinstance(tensor, torch.nn.Parameter) else frozen
        vars(made).update(vars(tensor))
        return made

    def remember(self, tensor: torch.Tensor) -> None:
        """For a tensor that will be traced itself."""
        if _has_data(tensor) and identity(tensor) not in self._copies:
            self._copies[identity(tensor)] = tensor.detach(), tensor.detach().clone()

    def array(self, tensor: torch.Tensor) -> Array:
        found = self._copies.get(identity(tensor)) if _has_data(tensor) else None
        return snapshot(found[1], copy=False) if found else snapshot(tensor)
