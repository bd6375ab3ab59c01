"""Each list is one model. x is [2, 4, T, 6], and T is symbolic."""

import math

import pytest
from support.torch_peer import Calls, agree, assert_same, normal, torch

import planish
from planish.frontends.torch.backend import backend

F, nn = torch.nn.functional, torch.nn
INDEX = torch.tensor([[2, 0, 2], [1, 3, 3]])
SPECIAL = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, -2.5])


def whole(x):
    return (x * 5).long()


EXPRESSIONS = {
    "arithmetic": [
        lambda x: torch.add(x, whole(x), alpha=2) - 3 / (x.abs() + 1),
        lambda x: (whole(x) // -3, whole(x) % -3, torch.fmod(whole(x), 3), whole(x) / 2, whole(x) << 2, whole(x) & 6),
        lambda x: (x // 0.3, x % -0.7, torch.div(x, 0.3, rounding_mode="trunc"), x.round(decimals=1)),
        lambda x: (2**x, x**3, x.abs() ** -0.5, whole(x) ** 2, x.abs().log2(), x.clamp(min=x[:1]), x.clamp(-1, 0.5)),
        lambda x: ((x > 0) + (x > 1), (x > 0) * x, whole(x) > 0.5, ~(x > 0), torch.logical_xor(x, whole(x))),
        lambda x: (torch.atan2(SPECIAL[:, None], SPECIAL), SPECIAL.sign(), (x * SPECIAL).nan_to_num(), SPECIAL.isinf()),
        lambda x: (x.half() * 3 + x.half(), x.bfloat16().float(), x.double().exp(), x.to(torch.int8), x.bool()),
        lambda x: (x / math.sqrt(2) * x.shape[2] ** -0.5, x[:, :, : int(x.shape[2] * 0.75)], x.masked_fill(x > 1, 7)),
    ],
    "activations": [
        lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.softplus(x * 20), F.glu(x)),
        lambda x: (F.elu(x, 0.3), F.selu(x), F.celu(x, 2), F.leaky_relu(x, 0.2), F.relu6(x * 5), F.hardswish(x)),
        lambda x: (F.logsigmoid(x), F.softsign(x), F.prelu(x, normal(4)), x.softmax(2), x.log_softmax(1)),
    ],
    "shapes": [
        lambda x: (x.transpose(1, 2).flatten(2), x[1, ::2, -3:, None], x[:, :1].squeeze(), x.flip(2, 3), x.roll(2, 2)),
        lambda x: (x.chunk(3, 3), x.unbind(0), torch.stack([x, -x], -1), torch.cat([x, whole(x)], 2)),
        lambda x: (x.repeat(2, 1, 1, 2, 1), x[:, :1].expand(-1, 3, -1, -1), x.repeat_interleave(2, 2)),
        lambda x: (x.tril(1), x.diagonal(1, 1, 3), x.unfold(2, 3, 2), F.pixel_shuffle(x, 2), torch.diag_embed(x[0, 0])),
        lambda x: [F.pad(x, (2, -1, 1, 3), mode) for mode in ("constant", "reflect", "replicate")],
        lambda x: (F.pad(x, (2, 1, 1, 3), "circular"), x.as_strided((3, 2), (5, 2), 1)),
        lambda x: (torch.arange(x.shape[2]), torch.linspace(0, 1, 5), torch.eye(3), x.new_ones(x.shape[2], 2)),
    ],
    "indexing": [
        lambda x: (x[:, INDEX], x[:, INDEX, :, -INDEX], x[x > 1], (x > 2).nonzero(), x.masked_select(x[0] > 1)),
        lambda x: (x.index_select(1, INDEX[0]), x[0, :, 0].gather(0, INDEX), F.embedding(INDEX, x[0, :, 0])),
        lambda x: (x[0, :, 0].scatter(1, INDEX, 5.0), x[0, :, 0].scatter_add(0, INDEX, x[1, :, 1])),
        lambda x: [
            x[0, :, 0].scatter_reduce(1, INDEX, x[1, :, 1], how, include_self=own)
            for how, own in (("mean", False), ("amax", False), ("prod", True))
        ],
        lambda x: (x.index_put((INDEX[0] % 2,), x[0], accumulate=True), x.masked_scatter(x > 0, -x)),
        lambda x: (
            F.one_hot(INDEX, 5),
            torch.bucketize(x, torch.tensor([-1.0, 0, 1])),
            x.index_add(1, INDEX[0], x[:, :3]),
        ),
        lambda x: x[0, :3].repeat_interleave(INDEX[0], 0),
        lambda x: [F.embedding_bag(INDEX, x[0, :, 0], mode=mode) for mode in ("mean", "max")],
    ],
    "reductions": [
        lambda x: (x.sum(), x.mean((0, 2)), whole(x).sum(2), x.prod(3), x.amax((1, 2), True), x.max(), x.min(2)[:]),
        lambda x: (x.var(2), x.std((1, 2), correction=0), torch.var_mean(x), x.norm(dim=2), F.normalize(x, 1.5, 2)),
        lambda x: (x.argmax(), x.argmin(2, True), (x > 2).any(2), (x > -2).all(), x.logsumexp(2), x.cumsum(2)),
        lambda x: (x.topk(2, 2)[:], x.sort(2, descending=True)[:], x.argsort(), torch.cdist(x[0], x[1], 1)),
        lambda x: F.pdist(x[0, :, 0]),
    ],
    "products": [
        lambda x: (
            x @ x.mT,
            x @ x[0, 0, 0],
            torch.einsum("abtd,cbtd->act", x, x),
            F.linear(x, normal(5, 6), normal(5)),
        ),
        lambda x: (
            torch.baddbmm(x[0, :, :1], x[1], normal(4, 6, 6), beta=0.5, alpha=2),
            torch.outer(x[0, 0, 0], x[1, 0, 0]),
        ),
        lambda x: F.scaled_dot_product_attention(x, x[:, :2], -x[:, :2], is_causal=True, enable_gqa=True),
        lambda x: F.scaled_dot_product_attention(x, x, x, (x[0, 0, :, :1] > 0) & (x[0, 1, :, 0] < 1), scale=0.3),
        lambda x: (F.layer_norm(x, (6,)), F.group_norm(x, 2, normal(4)), F.instance_norm(x), F.rms_norm(x, (6,))),
        lambda x: F.batch_norm(x, normal(4), normal(4).abs(), normal(4), normal(4)),
        lambda x: torch.native_batch_norm(x, normal(4), None, None, None, True, 0.1, 1e-5),
    ],
    "spatial": [
        lambda x: (
            F.conv2d(x, normal(6, 2, 3, 2), normal(6), 2, (1, 0), groups=2),
            F.conv1d(x[0].mT, normal(3, 6, 2), padding="same"),
        ),
        lambda x: F.conv_transpose2d(x, normal(4, 3, 3, 4), normal(3), (2, 3), 1, (1, 0)),
        lambda x: (
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        ),
        lambda x: (
            F.max_pool1d(x[0], 2),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_max_pool2d(x, (2, 4), True),
        ),
        lambda x: [
            F.interpolate(x, scale_factor=(3, 1.7), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear")
        ],
        lambda x: [F.interpolate(x, (7, 4), mode=mode, align_corners=True) for mode in ("bilinear", "bicubic")],
        lambda x: (F.interpolate(x, (3, 4), mode="bilinear", antialias=True), F.interpolate(x, (11, 4))),
        lambda x: F.grid_sample(x, normal(2, 3, 3, 2), align_corners=False),
        lambda x: F.fold(F.unfold(x, 2, padding=1), x.shape[2:], 2, padding=1),
    ],
    "spectra": [
        lambda x: (torch.fft.rfft(x, norm="ortho").abs(), torch.fft.irfft(torch.fft.rfft(x) * (1 + 2j), 7)),
        lambda x: torch.view_as_real(torch.fft.ifft2(torch.complex(x, -x), dim=(1, 3))),
        lambda x: torch.stft(x.flatten(1), 16, 4, window=torch.hann_window(16), return_complex=True).abs(),
        lambda x: (torch.polar(x.abs(), x / 2).angle(), torch.fft.fft(x).imag),
    ],
}


@pytest.mark.parametrize("subject", EXPRESSIONS)
def test_ops_agree_with_eager(subject):
    model = Calls(lambda x: [expression(x) for expression in EXPRESSIONS[subject]])
    agree(model, ["f32[2,4,T,6]"], [normal(2, 4, 9, 6)])


@pytest.mark.parametrize("route", ["backend", "module"])
def test_interpolation_at_unchanged_sizes_and_aligned_corners(route):
    def function(x):
        modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
        kept = [F.interpolate(x, scale_factor=(1.2, 2.1), mode=mode) for mode in modes]
        return kept, [F.interpolate(x, (3, 7), mode=mode, align_corners=True, antialias=True) for mode in modes[2:]]

    x = normal(1, 2, 4, 4)
    ours = (
        torch.compile(function, backend=backend) if route == "backend" else planish.compile(Calls(function), inputs=x)
    )
    assert_same(ours(x), function(x))


def test_the_casts_of_the_model_round():
    def function(x):
        copied, assigned = torch.zeros(2, 6, dtype=torch.half).unbind()
        copied = copied.clone().copy_(x)
        assigned = assigned.clone()
        assigned[1:] = x[1:]
        joined = torch.cat([copied, (x * 3000).long()])
        return [y.float() for y in (x.half(), x.bfloat16(), x.type_as(copied), copied, assigned, joined)]

    x = normal(6) * 3
    torch.testing.assert_close(planish.compile(Calls(function), inputs=x)(x), function(x), rtol=0, atol=0)


def test_updates_in_place_reach_the_input():
    def edit(x):
        x.mul_(2)
        y = torch.zeros_like(x)
        y[1:, ::2] = x[:-1, ::2]
        y[-1] += 1
        y[y < 0] = 0.5
        return y

    x = normal(4, 5)
    assert torch.equal(planish.compile(Calls(edit), inputs=[x])(x), edit(normal(4, 5)))
    assert torch.equal(x, normal(4, 5) * 2)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_serve_every_length(kind):
    layer = kind(5, 7, num_layers=2, bidirectional=True, batch_first=True)
    program = agree(Calls(lambda layer, x: layer(x), layer), ["f32[B,T,5]"], [normal(1, 1, 5)], [normal(3, 9, 5)])
    program.whole()


def test_branches_and_loops():
    def model(x):
        x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return torch.while_loop(lambda n, y: y.abs().max() < 50, lambda n, y: (n + 1, y * 2), (torch.tensor(0), x))

    agree(Calls(model), ["f32[T]"], [normal(5)], [-normal(5)])


def test_istft_adds_its_windows_up():
    agree(Calls(lambda x: torch.istft(torch.view_as_complex(x), 6, 2, window=torch.ones(6))), [normal(2, 4, 5, 2)])
