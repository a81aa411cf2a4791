"""Errors in counts and areas, boundary IoU, and pass or fail, against plain references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from maskwright import Instances, Kind, Sample
from maskwright.core.labels.masks import Bitmap
from maskwright.evaluation.review import review_of
from maskwright.metrics import make_scorer
from maskwright.metrics.boundary import boundary_iou
from maskwright.metrics.pass_fail import ImageScores, Rate


def band(mask, width):
    """As the paper has it: the mask less its erosion by a 3x3 square, `width` times over."""
    return mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), width)


def blobs(rng):
    return ndimage.gaussian_filter(rng.normal(size=(40, 50)), 4) > 0.02


def at_threshold(task, classes, pairs, threshold=0.5):
    review = review_of(make_scorer(task, classes), classes, pictures=False)
    for pair in pairs:
        review.add(*pair)
    return review.at_threshold(review.scores(), threshold)


@given(st.integers(0, 999), st.integers(1, 4))
def test_boundary_iou_is_that_of_whole_masks(seed, width):
    rng = np.random.default_rng(seed)
    masks = blobs(rng), blobs(rng)
    a, b = (band(mask, width) for mask in masks)
    found = boundary_iou(*(Bitmap(mask).trimmed() for mask in masks), width)
    assert found == pytest.approx((a & b).sum() / max((a | b).sum(), 1))


def squares(*rows, **columns):
    masks = [Bitmap(np.ones((10, width), bool), x, 0) for x, width in rows]
    return Instances([mask.box for mask in masks], masks=masks, **columns)


def test_errors_in_counts_and_areas_do_not_cancel_between_images():
    image = np.zeros((20, 90))
    ignored = squares((0, 10), (20, 10), (60, 10), kinds=[0, 0, Kind.DIFFICULT])
    pairs = [
        (Sample(image, ignored), squares((0, 12), (20, 10), (60, 10), scores=[0.9, 0.3, 0.9])),
        (Sample(image, squares((0, 10), (20, 10))), squares((0, 10), (20, 9), (40, 5))),
    ]
    errors = at_threshold("masks", ["a"], pairs).errors
    expected = {"count_error": 50, "count_bias": 0, "area_error": 30, "area_bias": -10}
    assert errors == pytest.approx(errors | expected | {"object_area_error": 10})
    assert at_threshold("masks", ["a"], pairs, 0.2).errors["count_bias"] == 25
    boxes = [(sample, Instances(found.boxes, scores=found.scores)) for sample, found in pairs]
    assert at_threshold("boxes", ["a"], boxes).errors == {"count_error": 50, "count_bias": 0}


def test_label_maps_have_area_errors_and_boundary_iou_by_class():
    rng = np.random.default_rng(0)
    truth, found = np.array([blobs(rng) for _ in range(6)]).reshape(2, 3, 40, 50)
    pairs = [
        (Sample(t, label_map=np.int16(t)), np.int16(f)) for t, f in zip(truth, found, strict=True)
    ]
    a, b = (np.array([band(mask, 1) for mask in masks]) for masks in (truth, found))
    off = (found.sum((1, 2)) - truth.sum((1, 2))) / truth.sum()
    expected = 100 * np.array([abs(off).sum(), off.sum(), (a & b).sum() / (a | b).sum()])
    errors = at_threshold("label_maps", ["metal", "rust"], pairs).errors_by_class["rust"]
    assert [*errors.values()] == pytest.approx(expected)


@given(st.integers(1, 300), st.floats(0, 1))
def test_an_interval_is_scipys_exact_one(total, share):
    rate = Rate.of(round(share * total), total)
    expected = stats.binomtest(rate.count, total).proportion_ci(0.95, "exact")
    assert (rate.low, rate.high) == pytest.approx(100 * np.array(expected), abs=1e-6)


def test_an_image_is_judged_by_its_highest_score_right_or_wrong():
    image, defect = np.zeros((20, 90)), squares((0, 10))
    unknown = squares((0, 10), kinds=[Kind.CROWD])
    cases = [(defect, 0.6), (defect, 0.4), (None, 0.5), (None, 0.1), (None, 0.2), (unknown, 0.9)]
    pairs = [(Sample(image, truth), squares((50, 10), scores=[score])) for truth, score in cases]
    result = at_threshold("masks", ["a"], pairs).pass_fail
    assert (result.missed, result.false_alarms) == (Rate.of(1, 2), Rate.of(1, 3))
    assert "only 2 defective and 3 sound" in result.cautions[0]
    assert at_threshold("masks", ["a"], pairs[:2]).pass_fail is None


def for_miss_rate(defective, sound, share):
    scores = ImageScores()
    scores.defective, scores.sound = list(defective), list(sound)
    return scores.pass_fail(0.5, share)


@pytest.mark.parametrize(("count", "share"), [(19, 0.05), (30, 0.1), (100, 0.1)])
def test_the_threshold_keeps_its_promise_on_new_images(count, share):
    """With uniform scores, the true miss rate is the threshold itself."""
    rng = np.random.default_rng(0)
    results = [for_miss_rate(rng.random(count), rng.random(300), share) for _ in range(200)]
    rates = [result.threshold for result in results]
    assert 0.8 * share < np.mean(rates) < share + 3 * stats.sem(rates)
    assert all(result.missed.percent <= 100 * share for result in results)


def test_a_threshold_lies_in_the_gap_and_says_when_it_cannot_be_vouched_for():
    result = for_miss_rate([0.9, 0.95], [0.1], 0.05)
    assert result.threshold == 0.5
    assert "average to expect is up to 33.3%. That takes 19 or more" in result.cautions[0]
    result = for_miss_rate([0] * 10 + [0.8] * 30, [0] * 40, 0.1)
    assert (result.threshold, result.missed.count) == (0.4, 10)
    assert "finds nothing at all in 10 of the 40" in result.cautions[0]


def test_suspects_count_as_sound_but_have_no_say_in_the_threshold():
    scores = ImageScores()
    scores.defective, scores.sound = [0.8, 0.9], [0.1, 0.2]
    scores.suspects = [0.7, 0.85]
    rates = scores.pass_fail(0, max_miss_rate=0.4)
    assert (rates.threshold, rates.false_alarms.count, rates.false_alarms.total) == (0.5, 2, 4)
    assert rates.auroc == 100 * 7 / 8
    assert "4 sound images" in rates.cautions[0] and "2 suspects" in rates.cautions[1]
