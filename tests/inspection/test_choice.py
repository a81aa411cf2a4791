"""The plan chooses an anomaly model for parts and surfaces, and a detector for rare objects."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from inspection import parts
from torch.nn import functional as F

import maskwright
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset
from maskwright.models.hub import DownloadError
from maskwright.planning.plan import Hardware
from maskwright.planning.statistics import likeness
from maskwright.training.run.measuring import measured_plan
from maskwright.training.run.split import new_split


def by_colour(images):
    """Stands in for DINOv2: patches are alike if their mean colours are near."""
    waves = 12 * torch.randn(64, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    phases = F.conv2d(F.avg_pool2d(images, 14), waves)
    return torch.cat([phases.sin(), phases.cos()], 1)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(likeness, "published_encoder", lambda: by_colour)


def surface(seed):
    """In grey, at a size and an exposure of its own."""
    image = parts.part(seed, size=(60 + 9 * seed, 150 - 5 * seed)).image[..., :1]
    return (image * (0.4 + seed % 5 / 5)).astype(np.uint8)


def scene(seed):
    blocks = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    return blocks.repeat(32, 0).repeat(32, 1)


def fixed_view(seed):
    return scene(0) // 2 + np.random.default_rng(seed).integers(0, 9, (96, 96, 3), np.uint8)


def bare(seed):
    return np.random.default_rng(seed).integers(198, 203, (96, 96, 1), np.uint8)


LONG, COMPACT = [5, 5, 50, 12], [5, 5, 25, 23]


def data(draw, box, name="object", empty=9):
    objects = [maskwright.Instances([box], [0])] * 4 + [maskwright.Instances()] * empty
    samples = [maskwright.Sample(draw(seed), each) for seed, each in enumerate(objects)]
    return Dataset.from_samples(samples, classes=[name])


def chosen(dataset, **options):
    """The plan's line on the model."""
    split = new_split(dataset, TrainOptions(augment="none", steps=1, **options), None)
    return measured_plan(split, Hardware(False, 1), split.options, None)[1][0]


@pytest.mark.parametrize(
    ("draw", "box", "name", "options", "model", "why"),
    [
        (surface, LONG, "object", {}, "anomaly", "streaks on a surface"),
        (surface, COMPACT, "Small_Pits", {}, "anomaly", "`Small_Pits` names a defect"),
        (fixed_view, COMPACT, "dent", {}, "anomaly", "`dent` names a defect"),
        (surface, COMPACT, "object", {"max_miss_rate": 0.4}, "anomaly", "--max-miss-rate"),
        (scene, COMPACT, "object", {"false_alarm_rate": 0.3}, "anomaly", "--false-alarm-rate"),
        (surface, COMPACT, "rodent", {}, "faster-rcnn", "compact"),
        (scene, LONG, "crack", {}, "faster-rcnn", "differ too much"),
        (fixed_view, LONG, "snake", {}, "faster-rcnn", "no surface"),
        (bare, LONG, "worm", {}, "faster-rcnn", "no surface"),
        (surface, [5, 5, 7, 7], "pit", {}, "faster-rcnn", "small"),
        (surface, LONG, "crack", {"backbone": "resnet18"}, "faster-rcnn", "the labels are boxes"),
    ],
)
def test_it_takes_images_that_are_alike_and_a_sign_of_inspection(
    draw, box, name, options, model, why
):
    line = chosen(data(draw, box, name), **options)
    assert line.split()[1] == model and why in line


def test_it_takes_enough_empty_images_and_the_weights(monkeypatch, caplog):
    def unreachable():
        raise DownloadError("No network.")

    assert "faster-rcnn" in chosen(data(surface, LONG, empty=4))
    monkeypatch.setattr(likeness, "published_encoder", unreachable)
    assert "faster-rcnn" in chosen(data(surface, LONG)) and "in place of" in caplog.text


def test_a_detector_is_split_as_if_there_were_no_anomaly_model():
    dataset = data(scene, LONG, empty=26)
    splits = [new_split(dataset, TrainOptions(model=m), None) for m in (None, "faster-rcnn")]
    assert splits[0].training.names.tolist() == splits[1].training.names.tolist()


def test_likeness_is_the_same_at_any_depth():
    narrow = data(surface, LONG)
    deep = [replace(each, image=each.read_image().astype(np.uint16) * 16) for each in narrow]
    both = (likeness.likeness_of(each, by_colour) for each in (narrow, Dataset.from_samples(deep)))
    np.testing.assert_allclose(*([*vars(each).values()] for each in both), atol=0.01)
