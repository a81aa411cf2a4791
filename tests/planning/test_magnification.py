"""Training on images that state their pixel sizes."""

import numpy as np
import pytest
import tiny
from inference.adaptation import discs

import maskwright
from maskwright.planning.statistics.magnification import reference_pixel_size


def test_objects_of_mixed_magnifications_are_shown_at_one_size(tmp_path):
    data = maskwright.read_dataset(discs.write_dataset(tmp_path, [1, 1, 3, 1, 2, 4]))
    options = {"backbone": "test_resnet", "backbone_weights": "none", "augment": "none"}
    plan = tiny.plan_for(data, **options)
    steps = plan.card.preprocessing
    assert (steps.image_size, steps.pixel_metres) == (320, pytest.approx([0.25e-6] * 2))
    views = [view for step in range(3) for view in tiny.share_for(data, plan, step).views]
    assert {view.image for view in views} == set(range(6))
    widths = np.concatenate([view.mask_boxes[:, 2] - view.mask_boxes[:, 0] for view in views])
    assert 17 <= widths.min() * 96 / 320 <= widths.max() * 96 / 320 <= 23


@pytest.mark.parametrize(
    ("microns", "sides", "expected"),
    [
        ([1, 2, 4], [40, 20, 10], [2e-6] * 2),
        ([1, 1, np.nan], [20, 20, 20], [1e-6] * 2),
        ([1, np.nan, np.nan], [20, 20, 20], None),
        ([1, 2, 4], [20, 20, 20], None),
    ],
    ids=["physical", "most state one", "few state one", "zoomed to fit"],
)
def test_pixel_sizes_are_used_where_they_make_objects_alike(microns, sides, expected):
    metres, both = np.c_[microns, microns] * 1e-6, np.c_[sides, sides]
    assert reference_pixel_size(metres, np.arange(3), np.zeros(3, int), both) == expected
