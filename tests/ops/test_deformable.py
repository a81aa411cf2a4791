import pytest
import torch
import torchvision.ops as peer

from maskwright import ops
from maskwright.ops.cpu import deformable


@pytest.mark.parametrize("modulated", [False, True])
@pytest.mark.parametrize(
    ("channels", "kernel", "groups", "shares", "stride", "padding", "dilation"),
    [
        (19, (3, 3), 1, 1, 1, 1, 1),
        (12, (3, 2), 2, 3, (2, 1), (1, 0), (1, 2)),
        (6, (3, 3), 6, 1, 2, 2, 2),
        (8, (1, 1), 1, 4, 1, 0, 1),
    ],
)
def test_matches_torchvision(
    backend,
    assert_same,
    monkeypatch,
    modulated,
    channels,
    kernel,
    groups,
    shares,
    stride,
    padding,
    dilation,
):
    monkeypatch.setattr(deformable, "CHUNK_ELEMENTS", 0)
    monkeypatch.setattr(deformable, "CHUNK_MIN_PIXELS", 17)
    x, weight = torch.randn(2, channels, 7, 9), torch.randn(6, channels // groups, *kernel)
    size = torch.conv2d(x, weight, None, stride, padding, dilation, groups).shape[2:]
    taps = shares * kernel[0] * kernel[1]
    leaves = [x, 2 * torch.randn(2, 2 * taps, *size), weight, torch.randn(6)]
    leaves += [torch.randn(2, taps, *size)] * modulated
    assert_same(
        lambda *x: ops.deform_conv2d(*x[:4], stride, padding, dilation, *x[4:]),
        lambda *x: peer.deform_conv2d(*x[:4], stride, padding, dilation, *x[4:]),
        *(leaf.double() for leaf in leaves),
    )


def test_at_rest_it_is_a_plain_convolution_with_torchvisions_gradients(backend, assert_same):
    leaves = torch.randn(1, 4, 5, 6), torch.zeros(1, 18, 5, 6), torch.randn(3, 4, 3, 3)
    plain = torch.conv2d(leaves[0], leaves[2], padding=1)
    torch.testing.assert_close(ops.deform_conv2d(*leaves, padding=1), plain)
    assert_same(
        lambda *x: ops.deform_conv2d(*x, padding=1),
        lambda *x: peer.deform_conv2d(*x, padding=1),
        *(leaf.double() for leaf in leaves),
    )


@pytest.mark.parametrize(("y", "expected"), [(-0.5, 0.5), (3.5, 6.5), (-1, 0), (4, 0)])
def test_the_map_fades_out_over_one_cell(backend, ramp, y, expected):
    offset = torch.tensor([y, 1.0]).view(1, 2, 1, 1)
    assert ops.deform_conv2d(ramp, offset, torch.ones(1, 1, 1, 1), stride=4).item() == expected


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("wild", [torch.nan, torch.inf, -torch.inf, 1e30, -3e9])
def test_a_wild_offset_gives_zero_and_no_gradient(backend, ramp, wild, axis):
    offset = torch.zeros(1, 2, 4, 4)
    offset[:, axis] = wild
    leaves = [leaf.requires_grad_() for leaf in (ramp, offset, torch.ones(1, 1, 1, 1), ramp + 1)]
    out = ops.deform_conv2d(*leaves[:3], mask=leaves[3])
    assert not any(part.any() for part in (out, *torch.autograd.grad(out.sum(), leaves)))


@pytest.mark.parametrize("wanted", range(4))
def test_one_gradient_alone(assert_same, wanted):
    shapes = (1, 4, 5, 6), (1, 8, 4, 5), (3, 4, 2, 2), (1, 4, 4, 5)
    tensors = [torch.randn(shape).double() for shape in shapes]

    def call(operator, leaf):
        *positional, mask = (*tensors[:wanted], leaf, *tensors[wanted + 1 :])
        return operator(*positional, mask=mask).relu_()

    assert_same(
        lambda x: call(ops.deform_conv2d, x), lambda x: call(peer.deform_conv2d, x), tensors[wanted]
    )


def test_an_empty_batch(backend):
    weight = torch.randn(3, 4, 3, 3, requires_grad=True)
    out = ops.deform_conv2d(torch.zeros(0, 4, 5, 6), torch.zeros(0, 18, 3, 4), weight)
    out.sum().backward()
    assert out.shape == (0, 3, 3, 4)
    assert not weight.grad.any()


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("offset", (1, 18, 3, 3), r"offset must be \(1, 18, 3, 4\)"),
        ("offset", (1, 9, 3, 4), "offset must be"),
        ("offset", (1, 54, 3, 4), "3 offset groups"),
        ("mask", (1, 18, 3, 4), "mask must be"),
        ("bias", (1,), "bias must be"),
        ("weight", (3, 3, 3, 3), "4 input channels"),
        ("weight", (3, 2, 3, 3), "4 input channels"),
        ("input", (1, 4, 2, 6), "doesn't fit"),
    ],
)
def test_wrong_shapes_never_reach_the_kernel(name, shape, message):
    shapes = {"input": (1, 4, 5, 6), "offset": (1, 18, 3, 4), "weight": (3, 4, 3, 3), name: shape}
    with pytest.raises(ValueError, match=message):
        ops.deform_conv2d(**{key: torch.zeros(value) for key, value in shapes.items()})
