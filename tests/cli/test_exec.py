import multiprocessing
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
    first_frame = done.stderr.partition("Traceback")[2].split("\n")[1]
    assert 'job.py", line 5' in first_frame and "missing input: 'x'" in done.stderr


POOL = """import multiprocessing, sys, typing
from concurrent.futures import ProcessPoolExecutor
from onnxruntime import InferenceSession

class Found(typing.NamedTuple):
    module: str
    fallback: bool

def find(methods):
    if not methods:
        return Found(InferenceSession.__module__, sys.modules[InferenceSession.__module__].installation.fallback)
    with ProcessPoolExecutor(1, multiprocessing.get_context(methods[0])) as pool:
        return pool.submit(find, methods[1:]).result()

if __name__ == "__main__":
    print(find(sys.argv[1:]))
"""


def test_workers_and_their_workers_get_planish_and_can_send_back_the_script_s_classes(python, tmp_path):
    (tmp_path / "pool.py").write_text(POOL)
    last = multiprocessing.get_all_start_methods()[-1]  # forkserver, where there is one
    printed = python("-m", "planish", "exec", "--no-fallback", tmp_path / "pool.py", "spawn", last)
    assert printed == "Found(module='planish.session.standing_in', fallback=False)\n"


def test_a_script_that_is_not_there(cli):
    done = cli("exec", "absent.py")
    assert done.status == 1 and "no file or command 'absent.py'" in done.err


def test_a_launcher_such_as_pip_installs_on_windows(python, tmp_path):
    (tmp_path / "speaker-1.dist-info").mkdir()
    (tmp_path / "speaker-1.dist-info/METADATA").write_text("Name: speaker\nVersion: 1\n")
    (tmp_path / "speaker-1.dist-info/entry_points.txt").write_text("[console_scripts]\nspeak = speaker:main\n")
    (tmp_path / "speaker.py").write_text(
        "import sys, onnxruntime\ndef main(): print(onnxruntime.InferenceSession.__module__, *sys.argv[1:])"
    )
    (tmp_path / "speak.exe").write_bytes(b"MZ\x90\x00")
    module, word = python("-m", "planish", "exec", "speak.exe", "hello", cwd=tmp_path).split()
    assert module.startswith("planish.") and word == "hello"
