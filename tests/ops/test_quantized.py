"""The 8-bit convolution, against PyTorch's in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from maskwright.ops.dense import Geometry
from maskwright.ops.dense.quantized import QuantizedLayer, has_int8, suits_int8

pytestmark = pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="this CPU has no VNNI")


def layer_of(weight, stride=1, bias=None):
    padding = weight.shape[2] // 2
    return QuantizedLayer(weight, bias, Geometry((stride, stride), (padding, padding)))


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@given(
    st.sampled_from([1, 3, 5, 16, 40]),
    st.sampled_from([16, 32, 48, 80]),
    st.sampled_from([1, 3, 7]),
    st.integers(1, 2),
    st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 70)),
    st.sampled_from(["plain", "shortcut", "pools"]),
)
def test_whole_numbers_come_out_exactly(inputs, outputs, side, stride, shape, ending):
    """Values of 0 and 255 alone, and whole weights that reach 127, lose nothing to rounding."""
    draw = torch.Generator().manual_seed(0)
    features = 255.0 * torch.randint(2, (shape[0], inputs, *shape[1:]), generator=draw)
    weight = torch.randint(-127, 128, (outputs, inputs, side, side), generator=draw).float()
    weight[:, 0, 0, 0], bias = 127, torch.arange(outputs).float()
    expected = F.conv2d(features.double(), weight.double(), bias.double(), stride, side // 2)
    layer = layer_of(weight, stride, bias)
    if ending == "shortcut":
        shortcut = 1000 * torch.randn(expected.shape, generator=draw)
        found, expected = (
            layer.convolve(features, shortcut, relu=True),
            (expected + shortcut).relu(),
        )
    elif ending == "pools":
        found, expected = layer.convolve(features, pools=True), F.max_pool2d(expected, 3, 2, 1)
    else:
        found = layer.convolve(features)
    torch.testing.assert_close(found.double(), expected, rtol=1e-6, atol=0.5)


def test_signed_values_are_within_two_percent():
    torch.manual_seed(0)
    features, weight = torch.randn(2, 32, 30, 50) - 1, torch.randn(64, 32, 3, 3)
    assert error(layer_of(weight).convolve(features), F.conv2d(features, weight, padding=1)) < 0.02
    rows, matrix = torch.randn(3, 70, 200), torch.randn(32, 200)
    assert error(layer_of(matrix[..., None, None]).multiply(rows), rows @ matrix.T) < 0.02


def test_a_bright_spot_costs_faint_ground_elsewhere_no_precision():
    torch.manual_seed(0)
    features, weight = torch.rand(1, 3, 64, 128) / 1000, torch.randn(32, 3, 3, 3)
    features[..., 5, 5] = 1000
    found, expected = layer_of(weight).convolve(features), F.conv2d(features, weight, padding=1)
    assert error(found[..., 32:, :], expected[..., 32:, :]) < 0.02


def test_a_region_or_a_row_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    layer, regions = layer_of(torch.randn(32, 16, 3, 3)), torch.randn(30, 16, 3, 3)
    regions[0] *= 100
    assert torch.equal(layer.convolve(regions)[7:9], layer.convolve(regions[7:9]))
    layer, rows = layer_of(torch.randn(32, 144, 1, 1)), regions.flatten(1)
    assert torch.equal(layer.multiply(rows)[7:9], layer.multiply(rows[7:9]))
    assert layer.multiply(rows[:0]).shape == (0, 32)


def test_what_the_kernel_cannot_take_is_refused():
    weight = torch.ones(32, 16, 3, 3)
    assert not suits_int8(weight, Geometry(dilation=(2, 2)))
    assert not suits_int8(weight[:20], Geometry())
    assert not suits_int8(weight * torch.nan, Geometry())
    with pytest.raises(ValueError, match="doesn't suit"):
        layer_of(weight).convolve(torch.ones(1, 8, 5, 5))
