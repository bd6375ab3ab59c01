"""Joins ELF objects into one, as `ld -r` would, so that building needs no linker for the target."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class _Layout:
    """The records of 32-bit or of 64-bit ELF."""

    header: struct.Struct
    section: struct.Struct
    symbol: struct.Struct
    symbol_fields: tuple[str, ...]
    relocation: struct.Struct
    """The place, then the symbol and the type in one word. An addend may follow."""
    type_bits: int


_ELF32 = _Layout(
    struct.Struct("<16sHHIIIIIHHHHHH"),
    struct.Struct("<10I"),
    struct.Struct("<IIIBBH"),
    ("value", "size", "info", "other", "section"),
    struct.Struct("<II"),
    8,
)
_ELF64 = _Layout(
    struct.Struct("<16sHHIQQQIHHHHHH"),
    struct.Struct("<IIQQQQIIQQ"),
    struct.Struct("<IBBHQQ"),
    ("info", "other", "section", "value", "size"),
    struct.Struct("<QQ"),
    32,
)

# Positions of fields in the header.
_TABLE_OFFSET = 6
_SECTION_COUNT = 12
_NAMES_SECTION = 13

_PROGBITS = 1
_SYMTAB = 2
_STRTAB = 3
_RELA = 4
_NOBITS = 8
_REL = 9
_ALLOCATED = 2
_LINK_ORDER = 0x80  # of Arm's unwinding tables, which code that throws nothing can do without
_GLOBAL = 0x10
_DATA = 1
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
    sections = _first_sections()
    local = [_Symbol(b"")]
    shared = dict[bytes, _Symbol]()
    relocations: list[tuple[_Section, list[_Symbol | None]]] = []
    for code in objects:
        own = _read_sections(code)
        moved = {}
        for number, section in enumerate(own):
            if section.flags & (_ALLOCATED | _LINK_ORDER) == _ALLOCATED:
                moved[number] = len(sections)
                sections.append(section)
        symbols: list[_Symbol | None] = []
        for symbol in _read_symbols(code):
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
            if section.type in (_REL, _RELA) and section.info in moved:
                sections.append(replace(section, link=_SYMBOLS_AT, info=moved[section.info]))
                relocations.append((sections[-1], symbols))
    if _layout(code) is _ELF64:  # without this the stack would be made executable; in firmware it only draws a warning
        sections.append(_Section(b".note.GNU-stack", _PROGBITS))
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
        _renumber(section, [numbers[symbol or local[0]] for symbol in symbols], _layout(code))
    return _write(code, sections, local + visible, len(local))


def undefined_symbols(code: bytes) -> list[str]:
    """What an object needs from others."""
    return [symbol.name.decode() for symbol in _read_symbols(code) if symbol.info >= _GLOBAL and not symbol.section]


def loaded_bytes(code: bytes) -> int:
    """The memory that an object takes once it is linked."""
    return sum(section.size for section in _read_sections(code) if section.flags & _ALLOCATED)


@dataclass
class Loaded:
    """An object in memory, from the address `base` on."""

    base: int
    memory: bytearray
    symbols: dict[str, int]
    relocations: list[tuple[int, int, int]]
    """Still to be made: the offset in `memory`, the type, and the address of the symbol."""


def load(code: bytes, base: int) -> Loaded:
    """Lays out an object that needs no other, and whose addends lie in its code, as Arm's do."""
    layout = _layout(code)
    sections = _read_sections(code)
    memory = bytearray()
    starts = {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            memory += bytes(-(base + len(memory)) % max(section.alignment, 1))
            starts[number] = len(memory)
            memory += bytes(section.size) if section.type == _NOBITS else section.data
    symbols = _read_symbols(code)
    addresses = {n: base + starts[symbol.section] + symbol.value for n, symbol in enumerate(symbols) if symbol.section}
    relocations = []
    for section in sections:
        if section.type == _REL:
            for place, word in layout.relocation.iter_unpack(section.data):
                symbol, kind = divmod(word, 1 << layout.type_bits)
                relocations.append((starts[section.info] + place, kind, addresses[symbol]))
    return Loaded(base, memory, {symbols[n].name.decode(): address for n, address in addresses.items()}, relocations)


def data_object(model: bytes, name: str, contents: bytes, alignment: int) -> bytes:
    """An object that defines one read-only array. `model` is any object for the same machine."""
    data = _Section(
        f".rodata.{name}".encode(), _PROGBITS, _ALLOCATED, len(contents), alignment=alignment, data=contents
    )
    sections = [*_first_sections(), data]
    symbol = _Symbol(name.encode(), _GLOBAL | _DATA, section=len(sections) - 1, size=len(contents))
    return _write(model, sections, [_Symbol(b""), symbol], 1)


def _first_sections() -> list[_Section]:
    return [_Section(b"", 0, alignment=0), _Section(b".symtab", _SYMTAB), _Section(b".strtab", _STRTAB)]


def _layout(code: bytes) -> _Layout:
    return _ELF32 if code[4] == 1 else _ELF64


def _renumber(section: _Section, numbers: list[int], layout: _Layout) -> None:
    """Points each relocation to the new number of its symbol."""
    data = bytearray(section.data)
    for at in range(0, len(data), section.entry_size):
        place, word = layout.relocation.unpack_from(data, at)
        symbol, kind = divmod(word, 1 << layout.type_bits)
        layout.relocation.pack_into(data, at, place, numbers[symbol] << layout.type_bits | kind)
    section.data = bytes(data)


def _name(table: bytes, start: int) -> bytes:
    return table[start : table.index(0, start)]


def _read_sections(code: bytes) -> list[_Section]:
    layout = _layout(code)
    header = layout.header.unpack_from(code)
    start = header[_TABLE_OFFSET]
    count = header[_SECTION_COUNT]
    names_at = header[_NAMES_SECTION]
    rows = list(layout.section.iter_unpack(code[start : start + count * layout.section.size]))
    names = code[rows[names_at][4] :]
    return [
        _Section(_name(names, name), type, flags, size, link, info, alignment, entry_size, code[offset : offset + size])
        for name, type, flags, _, offset, size, link, info, alignment, entry_size in rows
    ]


def _read_symbols(code: bytes) -> list[_Symbol]:
    layout = _layout(code)
    sections = _read_sections(code)
    table = next(section for section in sections if section.type == _SYMTAB)
    return [
        _Symbol(_name(sections[table.link].data, name), **dict(zip(layout.symbol_fields, rest)))
        for name, *rest in layout.symbol.iter_unpack(table.data)
    ]


def _write(model: bytes, sections: list[_Section], symbols: list[_Symbol], local_count: int) -> bytes:
    """`model` is an object for the same machine, whose header is kept."""
    layout = _layout(model)
    names = bytearray(1)
    starts = {b"": 0}
    for name in dict.fromkeys(each.name for each in (*sections, *symbols) if each.name):  # type: ignore[attr-defined]
        starts[name] = len(names)
        names += name + b"\0"
    table = b"".join(
        layout.symbol.pack(starts[symbol.name], *(getattr(symbol, field) for field in layout.symbol_fields))
        for symbol in symbols
    )
    sections[_SYMBOLS_AT] = _Section(
        b".symtab", _SYMTAB, 0, len(table), _NAMES_AT, local_count, 8, layout.symbol.size, table
    )
    sections[_NAMES_AT] = _Section(b".strtab", _STRTAB, size=len(names), data=bytes(names))
    file = bytearray(layout.header.size)
    rows = [bytes(layout.section.size)]
    for s in sections[1:]:
        file += bytes(-len(file) % max(s.alignment, 1))
        place = len(file), s.size, s.link, s.info, s.alignment, s.entry_size
        rows.append(layout.section.pack(starts[s.name], s.type, s.flags, 0, *place))
        file += s.data if s.type != _NOBITS else b""
    file += bytes(-len(file) % 8)
    header = list(layout.header.unpack_from(model))
    header[_TABLE_OFFSET] = len(file)
    header[_SECTION_COUNT] = len(sections)
    header[_NAMES_SECTION] = _NAMES_AT
    layout.header.pack_into(file, 0, *header)
    return bytes(file) + b"".join(rows)
