"""Joins ELF objects into one, as `ld -r` would, so that building needs no linker for the target."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, replace

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")  # the place, the type, the symbol and the addend

# Positions of fields in the header.
_TABLE_OFFSET = 6
_SECTION_COUNT = 12
_NAMES_SECTION = 13

_PROGBITS = 1
_SYMTAB = 2
_STRTAB = 3
_RELA = 4
_NOBITS = 8
_ALLOCATED = 2
_GLOBAL = 0x10
_SYMBOLS_AT = 1
_NAMES_AT = 2  # among the sections that we write


@dataclass
class _Section:
    name: bytes
    type: int
    flags: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0
    data: bytes = b""


@dataclass(eq=False)
class _Symbol:
    name: bytes
    info: int = 0
    other: int = 0
    section: int = 0
    value: int = 0
    size: int = 0


def join(objects: Iterable[bytes], exported: Mapping[str, str]) -> bytes:
    """Of what they define, only `exported` stays visible, under its new names: two models can share a program."""
    sections = [_Section(b"", 0, alignment=0), _Section(b".symtab", _SYMTAB), _Section(b".strtab", _STRTAB)]
    sections.append(_Section(b".note.GNU-stack", _PROGBITS))  # without it the stack would be made executable
    local = [_Symbol(b"")]
    shared = dict[bytes, _Symbol]()
    relocations: list[tuple[_Section, list[_Symbol | None]]] = []
    for code in objects:
        own = _read_sections(code)
        moved = {}
        for number, section in enumerate(own):
            if section.flags & _ALLOCATED:
                moved[number] = len(sections)
                sections.append(section)
        symbols: list[_Symbol | None] = []
        for symbol in _read_symbols(own):
            placed = replace(symbol, section=moved.get(symbol.section, 0))
            if symbol.info >= _GLOBAL:
                first = shared.setdefault(symbol.name, placed)
                symbols.append(first)
                if placed.section:  # a definition takes the place of the references to it
                    vars(first).update(vars(placed))
            elif placed.section:
                symbols.append(placed)
                local.append(placed)
            else:
                symbols.append(None)
        for section in own:
            if section.type == _RELA and section.info in moved:
                sections.append(replace(section, link=_SYMBOLS_AT, info=moved[section.info]))
                relocations.append((sections[-1], symbols))
    visible = []
    for symbol in shared.values():
        name = symbol.name.decode()
        if symbol.section and name not in exported:
            symbol.info &= _GLOBAL - 1
            local.append(symbol)
        else:
            symbol.name = exported.get(name, name).encode()
            visible.append(symbol)
    numbers = {symbol: number for number, symbol in enumerate(local + visible)}
    for section, symbols in relocations:
        section.data = b"".join(
            _RELOCATION.pack(place, kind, numbers[symbols[symbol] or local[0]], addend)
            for place, kind, symbol, addend in _RELOCATION.iter_unpack(section.data)
        )
    return _write(code, sections, local + visible, len(local))


def _name(table: bytes, start: int) -> bytes:
    return table[start : table.index(0, start)]


def _read_sections(code: bytes) -> list[_Section]:
    header = _HEADER.unpack_from(code)
    start = header[_TABLE_OFFSET]
    count = header[_SECTION_COUNT]
    names_at = header[_NAMES_SECTION]
    rows = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    names = code[rows[names_at][4] :]
    return [
        _Section(_name(names, name), type, flags, size, link, info, alignment, entry_size, code[offset : offset + size])
        for name, type, flags, _, offset, size, link, info, alignment, entry_size in rows
    ]


def _read_symbols(sections: list[_Section]) -> list[_Symbol]:
    table = next(section for section in sections if section.type == _SYMTAB)
    return [_Symbol(_name(sections[table.link].data, name), *rest) for name, *rest in _SYMBOL.iter_unpack(table.data)]


def _write(model: bytes, sections: list[_Section], symbols: list[_Symbol], local_count: int) -> bytes:
    """`model` is an object for the same machine, whose header is kept."""
    names = bytearray(1)
    starts = {b"": 0}
    for name in dict.fromkeys(each.name for each in (*sections, *symbols) if each.name):  # type: ignore[attr-defined]
        starts[name] = len(names)
        names += name + b"\0"
    table = b"".join(_SYMBOL.pack(starts[symbol.name], *astuple(symbol)[1:]) for symbol in symbols)
    sections[_SYMBOLS_AT] = _Section(b".symtab", _SYMTAB, 0, len(table), _NAMES_AT, local_count, 8, _SYMBOL.size, table)
    sections[_NAMES_AT] = _Section(b".strtab", _STRTAB, size=len(names), data=bytes(names))
    file = bytearray(_HEADER.size)
    rows = [bytes(_SECTION.size)]
    for s in sections[1:]:
        file += bytes(-len(file) % max(s.alignment, 1))
        place = len(file), s.size, s.link, s.info, s.alignment, s.entry_size
        rows.append(_SECTION.pack(starts[s.name], s.type, s.flags, 0, *place))
        file += s.data if s.type != _NOBITS else b""
    file += bytes(-len(file) % 8)
    header = list(_HEADER.unpack_from(model))
    header[_TABLE_OFFSET] = len(file)
    header[_SECTION_COUNT] = len(sections)
    header[_NAMES_SECTION] = _NAMES_AT
    _HEADER.pack_into(file, 0, *header)
    return bytes(file) + b"".join(rows)
