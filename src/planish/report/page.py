"""Assembles the inspector into one HTML file."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from typing import Any

from planish.report.text import printable

_SCRIPTS = ("common.js", "tree.js", "graph.js", "details.js", "main.js")


def page(report: dict[str, Any], code: dict[str, str]) -> str:
    assets = files("planish.report") / "inspector"
    script = "\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS)
    # With no "<" in it, no name can end the element that holds the data.
    data = json.dumps({"report": report, "code": code}, separators=(",", ":")).replace("<", "\\u003c")
    template = (assets / "page.html").read_text("utf-8")
    return template.format(
        title=html.escape(printable(report["tree"]["name"])),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=(assets / "style.css").read_text("utf-8"),
        data=data,
        script=script,
    )
