"""Gives a cached program the name that its model has now, since the cache knows a model by its contents alone."""

import re
from pathlib import PurePath
from typing import Any

from planish.report.report import Report, private_parts
from planish.runtime.compiled import Compiled
from planish.runtime.cpu.stored import artifact_of


def renamed(compiled: Compiled, old: str, new: str) -> Compiled:
    """Changes the messages of `compiled`, which nothing else may hold."""
    if old == new:
        return compiled
    location = re.compile(rf"(?<![^\s(]){re.escape(old)}(?=:\d)")  # as in "block.ps1:12: Mul 'y'"

    def relocated(item: Any) -> Any:
        if isinstance(item, str):
            return location.sub(lambda _: new, item) if old in item else item
        if isinstance(item, dict):
            return {key: new if (key, value) == ("file", old) else relocated(value) for key, value in item.items()}
        return [*map(relocated, item)] if isinstance(item, list) else item

    for fault in artifact_of(compiled).host.faults.values():
        fault.places = [new if place == old else relocated(place) for place in fault.places]
    before = compiled.report.to_dict()
    data = relocated(before)
    old_place, new_place = (f"({PurePath(name).name}:" for name in (old, new))  # a condition leaves out the folder
    for launch, was in zip(data["launches"], before["launches"]):
        launch["condition"] = [text.replace(old_place, new_place) for text in was["condition"]]
    if data["tree"]["name"] == old:
        data["tree"]["name"] = new
        for operation in data["operations"]:
            operation["path"][0] = new
    report = Report(data, *private_parts(compiled.report))
    return Compiled(compiled.executable, report, compiled.convention, compiled.metadata)
