"""Pasted objects, and those that they hide, keep masks that are true to the pixels."""

from dataclasses import replace

import numpy as np
import tiny
import torch
from torchvision.ops import roi_align

from maskwright.families.rcnn.heads.mask_head import mask_targets

DATA = tiny.dataset(size=(200, 150), count=4, side=(24, 44))
PLAIN = tiny.plan_for(DATA, backbone_weights="none", image_size=160, augment="flip")
PASTING = replace(PLAIN, recipe=replace(PLAIN.recipe, copy_paste=1.0))


def test_every_mask_shows_its_own_colour_and_no_object_is_unlabelled():
    steps, shrunk = PLAIN.card.preprocessing, 0
    for step in range(6):
        plain, batch = (tiny.batch_for(DATA, plan, step) for plan in (PLAIN, PASTING))
        before, truth = plain.truth.mini_masks[0], batch.truth.mapped(lambda column: column[0])
        count = int(truth.boxes.any(1).sum())
        assert count > len(before)
        shrunk += int((truth.mini_masks[: len(before)].sum((1, 2)) < before.sum((1, 2))).sum())

        colours = batch.images[0].permute(1, 2, 0).numpy() * steps.std + steps.mean
        redness = torch.tensor(colours[..., 0] - colours[..., 1]).float()
        masks = mask_targets(truth.mini_masks, truth.mask_boxes, truth.boxes, 28)[:count].bool()
        seen = roi_align(redness[None, None], [truth.boxes[:count]], 28, aligned=True)[:, 0]
        for mask, shown, label in zip(masks, seen, truth.labels, strict=False):
            assert (shown[mask] * (1 - 2 * label) > 0.2).float().mean() > 0.93
        areas = masks.float().mean((1, 2)) * (
            truth.boxes[:count, 2:] - truth.boxes[:count, :2]
        ).prod(1)
        coloured = (redness[: batch.sizes[0][1]].abs() > 0.35).sum()
        assert abs(areas.sum() / coloured - 1) < 0.05
    assert shrunk


def test_the_same_step_pastes_the_same():
    first, again = (tiny.batch_for(DATA, PASTING, 3) for _ in range(2))
    np.testing.assert_array_equal(first.images, again.images)
