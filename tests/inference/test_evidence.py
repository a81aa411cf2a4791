"""Pass or fail from folder to verdict, and uncertainty, with networks whose answers are known."""

import csv
import json
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from scipy.special import expit

import maskwright
from maskwright import MaskwrightError, Sample
from maskwright.api.prediction.model import Model
from maskwright.cli import main
from maskwright.inference.predictor import Predictor
from maskwright.models.network import Detections
from maskwright.models.registry import build_network

MARKS = {"good": [-9, -2, -1.5, 0.5], "bad": [-0.5, 1, 2, 4]}
"""The logit of each image's one spot."""


def part(logit):
    image = np.zeros((64, 64, 3), np.uint8)
    image[20:28, 20:28] = 100 + 10 * logit
    return image


def spotter(label_map):
    """Its logit for the class is a pixel's value, less 100, over 10."""
    data = tiny.dataset(classes=1, label_map=label_map)
    card = replace(tiny.plan_for(data, **tiny.QUICK).card, min_score=0.5)
    card.reading["unlabelled"] = "empty"  # as an inspector's model is trained
    network, steps = build_network(card.architecture, len(card.classes)), card.preprocessing

    def predict(batch, min_score):
        logits = ((batch.images[0, 0] * steps.std[0] + steps.mean[0]) * 255 - 100) / 10
        if label_map:
            return [torch.stack([0 * logits, logits])]
        score, mask = logits.max().sigmoid()[None], torch.ones(1, 28, 28)
        columns = torch.tensor([[20.0, 20, 28, 28]]), score, torch.tensor([0]), mask
        return [Detections(*(column[score >= min_score] for column in columns))]

    network.predict = predict
    return Model(Predictor(card, network, tiny.CPU))


@pytest.mark.parametrize("label_map", [False, True], ids=["objects", "label_maps"])
def test_the_threshold_for_a_miss_rate_gives_the_verdicts_that_eval_promised(tmp_path, label_map):
    model, samples = spotter(label_map), []
    (tmp_path / "parts").mkdir()
    for kind, logit in ((kind, logit) for kind, logits in MARKS.items() for logit in logits):
        image = part(logit)
        spot = (image[..., 0] > 0) & (kind == "bad")
        objects = maskwright.Instances([[20, 20, 28, 28]], masks=[spot])[: int(spot.any())]
        samples.append(Sample(image, *((None, np.int16(spot)) if label_map else (objects,))))
        Image.fromarray(image).save(tmp_path / f"parts/{len(samples) * 3 % 8}-{kind}.png")
    usual = maskwright.evaluate(model, samples).pass_fail
    assert (usual.threshold, usual.missed.count, usual.false_alarms.count) == (0.5, 1, 1)
    asked = maskwright.evaluate(model, samples, max_miss_rate=0.2).pass_fail
    assert expit(-1.5) < asked.threshold < expit(-0.5)
    assert (asked.missed.count, asked.false_alarms.count) == (0, 1)

    maskwright.predict(
        model, tmp_path / "parts", out=tmp_path, min_score=asked.threshold, format="csv"
    )
    rows = [*csv.DictReader((tmp_path / "counts.csv").read_text("utf-8-sig").splitlines())]
    flagged = [row["image"][2:-4] for row in rows if row["total"] != "0"]
    assert sorted(flagged) == ["bad"] * 4 + ["good"]
    scores = sorted(float(row["highest_score"]) for row in rows)
    assert scores == pytest.approx(sorted(expit(MARKS["good"] + MARKS["bad"])), abs=2e-4)

    with pytest.raises(MaskwrightError, match="These have 4 and 0"):
        maskwright.evaluate(model, samples[4:], max_miss_rate=0.2)


def test_a_miss_rate_takes_photos_with_no_labels_as_training_did(tmp_path):
    for number, logit in enumerate([4, -9, -2]):
        Image.fromarray(part(logit)).save(tmp_path / f"{number}.png")
    shape = {"label": "spot", "shape_type": "rectangle", "points": [[20, 20], [28, 28]]}
    labels = {"shapes": [shape], "imagePath": "0.png", "imageHeight": 64, "imageWidth": 64}
    (tmp_path / "0.json").write_text(json.dumps(labels), encoding="utf-8")
    model = spotter(False)
    model._predictor.card.reading["unlabelled"] = "empty"
    names = {"spot": model.classes[0]}
    assert maskwright.evaluate(model, tmp_path, class_map=names).images == 1
    assert maskwright.evaluate(model, tmp_path, class_map=names, max_miss_rate=0.5).images == 3


def test_eval_prints_the_rates_and_the_flag_to_predict_with(tmp_path, monkeypatch, capsys):
    tiny.write_coco(tmp_path / "bad", 2, classes=1)
    tiny.write_coco(tmp_path / "good", 3, classes=1, first_seed=5, count=0)
    monkeypatch.setattr(
        import_module("maskwright.api.prediction.model"), "load", lambda *_, **__: spotter(False)
    )
    assert main(["eval", "model", str(tmp_path), "--max-miss-rate", "0.05"]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[:4] == [
        "Pass or fail at the threshold of 0.5, with 95% intervals",
        "",
        "  Defective images caught: 2 of 2 (100.0%, 15.8 to 100.0)",
        "  Defective images missed: 0 of 2 (0.0%, 0.0 to 84.2)",
    ]
    assert "predict with --min-score 0.5." in out
    assert "count_error" in out
    assert "warning: 2 defective images are too few" in err


def test_uncertainty_is_highest_where_the_classes_are_level(tmp_path):
    image = np.tile(np.arange(0, 256, 4, np.uint8)[:, None], (64, 1, 3))
    Image.fromarray(image).save(file := tmp_path / "ramp.png")
    maskwright.predict(spotter(True), file, out=tmp_path / "out", uncertainty=True, min_score=0.9)
    logits = (image[..., 0] - 100.0) / 10
    doubt, labels = (
        np.array(Image.open(tmp_path / f"out/{n}/ramp.png")) for n in ("uncertainty", "labels")
    )
    assert abs(doubt - 510 * expit(-abs(logits))).max() < 0.6
    assert ((labels > labels.min()) == (expit(logits) >= 0.9)).all()
    with pytest.raises(MaskwrightError, match="is for label maps"):
        maskwright.predict(spotter(False), file, out=tmp_path / "other", uncertainty=True)


def test_monte_carlo_dropout_repeats_itself_and_differs_from_one_pass():
    plan = tiny.plan_for(tiny.dataset(label_map=True), model="segnet-basic")
    network, image = build_network(plan.card.architecture, 3).eval(), torch.rand(1, 3, 32, 32)
    with torch.no_grad():
        first, again = (network.sampled_logits(image).softmax(0) for _ in range(2))
        plain = network.forward_features(image)[0][0].exp()
    assert first.equal(again)
    assert 0 < (first - plain).abs().mean() < 0.05


@pytest.mark.parametrize(("side", "has_background"), [((14, 24), True), ((59, 60), False)])
def test_a_threshold_needs_a_background_and_otherwise_says_so(side, has_background, caplog):
    data = tiny.dataset(label_map=True, count=1, side=side)
    card = tiny.plan_for(data, **tiny.QUICK).card
    model = Model(Predictor(card, build_network(card.architecture, 3), tiny.CPU))
    usual, eager = (model.predict(tiny.scene(0).image, score) for score in (0.999, 0.001))
    assert np.array_equal(usual, eager) != has_background
    assert ("--min-score has no effect" in caplog.text) != has_background
