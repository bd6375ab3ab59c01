"""What a user installs: outside the checkout, with no extras, and with no compiler on the PATH."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import needs

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so that what that lacks is missed here."""
    needs.module("build"), needs.module("hatchling")
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(ROOT / "src").as_posix() for path in files}


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_demo_runs_from_a_bare_install(source, request, tmp_path):
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    wanted = request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    install = [sys.executable, "-m", "pip", "--python", tmp_path / "bin/python", "install", "--no-compile", wanted]
    installed = subprocess.run(install, env=outside, capture_output=True, text=True)
    if installed.returncode:
        needs.missing(f"pip could not install it: {installed.stderr[-500:]}")

    def planish(command):
        bare = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}
        return subprocess.check_output([tmp_path / "bin/planish", command], env=bare, cwd=tmp_path, text=True)

    assert "The results match" in planish("demo")
    targets = planish("targets")
    assert all(f"[{extra}]" in targets for extra in ("webgpu", "cuda", "cgra"))
