"""Against loops that follow the original kernels, one output at a time."""

import itertools
import math

import pytest
import torch

from maskwright import ops


def extent(first, last, scale):
    first, last = (math.copysign(math.floor(abs(v) + 0.5), v) for v in (first, last))
    return scale * first, max(scale * (last + 1) - scale * first, 0.1)


def slow_pool(x, rois, size, scale, group):
    out = x.new_zeros(len(rois), x.shape[1] // group**2, size, size)
    for k, d, i, j in itertools.product(*map(range, out.shape)):
        image, x1, y1, x2, y2 = rois[k].tolist()
        window = []
        for index, (start, length) in ((i, extent(y1, y2, scale)), (j, extent(x1, x2, scale))):
            low, high = (start + edge * (length / size) for edge in (index, index + 1))
            window.append(slice(max(math.floor(low), 0), max(math.ceil(high), 0)))
        cells = x[int(image), (d * group + i * group // size) * group + j * group // size, *window]
        if cells.numel():
            out[k, d, i, j] = cells.mean()
    return out


def slow_deformable(x, offset, rois, size, scale, group, samples):
    out = x.new_zeros(len(rois), x.shape[1] // group**2, size, size)
    (height, width), parts = x.shape[2:], offset.shape[2]
    for k, d, i, j in itertools.product(*map(range, out.shape)):
        image, x1, y1, x2, y2 = rois[k].tolist()
        (top, h), (left, w) = extent(y1, y2, scale), extent(x1, x2, scale)
        plane = x[int(image), (d * group + i * group // size) * group + j * group // size]
        share = d // (out.shape[1] // (offset.shape[1] // 2))
        dx, dy = 0.1 * offset[k, 2 * share : 2 * share + 2, i * parts // size, j * parts // size]
        values = []
        for m, n in itertools.product(range(samples), repeat=2):
            v = top - 0.5 + dy * h + (i + m / samples) * h / size
            u = left - 0.5 + dx * w + (j + n / samples) * w / size
            if -0.5 <= v <= height - 0.5 and -0.5 <= u <= width - 0.5:
                v, u = v.clamp(0, height - 1), u.clamp(0, width - 1)
                rows = plane[int(v)].lerp(plane[int(v.ceil())], v - int(v))
                values.append(rows[int(u)].lerp(rows[int(u.ceil())], u - int(u)))
        if values:
            out[k, d, i, j] = sum(values) / len(values)
    return out


def test_worked_examples(backend, ramp):
    assert ops.position_sensitive_pool(ramp, torch.tensor([[0.0, 0, 0, 3, 3]]), 1).item() == 7.5
    box, offset = torch.tensor([[0.0, 1, 1, 2, 2]]), torch.tensor([1.0, 0]).view(1, 2, 1, 1)
    assert ops.deform_roi_pool(ramp, box, None, 1, samples_per_bin=2).item() == 5
    moved = ops.deform_roi_pool(ramp, box, offset.requires_grad_(), 1, samples_per_bin=2)
    moved.backward()
    assert moved.item() == pytest.approx(5.2)
    assert offset.grad.flatten().tolist() == pytest.approx([0.2, 0.8])


def test_samples_at_integers_give_their_offset_no_gradient(backend, ramp):
    offset = torch.tensor([0.25, 0]).view(1, 2, 1, 1).requires_grad_()
    box = torch.tensor([[0.0, 1, 1, 2, 2]])
    ops.deform_roi_pool(ramp, box, offset, 1, samples_per_bin=2, offset_scale=1).backward()
    assert offset.grad.flatten().tolist() == [0, 8]


@pytest.mark.parametrize(("size", "group"), [(3, None), (3, 2), (2, 1), (2, 3)])
def test_pool_follows_the_original(backend, random_rois, assert_same, size, group):
    rois = (random_rois(12, 2, 40) * 2).round() / 2
    assert_same(
        lambda x: ops.position_sensitive_pool(x, rois, size, 0.25, group),
        lambda x: slow_pool(x, rois, size, 0.25, group or size),
        torch.randn(2, 2 * (group or size) ** 2, 8, 11).double(),
    )


@pytest.mark.parametrize(("group", "classes", "parts"), [(1, 1, 3), (3, 2, 2), (2, 4, 1)])
def test_deformable_follows_the_original(backend, random_rois, assert_same, group, classes, parts):
    rois = random_rois(5, 2, 36)
    assert_same(
        lambda x, t: ops.deform_roi_pool(x, rois, t, 3, 0.25, group_size=group, samples_per_bin=2),
        lambda x, t: slow_deformable(x, t, rois, 3, 0.25, group, 2),
        torch.randn(2, 4 * group**2, 8, 11).double(),
        torch.randn(5, 2 * classes, parts, parts).double(),
    )


@pytest.mark.parametrize("wild", [torch.nan, torch.inf, -torch.inf, 1e30])
def test_a_wild_offset_gives_zero_and_no_gradient(backend, ramp, wild):
    leaves = ramp.requires_grad_(), torch.tensor([wild, 0]).view(1, 2, 1, 1).requires_grad_()
    out = ops.deform_roi_pool(ramp, torch.tensor([[0.0, 1, 1, 2, 2]]), leaves[1], 2)
    assert not any(part.any() for part in (out, *torch.autograd.grad(out.sum(), leaves)))
