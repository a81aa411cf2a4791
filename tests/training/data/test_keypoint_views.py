"""Through every augmentation, a keypoint stays on its painted dot and keeps its side."""

from dataclasses import replace
from functools import cache

import numpy as np
import posed
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

from maskwright.core.labels.keypoints import HIDDEN, VISIBLE
from maskwright.families.keypoints.top_down_head import TopDownHead
from maskwright.training.data.copy_paste import _hidden_by

LEFT_HANDED = posed.handedness(np.c_[posed.POSE.real, posed.POSE.imag])


@cache
def planned(skeleton, scale):
    data = posed.dataset(6, skeleton, cells=(3, 2), count=3)
    with tiny.narrow():
        plan = tiny.plan_for(data, backbone="test_resnet", backbone_weights="none", scale=scale)
    return data, plan, TopDownHead(plan.card.architecture.top_down, None)


def checked(pixels, objects, zoom, may_mirror):
    """Assert that the (N, K, 3) points lie on their dots, and return how many were looked at."""
    reach, looked_at = 3.5 * zoom, 0
    for points in objects:
        for number, (x, y, visibility) in enumerate(points):
            inside = min(x, y, pixels.shape[1] - x, pixels.shape[0] - y)
            assert not visibility or inside > -0.02
            if visibility == VISIBLE and inside > reach:
                channel, centre = posed.dot_near(pixels, (x, y), reach)
                assert np.hypot(*centre - (x, y)) < 0.3 * zoom
                # In a mirror image, the paw that was painted as the left one is the right one.
                assert channel == number or (may_mirror and channel + number == 3)
                looked_at += 1
        if points[:, 2].all():
            assert posed.handedness(points) == LEFT_HANDED
    return looked_at


@settings(max_examples=30)
@given(
    step=st.integers(0, 10_000),
    skeleton=st.sampled_from([posed.SIDED, posed.UNSIDED]),
    scale=st.sampled_from([1.0, 1.5]),
    crop=st.sampled_from([0, 96]),
    copy_paste=st.sampled_from([0.0, 1.0]),
    stretch=st.sampled_from([1.0, 1.4]),
)
def test_in_a_view(step, skeleton, scale, crop, copy_paste, stretch):
    data, plan, _ = planned(skeleton, scale)
    assert plan.recipe.transpose and plan.recipe.hflip == (skeleton is posed.SIDED)
    recipe = replace(plan.recipe, crop=crop, copy_paste=copy_paste, stretch=stretch)
    plan = replace(plan, recipe=recipe)
    looked_at = 0
    for view in tiny.share_for(data, plan, step).views:
        # A pasted creature may cover half of a dot, and so move its centre.
        points, boxes = view.instances.keypoints, view.mask_boxes
        meet = (boxes[:, None, :2] < boxes[:, 2:]).all(2) & (boxes[:, None, 2:] > boxes[:, :2]).all(
            2
        )
        points = points[~np.triu(meet, 1).any(1)]
        looked_at += checked(view.pixels, points, scale, plan.recipe.hflip)
    assert looked_at or crop


@settings(max_examples=12)
@given(step=st.integers(0, 10_000), skeleton=st.sampled_from([posed.SIDED, posed.UNSIDED]))
def test_in_the_heads_rotated_crops(step, skeleton):
    data, plan, head = planned(skeleton, 1.0)
    assert head.config.max_rotation == 180
    batch = tiny.batch_for(data, replace(plan, recipe=replace(plan.recipe, jitter=False)), step)
    pixels, _, points, _ = head.training_samples(batch)
    size, looked_at = np.array(head.config.crop_size), 0
    for crop, own in zip(pixels.permute(0, 2, 3, 1).numpy(), points.numpy(), strict=True):
        own[:, 2] *= (abs(own[:, :2]) <= 1).all(1)
        own[:, :2] = (own[:, :2] + 1) / 2 * size
        looked_at += checked(crop, [own], size[0] / 2 / posed.RADIUS, plan.recipe.hflip)
    assert looked_at >= 2 * len(pixels)


def test_a_pasted_object_hides_the_points_under_it():
    points = np.float32([[[11.5, 20.5, 2], [12.5, 20.5, 2], [11.5, 20.5, 0], [3, 90, 2]]])
    hidden = _hidden_by(points, np.array([[0, 1, 0.2]]), np.array([10, 20]))
    assert hidden[0, :, 2].tolist() == [HIDDEN, VISIBLE, 0, VISIBLE]
