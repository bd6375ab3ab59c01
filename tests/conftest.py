import os
import shutil
import sys
import uuid
from types import SimpleNamespace

import pytest

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    PLANISH_VERIFY="1",
    POWERSHELL_TELEMETRY_OPTOUT="1",
    POWERSHELL_UPDATECHECK="Off",
    RAY_USAGE_STATS_ENABLED="0",
)
sys.modules.setdefault("openvino_telemetry", None)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["PLANISH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def cache_folder(_private_cache, tmp_path_factory, monkeypatch):
    """Each test starts from an empty cache, so that one that patches the compiler misleads no other."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{uuid.uuid4().hex}"
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its `status`, `out` and `err`."""
    from planish.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code or 0, out=captured.out, err=captured.err)

    return run
