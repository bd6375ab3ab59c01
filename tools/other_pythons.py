"""Installs the wheel in another Python, under build/, and runs tests there.

    python tools/other_pythons.py windows|arm|lowest [--all] [PYTEST ARGUMENTS]

windows is a Windows Python under Wine, arm an AArch64 one under QEMU, and lowest this Python with the lowest version
of each dependency that pyproject.toml allows. Tests named in the arguments take the place of the usual ones.
docs/testing.md says what each needs.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
VERSION = "{}.{}".format(*sys.version_info)  # the same as ours, so that we can compile its byte code
INSTALL = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary=:all:"]
TEST_TOOLS = ["pytest", "pytest-xdist", "onnxruntime"]
MODULES = ["onnxruntime", "scipy", "xdsl"]
ARM_LIBRARIES = "/usr/aarch64-linux-gnu/lib"
ARM_CORE = """processor\t: {}
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""
LARGE_MODELS = (
    "tests/product/test_real_models.py::test_minilm_on_aarch64",
    "tests/product/test_real_models.py::test_piper",
    "tests/product/test_speech_models.py::test_piper",
    "tests/product/test_speech_models.py::test_kokoro",
)


def run(*command: object, env: dict[str, str] | None = None) -> None:
    subprocess.run([*map(str, command)], env=env, cwd=ROOT, check=True)


def extras(*names: str) -> list[str]:
    """What these extras require, with the extras that they include."""
    found = []
    for name in names:
        for requirement in PROJECT["optional-dependencies"][name]:
            own = re.fullmatch(r"planish\[(.*)\]", requirement)
            found += extras(*own[1].split(",")) if own else [requirement]
    return found


def write_script(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n", "utf-8")
    path.chmod(0o755)


class Python:
    tests: tuple[str, ...]
    has: tuple[str, ...]
    """The programs and modules that CI insists on, besides `MODULES`. A test that needs another may skip."""
    slow: tuple[str, ...] = ()
    """How the names start of the tests that only --all runs."""
    impossible: tuple[str, ...] = ()
    """And of those that the emulator cannot run."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.env["PLANISH_CACHE_DIR"] = str(home / "cache")

    def requirements(self) -> list[str]:
        return [*PROJECT["dependencies"], *extras("sparse", "cgra"), *TEST_TOOLS]

    def create(self) -> None:
        """Makes the environment, with all that it requires."""
        raise NotImplementedError

    def python(self, *arguments: object) -> None:
        run(self.home / "bin/python", *arguments, env=self.env)

    def planish(self, *arguments: object) -> None:
        """The command that pip installed."""
        run(self.home / "bin/planish", *arguments, env=self.env)

    def test(self, arguments: list[str]) -> None:
        self.env["PLANISH_TEST_HAS"] = " ".join([*MODULES, *self.has])
        self.python("-m", "pytest", "-o", f"cache_dir={self.home.relative_to(ROOT)}/pytest", *arguments)

    def create_foreign(self, conda_platform: str, packages: str, platform: str, *options: str) -> None:
        """Its own pip would take minutes under an emulator, and ours cannot resolve for another system. uv can."""
        channel = "--override-channels", "-c", "conda-forge"
        run("micromamba", "create", "-qy", "-p", self.home, "--platform", conda_platform, *channel, f"python={VERSION}")
        place = "--python", sys.executable, "--python-platform", platform, "--target", self.home / packages
        run(*INSTALL, *place, *options, "pip", *self.requirements())


class Windows(Python):
    tests = ("tests/product", "tests/cli", "tests/compilation", "tests/runtime", "tests/system")
    has = ("piper",)
    slow = (*LARGE_MODELS, "tests/product/test_sparse.py::test_the_example")

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.env |= {
            "WINEPREFIX": str(home / "wine"),
            "WINEDEBUG": "-all",
            # Wine 8's C runtime lacks functions that NumPy calls.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",
            "WINEPATH": f"Z:{home}/Library/bin;Z:{home}/Scripts",
            "HF_HUB_ETAG_TIMEOUT": str(
                min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 2**31 // 1000)
            ),  # Windows' most
            "HF_HOME": "Z:" + os.environ.get("HF_HOME", f"{Path.home()}/.cache/huggingface"),
        }

    def requirements(self) -> list[str]:
        return [*super().requirements(), "piper-tts"]

    def create(self) -> None:
        self.create_foreign("win-64", "Lib/site-packages", "x86_64-pc-windows-msvc")
        run("wine", "winecfg", "-v", "win10", env=self.env)
        # Every extension that is written in Rust needs this function of Windows 10, which came in Wine 8.15.
        exports = self.home / "exports.def"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n", "utf-8")
        run("x86_64-w64-mingw32-gcc", "-shared", exports, "-o", self.home / "bcryptprimitives.dll")

    def python(self, *arguments: object) -> None:
        self.wine(self.home / "python.exe", *arguments)

    def planish(self, *arguments: object) -> None:
        self.wine(self.home / "Scripts/planish.exe", *arguments)

    def wine(self, *arguments: object) -> None:
        """Between pipes, since Python cannot start under Wine with a file or nothing for a standard stream."""
        command = shlex.join(["wine", *map(str, arguments)])
        # Wine's desktop would inherit the pipes of whichever child started it, and keep them open.
        overrides = {"WINEDLLOVERRIDES": self.env["WINEDLLOVERRIDES"] + ";explorer.exe="}
        run("bash", "-o", "pipefail", "-c", f"true | {command} 2>&1 | cat", env=self.env | overrides)


class Arm(Python):
    tests = (
        "tests/product",
        "tests/system/test_systems.py",
        "tests/system/test_objects.py::test_code_for_macos_loads_and_runs_on_threads",
    )
    has = ("cc", "nm", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    slow = (
        *LARGE_MODELS,
        "tests/product/test_manual.py::test_its_code_runs",
        "tests/product/test_sparse.py::test_the_example",
        "tests/product/test_real_models.py::test_one_compile_of_minilm",
        "tests/product/test_real_models.py::test_minilm_runs_by_its_name",
    )
    impossible = (  # QEMU 7 aborts when a forked child starts a thread
        "tests/product/test_c_output.py::test_a_forked_child",
        "tests/product/test_calls.py::test_a_forked_child",
        "tests/product/test_processes.py::test_a_child_compiles",
    )

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.env["PATH"] = f"{home}/emulated:{os.environ['PATH']}"

    def create(self) -> None:
        self.create_foreign(
            "linux-aarch64", f"lib/python{VERSION}/site-packages", "aarch64-manylinux_2_34", "--compile-bytecode"
        )
        self.emulate()

    def emulate(self) -> None:
        """Linux cannot start an Arm program by itself, so each gets a script that starts it under QEMU."""
        root = self.home / "emulated"
        (root / "proc").mkdir(parents=True)
        (root / "lib").symlink_to(ARM_LIBRARIES)
        # QEMU 7 would show the host's processors, on which onnxruntime crashes.
        (root / "proc/cpuinfo").write_text("".join(map(ARM_CORE.format, range(os.cpu_count() or 1))), "utf-8")
        qemu = f"{shutil.which('qemu-aarch64')} -L {root} -cpu neoverse-n1"
        write_script(self.home / "bin/python", f'exec {qemu} -0 "$0" {self.home}/bin/python{VERSION} "$@"')
        compiler = f"""aarch64-linux-gnu-gcc "$@" || exit
            while [ "$1" != -o ]; do shift; done
            mv "$2" "$2.arm"
            printf '#!/bin/sh\\nASAN_OPTIONS=detect_leaks=0 exec {qemu} "$0.arm" "$@"\\n' > "$2"
            chmod +x "$2" """
        write_script(root / "cc", compiler)


class Lowest(Python):
    tests = ("tests/product", "tests/cli", "tests/compilation")
    has = ("cc", "wgpu", "cuda")
    slow = (*LARGE_MODELS, "tests/product/test_manual.py::test_its_code_runs[c.md]", "tests/product/test_c_output.py")

    def requirements(self) -> list[str]:
        """PyTorch is left out, since the ordinary tests run on its lowest version. Keras goes with TensorFlow."""
        optional = [each for each in extras("all") if not each.startswith(("torch", "keras"))]
        declared = [*PROJECT["dependencies"], *optional]
        return [*(each.replace(">=", "==") for each in declared), *TEST_TOOLS]

    def create(self) -> None:
        run(sys.executable, "-m", "venv", self.home)
        run(*INSTALL, "--python", self.home / "bin/python", *self.requirements())


PYTHONS = {"windows": Windows, "arm": Arm, "lowest": Lowest}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=PYTHONS)
    parser.add_argument("--all", action="store_true", help="also the product tests that take too long for CI")
    options, arguments = parser.parse_known_args()
    other = PYTHONS[options.name](ROOT / "build" / options.name)

    installed = other.home / "installed.txt"
    wanted = {VERSION, *other.requirements()}
    if not installed.exists() or not wanted <= set(installed.read_text("utf-8").splitlines()):
        shutil.rmtree(other.home, ignore_errors=True)
        other.create()
        installed.write_text("\n".join(sorted(wanted)), "utf-8")
    with tempfile.TemporaryDirectory(dir=other.home) as folder:
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder)
        (wheel,) = Path(folder).glob("*.whl")
        other.python(
            "-m", "pip", "install", "-q", "--no-index", "--force-reinstall", "--no-deps", wheel.relative_to(ROOT)
        )

    names_tests = any(argument.startswith("tests/") for argument in arguments)
    if not names_tests:
        other.planish("demo", "--threads", 2)
        left_out = other.impossible + (() if options.all else other.slow)
        arguments += [*other.tests, *(f"--deselect={name}" for name in left_out)]
    other.test(["-m", "not slow", *arguments])


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
