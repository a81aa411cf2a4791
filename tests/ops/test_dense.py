"""Each routine of ours against plain PyTorch in float64."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional as F

from maskwright.ops.dense import max_pool2d
from maskwright.ops.dense.routines import Geometry, convolve, multiply, own_routines

SAME = Geometry(padding=(1, 1))
ROUTINES = ["direct", "winograd"]


def plain(features, weight, gain, bias, shortcut, geometry):
    out = F.conv2d(features, weight, None, *geometry)
    return out * gain[:, None, None] + bias[:, None, None] + shortcut


def layer(shape, outputs, taps=(3, 3), geometry=SAME):
    features = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(outputs, shape[1], *taps).contiguous(memory_format=torch.channels_last)
    shortcut = torch.randn(shape[0], outputs, *geometry.output_size(features, weight))
    return [features, weight, torch.randn(outputs), torch.randn(outputs), shortcut]


def results(function, tensors, upstream):
    """The output, and the gradients of everything but the gain."""
    tensors = [t.detach().requires_grad_(n != 2) for n, t in enumerate(tensors)]
    out = function(*tensors)
    return out, *torch.autograd.grad(out, [t for t in tensors if t.requires_grad], upstream)


def check(routine, tensors, geometry=SAME, relu=True, upstream=None):
    upstream = torch.randn_like(tensors[4]) if upstream is None else upstream
    exact = [t.double() for t in tensors]
    # Rounding may put a sum on either side of ReLU's corner.
    upstream = upstream * (plain(*exact, geometry).abs() > 1e-2)
    activation = torch.relu if relu else torch.clone
    expected = results(lambda *t: activation(plain(*t, geometry)), exact, upstream.double())
    actual = results(lambda *t: convolve(routine, *t, geometry, relu), tensors, upstream)
    for ours, theirs in zip(actual, expected, strict=True):
        largest = theirs.abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=2e-5 * largest)


sides, panels = st.integers(1, 19), st.sampled_from([16, 32, 80, 112])


@given(st.integers(0, 3), panels, sides, sides, panels, st.booleans())
def test_winograd(images, channels, height, width, outputs, relu):
    check("winograd", layer((images, channels, height, width), outputs), relu=relu)


@given(
    shape=st.tuples(st.integers(0, 2), st.sampled_from([1, 3, 16, 21, 48]), sides, sides),
    outputs=st.sampled_from([1, 16, 27, 32, 100]),
    taps=st.tuples(*[st.sampled_from([1, 2, 3, 7])] * 2),
    padding=st.tuples(*[st.integers(0, 3)] * 2),
    spacing=st.sampled_from([(1, 1), (2, 1), (3, 1), (1, 2)]),
    relu=st.booleans(),
)
def test_direct(shape, outputs, taps, padding, spacing, relu):
    geometry = Geometry((spacing[0],) * 2, padding, (spacing[1],) * 2)
    assume(min(geometry.output_size(torch.empty(shape), torch.empty(1, 1, *taps))) > 0)
    check("direct", layer(shape, outputs, taps, geometry), geometry, relu)


@given(st.integers(0, 3), panels, sides, sides, panels, st.booleans())
def test_pointwise(images, channels, height, width, outputs, relu):
    tensors = layer((images, channels, height, width), outputs, (1, 1), Geometry())
    check("pointwise", tensors, Geometry(), relu)


@given(st.lists(sides, max_size=3), panels, panels, st.booleans())
def test_a_linear_layer(rows, inputs, outputs, is_turned):
    features = torch.randn(inputs, *rows).movedim(0, -1)
    weight = torch.randn(inputs, outputs).T
    tensors = [t if is_turned else t.contiguous() for t in (features, weight, torch.randn(outputs))]
    upstream, found = torch.randn(*rows, outputs), []
    for routine, dtype in (("pointwise", torch.float32), ("pytorch", torch.float64)):
        given = [t.to(dtype).detach().requires_grad_() for t in tensors]
        out = multiply(routine, *given).mul_(2)  # as heads apply ReLU in place
        assert routine == "pytorch" or out.grad_fn.name() == "MulBackward0"  # and no CopySlices
        found.append([out, *torch.autograd.grad(out, given, upstream.to(dtype))])
    for ours, theirs in zip(*found, strict=True):
        largest = theirs.abs().max().item()
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=2e-5 * largest)


@pytest.mark.parametrize(
    "taps, geometry",
    [
        ((1, 1), Geometry()),
        ((1, 1), Geometry((2, 2))),
        ((3, 3), Geometry((2, 2), (1, 1))),
        ((3, 3), Geometry((1, 1), (2, 2), (2, 2))),
        ((7, 7), Geometry((2, 2), (3, 3))),
    ],
)
def test_the_layers_of_a_resnet(taps, geometry):
    check("direct", layer((2, 48, 29, 34), 32, taps, geometry), geometry)


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("shape, outputs", [((3, 32, 75, 70), 80), ((1, 304, 41, 45), 288)])
def test_many_chunks_give_the_same_bits_on_few_threads_and_agree_on_many(routine, shape, outputs):
    tensors, before, found = layer(shape, outputs), torch.get_num_threads(), []
    check(routine, tensors)
    upstream = torch.randn_like(tensors[4])
    try:
        for threads in (1, 3, 7):
            torch.set_num_threads(threads)
            found.append(results(lambda *t: convolve(routine, *t, SAME, True), tensors, upstream))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(found[0][:3], found[1][:3], rtol=0, atol=0)
    for few, many in zip(found[0][:3], found[2][:3], strict=True):
        torch.testing.assert_close(many, few, rtol=0, atol=1e-4 * few.abs().max().item())


@pytest.mark.parametrize("routine, stride", [("winograd", 1), ("direct", 1), ("direct", 2)])
@pytest.mark.parametrize("cells", [[], [(0, 0)], [(3, 4), (8, 7), (10, 10)]])
def test_a_gradient_that_is_zero_almost_everywhere(routine, stride, cells):
    geometry = Geometry((stride, stride), (1, 1))
    tensors = layer((2, 16, 21, 22), 32, geometry=geometry)
    upstream = torch.zeros_like(tensors[4])
    for y, x in cells:
        upstream[1, -1, y, x] = 1
    check(routine, tensors, geometry, False, upstream)


@pytest.mark.parametrize("routine", ROUTINES)
def test_planar_and_sliced_tensors(routine):
    check(
        routine,
        [t.contiguous().repeat_interleave(2, -1)[..., ::2] for t in layer((2, 16, 9, 7), 16)],
    )


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("spoiled", ["features", "weight", "upstream"])
def test_values_that_are_not_finite_get_through(routine, value, spoiled):
    tensors = layer((1, 16, 9, 9), 16)
    upstream = torch.randn_like(tensors[4])
    {"features": tensors[0], "weight": tensors[1], "upstream": upstream}[spoiled][0, 5, 1, 2] = (
        value
    )
    expected = results(lambda *t: plain(*t, SAME), tensors, upstream)
    actual = results(lambda *t: convolve(routine, *t, SAME, False), tensors, upstream)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.isfinite().all() == theirs.isfinite().all()
    if spoiled != "upstream":
        assert not convolve(routine, *tensors, SAME, True).isfinite().all()
    check(routine, layer((1, 16, 5, 5), 16))  # Nothing lingers in the scratch space.


@pytest.mark.parametrize("routine", ROUTINES)
def test_only_the_input_weight_and_activated_output_are_kept(routine):
    tensors, kept = layer((1, 16, 8, 8), 16), []
    tensors[1].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.data_ptr()), id):
        out = convolve(routine, *tensors, SAME, True)
    assert kept == [t.data_ptr() for t in (*tensors[:2], out)]


@pytest.mark.parametrize("side, taps, stride", [(2, 7, 1), (4, 7, 2), (1, 3, 1), (2, 3, 2)])
def test_in_bfloat16_a_tap_that_meets_only_padding_has_no_gradient(side, taps, stride):
    geometry = Geometry((stride, stride), (taps // 2, taps // 2))
    features, weight, *_ = layer((1, 512, side, side), 16, (taps, taps), geometry)
    out = F.conv2d(features, weight.requires_grad_(), None, *geometry)
    [expected] = torch.autograd.grad(out.sum(), weight)
    for _ in range(5):
        for size in range(10, 22):  # What is freed here is handed out again, not cleared.
            torch.full((1 << size,), torch.nan)
        with torch.autocast("cpu", torch.bfloat16):
            out = convolve("pytorch", features, weight, None, None, None, geometry, False)
        [found] = torch.autograd.grad(out.sum(), weight)
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0.05)


@pytest.mark.parametrize("window", [(3, 2, 1), (2, 2, 0), (3, 1, 1), (5, 3, 2)])
@pytest.mark.parametrize("shape", [(2, 32, 9, 12), (1, 16, 5, 5), (1, 7, 8, 8), (0, 16, 8, 8)])
def test_max_pooling(window, shape):
    features = torch.randn(shape) - 3
    features[:, 3, 2, 2], features[:, 4, :3, :3] = torch.nan, -torch.inf
    expected = F.max_pool2d(features, *window)
    torch.testing.assert_close(
        max_pool2d(features, *window), expected, rtol=0, atol=0, equal_nan=True
    )
    assert max_pool2d(features.requires_grad_(), *window).requires_grad


@pytest.mark.parametrize("geometry", [Geometry((2, 1)), Geometry((2, 2), (1, 1), (2, 2))])
def test_unusual_geometry_is_left_to_pytorch(geometry):
    assert own_routines(torch.empty(16, 16, 3, 3), geometry) == []
