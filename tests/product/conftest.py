import subprocess
import sys

import pytest

from planish.compilation import pipeline


@pytest.fixture
def compilations(monkeypatch):
    """The name of each model that the compiler is run on."""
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
