"""Writes TFLite models, and runs them in the two peers: TFLite Micro, and LiteRT's reference kernels."""

from dataclasses import dataclass

import numpy as np

from support import needs

flatbuffers = needs.module("flatbuffers")
schema = needs.module("ai_edge_litert.schema_py_generated")
needs.module("tflite")

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


@dataclass(frozen=True)
class Tensor:
    number: int
    shape: tuple
    dtype: str
    scale: float | None
    zero: int


def _options(name, fields):
    table = getattr(schema, f"{name}OptionsT")()
    for field, value in fields.items():
        first, *rest = field.split("_")
        attribute = first + "".join(part.title() for part in rest)
        assert hasattr(table, attribute), attribute
        setattr(table, attribute, value)
    return table


class Subgraph:
    def __init__(self, model):
        self.model = model
        self.number = len(model.subgraphs)
        self.table = schema.SubGraphT()
        self.table.tensors, self.table.operators, self.table.inputs, self.table.outputs = [], [], [], []
        self.inputs = []
        model.subgraphs.append(self)

    def tensor(self, shape, dtype="float32", scale=None, zero=0, axis=0, name=None, **fields):
        """A size of -1 is free, and 1 to begin with."""
        table = schema.TensorT()
        table.name = name or f"t{len(self.table.tensors)}"
        table.shape = [abs(int(extent)) for extent in shape]
        table.shapeSignature = list(shape) if -1 in shape else None
        table.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            table.quantization = schema.QuantizationParametersT()
            table.quantization.scale = np.atleast_1d(scale).astype(np.float32)
            table.quantization.zeroPoint = np.full(np.size(scale), zero, np.int64)
            table.quantization.quantizedDimension = axis
        vars(table).update(fields)
        self.table.tensors.append(table)
        return Tensor(len(self.table.tensors) - 1, tuple(table.shape), dtype, scale, zero)

    def like(self, x, shape=None):
        return self.tensor(x.shape if shape is None else shape, x.dtype, x.scale, x.zero)

    def input(self, *arguments, **keywords):
        self.inputs.append(self.tensor(*arguments, **keywords))
        self.table.inputs.append(self.inputs[-1].number)
        return self.inputs[-1]

    def constant(self, array, scale=None, zero=0, axis=0):
        """Python's numbers become int32 or float32."""
        if not isinstance(array, np.ndarray | np.generic):
            array = np.array(array, np.float32 if np.array(array).dtype.kind == "f" else np.int32)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return self.tensor(array.shape, array.dtype.name, scale, zero, axis, buffer=len(self.model.buffers) - 1)

    def op(self, kind, inputs, outputs, options=None, **fields):
        """`options` is the name of its table of options, without "Options". An input may be a constant's contents."""
        table = schema.OperatorT()
        table.opcodeIndex = self.model.kinds.setdefault(kind, len(self.model.kinds))
        given = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        table.inputs = [-1 if x is None else x.number for x in given]
        table.outputs = [x.number for x in (outputs if isinstance(outputs, list) else [outputs])]
        if options:
            table.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            table.builtinOptions = _options(options, fields)
        self.table.operators.append(table)
        return outputs

    def give(self, *outputs):
        self.table.outputs = [x.number for x in outputs]
        return self.number


class Model(Subgraph):
    """It is its own first subgraph."""

    def __init__(self):
        self.subgraphs, self.buffers, self.kinds, self.signatures = [], [schema.BufferT()], {}, []
        super().__init__(self)

    def signature(self, key, graph, inputs, outputs):
        def ports(tensors):
            return [schema.TensorMapT(name, x.number) for name, x in tensors.items()]

        self.signatures.append(schema.SignatureDefT(ports(inputs), ports(outputs), key, graph.number))

    def bytes(self, *outputs):
        if outputs:
            self.give(*outputs)
        root = schema.ModelT()
        root.version, root.buffers, root.signatureDefs = 3, self.buffers, self.signatures
        root.subgraphs = [graph.table for graph in self.subgraphs]
        root.operatorCodes = []
        for kind in self.kinds:
            code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
            custom, version = None if kind.isupper() else kind, 2 if kind == "BROADCAST_TO" else 1
            root.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, version, code))
        builder = flatbuffers.Builder()
        builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def draw(rng, shape, dtype):
    """Integers cover their type's range, and include its ends."""
    if dtype == "float32":
        return rng.normal(0, 2, shape).astype(dtype)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype if dtype not in ("int32", "int64") else "int8")
    x = rng.integers(limits.min, limits.max + 1, shape).astype(dtype)
    if x.size >= 256 and x.itemsize == 1:
        x.flat[:256] = rng.permutation(256).astype(dtype)
    elif x.size > 8:
        x.flat[1:3] = limits.min, limits.max
    return x


def weighted(m, rng, x, shape, axis=0, per_channel=True, has_bias=True):
    """Weights and a bias that suit x, and a scale for the result that leaves most of it in range."""
    features = shape[axis]
    if x.dtype == "float32":
        bias = m.constant(draw(rng, [features], "float32")) if has_bias else None
        return m.constant(draw(rng, shape, "float32") / 8), bias, None
    is_old = x.dtype == "uint8"
    scales = rng.uniform(0.002, 0.01, features if per_channel and not is_old else 1).astype(np.float32)
    codes = draw(rng, shape, "uint8") if is_old else np.maximum(draw(rng, shape, "int8"), -127)
    w = m.constant(codes, scales, 121 if is_old else 0, axis)
    offsets = rng.integers(-3000, 3000, features).astype(np.int64 if x.dtype == "int16" else np.int32)
    bias = m.constant(offsets, scales * np.float32(x.scale)) if has_bias else None
    return w, bias, x.scale * rng.uniform(0.3, 1) * np.sqrt(np.prod(shape) / features)


def micro(data):
    """A function from the inputs to the outputs, which keeps the model's state between calls."""
    runtime = needs.module("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 22)
    count = schema.Model.GetRootAs(data).Subgraphs(0).OutputsLength()

    def run(*inputs):
        for number, x in enumerate(inputs):
            interpreter.set_input(x, number)
        interpreter.invoke()
        return [interpreter.get_output(number).copy() for number in range(count)]

    return run


def litert(data, kernels="BUILTIN_REF"):
    """As `micro`."""
    module = needs.module("ai_edge_litert.interpreter")
    interpreter = module.Interpreter(model_content=data, experimental_op_resolver_type=module.OpResolverType[kernels])
    interpreter.allocate_tensors()

    def run(*inputs):
        for port, x in zip(interpreter.get_input_details(), inputs, strict=True):
            if tuple(port["shape"]) != x.shape:
                interpreter.resize_tensor_input(port["index"], x.shape)
                interpreter.allocate_tensors()
        for port, x in zip(interpreter.get_input_details(), inputs):
            interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]

    return run


def assert_agrees(program, run, inputs, steps=0):
    """Integers may be so many `steps` apart. Floats must agree to 1e-5 of the largest."""
    found = list(program.run(dict(zip(program.inputs, inputs, strict=True))).values())
    for got, want in zip(found, run(*inputs), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), 0, 1e-5 * largest or steps)
