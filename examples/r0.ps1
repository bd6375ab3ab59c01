# A residual block of a speech decoder: three steps of two passes, each pass an AdaIN, a Snake and a convolution.
param(
    $x,         # [B, C, T], padded along T
    $mask,      # [B, 1, T]: 1 on valid frames, 0 on padding
    $scale,     # [6, 1, C, 1]: the weights of the six passes are stacked in the order of their use
    $offset,    # [6, 1, C, 1]
    $freq,      # [6, 1, C, 1]
    $w,         # [6, C, C, 3]
    $bias,      # [6, C]
    [int[]] $dilations = @(1, 3, 5)
)

# Turns a mean over all frames into one over the valid frames.
$k = 1 / (ReduceMean $mask -Axis 2)

function AdaIN($x, $scale, $offset) {
    $centred = $x - ($x * $mask | ReduceMean -Axis 2) * $k
    # Dividing by the peak first keeps the squares from overflowing.
    $peak     = ($centred * $mask | Abs | ReduceMax -Axis 2) + 1e-6
    $scaled   = $centred / $peak
    $valid    = $scaled * $mask
    $variance = ($valid * $valid | ReduceMean -Axis 2) * $k
    ($scaled * (Rsqrt ($variance + 1e-5 / ($peak * $peak))) * $scale + $offset) * $mask
}

function Snake($x, $freq) {
    $sine = Sin ($x * $freq)
    $x + $sine * $sine * (1 / $freq)
}

function Pass($x, [int] $i, [int] $Dilation = 1) {
    $x | AdaIN $scale[$i] $offset[$i] | Snake $freq[$i] | Conv $w[$i] $bias[$i] -Dilation $Dilation -Pad $Dilation
}

$y = $x
for ($step = 0; $step -lt $dilations.Count; $step++) {
    $y += $y | Pass (2 * $step) -Dilation $dilations[$step] | Pass (2 * $step + 1)
}
return $y
