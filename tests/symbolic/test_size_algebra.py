"""The size algebra against brute force, on seeded random expressions."""

import itertools
import operator
import pickle
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from planish import symbolic
from planish.ir.types import axis, flatten, loop_index, reshape_index, unflatten
from planish.symbolic import Symbol, evaluate, interval, proves_nonnegative, recombine, substitute

N, M, SIGNED = Symbol("n"), Symbol("m", 1), Symbol("s", None)
ROW, TAP = axis("row", N), axis("tap", 4)
POINTS = [
    point
    for point in itertools.product(
        (0, 1, 2, 3, 5, 8, 13), (1, 2, 3, 7), (-9, -1, 0, 1, 6), (0, 1, 2, 4, 7, 12), range(4)
    )
    if point[3] < point[0]
]
WITH_ROW = dict(zip((N, M, SIGNED, ROW, TAP), np.array(POINTS).T))
# Where the row is not mentioned, its loop may be empty.
WITHOUT_ROW = {s: np.append(v, 0 * v if s is N else v) for s, v in WITH_ROW.items() if s is not ROW}

BINARY = [
    *[(function, function) for function in (operator.add, operator.add, operator.sub, operator.mul)],
    (symbolic.minimum, np.minimum),
    (symbolic.maximum, np.maximum),
    (symbolic.is_less, lambda a, b: (a < b).astype(int)),
    (symbolic.is_equal, lambda a, b: (a == b).astype(int)),
]
DIVISIONS = [
    (symbolic.floor_div, operator.floordiv),
    (symbolic.modulo, operator.mod),
    (symbolic.ceil_div, lambda a, b: -(-a // b)),
]


def random_size(rng, grid, depth):
    """An expression, and its value at every point of the grid by plain arithmetic."""
    if depth == 0 or rng.random() < 0.1:
        leaf = rng.choice([*grid, *grid, -3, -1, 0, 1, 2, 3, 4, 6, 8])
        return leaf, grid.get(leaf, leaf + 0 * grid[N]) if isinstance(leaf, int) else grid[leaf]
    a, x = random_size(rng, grid, depth - 1)
    b, y = random_size(rng, grid, rng.randrange(depth))
    on_sizes, on_numbers = rng.choice(DIVISIONS if rng.random() < 0.4 else BINARY)
    if (on_sizes, on_numbers) in DIVISIONS and y.min() < 1:
        b = rng.choice([2, 3, 4, 6, 8, 12, M, 2 * M, N + 1, M * M, N + M])
        y = evaluate(b, grid) + 0 * x
    return on_sizes(a, b), on_numbers(x, y)


def samples(seed, count=250):
    rng = random.Random(seed)
    for _ in range(count):
        grid = rng.choice([WITH_ROW, WITHOUT_ROW])
        yield rng, grid, *random_size(rng, grid, rng.randint(2, 4))


@pytest.mark.parametrize("seed", range(4))
def test_normal_forms_bounds_and_proofs_hold_at_every_point(seed):
    for _, grid, size, values in samples(seed):
        assert np.all(evaluate(size, grid) == values), size
        assert np.all(evaluate(recombine(size), grid) == values), size
        low, high = interval(size)
        assert low <= values.min() and values.max() <= high, size
        # The tightest claims that are false.
        assert not proves_nonnegative(size - int(values.min()) - 1), size
        assert not proves_nonnegative(int(values.max()) - 1 - size), size


def test_a_sum_in_one_pass_has_the_normal_form_of_repeated_addition():
    sizes = [size for _, _, size, _ in samples(4)]
    assert symbolic.sum_of(sizes) is sum(sizes)
    assert symbolic.sum_of([N + 2, M, -N - M]) == 2
    assert symbolic.sum_of([]) == 0


def test_substituting_numbers_gives_the_value():
    for rng, grid, size, values in samples(10):
        at = rng.randrange(len(values))
        for symbol in rng.sample(list(grid), len(grid)):
            size = substitute(size, {symbol: int(grid[symbol][at])})
        assert size == values[at]


def test_equal_sizes_are_one_object_even_through_pickle():
    for _, _, size, _ in samples(11, 100):
        assert pickle.loads(pickle.dumps(size)) == size == (size + N) * 2 - size - 2 * N


@pytest.mark.parametrize("seed", range(3))
def test_a_reshaped_index_names_the_same_element(seed):
    rng = random.Random(seed)

    def grouped(factors):
        cuts = sorted(rng.choices(range(len(factors) + 1), k=rng.randint(0, 3)))
        return tuple(symbolic.product(factors[a:b]) for a, b in itertools.pairwise([0, *cuts, len(factors)]))

    for _ in range(60):
        factors = rng.choices([2, 3, 4, N, M, N + 1, (N + 1) // 2], k=rng.randint(1, 4))
        shape, other = grouped(factors), grouped(rng.sample(factors, len(factors)))
        index = loop_index("i", shape)
        moved = reshape_index(index, shape, other)
        for sizes in ({N: 1, M: 1}, {N: 3, M: 2}, {N: 2, M: 5}):
            extents, others = ([evaluate(n, sizes) for n in each] for each in (shape, other))
            grid = sizes | {i: v for i, v in zip(index, np.indices(extents)) if i != 0}
            wanted = np.unravel_index(np.arange(np.prod(extents)).reshape(extents), others)
            assert all(np.all(evaluate(i, grid) == want) for i, want in zip(moved, wanted)), (shape, other)


def test_splitting_and_joining_an_index_leaves_no_division():
    shape = (N, 12, M, 4)
    position = axis("p", symbolic.product(shape))
    assert flatten(unflatten(position, shape), shape) == position
    assert unflatten(flatten(loop_index("i", shape), shape), shape) == loop_index("i", shape)


def test_what_is_left_after_a_cut_is_known_not_to_be_negative():
    length = symbolic.maximum(symbolic.minimum(N, 1000) - 2, 0)
    assert proves_nonnegative(length - symbolic.minimum(length, 2))


def test_a_size_has_no_truth_value():
    with pytest.raises(TypeError, match="not known until run time"):
        bool(N + 1)


def test_a_size_that_shrinks_again_and_again_does_not_nest():
    cropped = sliced = capped = N
    for step in range(500):
        cropped = symbolic.maximum(cropped - 2, 0)
        sliced -= symbolic.minimum(sliced, 1)
        capped = symbolic.minimum(capped, 1000 - step)
    assert cropped == symbolic.maximum(N - 1000, 0)
    assert sliced == N - symbolic.minimum(N, 500)
    assert capped == symbolic.minimum(N, 501)


def test_a_broadcast_extent_is_the_one_that_is_not_one_and_does_not_nest():
    a, b, c = (Symbol(name) for name in "abc")
    both, all_three = symbolic.broadcast_extent(a, b), symbolic.broadcast_extent(a, b, c)
    assert symbolic.broadcast_extent(both, a) == symbolic.broadcast_extent(b, both) == both
    assert symbolic.broadcast_extent(both, symbolic.broadcast_extent(c, a)) == all_three
    for extent in (0, 1, 5):
        for given in itertools.product((1, extent), repeat=3):
            assert (evaluate(all_three, dict(zip((a, b, c), given))),) == np.broadcast_shapes(*given)


def test_a_skewed_index_of_fixed_sizes_needs_no_division():
    row, column = axis("row", 70), axis("column", 70)
    position = 139 * row + column + 69
    assert (position // 140, position % 140) == (row, column - row + 69)
    assert (position - 140) // 140 == row - 1
    assert isinstance((position + 2) // 140, symbolic.FloorDiv)  # the last of row 0 is now the first of row 1


def test_threads_that_make_equal_sizes_get_one_object():
    def make(_):
        ready.wait()
        return [Symbol(f"raced{n}") * 3 + n for n in range(20_000)]

    ready = threading.Barrier(4)
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(make, range(4))
    finally:
        sys.setswitchinterval(usual)
    assert all(sizes == first for sizes in others)
