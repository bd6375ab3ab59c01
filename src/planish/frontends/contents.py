"""A model as bytes, which can be hashed and stored without reading it as a model."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import ModelError
from planish.base.extras import import_optional
from planish.base.memory import map_file
from planish.frontends.request import Frontend

LANGUAGES = {".ps1": "powershell", ".mlir": "mlir"}
_COPIED_BYTES = 16 << 20


@dataclass
class Contents:
    language: str
    name: str
    data: Array
    is_text: bool = False
    """Whether it was given as a str, of which `data` is the UTF-8."""
    path: Path | None = None
    """An ONNX model's external data lies beside this."""
    external: dict[str, Array] = field(default_factory=dict)
    """The external files that have been read, by the location that the model gives."""
    _mapped_as: os.stat_result | None = None

    @classmethod
    def of_file(cls, path: Path, name: str) -> "Contents":
        path = path.absolute()
        try:
            status = path.stat()
            is_large = status.st_size > _COPIED_BYTES
            data = map_file(path) if is_large else np.frombuffer(path.read_bytes(), np.uint8)
        except OSError as error:
            raise ModelError(f"{name}: cannot be read: {error.strerror}") from None
        language = LANGUAGES.get(path.suffix.lower(), "onnx")
        return cls(language, name, data, path=path, _mapped_as=status if is_large else None)

    def check_unchanged(self) -> None:
        """A mapped file may be replaced or deleted, but what is written into it would mix with what was read."""
        if self._mapped_as and self.path and self.path.exists():
            then, now = self._mapped_as, self.path.stat()
            if os.path.samestat(then, now) and (then.st_size, then.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
                raise ModelError(f"{self.name}: the file was changed while its program still needed it: compile again")

    def frontend(self) -> Frontend:
        if self.language != "onnx":
            data = self.data.tobytes()
            text = data.decode(errors="surrogatepass") if self.is_text else data
            return import_optional(f"planish.frontends.{self.language}").frontend(text, self.name)
        from planish.frontends.onnx import OnnxModel, reading

        file = reading.read_bytes(self.data, self.name, self.path and self.path.parent)
        file.external = self.external
        return OnnxModel(file)


def metadata_of(frontend: Any) -> dict[str, Any]:
    """What an ONNX model says about itself, under onnxruntime's names. Other models say nothing."""
    if not type(frontend).__module__.startswith("planish.frontends.onnx"):
        return {}
    model = frontend.file.proto
    graph, initialized = model.graph, {tensor.name for tensor in model.graph.initializer}

    def stated(value: Any) -> list[Any]:
        tensor = value.type.tensor_type
        sizes = [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
            for d in tensor.shape.dim
        ]
        return [tensor.elem_type, sizes]

    return {
        "producer_name": model.producer_name,
        "graph_name": graph.name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_description": graph.doc_string,
        "version": model.model_version,
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
        "outputs": {value.name: stated(value) for value in graph.output},
        "overridable": {v.name: stated(v) for v in graph.input if v.name in initialized and model.ir_version >= 4},
    }
