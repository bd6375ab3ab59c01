import numpy as np
import pytest
from support.graphs import launches
from support.onnx_peer import agree, drawn, fed, given, one_node

import planish

LENGTHS = [{"T": 1}, {"T": 7}, {"T": 50}]


@pytest.mark.parametrize(
    ("channels", "kernel", "attributes"),
    [
        (16, (8, 8), {"strides": [4], "pads": [2, 2]}),
        (6, (1, 3), {"strides": [2], "pads": [1, 1], "output_padding": [1], "group": 6}),
        (4, (3, 2), {"strides": [5], "group": 2}),
        (3, (2, 5), {"strides": [4], "dilations": [2], "pads": [5, 1]}),
        (3, (2, 4), {"strides": [3], "dilations": [2]}),
        (3, (2, 5), {"strides": [2], "auto_pad": "SAME_UPPER"}),
        (3, (2, 5), {"strides": [2], "auto_pad": "SAME_LOWER"}),
        (3, (2, 3), {"pads": [2, 0]}),
    ],
)
def test_transposed_convolution_of_any_length(channels, kernel, attributes):
    bias = drawn(kernel[0] * attributes.get("group", 1))
    agree("ConvTranspose", fed(2, channels, "T"), drawn(channels, *kernel), bias, sizes=LENGTHS, **attributes)


def test_transposed_convolution_in_more_dimensions_with_fed_weights():
    agree("ConvTranspose", fed(1, 4, 5, 4), fed(4, 3, 3, 4), fed(6), strides=[2, 3], pads=[1, 0, 2, 1], group=2)
    agree("ConvTranspose", fed(1, 2, 3, 2, 4), drawn(2, 3, 2, 2, 2), strides=[2, 1, 2], output_shape=[5, 3, 7])


def test_an_infinity_reaches_only_the_outputs_that_depend_on_it():
    x = np.float32([[[1, 1, np.inf, 1, 1]]])
    model = one_node("ConvTranspose", given(x), np.ones((1, 1, 3), np.float32), strides=[2])
    y = planish.compile(model, precision="strict")(x)
    assert np.flatnonzero(~np.isfinite(y)).tolist() == [4, 5, 6]


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_picks_the_same_elements(coordinates, rounding):
    sizes = [{"H": 3, "W": 10}, {"H": 7, "W": 21}, {"H": 1, "W": 2}]
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    agree("Resize", fed(1, 1, "H", "W"), None, np.float32([1, 1, 3, 0.6]), sizes=sizes, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "linear"},
        {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "cubic", "antialias": 1},
    ],
)
def test_interpolation(attributes):
    sizes = [{"H": 5, "W": 9}, {"H": 12, "W": 31}]
    agree("Resize", fed(2, 3, "H", "W"), None, np.float32([1, 1, 1.7, 0.4]), sizes=sizes, **attributes)


def test_sizes_and_scales_may_be_fed():
    agree("Resize", fed(1, 2, 4, 6), None, None, given(np.int64([1, 2, 7, 3])), mode="linear")
    agree("Resize", fed(1, 2, 4, 6), given(np.float32([1, 1, 0.6, 2.5])), opset=10)
    agree("Upsample", fed(1, 2, 4, 6), scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7)


@pytest.mark.parametrize("scale", [1 / 300, 0.7, 1 / 3, 0.9, 1.3, 2.1])
def test_the_length_is_rounded_as_in_f32(scale):
    sizes = [{"T": n} for n in (300, 310, 900, 1290, 3000, 6300)]
    agree("Resize", fed(1, 1, "T"), None, np.float32([1, 1, scale]), mode="linear", sizes=sizes)


def test_whole_upsampling_is_one_copy():
    assert len(launches(agree("Resize", fed(1, 4, "T"), None, np.float32([1, 1, 300]), sizes=LENGTHS))) == 1


def test_bad_resizes_are_refused():
    with pytest.raises(planish.PlanishError, match="greater than 0"):
        planish.compile(one_node("Resize", fed(1, 4), None, np.float32([1, -2])))
    with pytest.raises(planish.PlanishError, match="either 2 scales or 2 sizes"):
        planish.compile(one_node("Resize", fed(1, 4), None, np.float32([2])))
