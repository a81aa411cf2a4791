"""Keypoint AP against pycocotools, and errors in pixels against figures worked out by hand."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.keypoints import COCO_PERSON, Skeleton, numbered_skeleton
from maskwright.core.labels.sample import Sample
from maskwright.evaluation.review import review_of
from maskwright.metrics import make_scorer
from maskwright.report.pages import model_page

BLANK = np.zeros((400, 400, 3), np.uint8)


def scene(rng, points):
    """True objects, some crowds or without points, and up to 30 detections near them."""
    count = rng.integers(1, 6)
    low, sides = rng.uniform(0, 200, (count, 2)), rng.uniform(20, 200, (count, 2))
    places = low[:, None] + sides[:, None] * rng.random((count, points, 2))
    kinds = np.where(rng.random(count) < 0.15, Kind.CROWD, Kind.NORMAL)
    has_points = (rng.random(count) < 0.85) & (kinds == Kind.NORMAL)
    visibility = rng.integers(3, size=(count, points)) * has_points[:, None]
    truth = Instances(
        np.c_[low, low + sides],
        rng.integers(2, size=count),
        kinds=kinds,
        areas=sides.prod(1) * rng.uniform(0.3, 0.9, count),
        keypoints=np.dstack([places, visibility]),
    )
    rows = rng.integers(count, size=rng.choice([0, 3, 8, 50]))
    noise = rng.normal(size=(len(rows), points, 2)) * rng.uniform(0, 9, (len(rows), 1, 1))
    guesses = np.dstack([places[rows] + noise, rng.random((len(rows), points))])
    scores = rng.random(len(rows))
    return truth, Instances(truth.boxes[rows], truth.labels[rows], scores=scores, keypoints=guesses)


def annotations(images):
    for number, objects in enumerate(images):
        for row, (x0, y0, x1, y1) in enumerate(objects.boxes.tolist()):
            points = objects.keypoints[row]
            own = {"image_id": number, "category_id": int(objects.labels[row])}
            own |= {"bbox": [x0, y0, x1 - x0, y1 - y0], "keypoints": points.ravel().tolist()}
            if objects.scores is not None:
                yield own | {"score": float(objects.scores[row])}
            else:
                own |= {"id": 100 * number + row + 1, "area": float(objects.areas[row])}
                is_crowd = int(objects.kinds[row] == Kind.CROWD)
                yield own | {"iscrowd": is_crowd, "num_keypoints": np.count_nonzero(points[:, 2])}


@pytest.mark.parametrize("skeleton", [COCO_PERSON, numbered_skeleton(5)])
def test_keypoint_ap_equals_pycocotools(skeleton):
    rng = np.random.default_rng(0)
    truths, founds = zip(*(scene(rng, len(skeleton)) for _ in range(40)), strict=True)
    scorer = make_scorer("keypoints", ["a", "b"], skeleton=skeleton)
    for truth, found in zip(truths, founds, strict=True):
        scorer.add(Sample(BLANK, truth), found)
    labels = COCO()
    labels.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(40)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": list(annotations(truths)),
    }
    labels.createIndex()
    theirs = COCOeval(labels, labels.loadRes(list(annotations(founds))), "keypoints")
    if skeleton is not COCO_PERSON:
        theirs.params.kpt_oks_sigmas = np.full(5, 0.05)
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = scorer.scores().overall
    names = ("ap", "ap50", "ap75", "ap_medium", "ap_large", "ar")
    assert 5 < ours["keypoint_ap"] < 95
    assert [ours[f"keypoint_{name}"] for name in names] == pytest.approx(100 * theirs.stats[:6])
    assert scorer.resampled(np.ones((1, 40), "f")) == pytest.approx([ours["keypoint_ap"]], abs=0.1)


def test_errors_count_the_labelled_points_of_the_objects_found(tmp_path):
    scorer = make_scorer("keypoints", ["a"], skeleton=Skeleton(("<nose>", "tail")))
    boxes = [[0, 0, 100, 100], [100, 0, 200, 100], [200, 0, 300, 100]]
    true = [[[10, 10, 2], [90, 90, 1]], [[110, 10, 2], [0, 0, 0]], [[210, 10, 2], [290, 90, 2]]]
    found = np.add(true, [[[3, 4, 0], [0, 12, 0]], [[1, 0, 0], [150, 50, 0]], [[60, 0, 0]] * 2])
    review = review_of(scorer, ["a"], 0.5)
    guesses = Instances(boxes, scores=[0.8, 0.9, 0.2], keypoints=found)
    review.add(Sample(BLANK, Instances(boxes, keypoints=true), name="x.png"), guesses)
    scores = review.at_threshold(review.scores(), 0.5)
    assert scores.point_errors == pytest.approx(
        {"points": 5, "missed": 2, "mean": 6, "median": 5, "p90": 10.6}
    )
    assert [scores.errors_by_point[name]["mean"] for name in ("<nose>", "tail")] == [3, 12]
    findings = review.findings(scores, 0.5)
    worst = {name: [p["error"] for p in own] for name, own in findings["worst_points"].items()}
    assert list(worst.items()) == [("tail", [12]), ("<nose>", [5, 1])]
    model_page.write(tmp_path / "page.html", "", "", findings)
    assert "&lt;nose&gt;</span>: up to 5.0 pixels" in (tmp_path / "page.html").read_text("utf-8")
