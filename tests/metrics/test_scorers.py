import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.sample import Sample
from maskwright.metrics import make_scorer
from maskwright.metrics.detection.matching import match

BLANK = np.zeros((40, 120))
A, B, C = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 80, 40]
IN_C = [50, 10, 60, 20]
every_metric = pytest.mark.parametrize("metric", ["coco", "voc07", "voc12", "dsb"])


def blocks(boxes, labels=None, **columns):
    masks = [Bitmap(np.ones((y1 - y0, x1 - x0), bool), x0, y0) for x0, y0, x1, y1 in boxes]
    return Instances(boxes, labels, masks=masks, **columns)


def score(metric, *images):
    scorer = make_scorer("masks", ["a", "b"], metric)
    for truth, found in images:
        scorer.add(Sample(BLANK, truth), found)
    return scorer.scores()


def headline(metric, *images):
    scores = score(metric, *images)
    return pytest.approx(scores.overall[scores.headline], abs=1e-3)


@every_metric
def test_the_truth_scores_100_and_silence_0(metric):
    truth = blocks([A, B])
    assert headline(metric, (truth, truth)) == 100
    assert headline(metric, (truth, Instances())) == 0
    assert headline(metric, (truth, blocks([A, B], [1, 1]))) == 0
    by_class = score(metric, (truth, blocks([A, B], [0, 1]))).by_class
    assert {name: row["objects"] for name, row in by_class.items()} == {"a": 2}


@every_metric
def test_what_is_undefined_is_left_out(metric):
    assert score(metric).overall == {}
    scores = score(metric, (None, blocks([A])))
    assert scores.overall == ({"dsb": 0} if metric == "dsb" else {})
    assert (scores.by_class, scores.images) == ({}, 1)


@every_metric
@pytest.mark.parametrize(
    ("kind", "label", "guesses"),
    [
        (Kind.DIFFICULT, 0, [C]),
        (Kind.CROWD, 0, [IN_C, [60, 20, 70, 30]]),
        (Kind.DONT_CARE, NO_CLASS, [IN_C, [60, 20, 70, 30]]),
    ],
)
def test_ignored_truth_is_neither_hit_nor_missed(metric, kind, label, guesses):
    truth = blocks([A, C], [0, label], kinds=[Kind.NORMAL, kind])
    assert headline(metric, (truth, blocks([A]))) == 100
    assert headline(metric, (truth, blocks([*guesses, A]))) == 100
    assert headline(metric, (truth, blocks(guesses))) == 0
    assert score(metric, (truth, truth)).by_class["a"]["objects"] == 1


@every_metric
def test_a_crowd_excuses_only_its_own_class(metric):
    truth = blocks([A, C], [0, 1], kinds=[Kind.NORMAL, Kind.CROWD])
    assert headline(metric, (truth, blocks([IN_C, A]))) == 50


@pytest.mark.parametrize("metric", ["coco", "voc07", "voc12"])
def test_a_difficult_object_is_no_crowd(metric):
    truth = blocks([A, C], kinds=[Kind.NORMAL, Kind.DIFFICULT])
    assert headline(metric, (truth, blocks([IN_C, A]))) == 50


@pytest.mark.parametrize("metric", ["coco", "dsb"])
def test_mask_scores_ignore_an_object_with_only_a_box(metric):
    truth = Instances([A, C], masks=[*blocks([A]).masks, None])
    assert headline(metric, (truth, blocks([A]))) == 100
    assert headline(metric, (truth, blocks([IN_C, A]))) == 100


def test_boxes_rank_models_where_the_truth_has_no_masks():
    scores = score("coco", (Instances([A]), blocks([A])))
    assert scores.headline == "box_ap"
    assert "mask_ap" not in scores.overall


@every_metric
def test_masks_off_the_image_do_no_harm(metric):
    found = blocks([A, [130, 0, 140, 10], [-20, 50, 5, 60]], scores=[0.9, 0.2, 0.1])
    assert headline(metric, (blocks([A]), found)) == 100


@every_metric
def test_merging_equals_adding(metric):
    images = [(blocks([A, B]), blocks([A], scores=[0.4])), (blocks([C]), blocks([B, C]))]
    first, second = (make_scorer("masks", ["a", "b"], metric) for _ in images)
    for scorer, (truth, found) in zip((first, second), images, strict=True):
        scorer.add(Sample(BLANK, truth), found)
        scorer.scores()
    first.merge(pickle.loads(pickle.dumps(second)))
    assert first.scores() == score(metric, *images)


@pytest.mark.parametrize(("metric", "expected"), [("voc07", 84.848), ("voc12", 83.333)])
def test_voc_hit_false_alarm_hit(metric, expected):
    assert headline(metric, (blocks([A, B]), blocks([B, C, A], scores=[0.7, 0.8, 0.9]))) == expected


def test_voc07_misses_the_step_at_a_recall_of_three_tenths():
    truth = blocks([[10 * n, 0, 10 * n + 5, 5] for n in range(10)])
    assert headline("voc07", (truth, truth[:3])) == 300 / 11


def test_voc_needs_more_than_half_and_takes_no_second_best():
    assert headline("voc12", (blocks([A]), blocks([[0, 0, 10, 5]]))) == 0
    assert headline("voc12", (blocks([A, [1, 0, 11, 10]]), blocks([A, A]))) == 50


def test_voc_excuses_every_hit_on_a_difficult_object():
    truth = blocks([A, C], kinds=[Kind.NORMAL, Kind.DIFFICULT])
    assert headline("voc12", (truth, blocks([C, C, A]))) == 100


def test_dsb_worked_examples():
    assert headline("dsb", (blocks([A, B]), blocks([[0, 0, 9, 8]]))) == 25
    assert headline("dsb", (blocks([A]), blocks([[0, 0, 10, 7]]))) == 40
    assert headline("dsb", (blocks([]), blocks([])), (blocks([A]), blocks([]))) == 50


@given(st.integers(0, 10**6))
def test_dsb_agrees_with_whole_image_arithmetic(seed):
    random = np.random.default_rng(seed)
    boxes = np.array([[x, 5, x + 20, 30] for x in range(5, 100, 22)])
    guesses = boxes[random.integers(5, size=6)] + random.integers(-3, 4, (6, 4))
    confidence = random.permutation(6) / 6
    true_ids, found_ids = np.zeros((2, *BLANK.shape), int)
    for ids, rows in (true_ids, boxes), (found_ids, guesses[confidence.argsort()]):
        for number, (x0, y0, x1, y1) in enumerate(rows, 1):
            ids[y0:y1, x0:x1] = number
    true, found = (ids.ravel() == np.unique(ids)[1:, None] for ids in (true_ids, found_ids))
    shared, union = (true[:, None] & found).sum(2), (true[:, None] | found).sum(2)
    hits = np.array([(20 * shared > twentieths * union).sum() for twentieths in range(10, 20)])
    expected = 100 * np.mean(hits / (len(true) + len(found) - hits))
    assert headline("dsb", (blocks(boxes), blocks(guesses, scores=confidence))) == expected


def test_label_maps_leave_out_void_and_absent_classes():
    scorer, other = (make_scorer("label_maps", ["a", "b", "absent"]) for _ in range(2))
    assert scorer.scores().overall == {}
    image = np.zeros((1, 4))
    scorer.add(Sample(image, label_map=np.array([[0, 0, 0, -1]])), np.array([[0, 0, 1, 1]]))
    other.add(Sample(image, label_map=np.array([[1, 1, 0, 0]])), np.array([[1, 2, 0, -1]]))
    scorer.merge(pickle.loads(pickle.dumps(other)))
    scores = scorer.scores()
    assert scores.by_class == {
        "a": pytest.approx({"pixels": 5, "iou": 60, "accuracy": 60}),
        "b": pytest.approx({"pixels": 2, "iou": 100 / 3, "accuracy": 50}),
    }
    assert scores.overall == pytest.approx(
        {"mean_iou": 140 / 3, "pixel_accuracy": 400 / 7, "class_accuracy": 55}
    )
    assert scores.images == 2


def test_a_large_label_map_of_bytes_is_counted_whole():
    labels = np.full((1100, 1000), 255, np.uint8)
    scorer = make_scorer("label_maps", [str(n) for n in range(256)])
    scorer.add(Sample(labels, label_map=labels), labels)
    assert scorer.scores().by_class == {"255": {"pixels": 1_100_000, "iou": 100, "accuracy": 100}}


def test_a_label_map_of_another_size_is_refused():
    sample = Sample(BLANK, label_map=np.zeros((2, 2)), name="road.png")
    with pytest.raises(MaskwrightError, match=r"road\.png"):
        make_scorer("label_maps", ["a"]).add(sample, BLANK)


@pytest.mark.parametrize(
    ("task", "metric", "cure"),
    [("boxes", "dsb", "coco, voc07, voc12"), ("label_maps", "coco", "iou"), ("masks", "f1", "dsb")],
)
def test_a_metric_that_does_not_fit_is_refused(task, metric, cure):
    with pytest.raises(MaskwrightError, match=f"{metric}.*{cure}"):
        make_scorer(task, ["a"], metric)


QUARTERS = [[40, 0, 55, 15], [55, 0, 80, 15], [40, 15, 55, 40], [55, 15, 80, 40]]


def with_regions(regions, kind=Kind.DONT_CARE, label=NO_CLASS):
    count = len(regions)
    return blocks([A, *regions], [0] + [label] * count, kinds=[Kind.NORMAL] + [kind] * count)


@every_metric
@pytest.mark.parametrize("tiles", [QUARTERS, QUARTERS * 2])
@pytest.mark.parametrize("box", [IN_C, [37, 10, 47, 20], [33, 10, 43, 20]])
def test_an_ignored_area_scores_the_same_whole_or_in_tiles(metric, tiles, box):
    found = blocks([box, A], scores=[0.9, 0.8])
    whole, tiled = (make_scorer("masks", ["a", "b"], metric) for _ in range(2))
    whole.add(Sample(BLANK, with_regions([C], Kind.CROWD, 0)), found)
    tiled.add(Sample(BLANK, with_regions(tiles)), found)
    assert tiled.scores().overall == pytest.approx(whole.scores().overall)
    assert tiled.resampled(np.ones((1, 1))) == pytest.approx(whole.resampled(np.ones((1, 1))))
    assert match(with_regions(tiles), found).false_alarms.tolist() == [box[0] == 33, False]


@every_metric
def test_crowds_are_not_joined(metric):
    found = blocks([IN_C, A], scores=[0.9, 0.8])
    assert headline(metric, (with_regions(QUARTERS, Kind.CROWD, 0), found)) == 50
