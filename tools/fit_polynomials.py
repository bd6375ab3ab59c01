"""Fits the polynomials of `planish.codegen.maths`, and writes `planish/kernels/coefficients.py`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.dps = 50
Curve = Callable[[Any], Any]
POINTS = 160
ROUNDS = 25


def fit(curve: Curve, weight: Curve, low: float, high: float, terms: int) -> tuple[list[float], float]:
    """The coefficients, lowest first, that minimise the largest weighted error (Lawson's iteration), and that error."""
    xs = [(low + high) / 2 + (high - low) / 2 * mp.cos(mp.pi * (i + 0.5) / POINTS) for i in range(POINTS)]
    rows = [[weight(x) * x**n for n in range(terms)] for x in xs]
    wanted = [weight(x) * curve(x) for x in xs]
    emphasis = [mp.mpf(1)] * POINTS
    for _ in range(ROUNDS):
        scaled = [[e * v for v in row] for e, row in zip(emphasis, rows)]
        left = list(zip(*scaled))
        right = list(zip(*rows))
        normal = mp.matrix([[mp.fdot(a, b) for b in right] for a in left])
        found = mp.lu_solve(normal, mp.matrix([mp.fdot(a, wanted) for a in left]))
        errors = [abs(mp.fdot(row, found) - y) for row, y in zip(rows, wanted)]
        emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors)]
    return [float(c) for c in found], float(max(errors))


def odd(function: Curve) -> tuple[Curve, Curve]:
    """For f(x) = x + x^3 P(x^2): P, and the weight that makes its error relative to f."""
    return (lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z), (lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)))


def tail(x: Any) -> Any:
    return mp.erfc(x / mp.sqrt(2)) / 2


# The curve, the weight, the range, and the number of terms for f32 and for f64.
FITS: dict[str, tuple[Curve, Curve, float, float, int, int]] = {
    "exp": (lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / abs(mp.expm1(r)), -0.35, 0.35, 5, 11),
    "exp2": (lambda f: (2**f - 1) / f, lambda f: abs(f) / 2**f, -0.5, 0.5, 5, 0),
    "atanh": (*odd(mp.atanh), 0, 0.0295, 3, 7),
    "sin": (*odd(mp.sin), 0, 1.6**2, 4, 8),
    "atan": (*odd(mp.atan), 0, 0.172, 4, 11),
    "erf": (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1, 0, 1, 7, 12),
    "log_erfc_f32": (lambda u: mp.log(mp.erfc(u + 1)), lambda u: mp.erfc(u + 1) + 1e-7, 0, 3, 7, 0),
    "log_erfc_f64": (lambda u: mp.log(mp.erfc(u + 1)), lambda u: mp.erfc(u + 1) + 1e-16, 0, 5, 0, 19),
    "log2_tail": (lambda t: (mp.log(tail(t), 2) + 1) / t, lambda t: t * (tail(t) + 1e-7), 0, 14, 6, 0),
}


def main() -> None:
    lines = [
        '"""Written by tools/fit_polynomials.py. Coefficients are listed from the lowest power up."""',
        "",
        "# fmt: off",
    ]
    lines.append("POLYNOMIALS: dict[tuple[str, int], tuple[float, ...]] = {")
    for name, (curve, weight, low, high, *counts) in FITS.items():
        for bits, terms in zip((32, 64), counts):
            if terms:
                coefficients, error = fit(curve, weight, low, high, terms)
                label = name.removesuffix(f"_f{bits}")
                lines.append(f'    ("{label}", {bits}): (  # error {error:.1e}')
                lines += [f"        {', '.join(map(repr, coefficients[i : i + 4]))}," for i in range(0, terms, 4)]
                lines.append("    ),")
    with mp.workprec(1400):
        bits = int(mp.floor(mp.mpf(2) ** (64 * 20) / (2 * mp.pi)))
    words = [f"0x{bits >> 64 * i & (2**64 - 1):016X}" for i in reversed(range(21))]
    lines += ["}", "", "TURN_BITS = (  # 1 / (2 pi) in words of 64 bits; the first is the integer part"]
    lines += [f"    {', '.join(words[i : i + 5])}," for i in range(0, len(words), 5)]
    (Path(__file__).parent.parent / "src/planish/kernels/coefficients.py").write_text("\n".join([*lines, ")", ""]))


if __name__ == "__main__":
    main()
