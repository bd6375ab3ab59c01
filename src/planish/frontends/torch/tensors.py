"""PyTorch's element types and tensors in Planish's terms."""

import torch

from planish.base.dtypes import BF16, DTYPES, Array, DType
from planish.base.errors import UnsupportedError

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.numpy.name) for dtype in DTYPES.values()}
_OWN_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}


def element_type(dtype: torch.dtype) -> DType:
    if dtype not in _OWN_TYPES:
        raise UnsupportedError(f"element type {dtype} is not supported")
    return _OWN_TYPES[dtype]


def snapshot(tensor: torch.Tensor) -> Array:
    """A copy, so that a compiled program does not change with its module."""
    if tensor.is_meta or tensor.layout is not torch.strided:
        raise UnsupportedError("a weight is sparse, or has no data")
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.detach().resolve_conj())
    dtype = element_type(tensor.dtype)
    copied = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    return copied.view(torch.int16).numpy().view(BF16.numpy) if dtype is BF16 else copied.numpy()
