"""Makes a report fit to publish: it names source files, but shows neither their folders nor their lines' text."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from planish.report.report import Report, private_parts


def folder_remover(report: Report) -> Callable[[Any], Any]:
    """Gives a function that copies JSON data, with each path of the model's files cut to its last part."""
    data = report.to_dict()
    paths = {operation["source"]["file"] for operation in data["operations"] if operation["source"]}
    if not data["tree"]["name"].startswith("hf://"):
        paths.add(data["tree"]["name"])
    names = {path: PurePath(path).name for path in paths if PurePath(path).name not in (path, "")}
    pattern = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def without_folders(item: Any) -> Any:
        if isinstance(item, str) and names:
            return pattern.sub(lambda found: names[found[0]], item)
        if isinstance(item, dict):
            return {key: without_folders(value) for key, value in item.items()}
        return [*map(without_folders, item)] if isinstance(item, list) else item

    return without_folders


def published(report: Report) -> Report:
    data = folder_remover(report)(report.to_dict())
    for operation in data["operations"]:
        operation.pop("text", None)
    return Report(data, *private_parts(report))
