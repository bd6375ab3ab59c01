"""The limits that Linux's control groups put on this process, as a container or a systemd unit sets them.

A process is bound by its own group and by every group above it. Versions 1 and 2 may both be mounted.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def core_limits() -> Iterator[int]:
    for group in _groups("cpu"):
        limit = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(limit) == 2 and limit[0] > 0:
            yield math.ceil(limit[0] / limit[1])


def memory_limits() -> Iterator[int]:
    for group in _groups("memory"):
        yield from _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's groups, and of those above them as far as they are mounted."""
    memberships = [line.split(":", 2) for line in _lines(_PROCESS / "cgroup")]
    for line in _lines(_PROCESS / "mountinfo"):
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if kind == "cgroup2":
            paths = [path for _, controllers, path in memberships if not controllers]
        elif kind == "cgroup" and controller in options:
            paths = [path for _, controllers, path in memberships if controller in controllers.split(",")]
        else:
            continue
        root, mount_point = map(_unescaped, fields[3:5])
        for path in map(PurePosixPath, paths):
            # A container may be shown only its own group, and not where that lies.
            inner = path.relative_to(root) if path.is_relative_to(root) and ".." not in path.parts else PurePosixPath()
            yield from (Path(mount_point, each) for each in (inner, *inner.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _lines(file: Path) -> list[str]:
    try:
        return [line for line in file.read_text("utf-8", "surrogateescape").split("\n") if line]
    except OSError:
        return []


def _numbers(*files: Path) -> list[int]:
    """None if a file is absent, or says "max"."""
    try:
        return [int(word) for file in files for word in file.read_bytes().split()]
    except (OSError, ValueError):
        return []
