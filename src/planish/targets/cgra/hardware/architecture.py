"""The array: its tiles, their units and registers, and the links between them."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from planish.base.errors import UnsupportedError

Place = tuple[int, int]  # (0, 0) is south-west
FILE_SIZE = 8  # registers that share a read port and a write port
UNREACHABLE = 1 << 20
UNITS = (
    *("add", "mul", "div", "fadd", "fmul", "fdiv", "logic", "cmp", "sel", "type_conv", "shift", "math"),
    *("vfmul", "fadd_fadd", "fmul_fadd", "grant", "loop_control", "phi", "constant", "return", "alloca"),
    *("mem", "mem_indexed", "counter", "extract_predicate"),
)
MEMORY_UNITS = frozenset({"mem", "mem_indexed"})
_PORTS = {(0, 1): "NORTH", (0, -1): "SOUTH", (1, 0): "EAST", (-1, 0): "WEST"}
_PORTS |= {(x, y): _PORTS[0, y] + _PORTS[x, 0] for x in (1, -1) for y in (1, -1)}


class MappingError(UnsupportedError):
    """A kernel does not fit the array."""


@dataclass(frozen=True)
class Tile:
    units: frozenset[str]
    registers: int

    @property
    def files(self) -> list[int]:
        """The size of each register file."""
        return [min(FILE_SIZE, self.registers - first) for first in range(0, self.registers, FILE_SIZE)]


def port(here: Place, other: Place) -> str:
    """What a tile calls its links to and from another."""
    return _PORTS.get((other[0] - here[0], other[1] - here[1]), f"TILE_{other[0]}_{other[1]}")


@dataclass(frozen=True)
class Architecture:
    """One array. `load_architecture` reads it from a file. `max_ii` is how many instructions a tile can hold."""

    name: str
    columns: int
    rows: int
    max_ii: int
    tiles: dict[Place, Tile]
    links: dict[tuple[Place, Place], int]
    """The latency of each directed link."""

    @cached_property
    def outgoing(self) -> dict[Place, list[tuple[Place, int]]]:
        """For each tile: where its links lead, and their latencies."""
        found: dict[Place, list[tuple[Place, int]]] = {place: [] for place in self.tiles}
        for (source, target), latency in sorted(self.links.items()):
            found[source].append((target, latency))
        return found

    @cached_property
    def ports(self) -> dict[tuple[Place, str], Place]:
        """The tile behind each port of a tile, whichever way the link goes."""
        return {(a, port(a, b)): b for link in self.links for a, b in (link, link[::-1])}

    @cached_property
    def _travel(self) -> dict[Place, dict[Place, int]]:
        return {}

    def travel_from(self, start: Place) -> dict[Place, int]:
        """The fewest cycles from one tile to each other. A kernel on a large array asks this of only a few tiles."""
        if start not in self._travel:
            cycles = dict.fromkeys(self.tiles, UNREACHABLE)
            pending = [(0, start)]
            while pending:
                spent, place = heapq.heappop(pending)
                if spent < cycles[place]:
                    cycles[place] = spent
                    for target, latency in self.outgoing[place]:
                        heapq.heappush(pending, (spent + latency, target))
            self._travel[start] = cycles
        return self._travel[start]

    def delay(self, source: Place, target: Place) -> int:
        """The fewest cycles from an op to one that uses its result."""
        return max(self.travel_from(source)[target], 1)

    def able(self, units: Iterable[str]) -> list[Place]:
        """The tiles that have all of these units."""
        needed = frozenset(units)
        return [place for place, tile in sorted(self.tiles.items()) if needed <= tile.units]

    @cached_property
    def memory_tiles(self) -> list[Place]:
        return [place for place, tile in self.tiles.items() if tile.units & MEMORY_UNITS]

    def corner(self, width: int, height: int) -> Architecture:
        """The tiles in the south-west, as an array of their own."""
        tiles = {(x, y): tile for (x, y), tile in self.tiles.items() if x < width and y < height}
        links = {link: latency for link, latency in self.links.items() if all(place in tiles for place in link)}
        return replace(self, columns=min(width, self.columns), rows=min(height, self.rows), tiles=tiles, links=links)

    def to_dict(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "rows": self.rows,
            "max_ii": self.max_ii,
            "tiles": [
                {"tile": list(place), "units": sorted(tile.units), "registers": tile.registers}
                for place, tile in sorted(self.tiles.items())
            ],
            "links": [{"from": list(a), "to": list(b), "latency": n} for (a, b), n in sorted(self.links.items())],
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any], name: str = "the array") -> Architecture:
        tiles = {tuple(t["tile"]): Tile(frozenset(t["units"]), t["registers"]) for t in data["tiles"]}
        links = {(tuple(link["from"]), tuple(link["to"])): link["latency"] for link in data["links"]}
        return cls(name, data["columns"], data["rows"], data["max_ii"], tiles, links)


TOPOLOGIES = ("mesh", "king_mesh", "ring")


def neighbours(columns: int, rows: int, topology: str) -> list[tuple[Place, Place]]:
    """The directed links of a topology. A ring joins only the tiles on the edge of the array."""
    places = {(x, y) for x in range(columns) for y in range(rows)}
    if topology == "ring":
        places = {(x, y) for x, y in places if x in (0, columns - 1) or y in (0, rows - 1)}
    steps = [step for step in _PORTS if topology == "king_mesh" or 0 in step]
    return [((x, y), (x + i, y + j)) for x, y in sorted(places) for i, j in steps if (x + i, y + j) in places]


def built_in() -> Architecture:
    """A 4x4 mesh whose tiles have every unit, except that only those on the edge reach memory."""
    inner = Tile(frozenset(UNITS) - MEMORY_UNITS, 32)
    edge = Tile(frozenset(UNITS), 32)
    tiles = {(x, y): inner if 0 < x < 3 and 0 < y < 3 else edge for x in range(4) for y in range(4)}
    return Architecture("the built-in 4x4 mesh", 4, 4, 64, tiles, dict.fromkeys(neighbours(4, 4, "mesh"), 1))
