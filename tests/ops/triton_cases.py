"""The Triton kernels against the references, on a GPU or with TRITON_INTERPRET=1 on the CPU.

Triton reads that variable on import, so test_triton.py runs these in a process of their own.
"""

import os

import pytest
import torch
import torchvision

from maskwright import ops
from maskwright.families.rcnn.config import RPNConfig
from maskwright.families.rcnn.proposals import matcher
from maskwright.families.rcnn.proposals.anchors import Anchors
from maskwright.ops import backends
from maskwright.ops.agreement import agreement, trials

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cpu" if INTERPRETED else "cuda")
HALVES = [torch.float16]
if INTERPRETED or torch.cuda.get_device_capability() >= (8, 0):
    HALVES.append(torch.bfloat16)
SCALES = [1 / 4, 1 / 8, 1 / 16]
on_a_gpu = pytest.mark.skipif(INTERPRETED, reason="too large for the interpreter")


@pytest.fixture(autouse=True)
def triton_chosen(monkeypatch):
    monkeypatch.setenv(backends.TRITON_VARIABLE, "1")
    if INTERPRETED:
        monkeypatch.setattr(backends, "objection_to_triton", lambda device: "")
    for operator in backends.TRITON_KERNELS:
        monkeypatch.setitem(backends.TRITON_KERNELS, operator, DEVICE.type)
        assert backends.backend_for(operator, DEVICE) == "triton"


@pytest.fixture
def matches_reference(assert_same):
    def check(call, *leaves, **tolerances):
        def ours(*leaves):
            return call(*(leaf.to(DEVICE) for leaf in leaves)).cpu()

        # Unless they are given, the tolerances allow for sums in another order.
        tolerances = tolerances or {"atol": 1e-4, "rtol": 1e-4}
        assert_same(ours, ops.reference_only()(call), *leaves, **tolerances)

    return check


def maps(channels, sizes=((13, 15), (7, 8), (1, 2))):
    return [torch.randn(2, *size, channels).permute(0, 3, 1, 2) for size in sizes]


def aligner(rois, bins, ratio, aligned=True):
    levels = torch.arange(len(rois)) % len(SCALES)

    def call(*maps):
        where = rois.float().to(maps[0].device), levels.to(maps[0].device)
        return ops.pyramid_roi_align(maps, *where, bins, SCALES, ratio, aligned)

    return call


def deformer(rois, bins, **options):
    return lambda x, offset=None: ops.deform_roi_pool(
        x, rois.float().to(x.device), offset, bins, 0.25, **options
    )


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2])
def test_align(matches_reference, random_rois, ratio, aligned):
    rois = random_rois(24, 2, 60)
    rois[::2] = rois[::2].round()  # samples on cells and on the map's very edge
    rois[0, 1:] = torch.tensor([30, 30, 20, 40])  # inside out
    matches_reference(aligner(rois, (3, 4), ratio, aligned), *maps(3))


def test_align_with_planar_maps_and_more_channels_than_a_tile(matches_reference, random_rois):
    planar = [level.contiguous() for level in maps(130)]
    matches_reference(aligner(random_rois(3, 2, 40), 2, 1), *planar)


def test_align_skips_to_the_part_of_a_vast_box_that_is_on_the_map(matches_reference):
    box = torch.tensor([[0, -700.3, -300.7, 400, 200]])
    x = torch.randn(1, 1, 1, 1)
    matches_reference(lambda x: 1e4 * ops.roi_align(x, box.to(x.device), 2), x)


@pytest.mark.parametrize(
    ("channels", "offsets", "options"),
    [
        (3, (2, 3, 3), {}),
        (36, (4, 2, 2), {"group_size": 3, "samples_per_bin": 2, "offset_scale": 0.3}),
    ],
    ids=["plain", "position-sensitive"],
)
def test_deformable(matches_reference, random_rois, channels, offsets, options):
    offset = torch.randn(14, *offsets)
    offset[::3] = 0  # samples on cells, where the slope is zero
    matches_reference(deformer(random_rois(14, 2, 56), 3, **options), maps(channels)[0], offset)


def test_offset_gradients_add_up_over_tiles_of_channels(matches_reference, random_rois):
    call = deformer(random_rois(2, 2, 30), 2, samples_per_bin=1)
    matches_reference(call, maps(130)[0], torch.randn(2, 2, 2, 2))


def test_deformable_with_a_gradient_for_only_one_input(matches_reference, random_rois):
    call, x = deformer(random_rois(5, 2, 56), 2, samples_per_bin=2), maps(2)[0]
    matches_reference(call, x)
    matches_reference(lambda offset: call(x.to(offset.device), offset), torch.randn(5, 2, 2, 2))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_half_maps_keep_float32_boxes(matches_reference, dtype):
    box = torch.tensor([[0, 4001.3, 0, 4026.1, 5]])
    x = torch.randn(1, 16, 2, 1100).to(dtype)
    rounding = {"atol": 1e-3, "rtol": 2 * torch.finfo(dtype).eps}
    matches_reference(lambda x: ops.roi_align(x, box.to(x.device), 2, 0.25, 1), x, **rounding)
    call = deformer(box, 2, samples_per_bin=1)
    matches_reference(call, x, torch.randn(1, 2, 2, 2), **rounding)


@pytest.mark.parametrize("count", [0, 4])
def test_no_boxes_and_unusable_ones_give_zeros_and_no_gradient(count):
    rois = [[2, 1, 1, 9, 9], [0, torch.nan, 1, 9, 9], [1, 1, 1, 1e30, 9], [0, 900, 900, 909, 909]]
    rois = torch.tensor(rois)[:count]
    levels = [level.to(DEVICE).requires_grad_() for level in maps(2)]
    outs = aligner(rois, 2, -1, False)(*levels), deformer(rois, 2, samples_per_bin=1)(levels[0])
    assert [out.shape for out in outs] == [(count, 2, 2, 2)] * 2
    sum(outs).sum().backward()
    assert not any(part.any() for part in (*outs, *(level.grad for level in levels)))


def test_a_bin_with_an_unusable_offset_reads_zero(matches_reference):
    offset = torch.tensor([0.3, torch.nan, torch.inf, -1e30] * 2).view(1, 2, 2, 2)
    call = deformer(torch.tensor([[0, 5, 5, 30, 30]]), 2, samples_per_bin=1)
    matches_reference(call, maps(2)[0], offset)


@on_a_gpu
@pytest.mark.parametrize("operator", backends.TRITON_KERNELS)
def test_doctors_trial(operator):
    assert agreement(trials()[operator], DEVICE) == (True, True)


@on_a_gpu
@pytest.mark.parametrize("operator", backends.TRITON_KERNELS)
def test_offsets_beyond_32_bits(operator):
    if torch.cuda.mem_get_info()[0] < 32e9:
        pytest.skip("takes 18 GB, and must leave some to others")
    x = torch.ones(33, 512, 512, 256, dtype=torch.float16, device=DEVICE).permute(0, 3, 1, 2)
    x[-1] = 2
    box = torch.tensor([[32.0, 100, 100, 200, 200]], device=DEVICE)
    no_offset = [None] * (operator == "deform_roi_pool")
    out = getattr(ops, operator)(x.requires_grad_(), box, *no_offset, 2)
    (grad,) = torch.autograd.grad(out.sum(), x)
    assert out.eq(2).all()
    assert grad[-1].float().sum().item() == pytest.approx(out.numel(), rel=1e-2)


@pytest.mark.parametrize(
    ("count", "limit", "group_count"),
    [(1, 4, 1), (300, 300, 1), (400, 150, 3), pytest.param(10_000, 2_000, 5, marks=on_a_gpu)],
)
def test_suppression_of_a_batch_is_torchvisions(count, limit, group_count):
    corners = torch.rand(2, count, 2) * 4 * count**0.5
    boxes = torch.cat([corners, corners + 10 + 20 * torch.rand(2, count, 2)], 2)
    boxes[:, 5::50] = 0
    scores, groups = torch.randn(2, count), torch.randint(group_count, (2, count))
    given = (each.to(DEVICE) for each in (boxes, scores, groups))
    for n, kept in enumerate(ops.best_boxes_of_batch(*given, 0.4, limit).tolist()):
        image = boxes[n].double(), scores[n].double(), groups[n]
        expected = torchvision.ops.batched_nms(*image, 0.4)[:limit].tolist()
        assert kept == expected + [-1] * (limit - len(expected))


@pytest.mark.parametrize(("count", "side"), [(3, 128), pytest.param(300, 1024, marks=on_a_gpu)])
def test_matching_in_a_kernel_is_the_hosts(count, side):
    sizes = {"anchor_sizes": [[40], [64]], "anchor_ratios": [0.5, 2]}
    config = RPNConfig(**sizes, training_proposals=1, proposals=1)

    def anchors_on(device):
        maps = [torch.zeros(1, 1, side // s, side // s + 1, device=device) for s in (4, 8)]
        return Anchors(config, maps, [4, 8])

    corners = torch.rand(2, count, 2) * side
    objects = torch.cat([corners, corners + 2 + 80 * torch.rand(2, count, 2)], 2).round()
    objects[0, 0], objects[1, -1] = torch.tensor([20, 30, 70, 60]), 0
    found = matcher.match(anchors_on(DEVICE), objects.to(DEVICE))
    with ops.reference_only():
        expected = matcher.match(anchors_on("cpu"), objects)
    assert (expected.overlap > matcher.FOREGROUND_IOU).any()
    torch.testing.assert_close(found.overlap.cpu(), expected.overlap)
    assert torch.equal(found.is_best.cpu(), expected.is_best)
    assert torch.equal(found.objects.cpu(), expected.objects * (expected.overlap > 0))
