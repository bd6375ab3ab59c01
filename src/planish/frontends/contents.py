"""A model as bytes, which can be hashed and stored without reading it as a model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planish.base.dtypes import Array
from planish.base.errors import ModelError
from planish.base.extras import import_optional
from planish.base.snapshots import Snapshots
from planish.frontends.request import Frontend

LANGUAGES = {".ps1": "powershell", ".mlir": "mlir"}


def binary_language(data: Array) -> str:
    """A TFLite file names itself in its second word. An ONNX file has no such mark."""
    return "tflite" if data[4:8].tobytes() == b"TFL3" else "onnx"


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
    files: Snapshots = field(default_factory=Snapshots)
    """Where `data` and `external` came from, if from files."""

    @classmethod
    def of_file(cls, path: Path, name: str, files: Snapshots) -> "Contents":
        path = path.absolute()
        try:
            data = files.take(path)
        except OSError as error:
            raise ModelError(f"{name}: cannot be read: {error.strerror}") from None
        suffix = path.suffix.lower()
        language = "tflite" if suffix == ".tflite" else LANGUAGES.get(suffix) or binary_language(data)
        return cls(language, name, data, path=path, files=files)

    def read_external(self, locations: Iterable[str]) -> dict[str, Array] | None:
        """The files at the places where an earlier compilation of this model read some. None if one is missing."""
        found = dict(self.external)
        for location in set(locations) - found.keys():
            if not self.path or not (self.path.parent / location).is_file():
                return None
            try:
                found[location] = self.files.take(self.path.parent / location)
            except OSError:
                return None
        return found

    def frontend(self) -> Frontend:
        if self.language == "tflite":
            return import_optional("planish.frontends.tflite").TfliteModel(self.data, self.name)
        if self.language != "onnx":
            data = self.data.tobytes()
            text = data.decode(errors="surrogatepass") if self.is_text else data
            return import_optional(f"planish.frontends.{self.language}").frontend(text, self.name)
        from planish.frontends.onnx import OnnxModel, reading

        file = reading.read_bytes(self.data, self.name, self.path and self.path.parent)
        file.external = self.external
        file.files = self.files
        file.open_external(must_exist=False)  # now, since a later compilation may need what the first does not
        return OnnxModel(file)


def metadata_of(frontend: Any) -> dict[str, Any]:
    """What an ONNX model says about itself, under onnxruntime's names. Other models may list their state."""
    if not type(frontend).__module__.startswith("planish.frontends.onnx"):
        return getattr(frontend, "metadata", {})
    model = frontend.file.proto
    graph = model.graph
    initialized = {tensor.name for tensor in model.graph.initializer}

    def stated(value: Any) -> list[Any]:
        tensor = value.type.tensor_type
        sizes = [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
            for d in tensor.shape.dim
        ]
        return [tensor.elem_type, sizes]

    def sequence_element(value: Any) -> int:
        return value.type.sequence_type.elem_type.tensor_type.elem_type

    return {
        "producer_name": model.producer_name,
        "graph_name": graph.name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_description": graph.doc_string,
        "version": model.model_version,
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
        "outputs": {value.name: stated(value) for value in graph.output},
        "sequences": {value.name: element for value in graph.output if (element := sequence_element(value))},
        "texts": frontend.labels.texts,
        "keys": frontend.labels.keys,
        "output_types": frontend.labels.types(),
        "listed_outputs": frontend.listed_outputs,
        "overridable": {v.name: stated(v) for v in graph.input if v.name in initialized and model.ir_version >= 4},
    }
