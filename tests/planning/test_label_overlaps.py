"""A model's objects may overlap as its training labels do."""

from dataclasses import replace

import numpy as np
import pytest
import tiny

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.overlaps import NO_NESTING
from maskwright.core.labels.sample import Sample
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset
from maskwright.planning.plan import Hardware
from maskwright.planning.planner import make_plan
from maskwright.planning.statistics.profile import profile_of

CELL, NUCLEUS = 0, 1
APART = [(0, 0, 20, 20, CELL), (30, 30, 40, 40, NUCLEUS)]
NESTED = [(0, 0, 20, 20, CELL), (5, 5, 15, 15, NUCLEUS)]
TWO_CLASSES = [(0, 0, 20, 20, CELL), (0, 0, 20, 19, NUCLEUS)]
TWICE = [*APART, (0, 0, 20, 19, CELL)]
FRAGMENT = [*APART, (0, 0, 20, 8, CELL)]
STACKED = [*APART, (8, 0, 28, 20, CELL)]


def dataset(images, classes=("cell", "nucleus")):
    samples = []
    for rows in images:
        masks = [Bitmap(np.ones((y1 - y0, x1 - x0), bool), x0, y0) for x0, y0, x1, y1, _ in rows]
        objects = Instances((), [row[4] for row in rows], masks=masks)
        samples.append(Sample(np.full((48, 48, 3), len(samples), np.uint8), objects))
    return Dataset.from_samples(samples, list(classes))


def card_for(images, **options):
    return tiny.plan_for(dataset(images), **tiny.QUICK, **options).card


def test_classes_that_never_nest_in_many_labels_may_not():
    limits = card_for([APART] * 40).overlap_limits()
    assert {limits.of(a, b) for a in (CELL, NUCLEUS) for b in (CELL, NUCLEUS)} == {NO_NESTING}


def test_a_few_labels_forbid_nothing():
    assert card_for([APART] * 5).overlaps == []


@pytest.mark.parametrize("nested", [1, 40])
def test_a_nucleus_may_lie_in_a_cell_but_not_the_other_way(nested):
    limits = card_for([NESTED] * nested + [APART] * 40).overlap_limits()
    assert limits.of(NUCLEUS, CELL) == (1, 0.75)
    assert limits.of(CELL, NUCLEUS) == limits.of(CELL, CELL) == NO_NESTING


@pytest.mark.parametrize("mistakes", [[TWO_CLASSES], [TWICE] * 10, [FRAGMENT] * 2])
def test_mislabelled_duplicates_permit_none(mistakes):
    assert card_for([APART] * 40 + mistakes).overlaps == card_for([APART] * 40).overlaps


def test_objects_of_a_class_may_overlap_as_far_as_their_labels_often_do():
    limit = card_for([STACKED] * 10 + [FRAGMENT] + [APART] * 30).overlap_limits().of(CELL, CELL)
    assert limit == pytest.approx((0.6 + 0.1, 12 / 28 + 0.1), abs=0.01)


def test_objects_that_are_always_labelled_with_two_classes_keep_both():
    limits = card_for([TWO_CLASSES] * 10).overlap_limits()
    assert limits.of(CELL, NUCLEUS) == limits.of(NUCLEUS, CELL) == (1, 1)


def test_a_model_of_boxes_goes_by_the_boxes_of_the_masks():
    ring = np.pad(np.zeros((16, 16), bool), 2, constant_values=True)
    objects = Instances(masks=[Bitmap(ring), Bitmap(np.ones((8, 8), bool), 5, 5)])
    samples = [Sample(np.full((48, 48, 3), n, np.uint8), objects) for n in range(20)]
    data = Dataset.from_samples(samples, ["thing"])
    masks, boxes = (
        tiny.plan_for(data, model=m, **tiny.QUICK) for m in ("mask-rcnn", "faster-rcnn")
    )
    assert masks.card.overlap_limits().of(0, 0) == NO_NESTING
    assert boxes.card.overlap_limits().of(0, 0).cover == 1


def test_fine_tuning_keeps_the_limits_by_name_until_the_new_labels_say_otherwise():
    def tuned(images):
        profile = profile_of(dataset(images))
        return make_plan(profile, Hardware(False, 1), TrainOptions(), source)[0].card

    source = replace(card_for([STACKED] * 40), classes=["nucleus", "cell"])
    assert tuned([APART] * 3).overlap_limits().of(NUCLEUS, NUCLEUS).cover == 0.7
    assert tuned([APART] * 3).overlap_limits().of(NUCLEUS, CELL) == NO_NESTING
    assert tuned([NESTED]).overlap_limits().of(NUCLEUS, CELL).cover == 1
    assert tuned([APART] * 40).overlap_limits().of(NUCLEUS, NUCLEUS) == NO_NESTING
