"""What scripts compute, against PowerShell itself, to which $x is a plain number."""

import json
import subprocess

import numpy as np
import pytest
from support import needs

import planish

SCRIPTS = r"""
1..3 | ForEach-Object { $x = $x * $_ + 1 }; $x
1..2 | % { $x *= 2; $x; $x += 1; $x } | % -Process { $x += $_ }; $x
1..6 | ? { $_ % 2 } | Where { $PSItem -gt 1 } | foreach { if ($_ -eq 3) { return }; $x *= $_ }; $x
foreach ($i in 1..3) { 1..3 | % { if ($_ -eq 2) { continue }; $x += $i } }; $x
1, 2 | % { 10, 20 | % { $x += $_ }; $x *= $_ }; $x
(1, 2), (3, 4) | % { $x = $x * $_[0] + $_[1] }; @() | % { $x += 1 }; $x
function Make { $k = 5; 1; 2 }; $k = 7; Make | % { $x = $x * $k + $_ }; $x
filter Scale($k) { $sum = $_ + ($sum ?? 0); $sum * $k }; $sum = $null; (1, 2, 3 | Scale $x)[-1]
function Twice { param([Parameter(ValueFromPipeline)]$v) process { $v * 2 } }; ($x, 3 | Twice)[0]
$n = 9; while ($n -gt 1) { $n /= 2; if ($n -gt 4) { continue }; $x += $n }; do { $x *= 2 } while ($false); $x
$i = 0; do { $x += ++$i; if ($i -eq 3) { break } } until ($i -gt 5); $x
switch (1, 2, 3, 4) { 1 { $x += 1; continue } { $_ -lt 3 } { $x *= 3 } 3 { break } default { $x += 100 } }; $x
$x * $(switch ('2') { default { 1 } 2 { 5 } }) + $(switch ($true) { 1 { 1 } $true { 7 } default { 9 } })
$x * $(switch (2.0) { 2 { 5 } default { 1 } }) + $(switch ('a-b') { A-B { 3 } })
$x * $(switch (0) { $false { 1 } default { 4 } })
$x * (1 -eq 2 ? 3 : 0 ? 4 : 5) + ($null ?? $null ?? 2 + 1) + (0 ?? 5 -eq 0)
$h = @{ a = 2 }; $h.b ??= 3; $h.a ??= 9; $x * ($h.c ?? $h['d'] ?? $h.a) + $h.B + $h.Count + $h.ContainsKey('A')
$a = 1, 2; $b = $a; $c = @($a); $d = $a + @(); $b[0] = 5; $x * $a[0] + $c[0] + $d[0]
function Put($list, [int[]]$typed) { $list[0] = 7; $typed[1] = 8 }; $a = 1, 2; Put $a $a; $x * $a[0] + $a[1]
[int[]]$a = 1, 2; [int[]]$b = $a; $b[0] = 2.5; $i = 0; $a[$i++] += 1; $a[0], $a[1] = $a[1], $a[0]; $x * $a[1] + $i
$a = 1, 2, 3; foreach ($k in $a) { $a[2] = 10; $x += $k }; $x
$h = @{ 1 = 2 }; foreach ($i in 2, 3) { $h[$i] = $h[$i - 1] * $x }; $h[3]
$h = [ordered]@{ Z = 2; a = 3 }; $h.m = 4; $h.z++; foreach ($k in $h.Keys) { $x = $x * $h.$k + 1 }; $x + $h.Values[0]
$h = [ordered]@{ a = 2 }; $k = $h.Keys; $v = $h.Values; $c = @($v); $h.b = 3; $h.a = 5; $x * $k.Count + $v[0] * $c[0]
$h = @{ k = 2 }; $o = [pscustomobject]$h; $p = $o; $p.K = 3; $x * $o.k + $h.k
$h = @{ 'a1.5' = 2; 'True-1 2' = 3; '"x$' = 4 }; $i = 1.5; $l = 1, 2; $x * $h["a${i}"] + $h."$true-$l" + $h["`"x`$"]
$h = @{ w3 = 2; '0.333333333333333' = 5; '1E-07' = 7 }; $x * $h['w' + 3] + $h["$(1 / 3)"] + $h["$(1e-7)"]
$x * (2 -in 1..3) + ('A' -notin 'a', 'b') + 2 * ((1, 2) -contains 2.0) + 4 * (3 -notcontains 3) + 8 * (1.5 -in 1, 2)
$x * (6 -band 3 -bor 8) + (1 -shl 2 + 1) + (-9 -shr 1) + (-bnot 5) + (5 -bxor 1) + (1 -band 3 -eq 3)
$f = { param($v, $k = 2) $n = 1; $v * $k + $m }; $m = $n = 4; (& $f $x) + (& $f -k 3 -v 1) + $n + (& { 2 })
function Double($v) { $v * 2 }; $fs = 'Double', { param($v) $v + 1 }; foreach ($f in $fs) { $x = & $f $x }; $x
$script:n = 1; function Next { $n = 9; (++$script:n) }; $x * (Next) + (Next) + $n
Set-StrictMode -Version 2.0; Write-Verbose "$x"; $i = 0; Write-Debug ($i++); $x | Out-Null; [void]3; $x + $i
$r = 1..3 | ? { $_ -gt 5 }; $r | % { $x += 1 }; (1..3 | ? { $_ -gt 5 }) | % { $x += 2 }; $null | % { $x += 4 }; $x
$a = @(1); $a += 1..3 | ? { $_ -gt 5 }; $r = if ($false) { 1 }; $a += $r; $a += $null; $x * $a.Count + @($r).Count
$a = foreach ($i in 1..3) { if ($i -eq 1) { $null } else { $i } }; $x * $a[1] + $a.Count
$b = $null; $a = 1..3 | % { $b; $_ }; function F { $null; 2 }; $p, $q = F; $x * $a[1] + @($b).Count + $q
function F { }; switch (F) { default { $x += 1 } }; $x * $(switch ('', $null) { $null { 3 } default { 40 } })[0]
""".strip().splitlines()


@pytest.fixture(scope="module")
def real_results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("powershell")
    for number, text in enumerate(SCRIPTS):
        (folder / f"{number}.ps1").write_text(f"param($x)\n{text}")
    each = f'0..{len(SCRIPTS) - 1} | % {{ ,@(& "./$_.ps1" 1.5) }}'
    command = [needs.program("pwsh"), "-NoProfile", "-Command", f"ConvertTo-Json @({each})"]
    return dict(zip(SCRIPTS, json.loads(subprocess.check_output(command, cwd=folder, timeout=300)), strict=True))


@pytest.mark.parametrize("text", SCRIPTS, ids=lambda text: text[:50])
def test_computes_what_powershell_does(text, real_results):
    source = planish.Source(f"param($x)\n{text}", "powershell")
    program = planish.compile(source, inputs={"x": "f64[]"}, target="reference")
    assert [float(y) for y in program.run({"x": np.float64(1.5)}).values()] == pytest.approx(real_results[text])
