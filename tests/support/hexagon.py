"""Programs for Hexagon, which run under QEMU."""

import numpy as np

import planish
from planish.targets.cpu.hexagon import emulator
from support import needs


def need_emulator():
    try:
        emulator.check_programs()
    except planish.PlanishError as error:
        needs.missing(str(error), "qemu-hexagon")


def on_hexagon(model, feeds, **options):
    """The program, its outputs, and those of the reference target."""
    need_emulator()
    shared = {"inputs": feeds, "weights": options.pop("weights", None)}
    program = planish.compile(model, target="hexagon", **shared, **options)
    wanted = planish.compile(model, target="reference", **shared).run(feeds)
    return program, list(program.run(feeds).values()), list(wanted.values())


def packets(program, feeds):
    return program.profile(feeds).to_dict()["counted"]["total"]


def snr(wanted, got):
    """In decibels."""
    wanted = wanted.astype(np.float64)
    return 10 * np.log10((wanted**2).sum() / ((wanted - got) ** 2).sum())
