"""Unrolling in space: a kernel is mapped to one block of the array, and copied to the others.

Each copy runs its share of a parallel loop. So a large array is faster, and costs the mapper no more than a small one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

from planish.targets.cgra.hardware.architecture import Architecture, Place
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.lowering.dataflow import Dataflow, Node, Operand, Use
from planish.targets.cgra.mapping.placed import PlacedKernel

_LARGEST_BLOCK = 16  # tiles; the solver is quick up to here
_SHORTEST_SIDE = 2


@dataclass(frozen=True)
class Tiling:
    """`block` is the south-west one. Each of `images` takes its tiles to those of a block that has all that it has."""

    block: Architecture
    images: list[dict[Place, Place]]


def _starts(length: int, side: int) -> list[int]:
    """Where blocks begin along one axis. The last reaches the far edge, where the memory tiles may be."""
    count = length // side
    return [n * (length - side) // max(count - 1, 1) for n in range(count)]


def _fits(block: Architecture, image: dict[Place, Place], array: Architecture) -> bool:
    for place, tile in block.tiles.items():
        other = array.tiles.get(image[place])
        if other is None or not tile.units <= other.units or tile.registers > other.registers:
            return False
    return all(array.links.get((image[a], image[b])) == latency for (a, b), latency in block.links.items())


def _tiling(array: Architecture, width: int, height: int) -> Tiling:
    block = array.corner(width, height)
    images = []
    for left, bottom in product(_starts(array.columns, width), _starts(array.rows, height)):
        columns = range(left, left + width)
        rows = range(bottom, bottom + height)
        for xs, ys in product((columns, columns[::-1]), (rows, rows[::-1])):
            image = {(x, y): (xs[x], ys[y]) for x, y in block.tiles}
            if _fits(block, image, array):
                images.append(image)
                break
    return Tiling(block, images)


def tilings(array: Architecture) -> list[Tiling]:
    """The ways to find several like blocks, mirrored if need be. An array of one block's size has none."""
    if len(array.tiles) <= _LARGEST_BLOCK:
        return []
    widths, heights = (range(_SHORTEST_SIDE, min(n, _LARGEST_BLOCK) + 1) for n in (array.columns, array.rows))
    found = [_tiling(array, w, h) for w, h in product(widths, heights) if w * h <= _LARGEST_BLOCK]
    return [tiling for tiling in found if len(tiling.images) > 1]


def _indices(node: Node) -> range:
    """The operands that an indexed access multiplies by its strides."""
    count = len(node.action.strides) if node.action.opcode.endswith("_INDEXED") else 0
    return range(len(node.operands) - count, len(node.operands))


def shifted(graph: Dataflow, start: int) -> Dataflow:
    """The same graph, in which the loop just inside the launch loops counts from `start`."""
    counter = f"i{graph.launches}"
    total = Use(len(graph.nodes))
    nodes = []
    for node in graph.nodes:
        indices = _indices(node)
        step = sum(stride for n, stride in zip(indices, node.action.strides) if node.operands[n] == counter)
        operands = [total if x == counter and n not in indices else x for n, x in enumerate(node.operands)]
        nodes.append(Node(replace(node.action, offset=node.action.offset + step * start), operands))
    if any(total in node.operands for node in nodes):
        nodes.append(Node(Action("ADD"), [counter, f"#{start}"]))
    return replace(graph, nodes=nodes)


def shares(extent: int, copies: int) -> list[tuple[int, int]]:
    """For each kernel that a loop takes: how many copies it has, and the iterations of each."""
    share, rest = divmod(extent, copies)
    return [(count, each) for count, each in ((copies, share), (rest, 1)) if count and each]


def with_share(graph: Dataflow, share: int) -> Dataflow:
    return replace(graph, loops=(*graph.loops[: graph.launches], share, *graph.loops[graph.launches + 1 :]))


def copied(graph: Dataflow, ii: int, placement: list[tuple[Place, int]], tiling: Tiling) -> list[PlacedKernel]:
    """The kernels that run `graph`, given a placement of `shifted(graph, 0)` on the block."""
    kernels: list[PlacedKernel] = []
    start = 0
    for count, share in shares(graph.loops[graph.launches], len(tiling.images)):
        shared = graph.launches if kernels else graph.shared
        kernel = PlacedKernel(replace(with_share(graph, share), nodes=[], orders=(), shared=shared), ii, [])
        for image in tiling.images[:count]:
            _append(kernel.graph, shifted(graph, start))
            kernel.placement += [(image[place], time) for place, time in placement]
            start += share
        kernels.append(kernel)
    return kernels


def _append(whole: Dataflow, part: Dataflow) -> None:
    first = len(whole.nodes)

    def moved(x: Operand) -> Operand:
        return Use(x.node + first, x.distance) if isinstance(x, Use) else x

    whole.nodes += [Node(node.action, list(map(moved, node.operands))) for node in part.nodes]
    whole.orders += tuple(
        order._replace(source=order.source + first, target=order.target + first) for order in part.orders
    )
