"""Each list is one model. x is [3, T, 4]."""

import math

import pytest
from support.torch_peer import Calls, agree, assert_same, normal, torch

import planish

F, linalg, special = torch.nn.functional, torch.linalg, torch.special
EDGES = [0.0, -0.0, 1e-40, -1e-7, 0.5, 1, -1, 2, -2.5, 9.9, 19.5, 20.5, -33, 80, math.inf, -math.inf, math.nan]


def whole(x):
    return (x * 3).long()


def definite(x):
    return x @ x.mT + torch.eye(x.shape[1])


def with_nan(x):
    return x.masked_fill(x > 1.2, math.nan)


def z(x):
    return torch.complex(x, x.flip(1) / 2)


EXPRESSIONS = {
    "statistics": [
        lambda x: (x.kthvalue(2, 1)[:], with_nan(x).median(1)[:], with_nan(x).nanmedian(1, True)[:], x.median()),
        lambda x: (whole(x).mode(1)[:], with_nan(x).cummax(1)[:], whole(x).cummin(1)[:], (x * 90).logcumsumexp(1)),
        lambda x: (whole(x).abs().flatten().bincount(x.flatten(), 20), x.histc(5, -1, 1), x.histc(3)),
        lambda x: (whole(x).unique(return_inverse=True, return_counts=True), (x > 0).unique(dim=2)),
        lambda x: (x > 0).unique_consecutive(return_inverse=True, return_counts=True),
    ],
    "matrices": [
        lambda x: (linalg.cholesky(definite(x), upper=True), linalg.inv(definite(x)), linalg.slogdet(-definite(x))[:]),
        lambda x: (linalg.solve(definite(x).flip(1), x), linalg.solve(definite(x)[0], x[0, :, 0]), definite(x).det()),
        lambda x: linalg.solve_triangular(definite(x), x.mT, upper=True, left=False),
        lambda x: (torch.addbmm(x[0, :, :1], x, x.mT, alpha=2), F.bilinear(x, -x, normal(2, 4, 4), normal(2))),
    ],
    "elements": [
        lambda x: (whole(x * 9).gcd(whole(x[:1] * 7)), whole(x).lcm(whole(x[:1])), x.ldexp(whole(x)), x.copysign(-1)),
        lambda x: (with_nan(x).fmax(with_nan(-x)), x.logaddexp2(x[:1]), x[0][tuple(torch.triu_indices(3, 4, 1))]),
        lambda x: [window(x.shape[1]) for window in (torch.hamming_window, torch.bartlett_window, torch.kaiser_window)],
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.01, 3, -128, 127),
        lambda x: (x.index_reduce(0, torch.tensor([2, 0, 2]), -x, "amax"), x.put(torch.tensor([5, -1]), x[0, 0, :2])),
        lambda x: (x.view(torch.uint8), x.view(torch.int16).view(torch.int64), x.view(torch.complex64)),
    ],
    "complex": [
        lambda x: (z(x).conj(), z(x).conj().imag, z(x) / z(-x[:1]), 2j / z(x), z(x) / 3, z(x) @ z(x).mH, z(x) == x),
        lambda x: (z(x).exp(), z(x).log(), z(x).sqrt(), z(x).sin(), z(x).cos(), z(x) ** 2, z(x) ** 0.3, z(x).sgn()),
        lambda x: (torch.cat([z(x), x], 1), z(x).sum(1), z(x).mean(), torch.where(x > 0, z(x), 1j), z(x).roll(1, 1)),
        lambda x: (z(x)[:, torch.tensor([1, 0])], F.pad(z(x), (1, 2)), x.to(torch.complex128), z(x).norm(dim=1)),
        lambda x: (z(x).slice_scatter(x[:, :1], 1, 0, 1), torch.zeros_like(z(x)), z(x).chunk(2, 2)),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("subject", EXPRESSIONS)
def test_ops_agree_with_eager(subject):
    model = Calls(lambda x: [expression(x) for expression in EXPRESSIONS[subject]])
    if subject in ("elements", "complex"):  # PyTorch's trace of some of these fixes T
        agree(model, [normal(3, 5, 4)])
    else:
        agree(model, ["f32[3,T,4]"], [normal(3, 5, 4)], [normal(3, 9, 4)]).whole()


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), pytest.param(torch.float64, 1e-12, marks=pytest.mark.slow)]
)
def test_special_functions_keep_their_digits_at_the_edges(dtype, tolerance):
    def model(x, inside, finite):
        gammas = x.lgamma(), x.digamma()
        bessels = finite.i0(), special.i1(finite), special.i0e(x), special.i1e(x)
        inverses = inside.erfinv(), special.ndtri(inside)
        return x.erfc(), gammas, bessels, inverses, x.frexp()[:], x[:, None].nextafter(x)

    x = torch.tensor(EDGES, dtype=dtype)
    inside = torch.tensor([0, 1e-30, -1e-9, 0.3, 0.5, -0.9, 0.9999, 1, -1, 1.1, math.nan], dtype=dtype)
    arguments = [x, inside, x[x.isfinite()]]
    got = planish.compile(Calls(model), inputs=arguments)(*arguments)
    torch.testing.assert_close(got, model(*arguments), rtol=tolerance, atol=1e-37, equal_nan=True)
    torch.testing.assert_close(got[-2:], model(*arguments)[-2:], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("function", "problem"), [(linalg.inv, "singular"), (linalg.cholesky, "positive definite")])
def test_a_matrix_without_a_factorisation_is_refused(function, problem):
    program = agree(Calls(function), [definite(normal(2, 3, 3))])
    with pytest.raises(planish.PlanishError, match=f"{problem}.* column 2"):
        program(torch.ones(2, 3, 3))


def test_complex_tensors_go_in_and_out_of_a_saved_program(tmp_path):
    def model(x, table):
        table *= 1j
        return {"turned": x * table}

    x, table = z(normal(3, 4)), z(normal(1, 4))
    planish.compile(Calls(model), inputs=[x, table]).save(tmp_path / "turn.planish")
    program, changed = planish.load(tmp_path / "turn.planish"), table.clone()
    assert_same((program(x.conj(), changed), changed), (model(x.conj(), table), table))
    with pytest.raises(planish.PlanishError, match="must be a complex tensor"):
        program(torch.view_as_real(x), table)
    with pytest.raises(planish.PlanishError, match="can be written"):
        program(x, table.conj())


def test_an_exported_program_takes_complex_tensors_of_any_length():
    model = Calls(lambda x: x * x.conj() + x)
    exported = torch.export.export(model, (z(normal(3, 4)),), dynamic_shapes=[({0: torch.export.Dim("n")},)])
    assert_same(planish.compile(exported)(z(normal(7, 4))), model(z(normal(7, 4))))
