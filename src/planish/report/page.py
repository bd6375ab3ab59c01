"""Assembles the inspector into one HTML file."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from planish.report.text import printable

_SCRIPTS = ("common.js", "tree.js", "graph.js", "details.js", "main.js")


def framed(document: str) -> str:
    """For a notebook, whose own page must not meet the inspector's styles and keys."""
    style = "width:100%;height:680px;border:1px solid #8884"
    return f'<iframe title="Planish" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(document)}"></iframe>'


def page(report: dict[str, Any], packed: dict[str, bytes]) -> str:
    code = {name: base64.b64encode(listing).decode() for name, listing in packed.items()}
    assets = files("planish.report") / "inspector"
    script = "\n".join((assets / file).read_text("utf-8") for file in _SCRIPTS)
    # With no "<" in it, no name can end the element that holds the data.
    data = json.dumps({"report": report, "code": code}, separators=(",", ":")).replace("<", "\\u003c")
    name = report["tree"]["name"]
    template = (assets / "page.html").read_text("utf-8")
    return template.format(
        title=html.escape(printable(name if name.startswith("hf://") else PurePath(name).name or name)),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=(assets / "style.css").read_text("utf-8"),
        data=data,
        script=script,
    )
