"""Ensembles of decision trees. Every kind of test is restated as "is this integer key above a threshold?"."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from planish.base.dtypes import Array, dtype_of
from planish.base.errors import ModelError, UnsupportedError
from planish.ir.graph import Value
from planish.operators.primitives.build import constant, emit, require
from planish.operators.primitives.forests import CHILDREN, Forest
from planish.operators.primitives.pointwise import cast, elementwise, equal, where
from planish.operators.primitives.reductions import identity_of, ordered_bits
from planish.operators.primitives.views import concat, narrow, reshape

MAX_WEIGHTS = 1 << 30  # leaves times outputs, where a tree has more than one output


class Test(enum.IntEnum):
    """How a branch compares its feature with its threshold."""

    AT_MOST = 0
    BELOW = 1
    AT_LEAST = 2
    ABOVE = 3
    EQUAL = 4
    UNEQUAL = 5
    AMONG = 6


@dataclass(frozen=True)
class Trees:
    """Nodes are numbered with the leaves first. The arrays from `tests` to `nan_passes` have a row for each branch."""

    leaves: int
    roots: Array
    tests: Array
    features: Array
    thresholds: Array
    """Features are compared in their type."""
    children: Array
    """Where a row goes if it passes the test, and where if it fails."""
    nan_passes: Array
    members: Mapping[int, Array]
    """For each branch whose test is `AMONG`."""


@dataclass(frozen=True)
class Votes:
    """What reaching a leaf adds to an output. A leaf may have any number of these rows."""

    leaves: Array
    outputs: Array
    weights: Array


def forest(x: Value, trees: Trees, votes: Votes, outputs: int, combine: str = "add") -> Value:
    """For x [rows, features], the votes of all trees [rows, outputs], combined by add, min or max. No vote gives 0."""
    _check(trees, votes, outputs)
    dtype = dtype_of(votes.weights.dtype)
    nothing = identity_of(combine, dtype)
    trees, votes = _with_empty_leaf(trees, votes)
    levels = _levels(trees.children, trees.leaves)
    groups = _roots_by_output(trees, votes, outputs, levels)
    if groups is None and trees.leaves * outputs > MAX_WEIGHTS:
        raise UnsupportedError(f"its leaves times its outputs are more than {MAX_WEIGHTS:,}")
    roots = trees.roots[None] if groups is None else groups
    weights = np.full((trees.leaves, outputs if groups is None else 1), nothing, dtype.numpy)
    places = votes.leaves, (votes.outputs if groups is None else np.zeros_like(votes.outputs))
    {"add": np.add, "min": np.minimum, "max": np.maximum}[combine].at(weights, places, votes.weights)

    used = int(trees.features.max(initial=0)) + 1
    require(x.shape[1] - used, f"the trees read {used} features, but a row has {{}}", x.shape[1])
    nodes = _records(trees, used)
    if (trees.tests >= Test.EQUAL).any() or np.isnan(trees.thresholds).any():
        nodes = _with_searches(nodes, trees, weights, levels)
        levels = _levels(nodes[trees.leaves :, CHILDREN:], trees.leaves)
    x = cast(narrow(x, 1, 0, used), dtype_of(trees.thresholds.dtype))
    keys = ordered_bits(x)  # in which NaN is the greatest. A second copy, in which it is the least, may follow
    if (nodes[:, 0] >= used).any():
        keys = concat([keys, where(elementwise("isnan", x), keys.dtype.lowest, keys)], 1)
    tables = constant(nodes), constant(roots.astype(nodes.dtype)), constant(weights)
    total = reshape(emit(Forest(combine, len(levels)), keys, *tables), (x.shape[0], outputs))
    return total if combine == "add" else where(equal(total, nothing), 0, total)


def _check(trees: Trees, votes: Votes, outputs: int) -> None:
    branches = len(trees.tests)
    if any(len(each) != branches for each in (trees.features, trees.thresholds, trees.children, trees.nan_passes)):
        raise ModelError("the lists that describe its nodes differ in length")
    if not len(votes.leaves) == len(votes.outputs) == len(votes.weights):
        raise ModelError("the lists that describe its leaves differ in length")
    if not len(trees.roots) or outputs < 1:
        raise ModelError("it must have a tree and an output")
    ranges = {
        "root": (trees.roots, trees.leaves + branches),
        "child": (trees.children, trees.leaves + branches),
        "test": (trees.tests, len(Test)),
        "feature": (trees.features, 1 << 30),
        "leaf": (votes.leaves, trees.leaves),
        "output": (votes.outputs, outputs),
    }
    for what, (numbers, end) in ranges.items():
        if ((numbers < 0) | (numbers >= end)).any():
            raise ModelError(f"its trees name a {what} that does not exist")


def _with_empty_leaf(trees: Trees, votes: Votes) -> tuple[Trees, Votes]:
    """Adds leaf 0, which has no vote, and so can fill up a group of trees."""
    shifted = replace(trees, leaves=trees.leaves + 1, roots=trees.roots + 1, children=trees.children + 1)
    return shifted, replace(votes, leaves=votes.leaves + 1)


def _levels(children: Array, leaves: int) -> list[Array]:
    """The branches, each in a later level than all its parents. So no walk has more steps than there are levels."""
    below = children - leaves
    parents = np.bincount(below[below >= 0], minlength=len(children))
    levels = []
    level = np.flatnonzero(parents == 0)
    while len(level):
        levels.append(level)
        reached, times = np.unique(below[level][below[level] >= 0], return_counts=True)
        parents[reached] -= times
        level = reached[parents[reached] == 0]
    if parents.any():
        raise ModelError("a node of its trees leads back to itself")
    return levels


def _roots_by_output(trees: Trees, votes: Votes, outputs: int, levels: list[Array]) -> Array | None:
    """The trees of each output, if each tree has just one, as in boosting, and the outputs have about as many each."""
    count = trees.leaves + len(trees.tests)
    least = np.full(count, outputs - 1)
    most = np.zeros(count, np.int64)
    np.minimum.at(least, votes.leaves, votes.outputs)
    np.maximum.at(most, votes.leaves, votes.outputs)
    for level in reversed(levels):
        least[trees.leaves + level] = least[trees.children[level]].min(1)
        most[trees.leaves + level] = most[trees.children[level]].max(1)
    own = most[trees.roots]
    longest = int(np.bincount(own).max())
    if (least[trees.roots] < own).any() or longest * outputs > 2 * len(own):
        return None
    order = np.argsort(own, kind="stable")
    own = own[order]
    groups = np.zeros((outputs, longest), np.int64)
    groups[own, np.arange(len(own)) - np.searchsorted(own, own)] = trees.roots[order]
    return groups


def _keys(values: Array) -> Array:
    """As `ordered_bits` gives them, for numbers."""
    magnitudes = np.abs(values).view(f"i{values.itemsize}")
    return np.where(values < 0, -magnitudes, magnitudes)


def _records(trees: Trees, used: int) -> Array:
    """The table of nodes that `Forest` takes. It is right for the four tests of order."""
    passes_low = trees.tests <= Test.BELOW
    thresholds = _keys(trees.thresholds) - np.isin(trees.tests, (Test.BELOW, Test.AT_LEAST))
    reads_low_nan = (trees.nan_passes == passes_low) & (trees.tests < Test.EQUAL)
    children = np.where(passes_low[:, None], trees.children, trees.children[:, ::-1])
    branches = np.column_stack([trees.features + used * reads_low_nan, thresholds, children])
    leaves = np.outer(np.arange(trees.leaves), [0, 0, 1, 1])
    return np.concatenate([leaves, branches]).astype(thresholds.dtype)


def _first_copies(trees: Trees, weights: Array, levels: list[Array]) -> list[int]:
    """For each node, one that stands for all whose subtrees are the same."""
    seen: dict[object, int] = {}
    first = [seen.setdefault(row.tobytes(), leaf) for leaf, row in enumerate(weights)]
    first += range(trees.leaves, trees.leaves + len(trees.tests))
    for level in reversed(levels):
        fields = (trees.children, trees.tests, trees.features, trees.thresholds, trees.nan_passes)
        for branch, (passed, failed), *test in zip(level.tolist(), *(field[level].tolist() for field in fields)):
            if branch not in trees.members:
                node = trees.leaves + branch
                first[node] = seen.setdefault((first[passed], first[failed], *test), node)
    return first


def _with_searches(nodes: Array, trees: Trees, weights: Array, levels: list[Array]) -> Array:
    """Turns each test for a set of values into a binary search, whose further nodes are added to the table.

    Exporters spell a set as a chain of tests for equality, each with a copy of one subtree. That is one search too.
    """
    leaves = trees.leaves
    first = _first_copies(trees, weights, levels)
    nan = int(np.iinfo(nodes.dtype).max)
    added: list[list[int]] = []

    def keys_that_pass(branch: int) -> set[int]:
        """Of a test for inequality, those that fail."""
        values = trees.members.get(branch, trees.thresholds[branch : branch + 1])
        has_nan = trees.nan_passes[branch] and trees.tests[branch] != Test.UNEQUAL
        return set(_keys(values[~np.isnan(values)]).tolist()) | ({nan} if has_nan else set())

    def search(feature: int, cuts: list[int], sides: tuple[int, int], low: int, high: int) -> int:
        """The node for keys that are above at least `low` of the cuts, and at most `high`. Each cut changes sides."""
        if low == high:
            return sides[low % 2]
        middle = (low + high) // 2
        halves = search(feature, cuts, sides, low, middle), search(feature, cuts, sides, middle + 1, high)
        added.append([feature, cuts[middle], *halves])
        return len(nodes) + len(added) - 1

    def continues(node: int, feature: int, inside: int) -> bool:
        branch = node - leaves
        if branch < 0 or trees.tests[branch] != Test.EQUAL or trees.features[branch] != feature:
            return False
        return first[trees.children[branch, 0]] == first[inside]

    is_search = (trees.tests >= Test.EQUAL) | np.isnan(trees.thresholds)
    is_reached = np.zeros(len(nodes), bool)
    is_reached[trees.roots] = True
    for branch in np.concatenate(levels).tolist():
        node = leaves + branch
        if not is_reached[node]:
            nodes[node] = 0
            continue
        inside, outside = trees.children[branch].tolist()
        if is_search[branch]:
            if trees.tests[branch] == Test.UNEQUAL:
                inside, outside = outside, inside
            feature = int(trees.features[branch])
            keys = keys_that_pass(branch)
            while continues(outside, feature, inside):
                keys |= keys_that_pass(outside - leaves)
                outside = int(trees.children[outside - leaves, 1])
            cuts = sorted({cut for key in keys for cut in (key - 1, key)} - {nan})
            cuts = [cut for cut in cuts if (cut in keys) != (cut + 1 in keys)]
            search(feature, cuts or [nan], (outside, inside), 0, max(len(cuts), 1))
            nodes[node] = added.pop()
        is_reached[[inside, outside]] = True
    return np.concatenate([nodes, np.array(added, nodes.dtype).reshape(-1, 4)])
