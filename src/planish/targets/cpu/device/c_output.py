"""A device's program as an object file, a header and a sample main.c."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from importlib import resources
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from planish.base.dtypes import BOOL, F32, F64, DType
from planish.base.errors import InputError, UnsupportedError
from planish.base.files import write_atomically
from planish.ir.graph import SEED
from planish.runtime.signature import Signature
from planish.runtime.state import first_elements
from planish.targets.cpu.device.device import Image, Port


def write_c(image: Image, signature: Signature, metadata: Mapping[str, Any], folder: Path, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name.lower() == "planish":
        raise InputError(f"the name '{name}' starts C identifiers: use letters, digits and _, and not 'planish'")
    for output, port in zip(signature.outputs, image.outputs):
        if not port.is_fixed:
            raise UnsupportedError(f"the size of the output '{output}' depends on the data, so C has no place for it")
    values = _values(image, signature, metadata, name)
    files = {
        f"{name}.o": image.object_file(f"{name}_run_"),
        f"{name}.h": _filled("model.h", values),
        "main.c": _filled("main.c", values),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file, contents in files.items():
        write_atomically(folder / file, [contents])


def _values(image: Image, signature: Signature, metadata: Mapping[str, Any], name: str) -> dict[str, str]:
    variables = metadata.get("state", {})
    scales = metadata.get("scales", {})
    sides = {"input": (signature.inputs, image.inputs), "output": (signature.outputs, image.outputs)}
    ports = [
        _port(name, f"{side}_{number}", title, port, scales.get(side, {}).get(title))
        for side, (titles, places) in sides.items()
        for number, (title, port) in enumerate(zip(titles, places))
    ]
    faults = [
        f" *   {number}: {_comment(fault.places[0])}: {_comment(fault.message.format(*'?' * len(fault.shown)))}\n"
        for number, fault in enumerate(image.faults, 1)
    ]
    values = {
        "name": name,
        "NAME": name.upper(),
        "processor": image.device.cpu.name,
        "compile_command": image.device.compile_command.replace("model.o", f"{name}.o"),
        "condition": image.device.c_condition,
        "arena_bytes": image.arena_bytes,
        "alignment": image.device.alignment,
        "local_offset": image.local_offset,
        "local_bytes": image.arena_bytes - image.local_offset,
        "ports": "\n".join(ports),
        "faults": "".join(faults) or " *   This model has no such check.\n",
        "fill": "".join(_fill(name, number) for number, title in enumerate(signature.inputs) if title not in variables),
        "seed_offset": image.cells_offset + 8 * image.symbols.get(SEED.name, 0),
    }
    texts = {key: str(value) for key, value in values.items()}
    texts["local"] = _filled("local.h", texts).decode() if image.device.has_local_memory else ""
    texts["seed"] = _filled("seed.h", texts).decode() if SEED.name in image.symbols else ""
    texts["state"] = _filled("state.h", texts | _state(image, signature, variables)).decode() if variables else ""
    texts["call"] = _filled("call_with_state.c" if variables else "call.c", texts).decode()
    return texts


def _state(image: Image, signature: Signature, variables: Mapping[str, Any]) -> dict[str, str]:
    """The lines that declare, reset, load and save each variable. They copy bytes, so every type is served alike."""
    inputs = dict(zip(signature.inputs, image.inputs))
    outputs = dict(zip(signature.outputs, image.outputs))
    lines: dict[str, list[str]] = {"fields": [], "reset": [], "load": [], "save": []}
    for number, (title, variable) in enumerate(variables.items()):
        port = inputs[title]
        size = prod(port.shape) * port.dtype.bytes
        first = first_elements(variable).tobytes() or bytes(1)
        field = f"state->variable_{number}[i]"
        each = f"for (int i = 0; i < {size}; i++)"
        lines["fields"].append(f"uint8_t variable_{number}[{max(size, 1)}]; /* {_comment(title)} */")
        lines["reset"] += textwrap.wrap(
            f"static const uint8_t first_{number}[] = {{{', '.join(map(str, first))}}};", 116
        )
        lines["reset"].append(f"{each} {field} = first_{number}[i % {len(first)}];")
        lines["load"].append(f"{each} arena->bytes[{port.offset} + i] = {field};")
        lines["save"].append(f"{each} {field} = arena->bytes[{outputs[variable['output']].offset} + i];")
    return {key: "\n".join(f"    {line}" for line in part) for key, part in lines.items()}


def _c_type(dtype: DType) -> str:
    """16-bit floats are given as their bits."""
    named = {F32: "float", F64: "double", BOOL: "uint8_t"}
    return named.get(dtype) or f"{'' if dtype.is_signed and dtype.is_integer else 'u'}int{dtype.bits}_t"


def _port(name: str, part: str, title: str, port: Port, quantisation: Sequence[float] | None) -> str:
    type = _c_type(port.dtype)
    macros = {"COUNT": str(prod(port.shape))}
    if quantisation:
        scale, zero = quantisation
        macros |= {"SCALE": f"{np.format_float_scientific(np.float32(scale))}f", "ZERO_POINT": f"({zero})"}
    definitions = "".join(f"#define {name.upper()}_{part.upper()}_{key} {value}\n" for key, value in macros.items())
    return (
        f"/* {_comment(title)}: {port.dtype}[{','.join(map(str, port.shape))}] */\n"
        f"{definitions}"
        f"static inline {type} *{name}_{part}({name}_arena *arena) {{\n"
        f"    return ({type} *)(void *)(arena->bytes + {port.offset});\n"
        "}\n"
    )


def _fill(name: str, number: int) -> str:
    return f"    for (int i = 0; i < {name.upper()}_INPUT_{number}_COUNT; i++) {name}_input_{number}(&arena)[i] = 1;\n"


def _comment(text: str) -> str:
    """Names come from models, so none may end a comment or start a line."""
    return ascii(text)[1:-1].replace("*", "\\x2a").replace("??", "?\\x3f")


def _filled(file: str, values: dict[str, str]) -> bytes:
    template = (resources.files(__package__) / "templates" / file).read_text()
    return re.sub(r"@(\w+)@", lambda match: values[match[1]], template).encode()
