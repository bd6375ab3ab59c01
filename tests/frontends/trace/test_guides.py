"""The code in the guides to Python, sparse solves and PowerShell runs."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import needs

import planish

DOCS = Path(__file__).parents[3] / "docs"


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / guide).read_text(), re.DOTALL)


@pytest.mark.parametrize(("guide", "defined"), [("python.md", "halvings"), ("sparse.md", "residual")])
def test_python(guide, defined, tmp_path):
    needs.module("scipy")
    (tmp_path / "guide.py").write_text("\n".join(blocks(guide, "python")))
    assert defined in runpy.run_path(tmp_path / "guide.py")


def test_powershell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("block.ps1").write_text(blocks("powershell.md", "powershell")[0])
    np.savez("block.npz", w=np.zeros((128, 128, 3), np.float32), freq=np.ones((1, 128, 1), np.float32))
    names = {"planish": planish, "x": np.ones((1, 128, 9), np.float32)}
    exec(blocks("powershell.md", "python")[0], names)
    np.testing.assert_array_equal(names["y"], names["x"])
