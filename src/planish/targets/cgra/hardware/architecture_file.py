"""Reads architecture files, in the YAML of Neura, VectorCGRA and Zeonica."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import yaml

from planish.base.errors import InputError, suggestion
from planish.base.text import decode_text
from planish.targets.cgra.hardware.architecture import (
    MEMORY_UNITS,
    TOPOLOGIES,
    UNITS,
    Architecture,
    Place,
    Tile,
    built_in,
    neighbours,
)

_WITHOUT_EFFECT = ("architecture", "extensions", "simulator", "memory", "local_memory_words")
_ALIASES = {"cgra_defaults": "per_cgra_defaults", "configMemSize": "ctrl_mem_items", "operations": "fu_types"}
_SECTIONS = {
    "multi_cgra_defaults": ("rows", "columns", "base_topology"),
    "per_cgra_defaults": ("rows", "columns", "base_topology", "ctrl_mem_items"),
    "tile_defaults": ("num_registers", "fu_types"),
    "link_defaults": ("latency", "bandwidth"),
    "cgra_overrides": ("cgra_x", "cgra_y", "rows", "columns", "base_topology", "ctrl_mem_items"),
    "tile_overrides": ("cgra_x", "cgra_y", "tile_x", "tile_y", "num_registers", "fu_types", "existence"),
    "link_overrides": (
        *(f"{end}_{part}_{d}" for end in ("src", "dst") for part in ("cgra", "tile") for d in "xy"),
        *("latency", "bandwidth", "existence"),
    ),
}
_DATA_MEMORY = (-1, -1)
_LONGEST_SIDE = 64


def _text(node: Any) -> str:
    return node.value if isinstance(node, yaml.ScalarNode) else "a list or mapping"


@dataclass
class _Fields:
    """A YAML mapping whose keys are all known. It keeps the nodes, for their lines and columns."""

    file: str
    node: Any
    items: dict[str, Any]

    def fail(self, message: str, node: Any = None) -> NoReturn:
        mark = (node or self.node).start_mark
        raise InputError(f"{self.file}:{mark.line + 1}:{mark.column + 1}: {message}")

    def mapping(self, node: Any, title: str, keys: Iterable[str]) -> _Fields:
        found = _Fields(self.file, node or self.node, {})
        known = [*keys, *_WITHOUT_EFFECT]
        if node is None:
            return found
        if not isinstance(node, yaml.MappingNode):
            self.fail(f"{title} must map keys to values", node)
        own = {key for key, _ in node.value if key.value != "<<"}  # these may override what `<<` merges in
        try:
            yaml.SafeLoader("").flatten_mapping(node)
        except yaml.MarkedYAMLError as error:
            self.fail(f"{title}: {error.problem}", node)
        except RecursionError:
            self.fail(f"{title} merges mappings that are nested too deeply", node)
        seen = set()
        for key, value in node.value:
            name = _ALIASES.get(_text(key), _text(key))
            if name not in known:
                self.fail(f"{title} has no key '{_text(key)}'{suggestion(name, known)}", key)
            if key in own and name in seen:
                self.fail(f"{title} gives '{name}' twice", key)
            if key in own:
                seen.add(name)
            if not value.tag.endswith(":null"):
                found.items[name] = value
        return found

    def section(self, key: str) -> _Fields:
        return self.mapping(self.items.get(key), key, _SECTIONS[key])

    def sequence(self, key: str) -> list[Any]:
        if key in self.items and not isinstance(self.items[key], yaml.SequenceNode):
            self.fail(f"{key} must be a list", self.items[key])
        return self.items[key].value if key in self.items else []

    def overrides(self, key: str) -> list[_Fields]:
        return [self.mapping(node, f"an entry of {key}", _SECTIONS[key]) for node in self.sequence(key)]

    def word(self, node: Any, title: str, choices: Iterable[str]) -> str:
        text = _text(node)
        if text not in choices:
            self.fail(f"unknown {title} '{text}'{suggestion(text, choices)}", node)
        return text

    def number(self, key: str, default: int | None, low: int = 1, high: int = 1 << 16) -> int:
        if key not in self.items:
            if default is None:
                self.fail(f"'{key}' is missing")
            return default
        text = _text(self.items[key])
        if not (re.fullmatch("-?[0-9]{1,18}", text) and low <= int(text) <= high):
            self.fail(f"{key} must be a whole number from {low} to {high}, not '{text}'", self.items[key])
        return int(text)

    def topology(self, default: str) -> str:
        node = self.items.get("base_topology")
        return default if node is None else self.word(node, "topology", TOPOLOGIES)

    def tile(self, default: Tile) -> Tile:
        units = frozenset(self.word(node, "unit", UNITS) for node in self.sequence("fu_types"))
        registers = self.number("num_registers", default.registers, 0)
        return Tile(units if "fu_types" in self.items else default.units, registers)

    def exists(self) -> bool:
        node = self.items.get("existence")
        if node is None:
            return True
        found = yaml.SafeLoader.bool_values.get(_text(node).lower())
        if found is None:
            self.fail(f"existence must be true or false, not '{_text(node)}'", node)
        return found

    def place(self, prefix: str, columns: int, rows: int, default: int | None = None, low: int = 0) -> Place:
        return self.number(f"{prefix}_x", default, low, columns - 1), self.number(f"{prefix}_y", default, low, rows - 1)


def _parse(name: str) -> _Fields:
    try:
        text = decode_text(Path(name).read_bytes(), name, InputError)
        root = yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        raise InputError(f"{name}:{mark.line + 1}:{mark.column + 1}: not valid YAML: {error.problem}") from None
    except RecursionError:
        raise InputError(f"{name}: lists and mappings are nested too deeply") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for escapes and huge numbers
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
    if root is None:
        raise InputError(f"{name}: the file is empty")
    return _Fields(name, root, {}).mapping(root, "an architecture file", _SECTIONS)


@dataclass
class _Draft:
    """An array before its links are made. A file may describe a million tiles, but only one array is used."""

    name: str
    columns: int
    rows: int
    topology: str
    max_ii: int
    tiles: dict[Place, Tile]
    link_overrides: list[tuple[Place, Place, int | None]] = field(default_factory=list)
    """The source, the target and the latency, which is None for a link that is removed."""

    @property
    def reaches_memory(self) -> bool:
        return any(tile.units & MEMORY_UNITS for tile in self.tiles.values())

    def finish(self, default_latency: int) -> Architecture:
        links = dict.fromkeys(neighbours(self.columns, self.rows, self.topology), default_latency)
        for source, target, latency in self.link_overrides:
            if latency is None:
                links.pop((source, target), None)
            else:
                links[source, target] = latency
        links = {(a, b): latency for (a, b), latency in links.items() if a in self.tiles and b in self.tiles}
        return Architecture(self.name, self.columns, self.rows, self.max_ii, self.tiles, links)


@lru_cache(maxsize=4)
def _places(columns: int, rows: int) -> tuple[Place, ...]:
    return tuple((x, y) for x in range(columns) for y in range(rows))


def _draft(name: str, shape: _Fields, tile: Tile) -> _Draft:
    columns = shape.number("columns", None, high=_LONGEST_SIDE)
    rows = shape.number("rows", None, high=_LONGEST_SIDE)
    tiles = dict.fromkeys(_places(columns, rows), tile)
    return _Draft(name, columns, rows, shape.topology("mesh"), shape.number("ctrl_mem_items", 20), tiles)


def _read(name: str) -> Architecture:
    root = _parse(name)
    if "per_cgra_defaults" not in root.items:
        root.fail("'per_cgra_defaults' is missing: it gives the rows and columns")
    grid = root.section("multi_cgra_defaults")
    defaults = root.section("per_cgra_defaults")
    link = root.section("link_defaults")
    across = grid.number("columns", 1, high=16)
    up = grid.number("rows", 1, high=16)
    # These two have no effect, but a wrong value is still an error.
    grid.topology("mesh")
    link.number("bandwidth", 32)
    tile = root.section("tile_defaults").tile(Tile(frozenset(UNITS), 32))
    latency = link.number("latency", 1, high=64)

    shapes = {(x, y): defaults for y in range(up) for x in range(across)}
    for entry in root.overrides("cgra_overrides"):
        shapes[entry.place("cgra", across, up)] = replace(entry, items=defaults.items | entry.items)
    arrays = {}
    for at, shape in shapes.items():
        arrays[at] = _draft(name if len(shapes) == 1 else f"array {at} of {name}", shape, tile)
    for entry in root.overrides("tile_overrides"):
        array = arrays[entry.place("cgra", across, up, 0)]
        place = entry.place("tile", array.columns, array.rows)
        array.tiles[place] = entry.tile(array.tiles.get(place, tile))
        if not entry.exists():
            del array.tiles[place]
    for entry in root.overrides("link_overrides"):
        source_array = arrays[entry.place("src_cgra", across, up, 0)]
        target_array = arrays[entry.place("dst_cgra", across, up, 0)]
        _override_link(entry, source_array, target_array, latency)
    chosen = max(arrays.values(), key=lambda array: (array.reaches_memory, len(array.tiles)))
    return chosen.finish(latency)


def _override_link(entry: _Fields, array: _Draft, target_array: _Draft, latency: int) -> None:
    source = entry.place("src_tile", array.columns, array.rows, low=-1)
    target = entry.place("dst_tile", target_array.columns, target_array.rows, low=-1)
    if source == target and array is target_array:
        entry.fail(f"a link cannot lead from tile {source} to itself")
    if any(-1 in place and place != _DATA_MEMORY for place in (source, target)):
        entry.fail("only the data memory, (-1, -1), has negative coordinates")
    latency = entry.number("latency", latency, high=64)
    exists = entry.exists()
    entry.number("bandwidth", 32)
    if target_array is not array:
        return  # a program runs on one array
    if _DATA_MEMORY in (source, target):
        place = target if source == _DATA_MEMORY else source
        if not exists and place in array.tiles:  # a load needs both directions, and the units do both jobs
            array.tiles[place] = replace(array.tiles[place], units=array.tiles[place].units - MEMORY_UNITS)
    else:
        array.link_overrides.append((source, target, latency if exists else None))


def load_architecture(source: Architecture | str | os.PathLike[str] | None = None) -> Architecture:
    """The array that a file describes; of several, the first of the largest that reach memory.

    With no file, it is the built-in 4x4 mesh.
    """
    if source is None:
        return built_in()
    if isinstance(source, Architecture):
        return source
    return _read(os.fspath(source))
