"""Functions of single elements."""

import numpy as np

from fuzz.draft import ANY, BOOL, F32, FLOATS, I64, INTEGERS, fixed, need
from fuzz.recipes.table import recipe

_UNARY = (
    "Abs Neg Sign Relu Relu Floor Ceil Round Exp Sin Cos Tan Atan Sinh Cosh Tanh Asinh Erf Sigmoid Softplus Softsign "
    "Elu Selu Celu LeakyRelu HardSigmoid HardSwish ThresholdedRelu Mish Gelu Shrink IsNaN IsInf Identity"
)


@recipe(8)
def unary(d):
    op, x = d.rng.choice(_UNARY.split()), d.pick(FLOATS)
    need(op != "Shrink" or x.dtype.itemsize < 8)  # onnxruntime takes it through f32
    return d.add(op, x)


@recipe(2)
def unary_with_a_domain(d):
    op, x = d.one_of("Sqrt", "Log", "Reciprocal", "Acosh", "Asin", "Acos", "Atanh"), d.pick(FLOATS)
    if d.chance(0.8):
        inside_one = op in ("Asin", "Acos", "Atanh")
        x = d.add("Softsign", x) if inside_one else d.add("Add", d.add("Abs", x), d.constant(1, x.dtype))
    return d.add(op, x)


@recipe(14)
def binary(d):
    x = d.pick(FLOATS + INTEGERS)
    op = d.one_of("Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max", "Sum", "Mean", "PRelu")
    operands = [x, d.partner(x.shape, x.dtype, may_widen=op != "PRelu")]
    if op in ("Min", "Max", "Sum", "Mean") and d.chance(0.3):
        operands.append(d.partner(x.shape, x.dtype, may_widen=False))
    return d.add(op, *(operands if op == "PRelu" or d.chance(0.7) else operands[::-1]))


@recipe(4)
def nearly_an_identity(d):
    """What a rule may drop only if it holds for both zeros, NaN and the infinities, which the operand is full of."""
    x = d.pick(FLOATS)
    if d.chance(0.7):
        specials = [0.0, -0.0, 0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1.5, 0.3]
        x = d.fresh(x.dtype, x.shape, 0, lambda shape: d.numbers.choice(specials, shape))
    op = d.one_of("Add", "Add", "Sub", "Sub", "Mul", "Div", "Pow", "Neg")
    if op == "Neg":
        return d.add("Neg", d.add("Neg", x) if d.chance(0.5) else d.add("Sub", x, d.partner(x.shape, x.dtype)))
    numbers = {"Mul": (0.0, -0.0, 1, -1), "Div": (0.0, 1, -1, 4), "Pow": (0, 1, 0.5, -0.5, -1)}.get(op, (0.0, -0.0))
    other = x if d.chance(0.1) else d.constant(d.rng.choice(numbers), x.dtype)
    return d.add(op, *((x, other) if d.chance(0.75) else (other, x)))


@recipe(2)
def power(d):
    x = d.pick(FLOATS + INTEGERS)
    if d.chance(0.6):
        exponent = d.one_of(0, 1, 2, 3, 4, 5, *([] if x.dtype.kind in "iu" else [-1, -2, 0.5, -0.5, 1.5]))
        return d.add("Pow", x, d.constant(exponent, d.one_of(x.dtype, F32)))
    need(x.dtype in FLOATS)
    return d.add("Pow", d.add("Abs", x), d.partner(x.shape, x.dtype))


@recipe(4)
def integer_operation(d):
    op = d.one_of("Mod", "Mod", "Div", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "Abs", "Sign")
    x = d.pick(INTEGERS + FLOATS[-7:] * (op == "Mod"))
    if op in ("BitwiseNot", "Abs", "Sign"):
        return d.add(op, x)
    other = d.partner(x.shape, x.dtype)
    if op == "BitShift":
        amount = d.add("Mod", other, d.constant(d.one_of(8, 8, 70), x.dtype))
        return d.add(op, x, amount, direction=d.one_of("LEFT", "RIGHT"))
    if op in ("Mod", "Div") and d.chance(0.7):
        other = d.add("Where", d.add("Equal", other, d.constant(0, x.dtype)), d.constant(7, x.dtype), other)
    return d.add(op, x, other, fmod=int(x.dtype in FLOATS or d.chance(0.5)) if op == "Mod" else None)


def condition(d, x):
    if x.dtype == BOOL:
        return d.add("Not", x) if d.chance(0.3) else d.add(d.one_of("And", "Or", "Xor"), x, d.partner(x.shape, BOOL))
    op = d.one_of("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal")
    return d.add(op, x, d.partner(x.shape, x.dtype))


@recipe(2)
def compare(d):
    return condition(d, d.pick())


@recipe(3)
def where(d):
    x = d.pick()
    sides = [x, d.partner(x.shape, x.dtype)]
    d.rng.shuffle(sides)
    return d.add("Where", condition(d, x) if d.chance(0.6) else d.partner(x.shape, BOOL), *sides)


@recipe(1)
def clip(d):
    x = d.pick(FLOATS + INTEGERS)
    return d.add("Clip", x, *(d.fresh(x.dtype, []) if d.chance(0.8) else None for _ in range(2)))


@recipe(5)
def cast(d):
    x = d.pick()
    for _ in range(d.one_of(1, 1, 2)):
        x = d.cast(x, d.rng.choice(ANY))
    return x


@recipe(3)
def size_arithmetic(d):
    """Shapes go through the size algebra, and come back as data or as a range."""
    x = d.pick(ranks=(1, 2, 3, 4))
    size = d.add("Gather", d.add("Shape", x), d.constant(d.axis(x))) if d.chance(0.8) else d.add("Size", x)
    size = d.cast(size, d.one_of(I64, I64, np.dtype("int32")))
    for _ in range(d.rng.randint(1, 3)):
        op = d.one_of("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Where")
        other = d.constant(d.one_of(-3, -2, 1, 2, 3, 8), size.dtype)
        if op == "Where":
            size = d.add(op, d.add(d.one_of("Less", "Equal"), size, other), d.add("Neg", size), size)
        else:
            size = d.add(op, size, other, fmod=d.one_of(0, 1) if op == "Mod" else None)
    return d.add("Add", x, d.cast(size, x.dtype))


@recipe(2)
def add_positions(d):
    x = d.pick(FLOATS + INTEGERS, (1, 2, 3, 4))
    axis, step = d.rng.randrange(x.rank), d.one_of(1, 1, 2, -1)
    limit = d.add("Mul", d.add("Gather", d.add("Shape", x), d.constant(axis)), d.constant(step))
    (positions,) = d.add_all("Range", [d.constant(0), limit, d.constant(step)], [(I64, [x.shape[axis]])])
    positions = d.add("Reshape", positions, d.sizes([fixed(-1), *[fixed(1)] * (x.rank - 1 - axis)]))
    return d.add(d.one_of("Add", "Mul", "Less"), x, d.cast(positions, x.dtype))


@recipe(1)
def quantise(d):
    x, narrow = d.pick([F32]), np.dtype(d.one_of("uint8", "int8"))
    axis = d.axis(x) if d.chance(0.4) else None
    shape = [] if axis is None else [x.shape[axis]]
    scale, zero = d.fresh(F32, shape, 0.8, lambda s: d.numbers.uniform(0.01, 0.1, s)), d.fresh(narrow, shape, 0.8)
    return d.add("DequantizeLinear", d.add("QuantizeLinear", x, scale, zero, axis=axis), scale, zero, axis=axis)
