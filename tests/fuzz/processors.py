"""Processors drawn at random, so that every schedule is reached on any machine.

LLVM splits or joins vectors and spills registers as it must, so the code still runs here.
"""

from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache
from unittest import mock

from planish.targets.cpu import compiler as cpu_target
from planish.targets.cpu.machine.processor import Processor, processor_named, this_processor

# Found by their type, so that a new flag is drawn as soon as it exists.
FLAGS = [field.name for field in fields(Processor) if field.type is bool]
_INSTRUCTION_SETS = ("native", "x86-64-v3", "x86-64-v4", "alderlake", "cortex-a53")


def draw_processor(rng, *, any_width):
    """Gives the traits of a processor. Without `any_width`, the vectors are those of its instruction set."""
    traits = {
        "instructions": rng.choice(_INSTRUCTION_SETS),
        "vector_bytes": rng.choice((16, 32, 64)),
        "registers": rng.choice((16, 32)),
        # The smallest make small tensors take the blocked paths.
        "l1_bytes": rng.choice((2, 8, 32, 48, 128)) << 10,
        "l2_bytes": rng.choice((16, 64, 512, 1280, 16384)) << 10,
        **{flag: rng.random() < 0.5 for flag in FLAGS},
    }
    if not any_width:
        del traits["vector_bytes"]
    return traits


@cache
def _processor(instructions, **traits):
    base = processor_named(instructions)
    if not base.features <= this_processor().features:  # its instructions cannot run here
        base = this_processor()
    return replace(base, **traits)


@contextmanager
def compiling_for(traits):
    """Within this, the cpu target compiles for the processor with these traits, or for this one if there are none."""
    processor = _processor(**traits) if traits else this_processor()
    with mock.patch.object(cpu_target, "processor_named", lambda *_: processor):
        yield
