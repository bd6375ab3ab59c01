"""PowerShell that a model may hold, and text that PowerShell itself refuses."""

_ONE_A_LINE = r"""
$y = Mul $a $b
$Y = mUL $A $b
$y=Mul $a $b
$y = Mul (Add $a $b) (Sub $a (Abs $b))
$y = Mul (Abs $a)(Abs $b)
$y = Abs($x)
$y = Mul($a, $b)
$y = Mul $a, $b
$y = Mul $a ,$b
$y = Mul $a -1
$y = Mul $a +1
$y = Mul $a -1.5e-3
$y = Mul $a -.5
$y = Mul $a -$x
$y = Mul $a*$b
$y = Mul $a+$b
$y = Mul $a-1
$y = Mul $a 1/2
$y = Mul $a * $b
$y = Mul $a (-$x)
$y = Mul (Abs $a)*2
$y = Add $x 1e-5
$y = Add $x 1E-5
$y = Add $x 1e+5
$y = Add $x .5
$y = Add $x 2.
$y = Add $x 0x10
$y = Add $x 2kb
$y = Add $x 0..2
$y = 1e-5 + 1E5 + .5 + 2. + 1.e2 + 007
$y = ReduceMean $x -Axis 2
$y = ReduceMean $x -Axis:2
$y = ReduceMean $x -Axis: 2
$y = ReduceMean $x -Axis -1
$y = ReduceMean $x -Axis:-1
$y = ReduceMean -axis $n $x
$y = ReduceMean $x -Axis 1,2
$y = ReduceMean $x -Axis -2, -1
$y = ReduceMean $x -Axis:1,2
$y = ReduceMean $x -Axis @(1,2)
$y = ReduceMean $x -Axis (1, 2) -KeepDims:$false
$y = ReduceMean $x -Axis ($n - 1)
$y = Gemm $a $b -TransB -Alpha 0.5
$y = Pad $x 1,1 -Mode reflect
$y = Pad $x 1,1 -Mode 'it''s'
$y = Einsum $a $b -Equation "ij,jk->ik"
$y = Conv $x $w[$i] $b[$i + 1][0]
$y = Conv $x $p.w $p['b']
$y = Conv $x $w @options
$y = Mul $x ([math]::Sqrt(2))
$y = Mul $x $(1 / 2)
$y = $a + $b * $c
$y = ($a + $b) * $c
$y = $a - $b - $c
$y = $a / $b * $c % 2
$y = $a*$b+$c/2
$y = $a-$b
$y = $a -1
$y = $a-1
$y = $a - -1
$y = $a * -$b
$y = -$a * $b
$y = - $a + +$b
$y = -(Abs $a)
$y = -2 * $a
$y = 2*$a
$y = 1/2
$y = -$w[0]
$y = $w[-1]
$y = $w[0..2]
$y = $w[0, 1]
$y = $w[ $i ]
$y = 1, 2 * 3
$y = -$a, $b
$y = ,$a
$y = 0..$n - 1
$y = 0..($w.Count - 1)
$y = -1..1
$y = @()
$y = @(1; 2)
$y = @(@(1, 2), @(3, 4))
$y = @{ Axis = 2; 'Pad' = 1, 1 }
$y = [ordered]@{}
$y = [int]($n / 2) + [double]$m
$y = [Math]::Pow(2, -$n) * [math]::PI
$y = $a -lt 1 -and $b -GE 2 -or -not $c
$y = !$a -eq $b
$y = $x | Abs | Sin
$y = $x|Abs|Sin
$y = $a * $b | ReduceSum -Axis 1 | Sqrt
$y = (Abs $x | Sin) + 1
$y += $x
$y -= 1; $y *= 2; $y /= 3; $y %= 4
$y+=Abs $x
$a = $b = Abs $x
$a, $b = Split $x -Axis 1
$a, $b = $b, $a
[int]$n = 3
${my value} = Abs ${x}
$größe = Abs $x_1
$i++; ++$i; $i--; --$i
;$a = Abs $x;; $b = Sin $a;
$y = Abs $x # a comment
$y = Abs <# inside #> $x
$y = $x + 1 #tight
return
return $a, $b
return Mul $a $b
return($a + $b) * 2
Return $x | Abs
param()
param($x, $w) Mul $x $w
PARAM ( [float[]] $x , [int]$n = -1, $s = 'a', $l = @(1, 2), $e = 1e-5 * 2 )
[CmdletBinding()] param([Parameter(Mandatory, Position = 0)][Alias('in')] $x, [switch]$Fast)
[OutputType([float[]])] param([ValidateRange(1, 5)][System.Int32]$n = 1)
function F($a, $b) { Mul $a $b }
function F ($a = 1, [int]$b = 2){$a}
function Get-Block { param($x) return $x }; Get-Block -x $x
FUNCTION F { process { Abs $x } }
function F() { function G { 1 } G }
foreach ($i in 0..2) { $x = Sin $x }
foreach($i in 1,3,5){$x=Sin $x}
ForEach ($i In @(1, 3)) { if ($i -eq 1) { continue }; break }
$y = foreach ($i in 2..0) { $w[$i] }
for ($i = 0; $i -lt 3; $i++) { $x += $w[$i] }
for($i=9;$i-gt0;$i-=2){}
for (;;) { break }
if ($n -eq 1) { $a } elseif ($n -ne 2) { $b } else { $c }
if($fast){$a}else{$b}
$y = if ($null -eq $b) { $a } else { $a + $b }
if ($a) { } $y = 1
"""

SPELLINGS = [
    *_ONE_A_LINE.strip().splitlines(),
    "$y = Mul `\n    $a `\n    $b",
    "$y = Mul $a `\r\n$b\r\n$y\r\n",
    "$a = Abs $x\r$b = Sin $a\r",
    "\t$y\t=\tMul\t$a\t$b\t",
    "$y =\n  $a +\n  $b",
    "$y = $a\n+ $b",
    "$y = $a `\n  + $b",
    "$y = $x |\n  Abs | # why\n  Sin",
    "$y = $x\n  | Abs\n  | Sin",
    "$y = Mul (\n  Abs $x\n) $b",
    "$y = Reshape $x 1,\n  2",
    "$y = @(\n  1\n  2, 3\n)",
    "$p = @{\n  Axis = 2 # why\n\n  Pad = Abs $x\n}",
    "<#\n.SYNOPSIS\n  A block.\n#>\n[CmdletBinding()]\nparam\n(\n  # why\n  [Parameter()]\n  $x, # how\n  $w\n)\n$x",
    "function F\n{\n  param($x)\n\n  $x\n}\nF $x",
    "if ($a)\n{\n  1\n}\n\nelse\n{\n  2\n}",
    "for ($i = 0\n  $i -lt 2\n  $i++)\n{ }",
    "return\n$x",
    "$y = ReduceMean $x \u2013Axis 2",
    "$y = $a \u2013 $b \u2014 1",
    "$y\u00a0=\u00a0Mul\u00a0$a\u00a0$b",
    "$y = Pad $x 1,1 -Mode \u2018edge\u2019 -Other \u201cedge\u201d",
]

MALFORMED = [
    "$y = Mul (Abs $x",
    "$y = Abs $x)",
    "$y = $a +",
    "$y = $a $b",
    "$y = $a + Abs $b",
    "$y = ($a\n+ $b)",
    "$y = $x | $z",
    "$y = 1,",
    "$y = $w[]",
    "$y = $w [0]",
    "$y = 'open",
    "<# open",
    "function { }",
    "function F($a $b) { }",
    "param($x, $X)",
    "param($x,)",
    "if $a { }",
    "if ($a) 1",
    "foreach ($i 0..2) { }",
    "$y = @{ a = 1, b = 2 }",
    "$y = Mul $a < $b",
]
