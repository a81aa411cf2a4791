import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import box_iou

from maskwright.families.rcnn.config import RPNConfig
from maskwright.families.rcnn.proposals.anchors import Anchors
from maskwright.families.rcnn.proposals.matcher import BACKGROUND_IOU, match
from maskwright.families.rcnn.proposals.rpn import RegionProposalNetwork
from maskwright.families.rcnn.sampling import Draws, balanced_sample
from maskwright.models import boxes
from maskwright.models.batch import Batch, GroundTruth

SHAPE = RPNConfig(
    anchor_sizes=[[12, 17], [30, 41], [70, 99]],
    anchor_ratios=[0.4, 1, 2],
    training_proposals=50,
    proposals=50,
)
STRIDES = [4, 8, 16]


def pyramid(channels=1, images=1):
    torch.manual_seed(0)
    return [torch.randn(images, channels, 96 // s, 160 // s, requires_grad=True) for s in STRIDES]


def random_boxes(seed, count):
    draws = torch.rand(count, 4, generator=torch.Generator().manual_seed(seed))
    corners = draws[:, :2] * torch.tensor([150, 90])
    return boxes.clip(torch.cat([corners, corners + 2 + 120 * draws[:, 2:] ** 3], 1), (160, 96))


def one_image(objects, hard, regions):
    objects, hard, regions = (torch.as_tensor(b).float()[None] for b in (objects, hard, regions))
    truth = GroundTruth(objects, torch.zeros(objects.shape[:2]).long(), None, None, hard, regions)
    return Batch(torch.zeros(1, 3, 96, 160), [(160, 96)], [0], None, truth, truth)


ANCHORS = Anchors(SHAPE, pyramid(), STRIDES)
EVERY_ANCHOR = ANCHORS.boxes(torch.arange(ANCHORS.count))


@given(st.integers(0, 999), st.sampled_from([1, 7, 300]))
def test_matching_nearby_anchors_finds_what_matching_all_would(seed, count):
    by_image = [random_boxes(seed, 2), random_boxes(seed + 1, count)]
    padded = torch.nn.utils.rnn.pad_sequence([*by_image, torch.zeros(0, 4)], batch_first=True)
    found = match(ANCHORS, padded)
    for objects, overlap, matched, is_best in zip(by_image, *found, strict=False):
        table = box_iou(EVERY_ANCHOR, objects)
        near = table.amax(1) > BACKGROUND_IOU + 1e-4
        assert_close(overlap[near], table.amax(1)[near])
        assert (overlap[~near] < BACKGROUND_IOU + 2e-4).all()
        assert_close(table[torch.arange(len(table)), matched][near], overlap[near])
        assert_close(table[is_best].amax(0), table.amax(0))
    assert not any(column[-1].any() for column in found)


def test_cover_is_the_summed_share_of_each_anchor():
    regions = random_boxes(1, 10).view(2, 5, 4)
    assert_close(ANCHORS.cover(regions), boxes.cover(EVERY_ANCHOR.expand(2, -1, -1), regions))
    twice = torch.tensor([[[0.0, 0, 5, 10]] * 2])
    assert boxes.cover(torch.tensor([[[0.0, 0, 20, 10]]]), twice).item() == 0.5


def test_the_head_on_patches_is_the_head_on_whole_maps():
    maps, rpn = pyramid(8, 2), RegionProposalNetwork(SHAPE, 8, STRIDES)
    numbers = torch.stack([torch.randperm(ANCHORS.count)[:900] for _ in range(2)])
    hidden = [rpn.hidden(level).relu() for level in maps]
    dense = [
        torch.cat([layer(h).permute(0, 2, 3, 1).reshape(2, -1, n) for h in hidden], 1)
        for layer, n in ((rpn.scores, 1), (rpn.deltas, 4))
    ]
    expected = torch.cat(dense, 2).take_along_dim(numbers[..., None], 1)
    scores, deltas = rpn._at_anchors(maps, ANCHORS, numbers)
    found = torch.cat([scores[..., None], deltas], 2)
    assert_close(found, expected)
    inputs, upstream = [*maps, *rpn.parameters()], torch.randn_like(found)
    gradients = (torch.autograd.grad(output, inputs, upstream) for output in (found, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_crowds_and_hard_boxes_are_neither_foreground_nor_background():
    crowd, hard = torch.tensor([[0.0, 0, 70, 96]]), torch.tensor([[120.0, 50, 150, 80]])
    scene = one_image([[90, 10, 110, 30]], hard, crowd)
    numbers, real, foreground, _ = RegionProposalNetwork(SHAPE, 1, STRIDES)._sample(
        ANCHORS, scene, Draws(scene)
    )
    sampled = EVERY_ANCHOR[numbers[real]]
    assert (len(sampled), bool(foreground.any())) == (256, True)
    assert boxes.cover(sampled[None], crowd[None]).max() <= 0.5 + 1e-5
    assert box_iou(sampled, hard).max() < BACKGROUND_IOU


@pytest.mark.parametrize(
    ("foregrounds", "backgrounds", "expected"),
    [(50, 50, (4, 12)), (1, 50, (1, 15)), (9, 3, (4, 3))],
)
def test_a_sample_has_at_most_its_share_of_foreground(foregrounds, backgrounds, expected):
    places, keys = torch.arange(120), torch.rand(1, 120, generator=torch.Generator())
    foreground, background = places < foregrounds, places >= 120 - backgrounds
    picks, real = balanced_sample(foreground[None], background[None], keys, 16, 0.25)
    picks = picks[real]
    assert (foreground[picks].sum(), background[picks].sum(), len(picks)) == (
        *expected,
        sum(expected),
    )


@given(st.integers(0, 999))
def test_decoding_undoes_encoding(seed):
    targets, references, weights = random_boxes(seed, 9), random_boxes(seed + 1, 9), (10, 10, 5, 5)
    deltas = boxes.encode(targets, references, weights)
    assert_close(boxes.decode(deltas, references, weights), targets, atol=1e-3, rtol=0)


def test_a_crowded_image_makes_no_array_of_objects_by_anchors_or_pixels():
    from torch.utils._python_dispatch import TorchDispatchMode

    from maskwright.models.registry import build_network

    class Largest(TorchDispatchMode):
        values = 0

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            self.values = max(self.values, result.numel() if torch.is_tensor(result) else 0)
            return result

    data = tiny.dataset(1, size=(512, 512), count=1000, side=(8, 12))
    plan = tiny.plan_for(
        data, **tiny.QUICK | {"image_size": 512, "batch_size": 1, "augment": "none"}
    )
    network, batch = build_network(plan.card.architecture, 2), tiny.batch_for(data, plan)
    with Largest() as largest:
        network.losses(batch)
    anchors = 3 * 128 * 128
    assert largest.values < 1000 * anchors / 10
