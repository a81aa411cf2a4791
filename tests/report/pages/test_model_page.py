"""What the page shows, from made-up predictions."""

import base64
import io
import json
import pickle
import re
from html import unescape

import numpy as np
import pytest
import tiny
from PIL import Image

from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.sample import Sample
from maskwright.evaluation.review import review_of
from maskwright.metrics import make_scorer
from maskwright.report.pages import model_page
from maskwright.report.pages.pictures import labelled_picture

ODD_NAMES = ["<b>x</b>", "$a_b$", "细胞"]
ODD_FILE = "<img src=x onerror=alert(1)> & co.png"


@pytest.fixture(autouse=True)
def nothing_is_tolerated(caplog):
    yield
    assert not caplog.get_records("call")


def findings_of(pairs, classes, task="boxes", threshold=0.5):
    """Gathered in two halves that travel, as between processes, and kept as JSON, as by a run."""
    halves = [review_of(make_scorer(task, classes), classes) for _ in range(2)]
    for number, (sample, prediction) in enumerate(pairs):
        halves[number % 2].add(sample, prediction)
    halves[0].merge(pickle.loads(pickle.dumps(halves[1])))
    return json.loads(json.dumps(halves[0].findings(halves[0].scores(), threshold)))


def text_of(path, findings):
    model_page.write(path, "title", "about", findings)
    body = path.read_text(encoding="utf-8").split("<body>")[1]
    assert not re.search(r"\b(nan|inf|None(?! of))\b", re.sub(r"base64,[^\"]*", "", body))
    return " ".join(unescape(re.sub(r"<[^>]*>", "", body)).split())


def sure(objects, labels=None, score=0.9):
    labels = objects.labels if labels is None else labels
    return Instances(objects.boxes, labels, masks=objects.masks, scores=[score] * len(objects))


def object_pairs():
    """Six images that are right, then a miss, a missing label, a wrong label, and an empty one."""
    scenes = [tiny.scene(seed, classes=3, count=3) for seed in range(9)]
    pairs = [(scene, sure(scene.instances)) for scene in scenes[:6]]
    missed, unlabelled, mislabelled = scenes[6:]
    pairs.append((Sample(missed.image, missed.instances, name="miss"), sure(missed.instances[1:])))
    lacking = Sample(unlabelled.image, unlabelled.instances[1:], name=ODD_FILE)
    pairs.append((lacking, sure(unlabelled.instances, score=0.99)))
    wrong = Sample(mislabelled.image, mislabelled.instances, name="wrong")
    pairs.append((wrong, sure(wrong.instances, [1, 0, 1], 0.95)))
    return [*pairs, (tiny.scene(9, count=0), Instances(masks=[], scores=[]))]


def label_map_pairs():
    scenes = [tiny.scene(seed, label_map=True) for seed in range(3)]
    forgotten = np.where(scenes[0].label_map == 2, 0, scenes[0].label_map)
    shifted = np.roll(scenes[1].label_map, 1, 0)
    return [
        (Sample(scenes[0].image, label_map=forgotten, name=ODD_FILE), scenes[0].label_map),
        (Sample(scenes[1].image, label_map=shifted, name="shifted"), scenes[1].label_map),
        (scenes[2], scenes[2].label_map),
    ]


def decoded(source):
    return Image.open(io.BytesIO(base64.b64decode(source.split(",")[1])))


def mistakes(panel):
    return [mark for mark in panel["marks"] if mark["look"] == "mistake"]


def test_the_summary_the_worst_images_and_the_suspects(tmp_path):
    findings = findings_of(object_pairs(), tiny.CLASSES, "masks")
    text = text_of(tmp_path / "page.html", findings)
    assert "finds 24 of 26 objects, with 2 false alarms, in 10 images" in text
    assert "The 1 image with nothing to find got 0 false alarms" in text
    marked = {p["name"]: [len(mistakes(panel)) for panel in p["panels"]] for p in findings["worst"]}
    assert marked == {"wrong": [1, 1], "miss": [1, 0], ODD_FILE: [0, 1]}
    assert findings["worst"][0]["name"] == "wrong"
    suspects = [(s["name"], s["predicted"], s["labelled"]) for s in findings["suspects"]]
    assert suspects == [(ODD_FILE, "green", None), ("wrong", "green", "blue")]


def test_a_mask_is_tinted_where_it_lies():
    scene = tiny.scene(0, size=(90, 60), classes=1)
    picture = labelled_picture(scene.image, scene.instances, "", ["red"])
    layer = decoded(picture["panels"][0]["layer"]).convert("RGBA").resize(scene.size, 0)
    assert np.array_equal(np.array(layer)[..., 3] > 0, scene.image[..., 0] > 200)


def test_a_speck_missed_in_a_huge_image_is_shown_from_close_by():
    image = np.zeros((3000, 4000, 1), np.uint16)
    image[2990:2996, 3100:3106] = 4000
    sample = Sample(image, Instances([[3100, 2990, 3106, 2996], [9, 9, 15, 15]]))
    findings = findings_of([(sample, sure(sample.instances[1:]))], ["speck"])
    (picture,) = findings["worst"]
    (mark,) = mistakes(picture["panels"][0])
    x0, y0, x1, y1 = mark["box"]
    assert x1 - x0 > 20
    photo = decoded(picture["photo"]).resize(picture["size"])
    assert photo.getpixel(((x0 + x1) / 2, (y0 + y1) / 2))[0] > 200


def test_label_maps_have_a_summary_worst_images_and_suspects(tmp_path):
    findings = findings_of(label_map_pairs(), ["ground", "red", "green"], "label_maps")
    right = np.mean([sample.label_map == found for sample, found in label_map_pairs()])
    assert f"gives {100 * right:.1f} of every 100 pixels" in text_of(tmp_path / "p.html", findings)
    assert [picture["name"] for picture in findings["worst"]] == [ODD_FILE, "shifted"]
    (suspect,) = findings["suspects"]
    assert (suspect["labelled"], suspect["predicted"]) == ("ground", "green")
    assert label_map_pairs()[0][1][suspect["at"][1], suspect["at"][0]] == 2


def test_a_thin_mistake_in_a_huge_label_map_is_shown_from_close_by():
    truth = np.zeros((700, 5000), np.int16)
    truth[300:400, 4321] = 1
    pair = Sample(np.zeros((700, 5000), np.uint8), label_map=truth), np.zeros_like(truth)
    (picture,) = findings_of([pair], ["metal", "crack"], "label_maps")["worst"]
    assert picture["window"][0] < 4321 < picture["window"][2] < picture["window"][0] + 600
    assert np.array(decoded(picture["panels"][2]["layer"]).convert("RGBA"))[..., 3].any()


BOX, BLANK = Instances([[5, 5, 25, 25]]), np.zeros((40, 50), np.uint8)
CROWD = Instances([[0, 0, 40, 40], [30, 30, 45, 38]], [0, -1], kinds=[Kind.CROWD, Kind.DONT_CARE])


@pytest.mark.parametrize(
    ("truth", "found", "said"),
    [
        (BOX, Instances(scores=[]), "finds 0 of 1 object, with 0 false alarms"),
        (BOX, sure(BOX, score=0.2), "finds 0 of 1 object, with 0 false alarms"),
        (BOX, sure(BOX), "None of these images is empty"),
        (Instances(), sure(BOX), "no objects to find here, and raises 1 false alarm,"),
        (Instances(), Instances(scores=[]), "as they have no example: a."),
        (CROWD, sure(BOX), "raises 0 false alarms"),
        (CROWD, sure(Instances([[41, 0, 50, 9]])), "don't care: not counted"),
    ],
)
def test_a_page_with_little_to_show_says_so(tmp_path, truth, found, said):
    findings = findings_of([(Sample(BLANK, truth), found)], ["a"])
    assert said in text_of(tmp_path / "page.html", findings)


def test_label_maps_that_are_all_void_say_so(tmp_path):
    pair = Sample(BLANK, label_map=np.full(BLANK.shape, -1)), BLANK
    assert "No pixel" in text_of(tmp_path / "page.html", findings_of([pair], "ab", "label_maps"))


def test_eighty_classes_on_many_images_make_a_small_page(tmp_path):
    rng, classes = np.random.default_rng(0), [f"class {n}" for n in range(80)]
    noise = rng.integers(0, 255, (400, 600, 3), np.uint8)
    boxes = [[60 * n, 50, 60 * n + 55, 300] for n in range(8)]
    samples = [Sample(noise, Instances(boxes, rng.integers(0, 80, 8))) for _ in range(60)]
    pairs = [(s, sure(s.instances, s.instances.labels ^ (rng.random(8) < 0.3))) for s in samples]
    text = text_of(tmp_path / "page.html", findings_of(pairs, classes))
    assert "class 79" in text
    assert "64 other classes" in text
    assert (tmp_path / "page.html").stat().st_size < 3e6


def test_in_a_browser_the_page_asks_for_nothing_and_names_show_as_typed(tmp_path, browser):
    scene = tiny.scene(0, classes=3, count=3)
    training = model_page.Training(
        records=[{"step": 1, "loss": 2.0}, {"step": 1, "val_box_ap": 10.0}],
        reasons=ODD_NAMES,
        settings={"classes": ODD_NAMES},
        samples=[labelled_picture(scene.image, scene.instances, "", ODD_NAMES)],
        validates_on="windows",
        model_step=1,
    )
    with browser.new_page() as page:
        complaints, requests = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: requests.append(request.url))
        for task, pairs in (("masks", object_pairs()), ("label_maps", label_map_pairs())):
            path, findings = tmp_path / f"{task}.html", findings_of(pairs, ODD_NAMES, task)
            model_page.write(path, ODD_NAMES[0], ODD_FILE, findings, training=training)
            page.goto(path.as_uri())
            assert page.locator("h1").inner_text() == ODD_NAMES[0]
            for place in ("td.name", ".matrix .name", ".key .entry"):
                assert set(ODD_NAMES) <= set(page.locator(place).all_inner_texts())
            assert ODD_FILE in page.locator("figcaption .name").all_inner_texts()
            assert "x" not in page.locator("b").all_inner_texts()
            assert page.locator("img, script").count() == 0
            if task == "masks":
                assert {"细胞", "$a_b$ 0.95"} <= set(page.locator("svg text").all_text_contents())
    assert not complaints
    assert {url.split(":")[0] for url in requests} <= {"file", "data"}
    assert sum(url.startswith("file") for url in requests) == 2


def test_a_model_that_gets_nothing_right_does_not_question_the_labels(tmp_path):
    astray = sure(Instances([[30, 25, 48, 39]]), score=0.38)
    findings = findings_of([(Sample(BLANK, BOX), astray)] * 9, ["a"], threshold=0.3)
    assert "too little right" in text_of(tmp_path / "page.html", findings)
    assert not findings["suspects"]


def test_the_page_gives_verdicts_and_errors_and_takes_findings_without_them(tmp_path):
    findings = findings_of(object_pairs(), tiny.CLASSES, "masks")
    text = text_of(tmp_path / "page.html", findings)
    assert "passes 0 of 9 (0.0%, between 0.0% and 33.6%) of the defective images" in text
    assert "count error" in text
    assert "boundary IoU" in text
    del findings["record"], findings["scores"]["errors"], findings["scores"]["pass_fail"]
    assert "count error" not in text_of(tmp_path / "page.html", findings)
