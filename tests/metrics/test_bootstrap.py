"""Resampling gives the score that the drawn images would, and the interval covers the truth."""

from functools import cache

import numpy as np
import pytest
import tiny

from maskwright import Instances, Kind, Sample
from maskwright.core.labels.masks import Bitmap
from maskwright.metrics import make_scorer
from maskwright.metrics.bootstrap import bootstrap_interval

CASES = [("masks", "coco"), ("boxes", "coco"), ("boxes", "voc07"), ("boxes", "voc12")]
CASES += [("masks", "dsb"), ("label_maps", "iou")]


@cache
def judged(seed, label_map=False):
    """A scene with every kind of truth, and a prediction with shifts, doubles and wrong classes."""
    rng = np.random.default_rng(seed)
    sample = tiny.scene(seed, size=(120, 90), count=seed % 7, label_map=label_map)
    if label_map:
        return sample, np.roll(sample.label_map, rng.integers(1, 6), 0)
    truth = sample.instances
    kinds = rng.choice([*Kind], len(truth), p=[0.7, 0.1, 0.1, 0.1])
    truth = Instances(truth.boxes, truth.labels, masks=truth.masks, kinds=kinds)
    rows = rng.integers(0, len(truth), 2 * len(truth))
    masks = [truth.masks[row] for row in rows]
    masks = [Bitmap(m.pixels, m.x + int(rng.integers(0, 4)), m.y) for m in masks]
    labels = truth.labels[rows] ^ (rng.random(len(rows)) < 0.2)
    found = Instances([m.box for m in masks], labels, scores=rng.random(len(rows)), masks=masks)
    return Sample(sample.image, truth), found


def scorer_of(seeds, task="masks", metric="coco"):
    scorer = make_scorer(task, ["a", "b", "c"], metric)
    for seed in seeds:
        scorer.add(*judged(int(seed), task == "label_maps"))
    return scorer


@pytest.mark.parametrize(("task", "metric"), CASES)
def test_a_resampled_score_is_that_of_the_drawn_images(task, metric):
    weights = np.array([[1] * 12, [2, 0, 1] * 4, [0, 3] * 6], np.float32)
    found = scorer_of(range(12), task, metric).resampled(weights)
    drawn = (scorer_of(np.repeat(range(12), row.astype(int)), task, metric) for row in weights)
    expected = [scores.overall[scores.headline] for scores in (each.scores() for each in drawn)]
    # At a recall of exactly 0.3 or the like, the originals go by how that number is rounded.
    assert found == pytest.approx(expected, abs={"coco": 0.1, "voc07": 1.5}.get(metric, 1e-6))


def interval_of_the_mean(values, groups):
    return bootstrap_interval(values.mean(), lambda w: w @ values / w.sum(1), groups)


@pytest.mark.parametrize(("groups", "size"), [(2, 1), (5, 1), (30, 1), (5, 8)])
def test_the_interval_covers_the_true_score_19_times_in_20(groups, size):
    rng, numbers = np.random.default_rng(0), np.repeat(range(groups), size)
    draws = (
        rng.normal(50, 8, groups)[numbers] + rng.normal(0, 1, len(numbers)) for _ in range(400)
    )
    intervals = [interval_of_the_mean(values, numbers.tolist()) for values in draws]
    assert np.mean([each.low < 50 < each.high for each in intervals]) == pytest.approx(0.95, 0.04)
    assert {(each.groups, each.within_groups) for each in intervals} == {(groups, False)}


def test_one_image_has_no_interval_and_agreement_is_no_certainty():
    assert interval_of_the_mean(np.array([70.0]), [0]) is None
    perfect = interval_of_the_mean(np.full(30, 100.0), [0] * 30)
    assert (round(perfect.low), perfect.high, perfect.within_groups) == (90, 100, True)
