"""Pooling."""

from planish import operators as ops
from planish.base.dtypes import I32
from planish.frontends.tflite.converters.layers import check_positive, check_rank, padding, window_options
from planish.frontends.tflite.quantisation import activate, centred, fused_bounds, saturated
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library import fixed_point
from planish.operators.library.pooling import Pool


@converter("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool_2d(op: Operation, x: Value) -> Value:
    check_rank(4, x)
    taps = [op["filter_height"], op["filter_width"]]
    check_positive(taps, "the window")
    strides = window_options(op, "stride_{}", 2)
    pool = Pool(taps, strides, (1, 1), padding(op, x.shape[1:3], taps, strides, (1, 1)))
    x = ops.move_axis(x, -1, 1)
    if op.kind == "MAX_POOL_2D":
        y = pool.maximum(x)
    elif op.kind == "L2_POOL_2D":
        y = ops.elementwise("sqrt", pool.average(x * x, count_padding=False))
    elif x.dtype.is_float:
        y = pool.average(x, count_padding=False)
    else:
        y = _average_of_integers(pool, x)
    y = ops.move_axis(y, 1, -1)
    if x.dtype.is_float:
        return activate(op, y)
    if not op.get("fused_activation_function"):
        return ops.cast(y, x.dtype)
    return saturated(centred(y, op.output), op.output, fused_bounds(op))


def _average_of_integers(pool: Pool, x: Value) -> Value:
    """Padding does not count."""
    total = ops.reduce("add", pool.windows(ops.cast(x, I32), 0), pool.tap_axes)
    count = ops.constant(1, I32)
    per_axis = zip(x.shape[2:], total.shape[2:], pool.taps, pool.strides, pool.pads)
    for axis, (extent, windows, taps, stride, pads) in enumerate(per_axis):
        if pads == (0, 0):
            count *= taps
            continue
        start = ops.cast(ops.counting(windows), I32) * stride - pads[0]
        inside = ops.minimum(start + taps, extent) - ops.maximum(start, 0)
        count *= inside if axis else ops.unsqueeze(inside, 1)
    return fixed_point.divide(total, count)
