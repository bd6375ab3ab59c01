import os
import shutil
import subprocess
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


@pytest.fixture(scope="session")
def browser():
    """One Chromium for all the tests that drive a page, since starting it costs more than they do."""
    from support import needs
    from support.browser import Browser

    browser = Browser(needs.program("chromium", "chromium-browser", "google-chrome"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens the text of a page, which must raise no error and fetch nothing."""
    path = tmp_path / "report.html"

    def show(text):
        path.write_text(text, "utf-8")
        browser.open(path)

    browser.resize()
    yield show
    assert browser.problems() == []
    assert {url for url in browser.requests() if not url.startswith("data:")} == {path.as_uri()}


@pytest.fixture
def compilations(monkeypatch):
    """The name of each model that the compiler is run on."""
    from planish.compilation import pipeline

    names, compile_model = [], pipeline.compile_model

    def counted(frontend, *arguments):
        names.append(frontend.name)
        return compile_model(frontend, *arguments)

    monkeypatch.setattr(pipeline, "compile_model", counted)
    return names


@pytest.fixture
def python():
    """Runs code in a fresh interpreter, and gives what it prints."""

    def run(*arguments, **keywords):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **keywords)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
