"""Our parser against PowerShell's own."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from support import needs
from support.spellings import MALFORMED, SPELLINGS

import planish
from planish.frontends.powershell import frontend, partition_report
from planish.frontends.powershell.parser import parse
from planish.frontends.powershell.script import Script
from planish.frontends.request import Request
from planish.ir.declared import Declared

EXAMPLES = [path.read_text() for path in sorted((Path(__file__).parents[3] / "examples").glob("*.ps1"))]
TOKENS = {
    **{"Plus": "+", "Minus": "-", "Multiply": "*", "Divide": "/", "Rem": "%", "DotDot": "..", "Equals": "="},
    **{"PlusEquals": "+=", "MinusEquals": "-=", "MultiplyEquals": "*=", "DivideEquals": "/=", "RemainderEquals": "%="},
    **{"PlusPlus": "++$", "MinusMinus": "--$", "PostfixPlusPlus": "$++", "PostfixMinusMinus": "$--"},
    **{"And": "-and", "Or": "-or", "Not": "-not", "Exclaim": "-not"},
    **{f"I{name}": f"-{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}


@pytest.fixture(scope="module")
def real_trees(tmp_path_factory):
    texts = SPELLINGS + MALFORMED + EXAMPLES
    listed = tmp_path_factory.mktemp("powershell") / "spellings.json"
    listed.write_text(json.dumps(texts))
    command = [needs.program("pwsh"), "-NoProfile", "-File", Path(__file__).with_name("dump_tree.ps1"), listed]
    return dict(zip(texts, json.loads(subprocess.check_output(command, timeout=300)), strict=True))


def theirs(node):
    kind, value = node["kind"], node["value"]
    if kind in ("binary", "unary", "step", "assign"):
        value = TOKENS[value]
    if kind == "word" and re.fullmatch(r"[-+][\d.]+(e-\d+)?", value):  # the one difference that we intend
        kind, value = "constant", json.loads(value.replace("-.", "-0.").lstrip("+"))
    return kind, value, [theirs(child) for child in node["children"]]


def ours(node):
    return node.kind, None if node.kind == "body" else node.value, [ours(child) for child in node.children]


def test_there_are_enough_spellings():
    assert len(set(SPELLINGS)) >= 80


@pytest.mark.parametrize("text", SPELLINGS + EXAMPLES, ids=lambda text: ascii(text[:50]))
def test_parses_as_powershell_does(text, real_trees):
    assert ours(parse(Script(text, "a.ps1"))) == theirs(real_trees[text])


@pytest.mark.parametrize("text", MALFORMED)
def test_refuses_what_powershell_refuses(text, real_trees):
    assert real_trees[text]["kind"] == "error"
    with pytest.raises(planish.PlanishError, match=r"a\.ps1:\d+:\d+: .*\n.*\n +\^+ \w"):
        parse(Script(text, "a.ps1"))


def mutated(generator, pieces):
    words = re.findall(r"\s+|[$-]?\w+|.", "\n".join(generator.choices(SPELLINGS, k=generator.randint(1, 3))))
    for _ in range(generator.randint(0, 3)):
        at = generator.randrange(len(words) + 1)
        words[at : at + generator.randint(0, 2)] = generator.choices(pieces, k=generator.randint(0, 2))
    return "".join(words)


def test_fuzzed_scripts_raise_only_our_errors():
    generator, built = random.Random(4), 0
    pieces = [*re.findall(r"\s+|[$-]?\w+|.", " ".join(SPELLINGS)), "\0", "\ud800", "1e999", "9" * 30, "$null", "`"]
    for _ in range(3000):
        text = mutated(generator, pieces)
        try:
            model = frontend(text if generator.random() < 0.9 else text.encode("utf-16", "replace")[:-1], "a.ps1")
            partition_report(model, Request(), "runs")
            model.build(Request({name: Declared.parse("f32[2,2,2]") for name in model.dag(Request()).inputs}))
            built += 1
        except planish.PlanishError:
            pass
        except Exception as error:
            raise AssertionError(repr(text)) from error
    assert built > 100  # or the fuzz would reach no further than the parser


@pytest.mark.parametrize(
    "text",
    ["(" * 5000, "$y = " + "-(" * 2000, "if (1) {" * 999, "$y = " + "!" * 9999, "$a = " * 999, "$x" + "[0]" * 5000],
    ids=range(6),
)
def test_deep_nesting_is_an_error(text):
    with pytest.raises(planish.PlanishError, match="too deeply"):
        frontend(text, "a.ps1").dag(Request())
