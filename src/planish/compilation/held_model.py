"""The model of a program, held as it was when `compile` was called, since it may be compiled again later."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from planish.frontends.contents import Contents
from planish.frontends.request import Frontend
from planish.frontends.weights import KeptWeights


class HeldModel:
    """It is parsed only when a compilation needs it, and then once. Every compilation sees the same model."""

    def __init__(self, opened: Contents | Frontend, weights: KeptWeights | None, architecture: bytes | None) -> None:
        self._opened = opened
        self._weights = weights
        self._is_fresh = True
        self.name = opened.name
        self.contents = opened if isinstance(opened, Contents) else None
        """Its bytes, unless it is a Python object."""
        self.architecture = architecture
        """What the file of the option `architecture` held."""

    @property
    def frontend(self) -> Frontend:
        if isinstance(self._opened, Contents):
            self._opened = self._opened.frontend()
        return self._opened

    def check_unchanged(self) -> None:
        """Before each use of what was too large to copy. The first comes straight after it was read."""
        if not self._is_fresh:
            if self.contents:
                self.contents.files.check_unchanged()
            if self._weights:
                self._weights.check_unchanged()
        self._is_fresh = False

    @contextmanager
    def architecture_file(self, path: str | None) -> Iterator[str | None]:
        """The user's own file while it is unchanged, since messages name it. Otherwise a copy of what it held."""
        if self.architecture is None or (path and _holds(Path(path), self.architecture)):
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "architecture.yaml")
            copy.write_bytes(self.architecture)
            yield str(copy)


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.read_bytes() == data
    except OSError:
        return False
