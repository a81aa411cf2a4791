"""A threshold is stored in any model, and gives the same verdicts in tables, Python and ONNX."""

import logging
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
from inspection import parts
from PIL import Image
from scipy import ndimage, stats

import maskwright
from maskwright.core.preprocessing import Preprocessing
from maskwright.core.results.verdicts import VERDICTS
from maskwright.metrics.pass_fail import ImageScores, defects_for_claim
from maskwright.models.frame_check import FrameLimits, statistics_of
from maskwright.models.model_file import load_card, update_card

pytestmark = pytest.mark.usefixtures("narrow")
BRIEF = tiny.QUICK | {"steps": 25, "augment": "none", "lr": 0.005}
NEW = [parts.part(500 + n, kind).image for n, kind in enumerate([None, "spot"] * 3)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return parts.write(tmp_path_factory.mktemp("data"), sound=10, spots=10)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory, narrow):
    out = tmp_path_factory.mktemp("run")
    return maskwright.train(data, out=out, unlabelled="empty", max_miss_rate=0.2, **BRIEF)


def same_everywhere(model, folder):
    """Check that `predict`, a loaded model and the graph agree, and return the verdicts."""
    images = [*NEW, *parts.bad_frames().values()]
    rows = parts.counts(maskwright.predict(model, images, out=folder / "out"))
    verdicts = [row["verdict"] for row in rows]
    page = (folder / "out/measurements.html").read_text("utf-8").partition("<h2>Counts")[0]
    assert ", ".join(f"{verdicts.count(each)} {each}" for each in VERDICTS) in page
    shown = re.findall(r'alt="The defect">\s*<figcaption><a [^>]*>([^<]*)', page)
    assert sorted(shown) == [row["image"] for row in rows if row["verdict"] == "fail"]
    assert [found.verdict for found in maskwright.load(model).predict(images)] == verdicts
    answers = parts.onnx_answers(maskwright.export(model, out=folder / "m.onnx"), images)
    assert [VERDICTS[answer["verdict"]] for answer in answers] == verdicts
    assert [bool(a["warning"]) for a in answers] == [bool(row["warning"]) for row in rows]
    assert verdicts[len(NEW) :] == ["check"] * 4
    return verdicts[: len(NEW)], answers


def test_train_holds_out_enough_defects_and_stores_the_threshold(run, data):
    card, dataset = load_card(run), maskwright.read_dataset(data, unlabelled="empty")
    chose = dataset.select(dataset.among(card.verdict.chosen_on))
    assert len(chose.boxes) == 4 < len(chose)  # The lowest of 4 scores is missed once in 5.
    assert not chose.among(card.trained_on).any()
    page = (run / "report.html").read_text("utf-8")
    assert page.index(f"At a threshold of {card.min_score},") < page.index("Where the defects are")
    assert "Close calls" in page
    maskwright.train(data, out=run, resume=True)  # It finds the same split again.
    assert load_card(run).min_score == card.min_score


def test_a_detector_gives_one_verdict_everywhere(run, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "maskwright"):
        verdicts, _ = same_everywhere(run, tmp_path)
    assert verdicts[::2] == ["pass"] * 3 and "fail" in verdicts
    fails = verdicts.count("fail")
    assert f"Verdicts: {6 - fails} pass, {fails} fail, 4 check." in caplog.text


def test_a_label_map_takes_its_threshold_along(tmp_path):
    def painted(sample):
        labels = sample.instances.to_label_image(sample.size[::-1]).astype(np.int16)
        return maskwright.Sample(sample.image, label_map=labels)

    samples = [painted(parts.part(n, "spot" if n % 2 else None)) for n in range(12)]
    options = BRIEF | {"classes": ["background", "spot"], "val_fraction": 0, "batch_size": 2}
    options |= {"steps": 40, "lr": 0.01}
    run = maskwright.train(samples, out=tmp_path / "run", **options)
    maskwright.evaluate(run, samples, min_score=0.3, save=True)
    verdicts, answers = same_everywhere(run, tmp_path)
    assert verdicts == ["pass", "fail"] * 3
    at_own, at_half = (maskwright.load(run).predict(NEW[1], score) for score in (None, 0.5))
    exported = answers[1]["label_map"]
    assert (exported != at_own).sum() < (exported != at_half).sum() / 4


def test_eval_saves_on_one_part_and_checks_on_another(run, tmp_path, caplog):
    model = shutil.copytree(run, tmp_path / "run")
    update_card(model, verdict=None, frame_limits=None, min_score=0.5)
    first, second = (parts.write(tmp_path / str(n), 3, 4, first=n) for n in (100, 200))
    scores = maskwright.evaluate(model, first, max_miss_rate=0.2, save=True)
    card = load_card(model)
    assert card.min_score == scores.threshold == scores.pass_fail.threshold and card.frame_limits
    with caplog.at_level(logging.INFO, "maskwright"):
        rates = maskwright.evaluate(model, [first, second]).pass_fail
        assert (rates.missed.total, rates.false_alarms.total) == (4, 3)
        assert rates.defects_needed == defects_for_claim(0.2, rates.missed.count, 4) > 0
        maskwright.evaluate(model, first)
    assert "was chosen on 7 of these images, so they can't check it" in caplog.text


def test_what_cannot_be_stored_is_refused(run, data, tmp_path):
    with pytest.raises(maskwright.MaskwrightError, match="Add --max-miss-rate or --min-score"):
        maskwright.evaluate(run, data, save=True)
    with pytest.raises(maskwright.MaskwrightError, match="Give its path"):
        maskwright.evaluate(maskwright.load(run), data, min_score=0.3, save=True)
    with pytest.raises(maskwright.MaskwrightError, match="with defects and without"):
        maskwright.train(tiny.dataset(8), out=tmp_path, max_miss_rate=0.3, **BRIEF)


def test_no_two_columns_of_counts_share_a_name(run, tmp_path):
    model = shutil.copytree(run, tmp_path / "run")
    update_card(model, classes=["verdict"])
    [row] = parts.counts(maskwright.predict(model, NEW[0], out=tmp_path / "out"))
    assert [*row] == ["image", "verdict (class)", "total", "highest_score", "warning", "verdict"]


@pytest.mark.parametrize(("rate", "missed", "total"), [(0.05, 0, 0), (0.05, 2, 30), (0.3, 0, 40)])
def test_the_defects_that_a_claim_needs_are_the_fewest_that_do(rate, missed, total):
    more = defects_for_claim(rate, missed, total)
    assert stats.binom.cdf(missed, total + more, rate) <= 0.025
    assert not more or stats.binom.cdf(missed, total + more - 1, rate) > 0.025


def test_the_area_under_the_curve_is_mann_and_whitneys():
    scores, rng = ImageScores(), np.random.default_rng(0)
    scores.defective, scores.sound = [*rng.integers(3, 9, 20)], [*rng.integers(0, 6, 30)]
    expected = stats.mannwhitneyu(scores.defective, scores.sound).statistic / 6
    assert scores.auroc() == pytest.approx(expected)


def test_blur_is_noticed_on_a_surface_that_is_soft_to_begin_with():
    def soft(seed, blur=0):
        noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(160, 160)), 2.5)
        return (
            ndimage.gaussian_filter(128 + 15 * noise / noise.std(), blur)
            .round()
            .astype("u1")[..., None]
        )

    steps = Preprocessing()
    limits = FrameLimits.around([statistics_of(soft(seed), steps) for seed in range(10)])
    assert [limits.warning(soft(99, blur), steps)[:12] for blur in (0, 2)] == ["", "more blurred"]


def test_the_frame_check_names_each_fault_at_any_depth_and_despite_a_bad_training_frame(run):
    steps = replace(load_card(run).preprocessing, image_size=None)
    frames = parts.bad_frames()
    sound = [parts.part(n).image for n in range(50)]
    limits = FrameLimits.around([statistics_of(i, steps) for i in [*sound, frames["black"]]])
    streaked = Image.fromarray(sound[0]).resize((32, 80)).resize((96, 80))
    images = [NEW[0], NEW[1], *frames.values(), np.asarray(streaked)]
    for depth in (lambda i: i, lambda i: i.astype(np.uint16) * 257):
        words = [limits.warning(depth(image), steps)[:12] for image in images]
        assert words[:5] == ["", "", "too dark", "too dark", "too bright"]
        assert {*words[5:]} <= {"blank", "more blurred"}
