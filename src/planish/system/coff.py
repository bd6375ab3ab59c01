"""Windows' objects for x86-64: joins several into one file, or lays them out to be run. See Microsoft's "PE Format"."""

import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

_HEADER = struct.Struct("<HHIIIHH")
_SECTION = struct.Struct("<8sIIIIIIHHI")
_SYMBOL = struct.Struct("<8sIhHBB")
_RELOCATION = struct.Struct("<IIH")  # the place, the symbol and the type

_AMD64 = 0x8664
_EXTERNAL = 2
_STATIC = 3
_FUNCTION = 0x20
_ADDRESS = 1  # IMAGE_REL_AMD64_ADDR64
_DISTANCE = 4  # IMAGE_REL_AMD64_REL32, which counts from its own end
_FIELDS = {_ADDRESS: struct.Struct("<q"), _DISTANCE: struct.Struct("<i")}
_MOST_RELOCATIONS = 0xFFFF  # with more, the first one holds their number

# The flags of sections.
_ZEROS = 0x80
_LEFT_OUT = 0x200 | 0x800 | 0x2000000
_ALIGNMENT_SHIFT = 20
_MANY_RELOCATIONS = 0x1000000
_EXECUTABLE = 0x20000000
_WRITABLE = 0x80000000
_FLAGS = {".text": 0x60000020, ".rdata": 0x40000040, ".data": 0xC0000040, ".bss": 0xC0000080}

_ALIGNMENT = 128  # the most that any object asks for
_JUMP = struct.Struct("<6sQ2x")
_JUMP_TO_NEXT_WORD = b"\xff\x25\0\0\0\0"


@dataclass(frozen=True)
class _Place:
    section: str
    offset: int


@dataclass(frozen=True)
class _Reference:
    """Its addend is in the section, at the place that is to be filled in."""

    place: _Place
    kind: int
    target: _Place | str
    """A name, if the object does not define it."""


class Image:
    """Objects, with their sections of each kind put end to end."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        self.sections = {name: bytearray() for name in _FLAGS}
        self.symbols: dict[str, _Place] = {}
        self.references: list[_Reference] = []
        for code in objects:
            self._add(code)
        names = (each.target for each in self.references if isinstance(each.target, str))
        self.imports = [name for name in dict.fromkeys(names) if name not in self.symbols]

    def _add(self, code: bytes) -> None:
        _, count, _, symbols_at, symbol_count, _, _ = _HEADER.unpack_from(code)
        rows = [_SECTION.unpack_from(code, _HEADER.size + number * _SECTION.size) for number in range(count)]
        starts = {
            number: self._add_section(bytes(size) if flags & _ZEROS else code[at : at + size], flags)
            for number, (_, _, _, size, at, *_, flags) in enumerate(rows, 1)
            if not flags & _LEFT_OUT
        }
        targets = self._add_symbols(code[symbols_at:], symbol_count, starts)
        for number, start in starts.items():
            *_, at, _, count, _, flags = rows[number - 1]
            numbers = range(1, _RELOCATION.unpack_from(code, at)[0]) if flags & _MANY_RELOCATIONS else range(count)
            for each in numbers:
                offset, symbol, kind = _RELOCATION.unpack_from(code, at + each * _RELOCATION.size)
                self.references.append(_Reference(_Place(start.section, start.offset + offset), kind, targets[symbol]))

    def _add_section(self, data: bytes, flags: int) -> _Place:
        kinds = {".bss": _ZEROS, ".text": _EXECUTABLE, ".data": _WRITABLE}
        name = next((name for name, flag in kinds.items() if flags & flag), ".rdata")
        alignment = 1 << max((flags >> _ALIGNMENT_SHIFT & 15) - 1, 0)
        assert alignment <= _ALIGNMENT
        section = self.sections[name]
        section += bytes(-len(section) % alignment) + data
        return _Place(name, len(section) - len(data))

    def _add_symbols(self, table: bytes, count: int, starts: dict[int, _Place]) -> dict[int, _Place | str]:
        """What each of an object's symbols stands for. A constant that several objects define stays in each."""
        targets: dict[int, _Place | str] = {}
        number = 0
        while number < count:
            name, value, section, _, storage, extra = _SYMBOL.unpack_from(table, number * _SYMBOL.size)
            if not name[0]:  # a long name follows the table
                start = count * _SYMBOL.size + int.from_bytes(name[4:], "little")
                name = table[start : table.index(0, start)]
            targets[number] = name = name.rstrip(b"\0").decode()
            if section in starts:
                targets[number] = place = _Place(starts[section].section, starts[section].offset + value)
                if storage == _EXTERNAL:
                    self.symbols.setdefault(name, place)
            number += 1 + extra
        return targets

    def target_of(self, reference: _Reference) -> _Place | str:
        """A name only if it is one of `imports`."""
        target = reference.target
        return self.symbols.get(target, target) if isinstance(target, str) else target

    def loaded_size(self) -> int:
        return len(self.sections[".text"]) + len(self.sections[".rdata"]) + len(self.imports) * _JUMP.size + _ALIGNMENT

    def loaded_at(self, address: int, find: Callable[[str], int]) -> tuple[bytes, dict[str, int]]:
        """The bytes to put there, which are never written again, and the address of each symbol.

        `find` gives the address of an imported function. That may be far away, so calls go through a jump.
        """
        assert not self.sections[".data"] and not self.sections[".bss"]
        data = self.sections[".text"].copy()
        jumps = {}
        for name in self.imports:
            jumps[name] = len(data)
            data += _JUMP.pack(_JUMP_TO_NEXT_WORD, find(name))
        data += bytes(-len(data) % _ALIGNMENT)
        starts = {".text": 0, ".rdata": len(data)}
        data += self.sections[".rdata"]

        def offset(place: _Place | str) -> int:
            return jumps[place] if isinstance(place, str) else starts[place.section] + place.offset

        for reference in self.references:
            at = offset(reference.place)
            origin = at + 4 if reference.kind == _DISTANCE else -address
            _add_to_field(data, at, reference.kind, offset(self.target_of(reference)) - origin)
        return bytes(data), {name: address + offset(place) for name, place in self.symbols.items()}


def _add_to_field(data: bytearray, at: int, kind: int, value: int) -> None:
    field = _FIELDS[kind]
    field.pack_into(data, at, field.unpack_from(data, at)[0] + value)


def join(objects: Iterable[bytes], exported: Mapping[str, str]) -> bytes:
    """Of what they define, only `exported` stays visible, under its new names: two models can share a program."""
    image = Image(objects)
    section_numbers = {name: number for number, name in enumerate(image.sections, 1)}
    symbols = [(name, 0, number, 0, _STATIC) for name, number in section_numbers.items()]
    symbols += [(name, 0, 0, _FUNCTION, _EXTERNAL) for name in image.imports]
    symbol_numbers = {symbol[0]: number for number, symbol in enumerate(symbols)}
    for name, place in image.symbols.items():
        kind = _FUNCTION if place.section == ".text" else 0
        storage = _EXTERNAL if name in exported else _STATIC
        symbols.append((exported.get(name, name), place.offset, section_numbers[place.section], kind, storage))
    relocations: dict[str, list[bytes]] = {name: [] for name in image.sections}
    for reference in image.references:
        place = reference.place
        target = image.target_of(reference)
        if isinstance(target, _Place):
            _add_to_field(image.sections[place.section], place.offset, reference.kind, target.offset)
            target = target.section
        relocations[place.section].append(_RELOCATION.pack(place.offset, symbol_numbers[target], reference.kind))
    return _write(image.sections, relocations, symbols)


def _write(
    sections: dict[str, bytearray], relocations: dict[str, list[bytes]], symbols: list[tuple[str, int, int, int, int]]
) -> bytes:
    file = bytearray(_HEADER.size + len(sections) * _SECTION.size)
    for number, (name, data) in enumerate(sections.items()):
        flags = _FLAGS[name] | _ALIGNMENT.bit_length() << _ALIGNMENT_SHIFT
        data_at = 0
        if data and not flags & _ZEROS:
            data_at = len(file)
            file += data
        count = len(relocations[name])
        relocations_at = len(file) if count else 0
        if count >= _MOST_RELOCATIONS:
            flags |= _MANY_RELOCATIONS
            file += _RELOCATION.pack(count + 1, 0, 0)
        file += b"".join(relocations[name])
        row = name.encode(), 0, 0, len(data), data_at, relocations_at, 0, min(count, _MOST_RELOCATIONS), 0, flags
        _SECTION.pack_into(file, _HEADER.size + number * _SECTION.size, *row)
    _HEADER.pack_into(file, 0, _AMD64, len(sections), 0, len(file), len(symbols), 0, 0)
    names = bytearray(4)  # it starts with its length
    for name, *fields in symbols:
        file += _SYMBOL.pack(struct.pack("<4xI", len(names)), *fields, 0)
        names += name.encode() + b"\0"
    struct.pack_into("<I", names, 0, len(names))
    return bytes(file + names)
