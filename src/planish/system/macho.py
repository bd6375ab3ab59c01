"""Joins Apple's Mach-O objects into one, as `ld -r` would. The layouts are those of <mach-o/loader.h> and <nlist.h>."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

_HEADER = struct.Struct("<8I")  # the magic, the processor and its subtype, the kind, the commands and their size, ...
_COMMAND = struct.Struct("<II")
_SEGMENT = struct.Struct("<II16sQQQQIIII")
_SECTION = struct.Struct("<16s16sQQIIIII12x")
_SYMBOL_TABLE = struct.Struct("<6I")
_SYMBOL_GROUPS = struct.Struct("<8I48x")
_BUILD_VERSION = struct.Struct("<6I")
_SYMBOL = struct.Struct("<IBBHQ")
_RELOCATION = struct.Struct("<II")  # the place; then the symbol in 24 bits, and flags

_LC_SYMTAB = 0x2
_LC_DYSYMTAB = 0xB
_LC_SEGMENT_64 = 0x19
_LC_BUILD_VERSION = 0x32
_VERSION_COMMANDS = (0x24, 0x25, _LC_BUILD_VERSION)
_MACOS_11 = _BUILD_VERSION.pack(_LC_BUILD_VERSION, _BUILD_VERSION.size, 1, 11 << 16, 0, 0)  # the first for Arm
_ARM64 = 0x100000C

_EXTERNAL = 0x1
_IN_SECTION = 0xE
_ZEROFILL = 1
_SYMBOL_BITS = 0xFFFFFF
_NAMES_SYMBOL = 1 << 27
_ARM64_ADDEND = 10  # a kind of relocation that holds a number in place of a symbol
_UNWINDING = (b"__compact_unwind", b"__eh_frame")  # nothing is ever thrown through generated code


@dataclass(eq=False)
class _Section:
    name: bytes
    segment: bytes
    flags: int
    alignment: int = 0  # as a power of two
    address: int = 0
    data: bytearray = field(default_factory=bytearray)
    relocations: list[tuple[int, int, "_Symbol | None"]] = field(default_factory=list)


@dataclass(eq=False)
class _Symbol:
    name: bytes
    section: _Section | None = None
    offset: int = 0


def join(objects: Iterable[bytes], exported: Mapping[str, str]) -> bytes:
    """Of what they define, only `exported` stays visible, under its new names: two models can share a program."""
    sections: dict[bytes, _Section] = {}
    local: list[_Symbol] = []
    shared: dict[bytes, _Symbol] = {}
    for code in objects:
        _add(code, sections, local, shared)
    new_names = {f"_{old}".encode(): f"_{new}".encode() for old, new in exported.items()}
    visible = []
    undefined = []
    for name, symbol in shared.items():
        if not symbol.section:
            undefined.append(symbol)
        elif name in new_names:
            symbol.name = new_names[name]
            visible.append(symbol)
        else:
            local.append(symbol)
    ordered = sorted(sections.values(), key=lambda section: section.flags == _ZEROFILL)
    groups = [local, *(sorted(group, key=lambda symbol: symbol.name) for group in (visible, undefined))]
    return _write(code, ordered, groups)


def _commands(code: bytes) -> Iterator[tuple[int, bytes]]:
    at = _HEADER.size
    for _ in range(_HEADER.unpack_from(code)[4]):
        kind, size = _COMMAND.unpack_from(code, at)
        yield kind, code[at : at + size]
        at += size


def _add(code: bytes, sections: dict[bytes, _Section], local: list[_Symbol], shared: dict[bytes, _Symbol]) -> None:
    commands = dict(_commands(code))
    rows = list(_SECTION.iter_unpack(commands[_LC_SEGMENT_64][_SEGMENT.size :]))
    moved: dict[int, tuple[_Section, int]] = {}  # by the number of the object's section: where it starts now
    for number, (name, segment, _, size, at, alignment, _, _, flags) in enumerate(rows, 1):
        if name.rstrip(b"\0") not in _UNWINDING:
            section = sections.setdefault(segment + name, _Section(name, segment, flags))
            section.flags |= flags
            section.alignment = max(section.alignment, alignment)
            section.data += bytes(-len(section.data) % (1 << alignment))
            moved[number] = section, len(section.data)
            section.data += bytes(size) if flags == _ZEROFILL else code[at : at + size]

    def symbol_at(name: bytes, number: int, address: int) -> _Symbol:
        section, start = moved[number]
        return _Symbol(name, section, start + address - rows[number - 1][2])

    symbols: list[_Symbol | None] = []
    _, _, symbols_at, count, names_at, _ = _SYMBOL_TABLE.unpack(commands[_LC_SYMTAB])
    for name_at, kind, number, _, address in _SYMBOL.iter_unpack(code[symbols_at : symbols_at + count * _SYMBOL.size]):
        name = code[names_at + name_at : code.index(0, names_at + name_at)]
        symbol = symbol_at(name, number, address) if number in moved else None
        if kind & _EXTERNAL:
            first = shared.setdefault(name, _Symbol(name))
            if symbol:  # a definition takes the place of the references to it
                vars(first).update(vars(symbol))
            symbol = first
        elif symbol:
            local.append(symbol)
        symbols.append(symbol)

    is_arm = _HEADER.unpack_from(code)[1] == _ARM64
    for number, (section, start) in moved.items():
        _, _, address, _, _, _, at, count, _ = rows[number - 1]
        for place, word in _RELOCATION.iter_unpack(code[at : at + count * _RELOCATION.size]):
            target = symbols[word & _SYMBOL_BITS] if word & _NAMES_SYMBOL else None
            if not is_arm and not target:
                # x86 code holds the distance to a constant that has no symbol. It gets one, and the distance goes.
                (distance,) = struct.unpack_from("<i", section.data, start + place)
                following = _bytes_after(word)
                target = symbol_at(b"lconstant", word & _SYMBOL_BITS, address + place + 4 + following + distance)
                struct.pack_into("<i", section.data, start + place, -following)
                local.append(target)
            assert target or word >> 28 == _ARM64_ADDEND
            section.relocations.append((start + place, word, target))


def _bytes_after(word: int) -> int:
    """How much of its instruction follows the distance, for X86_64_RELOC_SIGNED and its kin."""
    return {1: 0, 6: 1, 7: 2, 8: 4}[word >> 28]


def _write(model: bytes, sections: list[_Section], groups: list[list[_Symbol]]) -> bytes:
    """`model` is an object for the same system. `groups` are the local, the visible and the undefined symbols."""
    version = next((command for kind, command in _commands(model) if kind in _VERSION_COMMANDS), _MACOS_11)
    segment_size = _SEGMENT.size + len(sections) * _SECTION.size
    commands_size = segment_size + len(version) + _SYMBOL_TABLE.size + _SYMBOL_GROUPS.size
    start = _HEADER.size + commands_size
    body = bytearray()
    end = 0
    for section in sections:
        section.address = end + -end % (1 << section.alignment)
        end = section.address + len(section.data)
        if section.flags != _ZEROFILL:
            body += bytes(section.address - len(body)) + section.data
    commands = _SEGMENT.pack(_LC_SEGMENT_64, segment_size, b"", 0, end, start, len(body), 7, 7, len(sections), 0)
    body += bytes(-len(body) % 8)

    numbers = {symbol: number for number, symbol in enumerate(symbol for group in groups for symbol in group)}
    for s in sections:
        data_at = 0 if s.flags == _ZEROFILL else start + s.address
        relocations = start + len(body) if s.relocations else 0, len(s.relocations)
        commands += _SECTION.pack(
            s.name, s.segment, s.address, len(s.data), data_at, s.alignment, *relocations, s.flags
        )
        for place, word, target in s.relocations:
            body += _RELOCATION.pack(place, word & ~_SYMBOL_BITS | _NAMES_SYMBOL | numbers[target] if target else word)

    symbols_at = start + len(body)
    names = bytearray(1)
    local, visible, undefined = map(len, groups)
    for symbol, number in numbers.items():
        kind = _EXTERNAL if number >= local else 0
        if home := symbol.section:
            body += _SYMBOL.pack(
                len(names), kind | _IN_SECTION, sections.index(home) + 1, 0, home.address + symbol.offset
            )
        else:
            body += _SYMBOL.pack(len(names), kind, 0, 0, 0)
        names += symbol.name + b"\0"
    names += bytes(-len(names) % 8)
    commands += version
    commands += _SYMBOL_TABLE.pack(
        _LC_SYMTAB, _SYMBOL_TABLE.size, symbols_at, len(numbers), start + len(body), len(names)
    )
    commands += _SYMBOL_GROUPS.pack(
        _LC_DYSYMTAB, _SYMBOL_GROUPS.size, 0, local, local, visible, local + visible, undefined
    )
    # Without the flag for subsections, a linker keeps each section whole, and so every distance within it.
    header = _HEADER.pack(*_HEADER.unpack_from(model)[:4], 4, commands_size, 0, 0)
    return header + commands + body + names
