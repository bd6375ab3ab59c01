"""The manual's code runs, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import needs
from support.text_onnx import minilm, piper

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN = {
    "README.md": [minilm],
    "docs/api.md": [],
    "docs/c.md": [minilm, lambda: needs.program("aarch64-linux-gnu-gcc"), lambda: needs.program("qemu-aarch64")],
    "docs/cli.md": [],
    "docs/deployment.md": [minilm],
    "docs/extending.md": [],
    "docs/onnxruntime.md": [minilm, piper, lambda: needs.module("piper")],
}


@pytest.mark.parametrize("page", RUN)
def test_its_code_runs(page, tmp_path, python):
    """A page's shell blocks run first, and then its Python blocks, as one program."""
    for need in RUN[page]:
        need()
    text = (ROOT / page).read_text()
    shell, code = ("\n".join(re.findall(rf"^```{kind}\n(.*?)^```", text, re.M | re.S)) for kind in ("sh", "python"))
    assert shell or code
    command = f'planish() {{ "$0" -m planish "$@"; }}\n{shell}'
    done = subprocess.run(["bash", "-ec", command, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    python("-c", code, cwd=tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_ray_example_matches_a_plain_loop(python):
    needs.module("ray")
    assert "match a plain loop" in python(ROOT / "examples/ray_batch.py", "--model", minilm(), "--rows", 24)
