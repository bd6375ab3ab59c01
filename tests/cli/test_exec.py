import subprocess
import sys

import pytest
from support.text_onnx import layer, saved

JOB = """import atexit, sys, onnxruntime, settings
session = onnxruntime.InferenceSession(settings.MODEL)
print(__name__, sys.argv[1:], type(session.program).__name__)
atexit.register(lambda: print(sys.modules["__main__"].session is session))
session.run(None, {})
"""


@pytest.mark.parametrize("program", [["job.py"], ["--no-fallback", "-m", "job"]])
def test_a_program_gets_planish_its_arguments_and_its_own_traceback(program, tmp_path):
    saved(layer(), tmp_path / "m.onnx")
    (tmp_path / "settings.py").write_text("MODEL = 'm.onnx'")
    (tmp_path / "job.py").write_text(JOB)
    command = [sys.executable, "-m", "planish", "exec", *program, "--help", "-m", "--", "two words"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (1, "__main__ ['--help', '-m', '--', 'two words'] Program\nTrue\n")
    assert 'job.py", line 5' in done.stderr.split("\n")[1] and "missing input: 'x'" in done.stderr


def test_a_script_that_is_not_there(cli):
    done = cli("exec", "absent.py")
    assert done.status == 1 and "no file or command 'absent.py'" in done.err
