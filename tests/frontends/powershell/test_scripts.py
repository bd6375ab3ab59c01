"""What scripts mean, and how they are refused."""

import codecs
import re

import numpy as np
import pytest

import planish
from planish.frontends.powershell import frontend
from planish.frontends.powershell.commands import commands
from planish.frontends.request import Request

X, W = np.random.default_rng(0).standard_normal((2, 2, 4, 6)).astype(np.float32)


def compiled(text, **keywords):
    used = {name: array for name, array in (("x", X), ("w", W)) if f"${name}" in text}
    return planish.compile(planish.Source(text, "powershell", "a.ps1"), target="reference", inputs=used, **keywords)


def run(text, **keywords):
    program = compiled(text, **keywords)
    return program.run({name: {"x": X, "w": W}[name] for name in program.inputs})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$y = Mul $x -1", -X),
        ("$x * 2 + $w / 4 - 1", X * 2 + W / 4 - 1),
        ("-$x % 0.5", np.fmod(-X, 0.5)),
        ("$x | Abs | Sqrt | Sub $w", np.sqrt(abs(X)) - W),
        ("Sub -B $x -A $w", W - X),
        ("$y = $x; $Y += $w; $y *= $y", (X + W) ** 2),
        ("$a, $b = $x, $w; $a, $b = $b, $a; $a - $b", W - X),
        ("$a, $b = Split $x -Axis 1; $b - $a", X[:, 2:] - X[:, :2]),
        ("(Split $x 1,5 -Axis 2)[1]", X[..., 1:]),
        ("$v, $i = TopK $x 1; $v", X.max(-1, keepdims=True)),
        ("ReduceMean $x -Axis -1", X.mean(-1, keepdims=True)),
        ("ReduceMax $x -Axis:1,2 -KeepDims:$false", X.max((1, 2))),
        ("ReduceSum $x -Ax 0 -KeepDims 0", X.sum(0)),
        ("$o = @{ Axis = 1; KeepDims = $false }; ReduceMin $x @o", X.min(1)),
        ("$both = $x, $w; Sub @both", X - W),
        ("Gemm $x[0] $w[-1] -TransB -Alpha .5", X[0] @ W[1].T / 2),
        ("Concat $x, $w -Axis 0", np.concatenate([X, W])),
        ("Reshape $x 8,-1 | Transpose -Perm 1,0", X.reshape(8, 6).T),
        ("Pad $x 0,0,1,0,0,1 -Mode edge", np.pad(X, [(0, 0), (0, 0), (1, 1)], "edge")),
        ("Where ($x -gt 0 -and -not ($w -le 0)) $x 0", np.where((X > 0) & (W > 0), X, 0)),
        ("Clip $x -Max 0.5", np.minimum(X, 0.5)),
        ("Pow $x 2", X * X),
        ("Conv1D $x -Weight (Slice $w 0 1 2) -Padding 0", np.einsum("bit,oi->bot", X, W[..., 0])),
        ("Cast ($x * 9) -To i32", (X * 9).astype(np.int32)),
        ("Rsqrt ($x * $x + 1)", (X * X + 1) ** -0.5),
        ("LayerNorm $x -Epsilon 0", (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True)),
        ("$x * (7 / 2) * [int]2.5 * [math]::Sqrt(4) * (-7 % 4)", X * 3.5 * 2 * 2 * -3),
        ("$s = 0; foreach ($i in 1..0) { $s = $s * 2 + $x[$i] }", X[1] * 2 + X[0]),
        ("for ($i = 0; ; $i++) { if ($i -eq 1) { continue } elseif ($i -gt 2) { break }; $x += $i }; $x", X + 2),
        ("$all = @(); foreach ($k in 1, 2) { $all += $x * $k }; Sum @all", X * 3),
        ("$all = foreach ($k in 1, 2) { $x * $k }; $all[-1] + $all.Count", X * 2 + 2),
        ("function F($a, $k = 3) { $x = $a * $k; $x }; (F $x) + (F -k 2 $w) + $x", X * 4 + W * 2),
        ("function F($a, $b) { if ($null -eq $b) { return $a }; $a + $b }; (F $x) * (F $x $w)", X * (X + W)),
        ("function F([switch]$Neg, $a) { if ($Neg) { -$a } else { $a } }; (F -Neg $x) + (F $w)", W - X),
        ("function F($a, [Parameter(ValueFromPipeline)]$b) { process { $a - $b } }; $x | F $w", W - X),
        ("function P($a, $n) { if ($n -eq 0) { return 1 }; $a * (P $a ($n - 1)) }; P $x 3", X**3),
        ("function Two($a) { $a; $a * 2 }; $p, $q = Two $x; Write-Output ($p + $q)", X * 3),
        ("function Unused($a) { $a }; $y = $x + 1", X + 1),
        ("function Sin($a) { $a + 1 }; Sin $x", X + 1),
        ("$k = 2\nfunction Inner($a) { $a * $k }\nfunction Outer($x) { Inner $x }", X * 2),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_meaning(text, expected):
    (found,) = run(text).values()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


def test_names_are_the_scripts_own():
    assert list(run("$A = Abs $x; return $A, (Sin $x), $A")) == ["A", "output_1", "output_2"]
    assert list(run("$first = Abs $x; $last = Sin $first; $n = 3")) == ["last"]
    assert list(compiled("param($w, $x) $x").inputs) == ["w", "x"]


def test_inner_values_and_entries_can_be_chosen():
    text = "function F($x) { $inner = Abs $x; -$inner }\nfunction G($x) { Sin $x }\n"
    np.testing.assert_array_equal(run(text, entry="f")["output_0"], -abs(X))
    np.testing.assert_array_equal(run(text + "F $x", outputs=["F/inner"])["F/inner"], abs(X))
    with pytest.raises(planish.PlanishError, match=r"several functions \(F, G\)"):
        run(text)


def test_a_default_is_a_constant_that_weights_override():
    text = "param($x, [int]$n = 2, $gain = 0.5) foreach ($i in 1..$n) { $x *= $gain }"
    np.testing.assert_array_equal(run(text)["x"], X / 4)
    np.testing.assert_array_equal(run(text, weights={"n": np.array(3), "gain": 2})["x"], X * 8)
    source = planish.Source(text, "powershell")
    program = planish.compile(source, inputs={"x": X, "gain": "f32"}, target="reference")
    np.testing.assert_array_equal(program(X, 4.0), X * 16)


SAVED = "# Größe \u2013 à la carte\nparam($x)\n$y = ReduceSum\u00a0$x `\n  \u2013Axis 2\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")]
    + [(codecs.BOM_UTF16_BE, "utf-16-be")],
)
def test_as_people_save_it(tmp_path, mark, encoding, newline):
    path = tmp_path / "a.ps1"
    path.write_bytes(mark + SAVED.replace("\n", newline).encode(encoding))
    program = planish.compile(path, inputs={"x": X}, target="reference")
    np.testing.assert_allclose(program(X), X.sum(2, keepdims=True), atol=1e-6)
    assert program.report.to_dict()["operations"][0]["source"] == {"file": str(path), "line": 3}
    assert program.report.to_dict()["operations"][0]["text"] == "$y = ReduceSum\u00a0$x `"


def test_bytes_that_are_not_text(tmp_path):
    (tmp_path / "a.ps1").write_bytes(b"Abs $x # \x81\x8d")
    with pytest.raises(planish.PlanishError, match=r"a\.ps1: this is not text in UTF-8"):
        planish.compile(tmp_path / "a.ps1", inputs={"x": X})


@pytest.mark.parametrize(
    ("text", "place", "said"),
    [
        ("param($x, $gain)\nMul $x $gian", "2:8", "did you mean '$gain'?"),
        ("reducemaen $x", "1:1", "did you mean 'ReduceMean'?"),
        ("function Snake($a) { $a }\nSnak $x", "2:1", "did you mean 'Snake'?"),
        ("ReduceMean $x -Axsi 2", "1:15", "did you mean '-Axes'?"),
        ("Mul $x -$w", "1:8", "write (-$w)"),
        ("Sin $x*$w", "1:5", "write ($x*$w)"),
        ("Mul $x 1/2", "1:8", "write (1/2)"),
        ("Mul($x, $w)", "1:4", "separate arguments with spaces"),
        ("Mul(2, 3)", "1:1", "separate arguments with spaces"),
        ("function F($a, $b) { $a * $b }\nF($x, $w)", "2:1", "separate arguments with spaces"),
        ("Mul $x w", "1:8", "did you mean $w?"),
        ("Mul $x", "1:1", "usage: Mul $A $B"),
        ("Abs $x $w", "1:8", "too many"),
        ("Softmax $x -Axis 1.5", "1:12", "whole number"),
        ("Softmax $x -Axis", "1:12", "needs a value"),
        ("if ($x -gt 0) { $x }", "1:8", "Where"),
        ("foreach ($row in $x) { $row }", "1:18", "loop over positions"),
        ("$n = 3; foreach ($i in 0..$n-1) { $x }", "1:29", "add parentheses"),
        ("return $x, $w * 2", "1:15", "add parentheses"),
        ("return $x * 2, $w", "1:11", "add parentheses"),
        ("$k = 1, 2; $x * $k[2]", "1:19", "out of range"),
        ("$x * (1 / 0)", "1:9", "division by zero"),
        ("try { $x }", "1:1", "end it with return"),
        ("$h = @{ a = 1 }; foreach ($k in $h.Keys) { $x }", "1:36", "[ordered]"),
        ("$x[0] = 1", "1:7", "ScatterND"),
        ("$h = [ordered]@{ a = 1 }; $h.a = $h.Values; $x", "1:32", "deep"),
        ("$x * (1 -shl 31)", "1:9", "32 bits"),
        ("$c = 'Get-' + 'Date'; & $c", "1:23", "no command Get-Date"),
        ("Conv1D $x[0] $w", "1:1", "[batch, channel, time]"),
        ('if (1) { throw "no $(1 + 1)" }', "1:10", "no 2"),
        ("for (;;) { }", "1:7", "does not come to an end"),
        ("function F { F }; F; $x", "1:14", "nested more than"),
        ("function F($a) { $b = Abs $a }\nF $x", "1:10", "outputs nothing"),
        ("$s = $x; function F { $s += 1; $s }; F", "1:23", "not this function's own"),
        ("function F([ValidateRange(1, 3)]$n) { $x * $n }; F 4", "1:52", "from 1 to 3"),
        ("Mul $x ` \n  $w", "1:8", "very last character"),
        ("$x \u2212 $w", "1:4", "MINUS SIGN"),
        ("$x * $env:GAIN", "1:6", "parameter"),
        ("$x > out.txt", "1:4", "-gt"),
        ("$x.Abs()", "1:4", "use a command"),
        ("if ($x == 1) { }", "1:8", "-eq"),
        ("'done'; $x", "1:11", "not a tensor"),
        ("\t$y = Mul $x $w[0, 1, 0]", "1:7", "$x is f32[2,4,6]"),
    ],
    ids=lambda item: ascii(item),
)
def test_errors_say_where_and_what_to_do(text, place, said):
    with pytest.raises(planish.PlanishError) as raised:
        run(text)
    first, _, caret = str(raised.value).split("\n")
    assert first.startswith(f"a.ps1:{place}: ")
    assert said in str(raised.value)
    assert re.match(r" *\^+ \S", caret) and caret.index("^") == 1 + int(place.split(":")[1])


@pytest.mark.parametrize("form", ["{}", "$y = Mul $x ({})", "if ($false) {{ {} }}", "function Unused {{ {} }}"])
def test_a_script_is_never_run(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(planish.PlanishError, match="no command New-Item"):
        run(form.format(f"New-Item -Path {tmp_path}/made -ItemType File") + "\nAbs $x")
    assert not list(tmp_path.iterdir())


def test_functions_become_the_operation_tree():
    text = "function In($a) {\n Abs $a\n}\nfunction Out($a) { Sin (In $a) }\n$y = Out (Out $x)"
    operations = compiled(text).report.to_dict()["operations"]
    assert [(op["path"][1:-1], op["kind"], op["source"]["line"]) for op in operations] == [
        (["Out", "In"], "Abs", 2),
        (["Out"], "Sin", 4),
        (["Out#2", "In"], "Abs", 2),
        (["Out#2"], "Sin", 4),
    ]


def test_a_long_sum_needs_no_deep_stack():
    assert len(frontend("$x" + " + $x" * 3000, "a.ps1").dag(Request()).calls) == 3000


@pytest.mark.parametrize("count", [1, 2, 3])
def test_no_command_fails_with_a_foreign_error(count):
    built = 0
    for command in commands().values():
        try:
            compiled(command.name + " $x" * count)
            built += 1
        except planish.PlanishError:
            pass
    assert built > 5


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("$x * " + "(," * 40 + "3" + ")" * 40, "nested more than 32 deep"),
        ("$a = 3; foreach ($i in 1..5000) { $a = ,$a }; $x * $a", "nested more than 32 deep"),
        ("$a = 3; foreach ($i in 1..30) { $a = $a, $a }; $x * $a", "1000000 items at most"),
        ("$x * ((,(1..100000)) * 100000 * 1)", "1000000 items at most"),
        ("foreach ($i in 1..100000) { 1..100000 }; $x", "values are output"),
        ("foreach ($i in 1..40) { $x = Unsqueeze $x 0 }; $x", "32 axes at most"),
        ("$x * [math]::round(5, -1000000000)", "cannot take"),
        ("for ($a = 1, 2; $true; $a++) {}; $x", "cannot be counted"),
        ("$a = 1, 2; $a[0] = $a; $x * $a", "nested more than 32 deep"),
        ("$s = 'a'; while (1) { $s += $s }", "characters at most"),
    ],
    ids=["literal", "loop", "doubling", "repeated", "output", "axes", "digits", "step", "cycle", "text"],
)
def test_what_is_too_deep_or_too_large_is_refused(text, said):
    with pytest.raises(planish.PlanishError, match=said):
        compiled("param($x)\n" + text)


def test_the_deepest_array_works():
    script = planish.Source("$x * " + "(," * 32 + "3" + ")" * 32, "powershell")
    found = planish.compile(script, inputs={"x": "f32[2]"})(np.ones(2, np.float32))
    np.testing.assert_array_equal(found, np.full((1,) * 31 + (2,), 3))
