"""The emitted files are the whole program, and a fault in them does not pass."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from support.mlir import EXAMPLES, assert_same, random_feeds

import planish
from planish.base.dtypes import F32
from planish.cgra import load_architecture
from planish.targets.cgra.hardware.configuration import Configuration, Instruction
from planish.targets.cgra.hardware.fields import ConfigurationError
from planish.targets.cgra.hardware.legality import check_legal
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.hardware.operands import is_port
from planish.targets.cgra.hardware.simulator import simulate

ARRAY = load_architecture()


@pytest.fixture(scope="module")
def fir():
    program = planish.compile(EXAMPLES / "fir.mlir", target="cgra")
    (task,) = program.whole().executable.tasks
    return task.configurations[0], task.buffers, random_feeds(program, low=1)


def run(configuration, feeds):
    memory = {name: array.ravel().tolist() for name, array in feeds.items()}
    simulate(configuration, ARRAY, memory)
    return memory


def test_the_built_files_alone_give_the_result(cli, tmp_path):
    source = EXAMPLES / "four_tasks.mlir"
    assert cli("build", source, "--format", "config", "-o", tmp_path / "out").status == 0
    program = planish.compile(source)
    feeds = random_feeds(program)
    memory = {name: array.ravel().tolist() for name, array in feeds.items()}
    for n in range(4):
        simulate(Configuration.from_dict(yaml.safe_load((tmp_path / f"out/task{n}.yaml").read_text())), ARRAY, memory)
    assert_same(program.run(feeds), {name: np.int32(values).reshape(3, 3) for name, values in memory.items()})
    assert (tmp_path / "out/task0.asm").read_text().startswith("# Compiled II: 1\n\nPE(")
    assert "after task 0: read-after-write of T" in (tmp_path / "out/tasks.txt").read_text()
    assert cli("build", source, "--format", "config", "-o", tmp_path / "all.yaml").status == 0
    assert len(list(yaml.safe_load_all((tmp_path / "all.yaml").read_text()))) == 4


def changed(config, opcode, **fields):
    at = next(n for n, each in enumerate(config.instructions) if each.action.opcode == opcode)
    instructions = list(config.instructions)
    instructions[at] = replace(instructions[at], **fields)
    return replace(config, instructions=tuple(instructions))


def with_more(config, *instructions):
    return replace(config, instructions=config.instructions + tuple(Instruction(*fields) for fields in instructions))


_MOVE = Action("DATA_MOV")
_CORRUPTIONS = {
    "no such tile": lambda c: changed(c, "MUL", place=(4, 0)),
    "no such unit": lambda c: changed(c, "LOAD_INDEXED", place=(1, 1)),
    "no such link": lambda c: changed(c, "MUL", destinations=("NORTHEAST",)),
    "no such register": lambda c: changed(c, "MUL", destinations=("$32",)),
    "an empty register": lambda c: changed(c, "MUL", sources=("$31", "#1")),
    "a missing operand": lambda c: changed(c, "MUL", sources=("#1",)),
    "a dropped result": lambda c: changed(c, "MUL", destinations=()),
    "two ops on one unit": lambda c: with_more(c, *[((3, 3), 0, Action("ADD"), ("#1", "#2"), ())] * 2),
    "two values on one link": lambda c: with_more(c, *[((3, 3), 0, _MOVE, ("#1",), ("WEST",))] * 2),
    "two writes to one file": lambda c: with_more(c, ((3, 3), 0, _MOVE, ("#1",), ("$30", "$31"))),
    "two reads of one file": lambda c: with_more(
        c,
        ((3, 3), 0, _MOVE, ("#1",), ("$30",)),
        ((3, 3), 1, _MOVE, ("#1",), ("$31",)),
        ((3, 3), 2, Action("ADD"), ("$30", "$31"), ()),
    ),
    "too long a schedule": lambda c: replace(c, ii=65),
}


@pytest.mark.parametrize("name", _CORRUPTIONS)
def test_the_check_and_the_simulator_each_catch_a_broken_rule(fir, name):
    config, buffers, feeds = fir
    corrupted = _CORRUPTIONS[name](config)
    with pytest.raises(ConfigurationError):
        check_legal(corrupted, ARRAY, buffers)
    with pytest.raises(ConfigurationError):
        run(corrupted, feeds)


def test_the_check_follows_types_along_routes(fir):
    config, buffers, _ = fir
    with pytest.raises(ConfigurationError, match="holds i32, where f32 is needed"):
        check_legal(changed(config, "MUL", action=Action("FMUL", F32)), ARRAY, buffers)


def test_no_instruction_can_be_dropped_or_delayed_unnoticed(fir):
    config, _, feeds = fir
    expected = run(config, feeds)
    for n, each in enumerate(config.instructions):
        others = config.instructions[:n] + config.instructions[n + 1 :]
        uses_link = any(map(is_port, each.sources + each.destinations))
        for instructions in [others] + [(*others, replace(each, time=each.time + 1))] * uses_link:
            try:
                found = run(replace(config, instructions=instructions), feeds)
            except planish.PlanishError:
                continue
            assert found != expected, each


def test_a_file_whose_times_disagree_is_refused(fir):
    data = fir[0].to_dict(ARRAY)
    data["array_config"]["cores"][0]["entries"][0]["instructions"][0]["operations"][0]["time_step"] += 1
    with pytest.raises(ConfigurationError, match="do not fit an II of 2"):
        Configuration.from_dict(data)
