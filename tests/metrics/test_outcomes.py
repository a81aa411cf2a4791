"""Hits, misses and false alarms at a threshold, and the choice of that threshold."""

import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.sample import Sample
from maskwright.metrics.confusion import condensed
from maskwright.metrics.detection import matching
from maskwright.metrics.label_maps import LabelMapScorer
from maskwright.metrics.outcomes import THRESHOLDS, Outcomes
from maskwright.metrics.scorer import best_first, xywh


def row_of(count, y=0):
    return [[20 * n, y, 20 * n + 10, y + 10] for n in range(count)]


def outcomes_of(hits, false_alarms=(), misses=0):
    """One image, from the scores of its hits and false alarms."""
    outcomes = Outcomes(["a"])
    found = Instances(
        row_of(len(hits)) + row_of(len(false_alarms), 50), scores=[*hits, *false_alarms]
    )
    outcomes.add(Instances(row_of(len(hits) + misses)), best_first(found))
    return outcomes


def random_scene(rng):
    corners = rng.uniform(0, 60, (12, 2))
    boxes = np.c_[corners, corners + rng.uniform(10, 30, (12, 2))]
    truth = Instances(boxes, rng.integers(0, 2, 12), kinds=(rng.random(12) < 0.15) * Kind.CROWD)
    near = rng.integers(0, 12, 30)
    labels = truth.labels[near] ^ (rng.random(30) < 0.2)
    found = Instances(boxes[near] + rng.normal(0, 2.2, (30, 4)), labels, scores=rng.random(30))
    return truth, best_first(found)


def by_pycocotools(truth, found):
    """For each detection: whether it is a hit, and whether it is a false alarm."""

    def index(instances, **columns):
        coco = COCO()
        rows = zip(xywh(instances).tolist(), instances.labels.tolist(), strict=True)
        annotations = [
            {"id": n + 1, "image_id": 0, "bbox": box, "category_id": label, "area": 1}
            | {name: column[n] for name, column in columns.items()}
            for n, (box, label) in enumerate(rows)
        ]
        categories = [{"id": 0}, {"id": 1}]
        coco.dataset = {"images": [{"id": 0}], "categories": categories, "annotations": annotations}
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        crowds = (truth.kinds == Kind.CROWD).tolist()
        run = COCOeval(index(truth, iscrowd=crowds), index(found, score=found.scores), "bbox")
        run.evaluate()
    hits, false_alarms = np.zeros((2, len(found)), bool)
    for image in filter(None, run.evalImgs[::4]):
        rows, matched = np.array(image["dtIds"], int) - 1, image["dtMatches"][0] > 0
        hits[rows], false_alarms[rows] = matched & ~image["dtIgnore"][0], ~matched
    return hits, false_alarms


@pytest.mark.parametrize("seed", range(20))
def test_matches_are_those_of_pycocotools(seed, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 100)
    truth, found = random_scene(np.random.default_rng(seed))
    result = matching.match(truth, found)
    assert np.array_equal((result.hits, result.false_alarms), by_pycocotools(truth, found))


@pytest.mark.parametrize("seed", range(5))
def test_counts_at_a_threshold_are_those_of_predicting_at_it_however_images_are_shared(seed):
    rng = np.random.default_rng(seed)
    first, second, filtered = (Outcomes("ab") for _ in range(3))
    for n in range(6):
        truth, found = random_scene(rng)
        (first if n % 2 else second).add(truth, found)
        filtered.add(truth, found[found.scores >= 0.4])
    first.merge(second)
    figures, expected = first.figures(0.4), filtered.figures(0.0)
    for key in ("objects", "found", "false_alarms", "confusion"):
        assert figures[key] == expected[key]
    table = first.confusion(0.4)
    assert table[1:].sum() == figures["objects"]
    assert table.trace() == figures["found"]
    assert table[:, 1:].sum() == figures["found"] + figures["false_alarms"]


def test_crowds_difficult_objects_and_dont_care_regions_count_neither_way():
    kinds = [Kind.CROWD, Kind.DIFFICULT, Kind.DONT_CARE, Kind.DIFFICULT]
    truth = Instances(row_of(4), [0, 0, -1, 0], kinds=kinds)
    boxes = [[1, 1, 4, 4], [5, 5, 9, 9], [20, 0, 30, 10], [41, 1, 44, 4], [1, 1, 4, 4]]
    outcomes = Outcomes("ab")
    outcomes.add(truth, Instances(boxes, [0, 0, 0, 1, 1], scores=[0.9] * 5))
    figures = outcomes.figures(0.5)
    assert (figures["objects"], figures["found"], figures["false_alarms"]) == (0, 0, 1)
    assert list(figures["by_class"]) == ["b"]


def test_a_wrong_class_is_one_cell_of_the_confusion_matrix():
    outcomes = Outcomes("ab")
    found = Instances(row_of(2) + row_of(1, 50), [0, 1, 1], scores=[0.9, 0.8, 0.7])
    outcomes.add(Instances(row_of(3)), found)
    outcomes.add(Instances(), found)
    figures = outcomes.figures(0.75)
    assert figures["confusion"]["counts"] == [[1, 1, 1], [0, 0, 0], [1, 1, 0]]
    assert (figures["empty_images"], figures["false_alarms_on_empty"]) == (1, 2)


@pytest.mark.parametrize(
    ("hits", "false_alarms", "expected"),
    [
        ([0.8, 0.85, 0.9], [], 0.42),
        ([0.805] * 3, [0.395] * 4, 0.6),
        ([0.255] * 3, [0.145] * 4, 0.2),
        # One false alarm just under the lowest hit doesn't push the threshold in between them.
        ([0.655, 0.8, 0.9, 0.9], [0.6, 0.245, 0.2], 0.45),
        ([0.999] * 200, [0.895] * 50, 0.94),
        ([], [0.9], None),
        ([], [], None),
    ],
)
def test_the_threshold_is_the_middle_of_the_plateau(hits, false_alarms, expected):
    assert outcomes_of(hits, false_alarms).best_threshold() == expected


@pytest.mark.parametrize("seed", range(5))
def test_with_many_objects_the_threshold_has_the_best_f1_within_one_percent(seed):
    rng = np.random.default_rng(seed)
    hits, false_alarms = rng.beta(5, 2 + seed, 300), rng.beta(1.5, 5, 400)

    def f1(threshold):
        found, wrong = (hits >= threshold).sum(), (false_alarms >= threshold).sum()
        return 2 * found / (found + wrong + 320)

    threshold = outcomes_of(hits, false_alarms, misses=20).best_threshold()
    assert f1(threshold) >= 0.99 * max(map(f1, THRESHOLDS))


def test_no_images_give_no_threshold():
    assert Outcomes("a").best_threshold() is None


def test_of_many_classes_the_matrix_names_the_most_mixed_up_and_loses_no_count():
    table = np.diag([0, *[5] * 80])
    table[80, 78], table[0, 30] = 3, 2
    matrix = condensed(table, [f"c{n}" for n in range(80)])
    assert (matrix["names"][-2:], matrix["others"]) == (["c77", "c79"], 64)
    assert np.sum(matrix["counts"]) == table.sum()
    assert (matrix["counts"][15][14], matrix["counts"][-1][-2]) == (3, 2)


def test_label_maps_count_the_images_in_which_an_absent_class_is_seen():
    truth, scorers = np.array([[0, 0, -1]]), [LabelMapScorer("ab") for _ in range(3)]
    for scorer, predicted in zip(scorers, ([0, 1, 0], [0, 0, 1], [0, 0, 0]), strict=True):
        scorer.add(Sample(truth, label_map=truth), np.array([predicted]))
    for other in scorers[1:]:
        scorers[0].merge(other)
    assert scorers[0].figures()["by_class"]["b"] == {
        "pixels": 0,
        "predicted": 1,
        "right": 0,
        "images_without": 3,
        "images_wrongly_with": 1,
    }
