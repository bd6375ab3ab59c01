"""Threads, forks and systems that restrict a process. Whatever could hang or abort runs in a process of its own."""

import ctypes
import gc
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import needs
from support.text_onnx import assert_is_layer, layer

import planish
from planish.runtime.cpu import linker
from planish.targets.webgpu import adapter

PRELUDE = """
import ctypes, os, signal, threading, time
import planish

def check(n, **options):
    source = planish.Source(f"param($x)\\nRelu ($x * {n})", "powershell")
    program = planish.compile(source, inputs={"x": "f32[N]"}, cache=False, **options)
    assert program([1, -1]).tolist() == [n, 0]
    return program

def status_of_child(work):
    if not (child := os.fork()):
        signal.alarm(100)
        work()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


@pytest.fixture
def printed(python):
    return lambda code: python("-c", PRELUDE + textwrap.dedent(code)).strip()


def test_threads_compile_at_once():
    usual = sys.getswitchinterval()
    with ThreadPoolExecutor(4) as pool:
        programs = list(pool.map(lambda seed: planish.compile(layer(seed)), range(8)))
    for seed, program in enumerate(programs):
        assert_is_layer(program, seed)
    assert sys.getswitchinterval() == pytest.approx(usual, rel=0.01)


@needs.posix("fork")
def test_a_child_compiles_whenever_it_was_forked(printed):
    """The first fork comes while the other thread is still importing the compiler."""
    code = """
        def keep_compiling():
            while True:
                check(2)

        threading.Thread(target=keep_compiling, daemon=True).start()
        for attempt in range(8):
            time.sleep(0.05 + 0.013 * attempt)
            assert status_of_child(lambda: check(3)) == 0
        print("done", flush=True)
        os._exit(0)
    """
    assert printed(code) == "done"


def test_a_thread_compiles_and_profiles_after_the_main_thread_has_ended(printed):
    code = """
        def serve():
            threading.main_thread().join()
            print(check(2).profile({"x": [1.0]}).to_dict()["total_ms"] > 0)

        threading.Thread(target=serve).start()
    """
    assert printed(code) == "True"


@pytest.mark.skipif(sys.platform != "linux", reason="prctl is Linux's")
def test_a_system_that_forbids_generated_code_gets_an_error(printed):
    code = """
        SET_MDWE, REFUSE_EXEC_GAIN = 65, 1  # as systemd's MemoryDenyWriteExecute does
        if ctypes.CDLL(None).prctl(SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
            print("unknown")
        else:
            try:
                check(2)
            except planish.PlanishError as error:
                print(error)
    """
    message = printed(code)
    if message == "unknown":
        pytest.skip("Linux has PR_SET_MDWE from 6.3 on")
    assert "MemoryDenyWriteExecute" in message


@needs.posix("fork")
def test_webgpu_refuses_a_child_that_was_forked_after_its_first_use(printed):
    code = """
        def refused():
            try:
                program([1.0])
            except planish.PlanishError as error:
                print(error, flush=True)

        program = check(2, target="webgpu")
        assert status_of_child(refused) == 0
    """
    needs.module("wgpu")
    try:
        adapter.find_adapter()
    except planish.PlanishError as error:
        needs.missing(str(error))
    assert "use spawn" in printed(code)


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere LLVM loads the code")
def test_a_dropped_program_frees_its_code_on_windows():
    def is_runnable(address):
        region = (ctypes.c_uint32 * 12)()  # MEMORY_BASIC_INFORMATION
        ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(address), region, ctypes.c_size_t(48))
        return region[9] == 0x20

    program = planish.compile(layer())
    executable = program.whole().executable
    kernel = executable.new_frame().cells[next(iter(executable.host.kernels.values()))]
    assert is_runnable(kernel)
    del program, executable
    gc.collect()
    assert not is_runnable(kernel)


@pytest.mark.skipif(sys.platform == "win32", reason="there Planish loads the code itself")
def test_a_dropped_program_unloads_its_code(monkeypatch):
    assert_is_layer(planish.compile(layer()))  # the driver, which stays
    gc.collect()
    engines, create = [], linker.llvm.create_lljit_compiler

    def recorded(**options):
        engine = create(**options)
        engines.append(engine)
        return engine

    monkeypatch.setattr(linker.llvm, "create_lljit_compiler", recorded)
    program = planish.compile(layer(seed=1))
    assert_is_layer(program, seed=1)
    assert [engine.closed for engine in engines] == [False]
    alive = weakref.ref(program)
    del program
    gc.collect()
    assert alive() is None and engines[0].closed
