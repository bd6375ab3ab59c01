"""adain_snake_conv.ps1 and r0.ps1, in traced Python. Run it to compile r0 and see its report."""

from typing import Any

import numpy as np

import planish
from planish import ops


@planish.scope("AdaIN")
def adain(x: Any, mask: Any, scale: Any, offset: Any) -> Any:
    k = 1 / mask.mean(2, keepdims=True)  # turns a mean over all frames into one over the valid frames
    centred = x - (x * mask).mean(2, keepdims=True) * k
    # Dividing by the peak first keeps the squares from overflowing.
    peak = abs(centred * mask).max(2, keepdims=True) + 1e-6
    scaled = centred / peak
    variance = ops.square(scaled * mask).mean(2, keepdims=True) * k
    return (scaled * ops.rsqrt(variance + 1e-5 / (peak * peak)) * scale + offset) * mask


@planish.scope("Snake")
def snake(x: Any, freq: Any) -> Any:
    return x + ops.square(ops.sin(x * freq)) * (1 / freq)


def adain_snake_conv(
    x: Any, mask: Any, scale: Any, offset: Any, freq: Any, w: Any, bias: Any, dilation: int = 1
) -> Any:
    return ops.conv(snake(adain(x, mask, scale, offset), freq), w, bias, dilation=dilation, padding=dilation)


def r0(x: Any, mask: Any, scale: Any, offset: Any, freq: Any, w: Any, bias: Any) -> Any:
    """Three residual steps of two passes. The weights of the six passes are stacked in the order of their use."""
    for step, dilation in enumerate((1, 3, 5)):
        y = x
        for i, own_dilation in ((2 * step, dilation), (2 * step + 1, 1)):
            with planish.scope(f"pass {i}"):
                y = adain_snake_conv(y, mask, scale[i], offset[i], freq[i], w[i], bias[i], own_dilation)
        x = x + y
    return x


def random_weights(channels: int = 128) -> dict[str, Any]:
    """For this r0, and for r0.ps1."""
    random = np.random.default_rng(0)
    per_channel = (6, 1, channels, 1)
    weights = {
        "scale": random.normal(1, 0.1, per_channel),
        "offset": random.normal(0, 0.1, per_channel),
        "freq": random.uniform(0.5, 1.5, per_channel),
        "w": random.normal(0, (9 * channels) ** -0.5, (6, channels, channels, 3)),
        "bias": random.normal(0, 0.05, (6, channels)),
    }
    return {name: array.astype(np.float32) for name, array in weights.items()}


if __name__ == "__main__":
    program = planish.compile(r0, inputs={"x": "f32[1,128,T]", "mask": "f32[1,1,T]"}, weights=random_weights())
    signal = np.random.default_rng(1).standard_normal((1, 128, 7681), np.float32)
    valid = (np.arange(7681) < 6721).astype(np.float32).reshape(1, 1, -1)
    print(program.report)
    print(program.profile({"x": signal, "mask": valid}))
