"""Constants: numbers, dense lists, and resources, whose bytes follow the module."""

from typing import Any

import numpy as np
from xdsl.dialects.builtin import DenseResourceAttr

from planish.base.dtypes import Array, DType
from planish.base.errors import ModelError
from planish.frontends.mlir.arithmetic import constant_array
from planish.frontends.mlir.attributes import attribute, dtype_of, is_shaped
from planish.frontends.mlir.emitter import Emitter, Memref, handles
from planish.ir.scalars import Scalar, index_value, literal

_HEADER = 4  # the bytes of a resource that give its alignment


def _resource(e: Emitter, value: Any, dtype: DType) -> Array:
    name = value.resource_handle.data
    if name == "__elided__":
        raise ModelError("its data was left out when the file was printed; print it again without eliding")
    blob = e.module.resources.get(name)
    if blob is None:
        raise ModelError(
            f"the file does not hold the resource '{name}': give it in `weights` or `inputs`, by that name"
        )
    data = bytes.fromhex(blob.removeprefix("0x"))[_HEADER:]
    shape = value.type.get_shape()
    wanted = int(np.prod(shape, dtype=object)) * dtype.bytes
    if len(data) != wanted:
        raise ModelError(f"the resource '{name}' has {len(data)} bytes, but {value.type} takes {wanted}")
    return np.frombuffer(data, dtype.numpy).reshape(shape)


def _filled(e: Emitter, name: str, value: Any, dtype: DType) -> Memref:
    """Memory that starts with the contents of this attribute."""
    if not isinstance(value, DenseResourceAttr):
        array = constant_array(value, dtype)
    elif given := e.resources.get(value.resource_handle.data):
        return Memref.of(given, value.type.get_shape())
    else:
        array = _resource(e, value, dtype)
    return e.allocate(name, dtype, [index_value(n) for n in array.shape], array)


@handles("arith.constant")
def constant(e: Emitter, op: Any) -> Memref | Scalar:
    type = op.results[0].type
    value = attribute(op, "value")
    if not is_shaped(type):
        return literal(constant_array(value, dtype_of(type)), dtype_of(type))
    return _filled(e, e.module.name_of(op.results[0], "constant"), value, dtype_of(type))


@handles("memref.get_global")
def get_global(e: Emitter, op: Any) -> Memref:
    name = attribute(op, "name").string_value()
    found = e.module.symbols("memref.global").get(name)
    if found is None:
        raise ModelError(f"there is no memref.global @{name}")
    if found not in e.values:
        type = attribute(found, "type")
        value = attribute(found, "initial_value")
        if hasattr(value, "type"):
            e.values[found] = _filled(e, name, value, dtype_of(type))
        else:
            e.values[found] = e.allocate(name, dtype_of(type), [index_value(n) for n in type.get_shape()])
    return e.values[found]
