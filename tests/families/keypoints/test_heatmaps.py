"""Decoding heatmaps, and the top-down network's geometry around an ideal head."""

from dataclasses import replace

import numpy as np
import posed
import pytest
import tiny
import torch
from torch.testing import assert_close
from torchvision.models.detection.roi_heads import heatmaps_to_keypoints

from maskwright.families.keypoints.filtering import borrowed_poses, repeated_poses, supported_scores
from maskwright.families.keypoints.top_down_head import TopDownHead
from maskwright.families.rcnn.heads import heatmaps
from maskwright.inference.tiling.join_objects import join_objects
from maskwright.inference.tiling.tiles import cut_into_tiles
from maskwright.models.network import Detections


def test_a_peak_is_placed_to_a_fiftieth_of_a_cell_whatever_its_rival():
    places = 0.1 + 0.3 * torch.rand(5, 7, 2, generator=torch.Generator().manual_seed(0))
    maps = 0.7 * heatmaps.gaussians(places, 32, 48, 1) + 0.3 * heatmaps.gaussians(
        1 - places, 32, 48, 1
    )
    likely = heatmaps.probabilities((maps + 1e-12).log())
    found = heatmaps.modes(likely)
    assert ((found - places) * torch.tensor([48, 32])).abs().max() < 0.02
    assert_close(heatmaps.mass_near(likely, found), torch.full((5, 7), 0.7), atol=0.02, rtol=0)


def test_bicubic_peaks_are_those_of_torchvisions_resized_heatmaps():
    noise = torch.randn(5, 6, 28, 28, generator=torch.Generator().manual_seed(0))
    logits = torch.nn.functional.interpolate(noise, scale_factor=2, mode="bilinear")
    logits[0, 0, 0, 55] = 9  # in a corner, where the border is repeated
    sides = torch.tensor([[56, 56], [40.2, 91.7], [300.5, 120], [700, 513.3], [75, 61]])
    theirs = heatmaps_to_keypoints(logits, torch.cat([0 * sides, sides], 1))[0][..., :2]
    ours = heatmaps.bicubic_peaks(logits, sides.ceil()) * sides[:, None]
    assert_close(ours, theirs, atol=1e-2, rtol=0)


@pytest.mark.parametrize("mirrors", [False, True])
def test_an_ideal_head_finds_the_painted_dots(mirrors):
    """It names the paws by their sides, as a head does that was trained on mirror images."""
    data = posed.dataset(degrees=0, cells=(3, 2))
    plan = tiny.plan_for(data, backbone="test_resnet", backbone_weights="none")
    config = replace(
        plan.card.architecture.top_down, flipped=[0, 2, 1] * mirrors, crop_size=[64, 96]
    )

    class Ideal(TopDownHead):
        def forward(self, pixels, extents):
            nose, paws = pixels[:, 0], pixels[:, 1:].sum(1)
            is_left = torch.arange(64) < 32
            dots = torch.stack([nose, paws * is_left, paws * ~is_left], 1)
            logits = (torch.nn.functional.avg_pool2d(dots, 4) + 1e-6).log()
            return logits, torch.full((len(pixels), 3), 9.0)

    truth = data[0].instances
    image = torch.from_numpy(data[0].read_image()).permute(2, 0, 1)[None].float()
    found = Detections(torch.from_numpy(truth.boxes), torch.ones(2), torch.zeros(2), None)
    points = Ideal(config, None).predict(image, found).keypoints.numpy()
    assert abs(points - truth.keypoints)[..., :2].max() < 0.2 and points[..., 2].min() > 0.8


def detections(boxes, points, scores):
    labels = torch.zeros(len(boxes), dtype=torch.long)
    boxes, points = (torch.tensor(column, dtype=torch.float32) for column in (boxes, points))
    return Detections(boxes, torch.tensor(scores), labels, None, keypoints=points)


def test_half_of_an_object_repeats_it_but_one_that_crosses_it_does_not():
    whole, half = [[10, 10, 0.9], [90, 90, 0.9]], [[11, 10, 0.9], [40, 45, 0.02]]
    crossing = [[90, 10, 0.9], [10, 90, 0.9]]
    boxes = [[0, 0, 100, 100], [0, 0, 50, 50], [0, 0, 100, 100]]
    found = detections(boxes, [whole, half, crossing], [0.9, 0.8, 0.7])
    assert repeated_poses(found).tolist() == [False, True, False]


def test_an_object_across_a_seam_has_each_point_from_the_tile_that_saw_it():
    left, right = cut_into_tiles((400, 100), (200, 50), 99, 30)[:2]
    start = right.window[0] / 2
    pieces = [
        (left, detections([[10, 10, left.size[0], 40]], [[[12, 20, 0.9], [70, 9, 0.1]]], [0.9])),
        (right, detections([[0, 10, 50, 40]], [[[1, 30, 0.2], [48, 25, 0.8]]], [0.8])),
    ]
    found = join_objects(pieces, (400, 100))
    assert np.allclose(found.keypoints, [[[24, 40, 0.9], [2 * (start + 48), 50, 0.8]]])
    nothing = join_objects([(left, pieces[0][1].where(torch.tensor([False])))], (400, 100))
    assert nothing.keypoints.shape == (0, 2, 3)


def test_one_sure_point_keeps_an_objects_score_and_none_makes_it_faint():
    hidden, blank = [[10, 10, 0.7], [90, 90, 0.01]], [[10, 10, 0.35], [90, 90, 0.2]]
    found = detections([[0, 0, 100, 100]] * 2, [hidden, blank], [0.8, 1.0])
    assert supported_scores(found).tolist() == pytest.approx([0.8, 0.1])


@pytest.mark.parametrize(
    ("box", "points", "is_borrowed"),
    [
        ([85, 0, 200, 100], [[95, 11, 0.9], [96, 9, 0.8], [90, 12, 0.6]], True),
        # Its tail shows beyond the other animal, so it is one that lies under it.
        ([85, 0, 200, 100], [[95, 11, 0.9], [96, 9, 0.8], [180, 50, 0.7]], False),
        # All that shows of it is in the other's box, but is none of the other's parts.
        ([85, 0, 200, 100], [[92, 70, 0.9], [96, 80, 0.8], [180, 50, 0.1]], False),
        # Head to tail with the other one.
        ([0, 0, 100, 100], [[95, 12, 0.9], [50, 52, 0.9], [5, 92, 0.8]], False),
    ],
)
def test_a_box_beside_an_object_cannot_borrow_its_parts(box, points, is_borrowed):
    animal = [[5, 90, 0.99], [50, 50, 0.99], [95, 10, 0.99]]
    for scores in ([0.9, 0.99], [0.99, 0.9]):
        found = detections([[0, 0, 100, 100], box], [animal, points], scores)
        assert borrowed_poses(found).tolist() == [False, is_borrowed]
