import pytest
import torch
import torchvision.ops as peer

from maskwright import ops


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.5, 0.7, 1.0])
def test_matches_torchvision_on_tied_scores_and_overlaps(backend, random_rois, threshold, dtype):
    boxes, scores = random_rois(700, 1, 20, dtype)[:, 1:].round(), torch.randn(700).mul(9).round()
    scores = scores.to(dtype)
    assert torch.equal(ops.nms(boxes, scores, threshold), peer.nms(boxes, scores, threshold))


@pytest.mark.parametrize("names", [[0, 1, 4], [-5, 3, 1000]])
def test_groups_and_limits(backend, random_rois, names):
    boxes, scores = random_rois(900, 1, 100)[:, 1:], torch.randn(900).double()
    groups = torch.tensor(names)[torch.randint(3, (900,))]
    members = [(groups == name).nonzero()[:, 0] for name in names]
    kept = torch.cat([group[peer.nms(boxes[group], scores[group], 0.4)] for group in members])
    expected = kept[scores[kept].argsort(descending=True)]
    assert torch.equal(ops.batched_nms(boxes, scores, groups, 0.4), expected)
    for limit in (0, 1, 64, 65, 300, 10_000):
        assert torch.equal(ops.best_boxes(boxes, scores, groups, 0.4, limit), expected[:limit])


def test_a_suppressed_box_suppresses_nothing(backend):
    chain = torch.tensor([0.0, 0, 10, 10]) + torch.arange(300.0)[:, None] * torch.tensor(
        [2, 0, 2, 0]
    )
    assert ops.nms(chain, -torch.arange(300.0), 0.5).tolist() == list(range(0, 300, 2))


def test_non_finite_boxes_overlap_nothing_and_nan_scores_come_first(backend):
    boxes = torch.tensor([0.0, 0, 4, 4]).repeat(6, 1)
    boxes[0, 0], boxes[1, 3], boxes[2, 1] = torch.nan, torch.inf, -torch.inf
    scores = torch.tensor([-torch.inf, 0.0, torch.inf, 5, -torch.nan, 4])
    assert ops.batched_nms(boxes, scores, torch.arange(6) // 5, 0.5).tolist() == [4, 2, 5, 1, 0]


def test_no_boxes(backend):
    kept = ops.nms(torch.zeros(0, 4), torch.zeros(0), 0.5)
    assert (kept.shape, kept.dtype) == ((0,), torch.int64)


def test_lengths_must_agree():
    with pytest.raises(ValueError, match="N scores"):
        ops.nms(torch.zeros(3, 4), torch.zeros(4), 0.5)
