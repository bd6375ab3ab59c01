import pytest
from support.graphs import check, choices, weights

from planish import operators as ops

SIZES = [{"T": 1}, {"T": 2}, {"T": 37}]


def layer(x):
    scores = ops.matmul(ops.matmul(x, weights(8, 8)), ops.transpose(x, (0, 2, 1)))
    x = x + ops.matmul(ops.softmax(scores + ops.cast(ops.unsqueeze(ops.iota(x.shape[1]), 1), x.dtype)), x)
    rows = ops.reshape(ops.layer_norm(x), (-1, 8))
    return x + ops.reshape(ops.matmul(ops.gelu(ops.matmul(rows, weights(8, 12))), weights(12, 8)), x.shape)


@pytest.mark.parametrize(("start", "stop"), [(-1, None), (0, 1), (3, 9)])
def test_only_the_kept_tokens_are_computed(start, stop):
    program = check(lambda x: ops.slice_axis(layer(x), 1, start, stop), "f32[1,T,8]", sizes=SIZES)
    assert choices(program).count("computed in part") >= 1


@pytest.mark.parametrize(
    "model",
    [
        lambda x: [ops.slice_axis(y := layer(x), 1, 0, 1), y],
        lambda x: [ops.slice_axis(y := layer(x), 1, 0, 1), ops.slice_axis(y, 1, -1, None)],
        lambda x: ops.slice_axis(layer(x), 1, None, None, 4),
        lambda x: ops.slice_axis(ops.softmax(layer(x), 1), 1, 0, 1),
    ],
    ids=["the whole is returned", "two parts", "a stride", "normalised along the slice"],
)
def test_what_is_still_needed_is_kept(model):
    assert "computed in part" not in choices(check(model, "f32[1,T,8]", sizes=SIZES))
