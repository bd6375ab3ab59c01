"""Assembles the inspector, or two profiles side by side, into one HTML file."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from planish.report.text import printable

_INSPECTOR = ("elements.js", "common.js", "tree.js", "graph.js", "details.js", "history.js", "main.js")
_DIFF = ("elements.js", "diff.js")


def framed(document: str) -> str:
    """For a notebook, whose own page must not meet the inspector's styles and keys."""
    style = "width:100%;height:680px;border:1px solid #8884"
    return f'<iframe title="Planish" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(document)}"></iframe>'


def page(report: dict[str, Any], packed: dict[str, bytes]) -> str:
    code = {name: base64.b64encode(listing).decode() for name, listing in packed.items()}
    return _assembled(report["tree"]["name"], "inspector.html", _INSPECTOR, {"report": report, "code": code})


def diff_page(diff: dict[str, Any]) -> str:
    return _assembled(str(diff["after"]["model"]), "diff.html", _DIFF, diff)


def _assembled(model: str, body: str, scripts: tuple[str, ...], data: dict[str, Any]) -> str:
    script = "\n".join(map(_asset, scripts))
    title = html.escape(printable(model if model.startswith("hf://") else PurePath(model).name or model))
    return _asset("page.html").format(
        title=title,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_asset("style.css"),
        body=_asset(body).format(title=title),
        # With no "<" in it, no name can end the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
    )


def _asset(name: str) -> str:
    return (files("planish.report") / "inspector" / name).read_text("utf-8")
