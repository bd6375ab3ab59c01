"""What each named linalg op computes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Named:
    """`loops` names the loops, outermost first. In the index of an operand, hp is h * stride + p * dilation."""

    loops: str
    operands: tuple[str, ...]
    combine: str = "product"  # or sum, max or min, for a pooling


def _named(text: str, combine: str = "product") -> Named:
    loops, operands = text.split(": ")
    return Named(loops, tuple(operands.split(", ")), combine)


PRODUCTS = {
    "matmul": _named("mnk: m k, k n, m n"),
    "matmul_transpose_a": _named("mnk: k m, k n, m n"),
    "matmul_transpose_b": _named("mnk: m k, n k, m n"),
    "batch_matmul": _named("bmnk: b m k, b k n, b m n"),
    "batch_matmul_transpose_a": _named("bmnk: b k m, b k n, b m n"),
    "batch_matmul_transpose_b": _named("bmnk: b m k, b n k, b m n"),
    "matvec": _named("mk: m k, k, m"),
    "vecmat": _named("nk: k, k n, n"),
    "batch_matvec": _named("bmk: b m k, b k, b m"),
    "dot": _named("k: k, k, "),
    "batch_vecmat": _named("bnk: b k, b k n, b n"),
    "batch_reduce_matmul": _named("bmnk: b m k, b k n, m n"),
    "mmt4d": _named("mnkxyz: m k x z, n k y z, m n x y"),
}

# n is the batch, g a group, c an input channel and f a filter; d, h and w are space, with the taps o, p and q.
CONVOLUTIONS = {
    "conv_1d": _named("wq: wq, q, w"),
    "conv_2d": _named("hwpq: hp wq, p q, h w"),
    "conv_3d": _named("dhwopq: do hp wq, o p q, d h w"),
    "conv_1d_ncw_fcw": _named("nfwcq: n c wq, f c q, n f w"),
    "conv_1d_nwc_wcf": _named("nwfqc: n wq c, q c f, n w f"),
    "conv_2d_nchw_fchw": _named("nfhwcpq: n c hp wq, f c p q, n f h w"),
    "conv_2d_nhwc_hwcf": _named("nhwfpqc: n hp wq c, p q c f, n h w f"),
    "conv_2d_nhwc_fhwc": _named("nhwfpqc: n hp wq c, f p q c, n h w f"),
    "conv_2d_ngchw_fgchw": _named("ngfhwcpq: n g c hp wq, f g c p q, n g f h w"),
    "conv_2d_ngchw_gfchw": _named("ngfhwcpq: n g c hp wq, g f c p q, n g f h w"),
    "conv_3d_ncdhw_fcdhw": _named("nfdhwopqc: n c do hp wq, f c o p q, n f d h w"),
    "conv_3d_ndhwc_dhwcf": _named("ndhwfopqc: n do hp wq c, o p q c f, n d h w f"),
    "depthwise_conv_1d_ncw_cw": _named("nwgq: n g wq, g q, n g w"),
    "depthwise_conv_1d_nwc_wc": _named("nwgq: n wq g, q g, n w g"),
    "depthwise_conv_2d_nhwc_hwc": _named("nhwgpq: n hp wq g, p q g, n h w g"),
    "depthwise_conv_2d_nhwc_hwcm": _named("nhwgfpq: n hp wq g, p q g f, n h w g f"),
    "depthwise_conv_2d_nchw_chw": _named("nhwgpq: n g hp wq, g p q, n g h w"),
}

POOLINGS = {
    **{f"pooling_nwc_{how}": _named("nwcq: n wq c, q, n w c", how) for how in ("sum", "max", "min")},
    **{f"pooling_ncw_{how}": _named("ncwq: n c wq, q, n c w", how) for how in ("sum", "max")},
    **{
        f"pooling_ndhwc_{how}": _named("ndhwcopq: n do hp wq c, o p q, n d h w c", how) for how in ("sum", "max", "min")
    },
    **{f"pooling_nhwc_{how}": _named("nhwcpq: n hp wq c, p q, n h w c", how) for how in ("sum", "max", "min")},
    **{f"pooling_nchw_{how}": _named("nchwpq: n c hp wq, p q, n c h w", how) for how in ("sum", "max")},
}

NAMED = PRODUCTS | CONVOLUTIONS | POOLINGS

ELEMENTWISE = {
    **{name: name for name in ("add", "sub", "mul", "div", "max", "min", "select")},
    **{name: name for name in ("exp", "log", "abs", "ceil", "floor", "sqrt", "rsqrt", "tanh", "erf")},
    "negf": "neg",
    "powf": "pow",
}

CHOSEN_FUNCTION = ("elementwise", "elemwise_unary", "elemwise_binary")
"""The ops that name one of `ELEMENTWISE` in an attribute."""
