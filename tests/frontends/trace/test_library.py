"""The functions that are reached only through NumPy's own names, against NumPy."""

import numpy as np
import pytest

import planish

generator = np.random.default_rng(0)
ARRAYS = {
    "x": generator.standard_normal((3, 4, 4)),
    "m": generator.standard_normal((4, 5)),
    "v": generator.standard_normal(5),
    "n": np.array([[1, np.nan, 3, -2], [np.nan] * 4, [0, 5, np.inf, 1]]),
    "j": np.array([2, 7, 0, 2]),
    "w": generator.standard_normal((70, 70)),
}
SYMBOLIC = {"x": "f64[A,B,B]", "m": "f64[B,C]", "v": "f64[C]", "j": "i64[J]", "w": "f64[W,W]"}
EXPRESSIONS = """
    x.reshape(4, -1, order="F"), m.ravel("F"), x.flatten("F"), m.copy("F")
    np.add.reduce(m), np.maximum.reduce(x, (0, 2)), np.add.accumulate(m, 1), np.minimum.accumulate(v)
    np.subtract.outer(m, v), np.amax(m), np.ptp(m, 0), *np.where(m > 0), np.argwhere(m > 0), np.unique(j)
    np.divide(1, m, out=np.ones_like(m), where=m > 0), np.select([v < 0, v < 1], [v, 2 * v], 7), np.isin(j, [0, 7])
    np.append(m, v), np.append(m, v[None], 0), np.column_stack([v, m.T]), np.dstack([m, m]), np.atleast_3d(v)
    m[m > 0].mean(), (2 * m[m > 0] * x[0, 0, 0]).sum(), n[n < 4].max(), (v[v > 0] - v[v > 0][::-1]).min()
    np.kron(m, v), np.fliplr(m), np.allclose(v, v), np.lib.stride_tricks.sliding_window_view(m, (2, 3))
    np.average(m, 1, v**2), np.average(m, weights=m**2), np.cov(m), np.cov(v, m[0]), np.corrcoef(m, rowvar=False)
    np.cov(np.sin(np.arange(259.0)[:, None] * v))
    np.nansum(n, 1), np.nanmean(n, 1), np.nanstd(n, 1), np.nanvar(n, 0, ddof=1), np.nanmax(n, 1), np.nanmin(n)
    np.median(n, 1), np.median(x, (0, 2), keepdims=True), np.median(v), np.percentile(m, [0, 30, 100], 1)
    np.bincount(j), np.bincount(j, j * 0.5, 12), *np.histogram(w, 9), *np.histogram(j * 0.1, 7, (0, 0.7), True)
    *np.histogram(m, [-1, 0, 0.5], weights=m), *np.histogram(j * 0.0), np.quantile(v, 0.5), np.polyval([2, 0, 1], m)
    *(f(v, m[0, :k], mode) for f in (np.convolve, np.correlate) for k in (2, 3) for mode in ("full", "same", "valid"))
    *(f(m[0, :k], v, mode) for f in (np.convolve, np.correlate) for k in (2, 3) for mode in ("full", "same", "valid"))
    *np.gradient(m, 2), np.gradient(m, np.sort(v), axis=1), np.trapezoid(m, v), np.interp(n, np.sort(v), m[0], 9)
    np.linalg.solve(x, m), np.linalg.solve(x[0], m[:, 0]), np.linalg.inv(x), np.linalg.det(x), np.linalg.trace(x)
    np.linalg.cholesky(w @ w.T + np.eye(70)), np.linalg.cholesky(x @ x.mT, upper=True), np.cross(m[:, :3], v[:3])
    abs(np.fft.fft(m, 7, 0)), np.fft.irfft(np.fft.rfft(m, norm="ortho") * (v[:3] + 0.5), 5), np.fft.fftshift(m)
    np.fft.ifft2(np.fft.fft2(m) / (2j + np.fft.fft(v).conj())).imag, np.fft.irfft2(np.fft.rfft2(x))
    np.fft.rfft(m), np.exp(1j * v) / (m - 2j), np.array([1j]) * v, np.angle(v + 1j * m)
    """.strip().split("\n    ")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("target", "inputs"), [("reference", {}), pytest.param("cpu", SYMBOLIC, marks=pytest.mark.slow)], ids=["", "cpu"]
)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_equals_numpy(expression, target, inputs):
    def function(x, m, v, n, j, w):
        return eval(f"[{expression}]", {"np": np, "x": x, "m": m, "v": v, "n": n, "j": j, "w": w})

    found = planish.jit(function, target=target, inputs=inputs)(**ARRAYS)
    for got, want in zip(found, function(**ARRAYS), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda a: np.linalg.solve(a * 0, a), "singular"),
        (lambda a: np.linalg.cholesky(-a @ a.T), "not positive definite"),
        (lambda a: np.bincount(a[0].astype(int) - 9), "negative number"),
        (lambda a: np.fft.fft(a) @ a, "use its .real"),
        (lambda a: np.linalg.eig(a), "linalg.eig cannot be traced"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_what_numpy_refuses_or_we_lack_is_an_error(function, said):
    with pytest.raises(planish.PlanishError, match=said):
        planish.jit(function, target="reference")(ARRAYS["x"][0])
