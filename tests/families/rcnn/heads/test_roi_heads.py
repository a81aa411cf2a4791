import math
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from maskwright.core.labels.instances import Instances
from maskwright.families.rcnn.heads.roi_heads import RoIHeads
from maskwright.families.rcnn.heads.soft_nms import soft_nms
from maskwright.families.rcnn.sampling import Draws
from maskwright.models import boxes
from maskwright.models.batch import Batch, View
from maskwright.ops.exporting import as_exported

OBJECT = [40.0, 40, 80, 100]


@pytest.fixture(scope="module")
def heads_with():
    """RoI heads for one class, whose box head is a function of the regions' (K, 4) boxes."""
    config = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card.architecture.box_head

    def make(head=None, **changes):
        heads = RoIHeads(replace(config, score_by_overlap=False, **changes), 8, [4], 1)
        if head:
            heads.head.forward = lambda maps, rois: head(rois[:, 1:])
        return heads

    return make


def sampled(heads, proposals, seed=0):
    """The regions that are trained on, and which are foreground, on an image of the one object."""
    view = View(np.zeros((128, 128, 3), np.float32), Instances([OBJECT]), seed=seed)
    batch = Batch.of([view], tiny.CPU)
    proposals = torch.tensor(proposals).view(1, -1, 4)
    regions = heads.select_training_samples([], proposals, batch, Draws(batch))
    return regions.boxes[regions.counted], regions.foreground[regions.counted]


def logits_of(scores):
    return torch.stack([1 - scores, scores], 1).log()


@pytest.mark.parametrize(("refines", "x0", "score"), [(False, 20, 0.2), (True, 30, 0.4)])
def test_iterative_refinement_moves_a_box_twice_and_averages_its_scores(
    heads_with, refines, x0, score
):
    def head(regions):  # moves a box half its width to the right, and is surer of it there
        deltas = torch.tensor([5.0, 0, 0, 0]).expand(len(regions), 1, 4)
        return logits_of(torch.where(regions[:, 0] < 15, 0.2, 0.6)), deltas

    heads, bounds = heads_with(head, iterative_refinement=refines), torch.tensor([[0.0, 0, 99, 99]])
    found, _ = heads.candidates([], torch.tensor([[10.0, 0, 30, 10]]), bounds, 0.0)
    assert_close(found.boxes, torch.tensor([[x0, 0, x0 + 20, 10.0]]))
    assert_close(found.scores, torch.tensor([score]))


@pytest.mark.parametrize(("is_balanced", "share"), [(False, 1 / 40), (True, 0.45)])
def test_a_lone_object_gets_its_classes_share_of_the_regions(heads_with, is_balanced, share):
    corners = 20.0 * np.indices((5, 8)).reshape(2, -1).T
    objects = Instances(np.c_[corners, corners + 16], [1] + [0] * 39)
    changes = {"jittered_copies": 40, "regions_sampled": 16, "class_balanced": is_balanced}
    heads = RoIHeads(replace(heads_with().config, **changes), 8, [4], 2)
    views = [View(np.zeros((160, 128, 3), np.float32), objects, seed=seed) for seed in range(60)]
    batch = Batch.of(views, tiny.CPU)
    regions = heads.select_training_samples([], torch.zeros(60, 1, 4), batch, Draws(batch))
    assert regions.labels[regions.foreground].float().mean() == pytest.approx(share, abs=0.07)


def test_jittered_copies_scatter_around_the_object_which_is_kept_as_it_is(heads_with):
    heads = heads_with(jittered_copies=400, regions_sampled=2000)
    regions, foreground = sampled(heads, [])
    deltas = boxes.encode(regions, torch.tensor([OBJECT]))
    assert len(regions) == 401 and (deltas.abs().amax(1) < 1e-5).sum() == 1
    assert_close(deltas.mean(0), torch.zeros(4), atol=0.02, rtol=0)
    assert_close(deltas.std(0), torch.full([4], 0.12), atol=0.02, rtol=0)
    assert torch.equal(foreground, boxes.iou(regions, torch.tensor(OBJECT)) >= 0.5)
    assert torch.equal(sampled(heads, [])[0], regions)
    assert not torch.equal(sampled(heads, [], seed=1)[0], regions)
    assert sampled(heads_with(jittered_copies=0), [])[0].tolist() == [OBJECT]


def test_ohem_takes_the_regions_with_the_highest_loss_and_no_near_duplicate(heads_with):
    def head(regions):  # right about the object, and the more wrong about a region the lower it is
        scores = torch.where(regions[:, 0] == OBJECT[0], 0.99, regions[:, 1] / 128 + 0.01)
        return logits_of(scores), torch.zeros(len(regions), 1, 4)

    heads = heads_with(head, ohem=True, jittered_copies=0, regions_sampled=3)
    regions, _ = sampled(heads, [[0.0, y, 20, y + 20] for y in (0, 25, 50, 75, 99, 100)])
    assert regions[:, 1].tolist() == [100, 75, 50]


def test_a_score_fades_only_under_a_better_box_of_its_class():
    found = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 6], [0, 0, 10, 7], [0, 8, 10, 18]])
    scores, labels = torch.tensor([0.9, 0.8, 0.7, 0.6]), torch.tensor([0, 0, 1, 0])
    expected = torch.tensor([0.9, 0.8 * math.exp(-(0.3**2) / 0.1), 0.7, 0.6])
    assert_close(soft_nms(found, scores, labels), expected)
    assert soft_nms(found[:0], scores[:0], labels[:0]).shape == (0,)


@pytest.mark.parametrize(("classes", "longest"), [(1, 40), (5, 40), (3, 400)])
def test_soft_nms_of_a_crowd_is_that_of_all_its_pairs(classes, longest):
    torch.manual_seed(0)
    corners = 400 * torch.rand(1500, 2)
    found = torch.cat([corners, corners + longest * torch.rand(1500, 2)], 1).round()
    scores, labels = torch.rand(1500).round(decimals=2), torch.randint(classes, (1500,))
    with as_exported():
        expected = soft_nms(found, scores, labels)
    assert (expected < scores).sum() > 50
    assert_close(soft_nms(found, scores, labels), expected, rtol=1e-6, atol=0)
