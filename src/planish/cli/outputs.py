"""The files that a command writes. None may be one that it reads, nor, without --force, one that is the user's own."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from planish.base.digests import digest
from planish.base.errors import InputError
from planish.base.files import is_same_file, replacing, write_atomically
from planish.system.memory import map_file

Force = Annotated[bool, typer.Option("--force", help="Replace files that Planish did not write.")]

MANIFEST = ".planish-files.json"
"""In a folder that `build` wrote: the digest of each file, so that one which was edited since counts as the user's."""


@dataclass(frozen=True)
class Mark:
    """Bytes by which Planish knows one kind of its own files."""

    text: bytes
    within: int
    """How many bytes from the start it lies in; if negative, from the end."""

    def is_on(self, path: Path) -> bool:
        with path.open("rb") as stream:
            if self.within < 0:
                stream.seek(max(0, path.stat().st_size + self.within))
            return self.text in stream.read(abs(self.within))


PROGRAM = Mark(b"\x89PLANISH", 8)
ARRAYS = Mark(b"Outputs of planish run", -22)  # the archive's comment
INSPECTOR = Mark(" · Planish</title>".encode(), 4096)
TRACE = Mark(b'"args": {"name": "Planish on ', 128)


@dataclass
class Outputs:
    force: bool
    inputs: list[Path] = field(default_factory=list)
    """What the command reads."""

    def check(self, path: Path | None, mark: Mark) -> None:
        """Also called before the work starts, so that a refusal comes at once."""
        if path:
            with _writing(path):
                self._check(path, mark.is_on)

    @contextlib.contextmanager
    def file(self, path: Path, mark: Mark) -> Iterator[BinaryIO]:
        self.check(path, mark)
        with _writing(path), replacing(path) as stream:
            yield stream

    def folder(self, folder: Path, write: Callable[[Path], object]) -> None:
        """`write` fills an empty folder. Its files then go into `folder`, unless any of them may not."""
        with _writing(folder):
            nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
            with tempfile.TemporaryDirectory(prefix=".planish-", dir=nearest) as name:
                staged = Path(name)
                write(staged)
                self._install(staged, folder)

    def _install(self, staged: Path, folder: Path) -> None:
        new = {file.relative_to(staged).as_posix(): _digest(file) for file in staged.rglob("*") if file.is_file()}
        old = _manifest(folder)
        for name in sorted(new):
            ours = {new[name], old.get(name)}
            self._check(folder / name, lambda path, ours=ours: _digest(path) in ours)  # type: ignore[misc]
        self._check(folder / MANIFEST, lambda path: bool(old))
        done = {}
        try:
            for name in sorted(new):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (staged / name).open("rb") as source, replacing(folder / name) as stream:
                    shutil.copyfileobj(source, stream)
                done[name] = new[name]
        finally:
            if done:
                write_atomically(folder / MANIFEST, [json.dumps(old | done, indent=1).encode()])

    def _check(self, path: Path, is_ours: Callable[[Path], bool]) -> None:
        if path.is_dir():
            raise InputError(f"{path}: cannot be written: it is a folder")
        if not path.is_file():  # a device or a pipe holds nothing to lose
            return
        if any(is_same_file(path, each) for each in self.inputs):
            raise InputError(f"{path} is the model itself, or a file that is read with it: write to another file")
        if not self.force and path.stat().st_size and not is_ours(path):
            raise InputError(f"{path} exists, and is not as Planish wrote it: write elsewhere, or give --force")


def _digest(path: Path) -> str:
    return digest([map_file(path)])


def _manifest(folder: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        found = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(found, dict) and all(isinstance(value, str) for value in found.values()):
            return found
    return {}


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    """So that a failure is one message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None
