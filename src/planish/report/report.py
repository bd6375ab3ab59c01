"""The report that every program carries."""

import json
import zlib
from collections import Counter
from typing import Any


class Report:
    """What became of each source operation, and why. It cannot be changed: `to_dict` gives a fresh copy."""

    __slots__ = ("_json",)

    def __init__(self, data: dict[str, Any]) -> None:
        self._json = json.dumps(data)

    def to_dict(self) -> dict[str, Any]:
        return json.loads(self._json)

    def to_bytes(self) -> bytes:
        return zlib.compress(self._json.encode(), 1)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Report":
        return cls(json.loads(zlib.decompress(data)))

    def __str__(self) -> str:
        data = self.to_dict()
        operations, launches = data["operations"], data["launches"]
        fates = Counter(operation["fate"] for operation in operations)
        lines = [
            f"{data['tree']['name']}: {len(operations)} ops -> {len(launches)} kernel launches",
            ", ".join(f"{count} {fate}" for fate, count in fates.most_common()),
        ]
        for launch in launches:
            names = (f"{operations[id]['kind']} {operations[id]['name']!r}" for id in launch["operations"])
            lines.append(f"{launch['id']:4}  {launch['kind']:12} {', '.join(names)}")
        return "\n".join(lines)
