"""An ONNX graph while it is drawn at random. It has several calls, and every shape is known for each of them."""

import math
import random
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from fuzz.contents import contents, draw_style

CALLS = 3
LARGEST = 40_000  # elements of one value

F16, F32, F64, I32, I64, BOOL = map(np.dtype, ("float16", "float32", "float64", "int32", "int64", "bool"))
BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [F32] * 12 + [F64, F64, F16, F16, F16, BF16]
INTEGERS = [I64, I64, I32, I32, *map(np.dtype, ("int8", "int16", "uint8", "uint16", "uint32", "uint64"))]
ANY = FLOATS + INTEGERS + [BOOL]

_SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8)
_AROUND_VECTORS = (9, 12, 15, 16, 17, 24, 31, 32, 33, 40, 64, 65, 100, 129, 300)


class Rejected(Exception):
    """What was drawn is not valid ONNX, or is too large."""


def need(condition):
    if not condition:
        raise Rejected


def fixed(number):
    """A size is a tuple, with its value in each call."""
    return (number,) * CALLS


def is_fixed(size):
    return len(set(size)) == 1


def each(function, *sizes):
    return tuple(map(function, *sizes))


def volume(shape):
    return tuple(math.prod(size[call] for size in shape) for call in range(CALLS))


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype
    shape: list
    known: list | None = None
    """Its contents in each call, where shapes depend on them."""

    @property
    def rank(self):
        return len(self.shape)

    def at(self, call):
        return [size[call] for size in self.shape]

    def info(self):
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), [None] * self.rank)


@dataclass
class Draft:
    """A subgraph is a draft that shares all but `nodes` and `values` with its parent."""

    rng: random.Random
    opset: int
    nodes: list = field(default_factory=list)
    values: list = field(default_factory=list)
    depth: int = 0
    inputs: dict = field(default_factory=dict)
    weights: list = field(default_factory=list)
    symbols: dict = field(default_factory=dict)
    serials: count = field(default_factory=count)

    def __post_init__(self):
        self.numbers = np.random.default_rng(self.rng.getrandbits(32))

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *options):
        return self.rng.choice(options)

    def name(self, prefix="v"):
        return f"{prefix}{next(self.serials)}"

    def extent(self):
        if self.chance(0.015):
            return self.one_of(520, 1100, 2500, 9000)  # past the blocks of sums, of products and of attention
        return self.rng.choice(_SMALL if self.chance(0.7) else _AROUND_VECTORS)

    def size(self):
        if self.chance(0.6):
            return fixed(0 if self.chance(0.01) else self.extent())
        if self.symbols and self.chance(0.4):
            return self.rng.choice(list(self.symbols))
        return self.extent(), self.one_of(0, 1, 1, self.extent()), self.rng.choice(_SMALL + _AROUND_VECTORS)

    def axis(self, x):
        need(x.rank)
        return self.rng.randrange(-x.rank, x.rank)

    def axes(self, x, most=3):
        need(x.rank)
        chosen = self.rng.sample(range(x.rank), self.rng.randint(1, min(x.rank, most)))
        return [axis - x.rank * self.chance(0.3) for axis in chosen]

    def filler(self, dtype):
        """A function from a shape to an array, which holds the same kind of values in every call."""
        return partial(contents, self.numbers, draw_style(self.rng, dtype), dtype)

    def constant(self, values, dtype=I64):
        array = np.asarray(values).astype(dtype)
        self.weights.append(numpy_helper.from_array(array, self.name("c")))
        return Value(self.weights[-1].name, dtype, list(map(fixed, array.shape)), [array] * CALLS)

    def _size_name(self):
        """Names that the compiler has for things of its own must do too."""
        name = self.one_of("n", "row", "lane", "threads", "seed", "i0")
        return f"n{len(self.symbols)}" if name in self.symbols.values() else name

    def given(self, arrays):
        """A new input, with these contents."""
        shape = list(zip(*(array.shape for array in arrays)))
        x = Value(self.name("x"), arrays[0].dtype, shape, arrays)
        for size in shape:
            if not is_fixed(size):
                self.symbols.setdefault(size, self._size_name())
        stated = [None if self.chance(0.06) else self.symbols.get(size, size[0]) for size in shape]
        info = helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), stated)
        self.inputs[x.name] = info, arrays
        return x

    def fresh(self, dtype, shape, weight=0.5, fill=None):
        """A new input or, with the chance `weight`, a constant."""
        need(max(volume(shape)) <= LARGEST)
        fill = fill or self.filler(dtype)
        if all(map(is_fixed, shape)) and self.chance(weight):
            return self.constant(fill([size[0] for size in shape]), dtype)
        return self.given([np.asarray(fill([size[call] for size in shape]), dtype) for call in range(CALLS)])

    def pick(self, dtypes=ANY, ranks=(0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4)):
        """Most often the latest value that fits, so that there is something to fuse."""
        fitting = [x for x in self.values if x.dtype in dtypes and x.rank in ranks]
        if fitting and self.chance(0.95):
            return fitting[-1] if self.chance(0.7) else self.rng.choice(fitting)
        self.values.append(self.fresh(self.rng.choice(dtypes), [self.size() for _ in range(self.rng.choice(ranks))], 0))
        return self.values[-1]

    def operand(self, dtype, shape, weight=0.5):
        """A value of just this type: an earlier one, a view of a new one, or a new one."""
        fitting = [x for x in self.values if x.dtype == dtype and x.shape == shape]
        if fitting and self.chance(0.7):
            return self.rng.choice(fitting)
        if shape and self.chance(0.08):
            narrow = [self.one_of(size, fixed(1)) for size in shape]
            return self.add("Expand", self.fresh(dtype, narrow, weight), self.sizes(shape))
        if len(shape) > 1 and self.chance(0.15):
            return self.add("Transpose", self.fresh(dtype, shape[::-1], weight))
        return self.fresh(dtype, shape, weight)

    def partner(self, shape, dtype, *, may_widen=True):
        """A value that broadcasts with this shape."""
        if dtype != BOOL and self.chance(0.2):
            return self.constant(self.one_of(0, -0.0, 1, 1, -1, 2, 3, 0.5, 8), dtype)
        if self.chance(0.6):
            shape = [
                self.size()
                if size == fixed(1) and may_widen and self.chance(0.3)
                else self.one_of(*[size] * 6, *[fixed(1)] * 3, (size[0], size[1], 1))
                for size in shape[self.rng.randint(0, len(shape)) * self.chance(0.5) :]
            ]
        return self.operand(dtype, shape)

    def sizes(self, sizes):
        """A list of sizes as a tensor: constant, taken from shapes as exporters do, or passed in as data."""
        arrays = [np.array([size[call] for size in sizes], I64) for call in range(CALLS)]
        if (all(map(is_fixed, sizes)) and self.chance(0.85)) or not sizes:
            return self.constant(arrays[0])
        owners = {size: (x, axis) for x in self.values for axis, size in enumerate(x.shape)}
        if self.chance(0.15) or not all(is_fixed(size) or size in owners for size in sizes):
            return self.given(arrays)
        parts = [
            self.constant(size[:1])
            if is_fixed(size)
            else self.add("Gather", self.add("Shape", owners[size][0]), self.constant([owners[size][1]]))
            for size in sizes
        ]
        found = self.add("Concat", *parts, axis=0)
        found.known = arrays
        return found

    def with_axes(self, op, x, axes, since, **attributes):
        """The axes were an attribute until the opset `since`."""
        if self.opset < since or axes is None:
            return self.add(op, x, axes=axes, **attributes)
        return self.add(op, x, self.constant(axes), **attributes)

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def add(self, op, *inputs, **attributes):
        return self.add_all(op, inputs, 1, **attributes)[0]

    def add_all(self, op, inputs, results, domain=None, **attributes):
        """`results` is a count, for ONNX to infer their types, or else a list of (dtype, shape)."""
        need(domain or onnx.defs.has(op, self.opset))
        names = [self.name() for _ in (range(results) if isinstance(results, int) else results)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], names, domain=domain)
        for key, item in attributes.items():
            if item is not None:
                kind = onnx.AttributeProto.INTS if isinstance(item, list) and not item else None
                node.attribute.append(helper.make_attribute(key, item, attr_type=kind))
        types = self._inferred(node, [x for x in inputs if x]) if isinstance(results, int) else results
        need(all(max(volume(shape)) <= LARGEST and len(shape) < 7 for _, shape in types))
        self.nodes.append(node)
        return [Value(name, *type) for name, type in zip(names, types)]

    def _inferred(self, node, inputs):
        schema, calls = onnx.defs.get_schema(node.op_type, self.opset), []
        for call in range(CALLS):
            types = {
                x.name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.at(call))
                for x in inputs
            }
            data = {
                x.name: numpy_helper.from_array(x.known[call]) for x in inputs if x.known and x.known[call].size < 17
            }
            try:
                found = onnx.shape_inference.infer_node_outputs(
                    schema, node, types, data, opset_imports=[helper.make_opsetid("", self.opset)]
                )
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
                raise Rejected from None
            need(all(name in found and found[name].tensor_type.HasField("shape") for name in node.output))
            calls.append([found[name].tensor_type for name in node.output])
            need(all(d.HasField("dim_value") and d.dim_value >= 0 for t in calls[-1] for d in t.shape.dim))
        return [
            (
                helper.tensor_dtype_to_np_dtype(types[0].elem_type),
                list(zip(*([d.dim_value for d in type.shape.dim] for type in types))),
            )
            for types in zip(*calls)
        ]
