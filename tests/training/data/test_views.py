"""What the network is shown: boxes and masks must stay on the pixels that they describe."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import roi_align

from maskwright import Instances, Kind, Sample
from maskwright.datasets import Dataset
from maskwright.families.rcnn.heads.mask_head import mask_targets
from maskwright.models.batch import Batch, canvas_for
from maskwright.training.data.augmentation import view_of
from maskwright.training.data.image_cache import prepare
from maskwright.training.data.sampler import BatchSampler

SCENES = {"size": (200, 150), "count": 8, "side": (24, 44)}
OBJECTS, LABEL_MAPS = tiny.dataset(**SCENES), tiny.dataset(label_map=True, **SCENES)
geometries = st.sampled_from([{"image_size": 160}, {"scale": 1.5, "crop": 96}, {"scale": 0.7}])


def view_at(data, step, geometry):
    plan = tiny.plan_for(data, backbone_weights="none", **geometry)
    plan = replace(plan, recipe=replace(plan.recipe, vflip=True, transpose=True))
    draw = BatchSampler(data, plan).of_step(step)[0]
    view = view_of(prepare(data[draw.index], plan, data[draw.index].size), draw, plan)
    assert view.pixels.shape[1::-1] == draw.shown
    steps = plan.card.preprocessing
    colours = view.pixels * np.float32(steps.std) + np.float32(steps.mean)
    return view, colours[..., 0] - colours[..., 1]  # above 0 on red objects, below on green


def objects_in(view):
    truth = Batch.of([view], tiny.CPU).truth
    count = int(truth.boxes.any(2).sum())
    return truth.mapped(lambda column: column[0, :count])


@given(st.integers(0, 500), geometries)
def test_boxes_and_masks_follow_the_pixels(step, geometry):
    view, redness = view_at(OBJECTS, step, geometry)
    truth = objects_in(view)
    targets = mask_targets(truth.mini_masks, truth.mask_boxes, truth.boxes, 28)
    seen = roi_align(torch.from_numpy(redness.copy())[None, None], [truth.boxes], 28, aligned=True)
    for target, shown, label in zip(targets, seen[:, 0], truth.labels, strict=True):
        shown = shown * (1 - 2 * label)
        assert ((shown > shown.max() / 2) == target.bool()).float().mean() > 0.9
        assert all(edge.any() for edge in (target[:2], target[-2:], target[:, :2], target[:, -2:]))


@given(st.integers(0, 500), geometries)
def test_label_maps_follow_the_pixels(step, geometry):
    view, redness = view_at(LABEL_MAPS, step, geometry)
    shown = np.select([redness > 0.3, redness < -0.3], [1, 2])
    assert (shown == view.label_map).mean() > 0.97


def test_slivers_cut_by_a_crop_are_ignored_not_learnt():
    views = [view_at(OBJECTS, step, {"scale": 1.5, "crop": 96})[0] for step in range(20)]
    kinds = np.concatenate([view.instances.kinds for view in views])
    boxes, frames = (
        np.concatenate(c)
        for c in zip(*((v.instances.boxes, v.mask_boxes) for v in views), strict=True)
    )
    shown = (boxes[:, 2:] - boxes[:, :2]).prod(1) / (frames[:, 2:] - frames[:, :2]).prod(1)
    assert shown[kinds == Kind.NORMAL].min() >= 0.3 > shown[kinds == Kind.DIFFICULT].max()


def test_crops_find_small_objects_in_big_images():
    data = tiny.dataset(2, size=(1500, 1500), count=1, side=(7, 11))
    plan = tiny.plan_for(data)
    views = [view for step in range(15) for view in tiny.share_for(data, plan, step).views]
    assert plan.recipe.crop
    assert np.mean([len(view.instances) > 0 for view in views]) > 0.7


@pytest.mark.parametrize("batch", [2, 4, 8])
def test_empty_images_are_a_bounded_share_of_every_batch(batch):
    samples = [tiny.scene(n, count=int(n < 4), classes=1) for n in range(40)]
    data = Dataset.from_samples(samples)
    draws = BatchSampler(data, tiny.plan_for(data, batch_size=batch))
    empties = [sum(draw.index >= 4 for draw in draws.of_step(step)) for step in range(40)]
    assert max(empties) == max(batch // 4, 1)
    assert sum(empties) == 10 * batch


def test_rare_classes_are_repeated_and_no_image_is_left_out():
    samples = [tiny.scene(n, count=1, classes=1) for n in range(99)] + [tiny.scene(1, count=1)]
    data = Dataset.from_samples(samples, ["red", "green"])
    draws = BatchSampler(data, tiny.plan_for(data, batch_size=2))
    times = Counter(draw.index for step in range(510) for draw in draws.of_step(step))
    assert len(times) == 100
    assert times[99] / times[0] == pytest.approx(10**0.5, rel=0.2)


def test_a_thin_crack_stays_an_object_with_a_mask():
    crack = abs(np.subtract(*np.mgrid[:600, :600])) < 2
    sample = Sample(crack * np.uint8(255), Instances([[0, 0, 600, 600]], masks=[crack]))
    data = Dataset.from_samples([sample])
    plan = tiny.plan_for(data, scale=1, crop=256, augment="none", batch_size=16)
    shown = [v for v in tiny.share_for(data, plan).views if (v.pixels[..., 0] > 0).sum() > 500]
    assert shown
    for truth in map(objects_in, shown):
        assert len(truth.boxes) == 1
        assert mask_targets(truth.mini_masks, truth.mask_boxes, truth.boxes, 28).sum() >= 20


def test_no_batch_is_larger_than_the_one_that_memory_is_planned_for():
    data = tiny.dataset(size=(900, 60), count=4)
    plan = tiny.plan_for(data, scale=1, crop=256)
    draws = BatchSampler(
        data, replace(plan, recipe=replace(plan.recipe, vflip=True, transpose=True))
    )
    canvases = [canvas_for([draw.shown for draw in draws.of_step(step)]) for step in range(30)]
    assert np.prod(canvases, 1).max() == np.prod(draws.largest_canvas())
