import json
import logging
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as oracle_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.masks import Polygons, RunLengths
from maskwright.core.labels.sample import Sample
from maskwright.metrics import make_scorer

FIGURES = [
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar", "ar_small", "ar_medium", "ar_large"),
]


def as_mask(code):
    if isinstance(code, list):
        return Polygons(tuple(np.reshape(ring, (-1, 2)) for ring in code))
    return code and RunLengths.from_coco(code)


def score_files(truth, results, task):
    ids = [category["id"] for category in truth["categories"]]

    def objects(annotations, image):
        rows = [row for row in annotations if row["image_id"] == image["id"]]
        boxes = np.reshape([row.get("bbox", [0] * 4) for row in rows], (-1, 4))
        return Instances(
            np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            [ids.index(row["category_id"]) for row in rows],
            masks=[as_mask(row.get("segmentation")) for row in rows],
            scores=[row.get("score", 1) for row in rows],
            kinds=[Kind.CROWD * row.get("iscrowd", 0) for row in rows],
            areas=[row.get("area", np.nan) for row in rows],
        )

    scorer = make_scorer(task, [str(n) for n in ids])
    for image in sorted(truth["images"], key=lambda image: image["id"]):
        blank = np.broadcast_to(0, (image["height"], image["width"]))
        scorer.add(Sample(blank, objects(truth["annotations"], image)), objects(results, image))
    return scorer.scores()


@pytest.mark.parametrize(
    ("kind", "task", "shape"), [("bbox", "boxes", "box"), ("segm", "masks", "mask")]
)
def test_reproduces_the_published_figures(real_data, kind, task, shape):
    def read(name):
        return (real_data / "coco-mini" / "results" / name).read_text(encoding="utf-8")

    section = read("val2014_fake_eval_res.txt").split(f"type={kind}")[1]
    published = re.findall(r"\] = (\S+)", section)[:12]
    results = json.loads(read(f"instances_val2014_fake{kind}100_results.json"))
    truth = json.loads(read("instances_val2014_100.json"))
    scores = score_files(truth, results, task)
    assert [f"{scores.overall[f'{shape}_{name}'] / 100:.3f}" for name in FIGURES] == published
    assert (scores.images, scores.max_detections, len(scores.by_class)) == (100, 100, 70)


def ellipse(image_id, category_id, box):
    x, y, width, height = box = [int(side) for side in box]
    rows, columns = np.ogrid[:150, :170]
    pixels = np.hypot((columns - x) / width - 0.5, (rows - y) / height - 0.5) < 0.5
    code = oracle_mask.encode(np.asfortranarray(pixels, np.uint8))
    place = {"image_id": image_id, "category_id": category_id}
    return place | {"bbox": box, "segmentation": code, "area": int(pixels.sum())}


def indexed(dataset):
    coco = COCO()
    coco.dataset = dataset
    coco.createIndex()
    return coco


@given(st.integers(0, 10**6))
def test_agrees_with_pycocotools(seed):
    random = np.random.default_rng(seed)
    annotations, results = [], []
    for number in range(1, random.integers(3, 16)):
        image_id, category_id = random.integers(1, 4, 2).tolist()
        box = np.r_[random.integers(-5, 50, 2), random.integers(8, 140, 2)]
        crowd = int(number > 1 and random.random() < 0.2)
        annotations.append(ellipse(image_id, category_id, box) | {"id": number, "iscrowd": crowd})
        for _ in range(random.integers(number == 1, 4)):
            guess = category_id if random.random() < 0.8 else int(random.integers(1, 5))
            found = ellipse(image_id, guess, box + random.integers(-6, 7, 4))
            results.append(found | {"score": random.integers(1, 9) / 8})
    truth = {
        "images": [{"id": n, "height": 150, "width": 170} for n in range(1, 5)],
        "categories": [{"id": n} for n in range(1, 5)],
        "annotations": annotations,
    }
    scores = score_files(truth, results, "masks")
    for shape, kind, other in [("box", "bbox", "segmentation"), ("mask", "segm", "bbox")]:
        coco = indexed(truth)
        rows = [{key: row[key] for key in row.keys() - {other}} for row in results]
        run = COCOeval(coco, coco.loadRes(rows), kind)
        run.evaluate()
        run.accumulate()
        run.summarize()
        ours = [scores.overall.get(f"{shape}_{name}", -100) / 100 for name in FIGURES]
        assert ours == pytest.approx(run.stats, abs=1e-9)
        for column in range(4):
            expected = 100 * run.eval["precision"][:, :, column, 0, -1].mean()
            figure = scores.by_class.get(str(column + 1), {}).get(f"{shape}_ap", -100)
            assert figure == pytest.approx(expected)


@pytest.mark.parametrize(("objects", "cap"), [(100, 100), (101, 500), (400, 1000), (501, 2000)])
def test_the_cap_rises_with_the_truth(objects, cap, capfd, caplog):
    caplog.set_level(logging.INFO)
    truth = Instances([[3 * n, 0, 3 * n + 2, 2] for n in range(objects)])
    scorer = make_scorer("boxes", ["cell"])
    scorer.add(Sample(np.zeros((2, 3 * objects)), truth), truth)
    scores = scorer.scores()
    assert (scores.max_detections, scores.overall["box_ap"]) == (cap, pytest.approx(100))
    assert "box_ap_large" not in scores.overall
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


@pytest.mark.parametrize(
    ("stated", "size"), [(5000, "medium"), (np.nan, "small"), (-1, "small"), (np.inf, "small")]
)
def test_a_stated_area_decides_the_size_if_it_is_usable(stated, size):
    truth = Instances([[0, 0, 9, 9]], areas=[stated])[:1]
    scorer = make_scorer("boxes", ["cell"])
    scorer.add(Sample(np.zeros((9, 9)), truth), truth)
    assert [key for key in scorer.scores().overall if "_ap_" in key] == [f"box_ap_{size}"]
