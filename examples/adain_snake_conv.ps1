# One pass of a speech decoder: AdaIN over the valid frames, the Snake activation, and a convolution.
param(
    $x,             # [B, C, T], padded along T
    $mask,          # [B, 1, T]: 1 on valid frames, 0 on padding
    $k,             # [B, 1, 1]: T over the number of valid frames
    $tiny,          # 1e-6
    $epsilon,       # 1e-5
    $styleScale,    # [1, C, 1]
    $styleOffset,   # [1, C, 1]
    $freq,          # [1, C, 1]
    $freqRecip,     # 1 / $freq
    $w,             # [C, C, 3]
    $bias           # [C]
)

$mean    = ($x * $mask | ReduceMean -Axis 2) * $k
$centred = $x - $mean

# Dividing by the peak first keeps the squares from overflowing.
$peak   = ($centred * $mask | Abs | ReduceMax -Axis 2) + $tiny
$scaled = $centred / $peak

$variance = (($scaled * $mask) * ($scaled * $mask) | ReduceMean -Axis 2) * $k
$guard    = $epsilon / ($peak * $peak)
$normal   = $scaled * (Rsqrt ($variance + $guard))
$styled   = ($normal * $styleScale + $styleOffset) * $mask

$sine  = Sin ($styled * $freq)
$snake = $styled + $sine * $sine * $freqRecip

$out = Conv $snake $w $bias -Pad 1
