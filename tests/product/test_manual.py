"""The manual's code runs, its listings are what the compiler prints, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import needs
from support.hexagon import need_emulator
from support.text_onnx import minilm, piper

from planish.targets import target_named
from planish.targets.cpu.machine import processor

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
WALKTHROUGH = ROOT / "docs/walkthrough.md"


def webgpu_adapter():
    status = target_named("webgpu").status()
    if not status.startswith("ready"):
        needs.missing(status, "wgpu")


NEEDS = {
    "README.md": [minilm],
    "c.md": [minilm, lambda: needs.program("aarch64-linux-gnu-gcc"), lambda: needs.program("qemu-aarch64")],
    "cgra.md": [lambda: needs.module("xdsl")],
    "cortex-m.md": [lambda: needs.program("qemu-system-arm"), lambda: needs.program("arm-none-eabi-gcc")],
    "deployment.md": [minilm],
    "hexagon.md": [need_emulator],
    "mlir.md": [lambda: needs.module("xdsl")],
    "onnxruntime.md": [minilm, piper, lambda: needs.module("piper")],
    "profiling.md": [minilm],
    "pytorch.md": [lambda: needs.module("torch")],
    "sparse.md": [lambda: needs.module("scipy")],
    "tflite.md": [lambda: needs.module("torch")],
    "webgpu.md": [webgpu_adapter],
}
SLOW = {"cortex-m.md"}  # each of its commands imports Keras


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def marks_of(page):
    marks = [needs.posix("this shell")] if blocks(page, "sh") else []
    return [*marks, pytest.mark.slow] if page.name in SLOW else marks


def save_scripts(page, folder):
    """A PowerShell block that starts with its file's name, as a comment."""
    for script in blocks(page, "powershell"):
        if name := re.match(r"# (\w+\.ps1)\n", script):
            (folder / name[1]).write_text(script, "utf-8")


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=marks_of(page)) for page in PAGES if blocks(page, "(?:sh|python)")],
)
def test_its_code_runs(page, tmp_path, python):
    """A page's shell blocks run first, and then its Python blocks, as one program."""
    for need in NEEDS.get(page.name, []):
        need()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    save_scripts(page, tmp_path)
    if blocks(page, "sh"):
        commands = ['python() { "$0" "$@"; }', 'planish() { python -m planish "$@"; }', *blocks(page, "sh")]
        shell = ["bash", "-ec", "\n".join(commands), sys.executable]
        done = subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    python("page.py", cwd=tmp_path)


@pytest.mark.parametrize("listing", blocks(WALKTHROUGH, "text"), ids=lambda listing: listing.split("\n")[0].split()[-1])
def test_the_worked_example_shows_what_the_compiler_prints(listing, cli, tmp_path, monkeypatch):
    save_scripts(WALKTHROUGH, tmp_path)
    monkeypatch.chdir(tmp_path)
    (shorthand,) = re.findall(r'^show\(\) \{ planish (.*) "\$@"; \}', WALKTHROUGH.read_text("utf-8"), re.M)
    command, _, shown = listing.partition("\n")
    printed = cli(*shlex.split(command.replace("$ show", shorthand))).out
    if command.endswith(("kernels", "llvm", "assembly")):
        shown, printed = (re.sub(r"%\w+", "%", text) for text in (shown, printed))

    if "...\n" not in shown:
        assert printed == shown
    rest = f"\n{printed}"
    for excerpt in filter(None, shown.split("...\n")):
        _, found, after = rest.partition(f"\n{excerpt}")
        assert found, f"not printed, or not in this order:\n{excerpt}"
        rest = f"\n{after}"


def test_the_table_of_processors_is_the_compilers():
    rows = re.findall(
        r"^\| (`.*`) \| (AVX2|AVX-512|NEON) \|(.*)\|$", (ROOT / "docs/deployment.md").read_text("utf-8"), re.M
    )
    listed = {name: (vectors, dots) for names, vectors, dots in rows for name in re.findall(r"`(.*?)`", names)}
    assert listed.keys() == processor._NAMED.keys()
    for name, (vectors, dots) in listed.items():
        cpu = processor.processor_named(name)
        assert vectors == {16: "NEON", 32: "AVX2", 64: "AVX-512"}[cpu.vector_bytes], name
        whole = {dot.left.bits for dot in cpu.dot_products if dot.accumulates}
        assert ("8-bit" in dots, "bf16" in dots) == (8 in whole, 16 in whole), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_paths_that_it_names_exist(page):
    """From the root, or from the package. Paths that start with any other folder are the reader's own."""
    homes = [ROOT, ROOT / "src/planish"]
    folders = {path.name for home in homes for path in home.iterdir() if path.is_dir()} - {"build", "dist"}
    for path, first in re.findall(r"[` ]((\w+)/[\w/.]*?)\.?[` ]", page.read_text("utf-8")):
        assert first not in folders or any((home / path).exists() for home in homes), path


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


def test_the_ray_example_matches_a_plain_loop(python):
    needs.module("ray")
    assert "match a plain loop" in python(ROOT / "examples/ray_batch.py", "--model", minilm(), "--rows", 24)
