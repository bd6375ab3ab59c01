import runpy
from pathlib import Path

import pytest
import yaml

EXAMPLES = Path(__file__).parents[3] / "examples" / "cgra"


@pytest.fixture(autouse=True)
def kernel_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANISH_KERNEL_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def array_file(tmp_path):
    """Writes an architecture file. `array` and `tile` add to the defaults; other keywords are sections."""

    def write(columns=4, rows=4, array=None, tile=None, **sections):
        path = tmp_path / f"array{len(list(tmp_path.glob('array*')))}.yaml"
        defaults = {"per_cgra_defaults": {"rows": rows, "columns": columns, **(array or {})}, "tile_defaults": tile}
        path.write_text(yaml.safe_dump(defaults | sections))
        return path

    return write


@pytest.fixture
def example():
    return lambda name: runpy.run_path(str(EXAMPLES / name)) if name.endswith(".py") else EXAMPLES / name
