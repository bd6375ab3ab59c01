"""What firmware needs of a TFLite model besides its code: the scales, and the state."""

import subprocess

import numpy as np
from support import needs
from support.tflite_models import Model, Subgraph

import planish

FIRMWARE = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include "net.h"
static net_arena arena;
static net_state state;
void initialise_monitor_handles(void);
int main(void) { return 1; }
__attribute__((noinline)) static void stream(void) {
    FILE *out = fopen("y", "wb");
    for (int call = 0; call < 5; call++) {
        if (call % 3 == 0) net_reset_state(&state);
        for (int i = 0; i < 3; i++) net_input_0(&arena)[i] = lroundf(i / NET_INPUT_0_SCALE) + NET_INPUT_0_ZERO_POINT;
        net_load_state(&arena, &state);
        if (net_run(&arena)) exit(1);
        net_save_state(&arena, &state);
        float y[3];
        for (int i = 0; i < 3; i++) y[i] = (net_output_0(&arena)[i] - NET_OUTPUT_0_ZERO_POINT) * NET_OUTPUT_0_SCALE;
        fwrite(y, sizeof y, 1, out);
    }
}
void reset(void) {
    *(volatile uint32_t *)0xe000ed88 = 0xf00000;
    __asm volatile("isb");
    initialise_monitor_handles();
    stream();
    exit(0);
}
__attribute__((section(".vectors"))) void (*const vectors[])(void) = {(void (*)(void))0x70000, reset};
"""


def delay_line():
    """It gives the sum of its input and the last two. Those start as 1, 2, 3 and as the zero point."""
    m = Model()
    start = Subgraph(m)

    def handle(graph, name):
        return graph.op("VAR_HANDLE", [], graph.tensor((), "resource"), "VarHandle", container="", shared_name=name)

    start.op("ASSIGN_VARIABLE", [handle(start, "last */"), [1.0, 2.0, 3.0]], [])
    m.op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1)
    x = m.input((3,), "int8", 0.1, -7)
    last = m.op("READ_VARIABLE", [handle(m, "last */")], m.tensor((3,)))
    older = m.op("READ_VARIABLE", [handle(m, "older")], m.like(x))
    now = total = m.op("DEQUANTIZE", [x], m.like(last))
    for term in (last, m.op("DEQUANTIZE", [older], m.like(last))):
        total = m.op("ADD", [total, term], m.like(last), "Add")
    m.op("ASSIGN_VARIABLE", [handle(m, "older"), m.op("QUANTIZE", [last], m.like(x))], [])
    m.op("ASSIGN_VARIABLE", [handle(m, "last */"), now], [])
    return m.bytes(m.op("QUANTIZE", [total], m.tensor((3,), "int8", 0.25, -100)))


def test_firmware_streams_with_nothing_but_the_header(tmp_path, cli):
    gcc = [needs.program("arm-none-eabi-gcc"), "-O1", "-Wall", "-Wextra", "-Werror", "-mcpu=cortex-m4"]
    qemu = needs.program("qemu-system-arm")
    planish.compile(delay_line(), target="cortex-m", cpu="cortex-m4").save(saved := tmp_path / "net.planish")
    cli("build", saved, "--format", "c", "--name", "net", "-o", folder := tmp_path / "out")

    def run(*command):
        subprocess.run(command, cwd=folder, check=True, timeout=120, stdin=subprocess.DEVNULL)

    run(*gcc, "-mfloat-abi=hard", "-std=c99", "-pedantic", "-c", "main.c")
    (folder / "firmware.c").write_text(FIRMWARE)
    layout = "-Wl,--section-start=.vectors=0,--entry=reset"
    run(*gcc, "-mfloat-abi=hard", "--specs=rdimon.specs", layout, "firmware.c", "net.o", "-lm", "-o", "firmware.elf")
    run(qemu, "-M", "mps2-an386", "-display", "none", "-semihosting", "-kernel", "firmware.elf")
    found = np.fromfile(folder / "y", np.float32).reshape(-1, 3)
    assert found.tolist() == [[1, 3, 5], [1, 4, 7], [0, 3, 6], [1, 3, 5], [1, 4, 7]]
