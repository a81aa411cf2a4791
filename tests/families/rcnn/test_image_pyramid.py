"""Multi-scale testing, and the mask head that draws its own boxes."""

from dataclasses import replace

import pytest
import tiny
import torch
from torchvision.ops import masks_to_boxes

from maskwright.families.rcnn import image_pyramid
from maskwright.families.rcnn.config import ImagePyramidConfig
from maskwright.families.rcnn.image_pyramid import Level, averaged, level_weights
from maskwright.models.architecture import Dinov2Config
from maskwright.models.batch import Batch
from maskwright.models.network import Detections
from maskwright.models.registry import build_network

ARCHITECTURE = tiny.plan_for(tiny.dataset(), **tiny.QUICK, detections=20).card.architecture
IMAGE = torch.randn(1, 3, 128, 128, generator=torch.Generator().manual_seed(0))


def network_with(pyramid, **parts):
    box_head = replace(ARCHITECTURE.box_head, limits_grow=False)
    network = build_network(
        replace(ARCHITECTURE, box_head=box_head, image_pyramid=pyramid, **parts), 2
    )
    head = network.roi_heads.head
    with torch.no_grad():  # so that scores aren't tied, and boxes move
        head.scores.weight *= 30
        head.deltas.weight *= 100
        network.mask_head.logits.weight *= 100
    return network.eval()


@torch.no_grad()
def found_in(network, image):
    return network.predict(Batch(image, [(128, 128)]), 0.05)[0]


def test_a_pyramid_of_one_level_finds_what_the_plain_detector_does():
    plain, single = (found_in(network_with(p), IMAGE) for p in (None, ImagePyramidConfig(levels=1)))
    assert len(plain.boxes) == 20
    for column in ("boxes", "scores", "labels", "masks"):
        torch.testing.assert_close(getattr(single, column), getattr(plain, column))


@pytest.mark.parametrize(
    ("levels", "parts"),
    [
        (1, {}),
        (2, {}),
        (2, {"flipped_classes": [1, 0], "dinov2": Dinov2Config(width=64, taps=[1], patches=2)}),
    ],
)
def test_with_the_mirror_image_a_mirrored_scene_gives_mirrored_objects(levels, parts):
    network = network_with(ImagePyramidConfig(levels=levels, hflip=True), **parts)
    found, other = found_in(network, IMAGE), found_in(network, IMAGE.flip(3))
    assert other.labels.tolist() == (1 - found.labels if parts else found.labels).tolist()
    x0, y0, x1, y1 = other.boxes.unbind(1)
    assert len(found.boxes) == 20
    torch.testing.assert_close(other.scores, found.scores, atol=1e-4, rtol=0)
    back = torch.stack([128 - x1, y0, 128 - x0, y1], 1)
    assert ((back - found.boxes).abs().amax(1) < 0.01).sum() >= 18
    assert (other.masks.flip(2) - found.masks).abs().median() < 1e-3


def test_each_level_answers_for_the_objects_that_it_sees_at_a_good_size():
    levels = [Level(IMAGE, [], shrink) for shrink in (1, 2, 4)]
    sides = torch.tensor([4.0, 56, 112, 224, 3000])
    found = torch.stack([0 * sides, 0 * sides, sides, sides], 1)
    weights = level_weights(levels, found)
    assert weights.argmax(0).tolist() == [0, 0, 1, 2, 2]
    assert weights[:, 0].tolist() == [1, 0, 0]
    mean = averaged(levels, found, lambda level, rows: sides[rows] * level.shrink)
    torch.testing.assert_close(mean, sides * (torch.tensor([1.0, 2, 4]) @ weights))


def test_a_box_is_drawn_around_its_mask_even_where_that_lies_outside_the_first_box():
    head = network_with(None).mask_head
    first = torch.tensor([[20.0, 20, 68, 68], [5, 5, 30, 30]])
    assert head.mask_boxes(first)[0].tolist() == [14, 14, 74, 74]
    ys, xs = torch.meshgrid(*[torch.linspace(14, 74, 113)[1::2]] * 2, indexing="ij")
    ellipse = (((xs - 46) / 26) ** 2 + ((ys - 40) / 12) ** 2 < 1).float()
    masks, bounds = torch.stack([ellipse, 0 * ellipse]), torch.tensor([[0.0, 0, 128, 128]])
    found = head.attached(Detections(first, torch.ones(2), torch.zeros(2), None), masks, bounds)
    torch.testing.assert_close(found.boxes[0], torch.tensor([20.0, 28, 72, 52]), atol=1.1, rtol=0)
    assert found.boxes[1].tolist() == first[1].tolist()
    assert (masks_to_boxes(found.masks[:1] > 0.5) - torch.tensor([0, 0, 55, 55])).abs().max() <= 1
    area = (found.masks[0] > 0.5).float().mean() * (found.boxes[0, 2:] - found.boxes[0, :2]).prod()
    assert area == pytest.approx(torch.pi * 26 * 12, rel=0.02)


def test_the_mirror_image_in_one_batch_as_on_a_gpu_gives_the_same_objects(monkeypatch):
    parts = {"flipped_classes": [1, 0], "dinov2": Dinov2Config(width=64, taps=[1], patches=2)}
    network, batches = network_with(ImagePyramidConfig(levels=2, hflip=True), **parts), []
    network.backbone.register_forward_pre_hook(lambda _, given: batches.append(len(given[0])))
    apart = found_in(network, IMAGE)
    monkeypatch.setattr(image_pyramid, "_is_launch_bound", lambda _: True)
    together = found_in(network, IMAGE)
    assert batches == [1, 1, 1, 1, 2, 2]
    for column in ("boxes", "scores", "labels", "masks"):
        torch.testing.assert_close(
            getattr(together, column), getattr(apart, column), atol=1e-3, rtol=0
        )
