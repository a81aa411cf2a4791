"""The anomaly family, on a small random backbone: from sound parts alone, and with labels."""

import logging
import shutil
import threading
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import tiny
import torch
from inspection import parts
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.special import ndtr

import maskwright
from maskwright.core.results.verdicts import VERDICTS
from maskwright.datasets import Dataset
from maskwright.families.anomaly import calibration, planner
from maskwright.families.anomaly.encoder import PatchEncoder
from maskwright.families.anomaly.head import SOUND, DefectHead
from maskwright.families.anomaly.memory import PatchMemory
from maskwright.families.anomaly.regions import outlined
from maskwright.inference.predictor import Predictor
from maskwright.metrics.pass_fail import Rate
from maskwright.models.model_file import load_card, load_model

QUICK = {"backbone": "test_resnet", "backbone_weights": "none", "scale": 1.5, "device": "cpu"}
LABELLED = QUICK | {"model": "anomaly", "steps": 40}
NEW = {kind: [parts.part(600 + n, kind) for n in range(4)] for kind in (None, *parts.KINDS)}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A folder with no labels, in which two parts are not sound after all."""
    folder = parts.write(tmp_path_factory.mktemp("sound"), sound=30, spots=2)
    return shutil.copytree(folder / "images", tmp_path_factory.mktemp("day") / "one")


@pytest.fixture(scope="module")
def day_one(sound, tmp_path_factory):
    return maskwright.train(sound, out=tmp_path_factory.mktemp("run"), unlabelled="empty", **QUICK)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return parts.write(tmp_path_factory.mktemp("labelled"), sound=20, spots=8)


@pytest.fixture(scope="module")
def hybrid(labelled, tmp_path_factory):
    return maskwright.train(labelled, out=tmp_path_factory.mktemp("run"), **LABELLED)


def verdicts(run, kind):
    return [found.verdict for found in maskwright.load(run).predict([s.image for s in NEW[kind]])]


def test_sound_parts_alone_teach_it_and_the_faulty_among_them_are_named(day_one, sound):
    assert verdicts(day_one, None) == ["pass"] * 4
    assert verdicts(day_one, "spot") == verdicts(day_one, "scratch") == ["fail"] * 4
    page = (day_one / "report.html").read_text("utf-8")
    assert all(file.name in page.partition("<h2>Suspects")[2] for file in sound.glob("spot*"))
    assert load_card(day_one).verdict.false_alarm_rate == pytest.approx(1 / 8, abs=0.02)
    assert "Expect 0% to 41% of new sound parts to fail" in page  # 1 - 0.025 ** (1 / 7)
    assert "5.0% takes 19 held-out ones" in page


def test_eval_says_when_a_new_batch_fails_more_often_than_was_stated(day_one, caplog, tmp_path):
    for kind, is_said in ((None, False), ("spot", True)):
        batch = [maskwright.Sample(each.image) for each in NEW[kind]]
        maskwright.evaluate(day_one, batch, report=tmp_path / "batch.html")
        assert ("More of these sound images fail" in caplog.text) == is_said
    assert "data:image" in (tmp_path / "batch.html").read_text("utf-8")


def test_a_fault_that_is_no_suspect_is_named_as_unusual(sound, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(calibration, "_SUSPECT_HEAT", np.inf)
    with caplog.at_level(logging.INFO, "maskwright"):
        maskwright.train(sound, out=tmp_path, unlabelled="empty", **QUICK)
    [line] = [message for message in caplog.messages if "the most unusual" in message]
    assert "spot" in line.partition("taken as sound")[2]


def test_it_writes_outlines_and_heat_maps_and_again_into_the_same_folder(day_one, tmp_path):
    for sample in NEW["spot"][:2]:
        out = maskwright.predict(day_one, sample.image, out=tmp_path, format="coco,imagej")
        [row], [file] = parts.counts(out), (out / "heatmaps").iterdir()
        heat, truth = np.asarray(Image.open(file)), sample.instances.masks[0]
        assert (row["anomaly"], row["verdict"]) == ("1", "fail")
        assert heat.shape == (80, 96) and heat[truth.region].max() == heat.max()
        assert heat.max() / 255 == pytest.approx(float(row["highest_score"]), abs=0.02)
        assert maskwright.read_dataset(out / "coco")[0].instances.masks[0].bitmap().iou(truth) > 0.3
    before = file.read_bytes(), parts.counts(out)
    with mock.patch.object(Predictor, "run", None):
        maskwright.predict(day_one, sample.image, out=out, format="coco,imagej", resume=True)
    assert (file.read_bytes(), parts.counts(out)) == before


def test_with_one_kind_labelled_it_names_that_and_still_flags_another(hybrid, caplog):
    model = maskwright.load(hybrid)
    assert model.classes == ["spot", "anomaly"]
    assert [model.predict(sample.image).labels[0] for sample in NEW["spot"]] == [0] * 4
    assert verdicts(hybrid, "scratch") == ["fail"] * 4 and verdicts(hybrid, None) == ["pass"] * 4
    with caplog.at_level(logging.INFO, "maskwright"):
        assert maskwright.evaluate(hybrid, NEW["scratch"][:1], classes=parts.KINDS).gives_verdicts
    assert "wasn't taught scratch, so such defects are scored as its class anomaly" in caplog.text


def test_eval_takes_any_kind_of_defect_and_every_image_that_it_did_not_learn(day_one, labelled):
    rates = maskwright.evaluate(
        day_one, [*NEW[None], *NEW["scratch"]], classes=parts.KINDS
    ).pass_fail
    assert (rates.auroc, rates.missed.count, rates.missed.total) == (100, 0, 4)


def test_the_graph_gives_the_same_scores_and_verdicts_on_two_levels(
    labelled, tmp_path, monkeypatch
):
    monkeypatch.setattr(planner, "_MOST_FOR_ONE_LEVEL", 10)
    monkeypatch.setattr(planner, "_PATCHES_OF_AN_OVERVIEW", 20)
    monkeypatch.setattr(planner, "_FINE", replace(planner._FINE, window=6))
    run = maskwright.train(labelled, out=tmp_path / "run", max_miss_rate=0.25, **LABELLED)
    assert len(load_card(run).architecture.levels) == 2
    images = [NEW[kind][0].image for kind in NEW] + [parts.part(1, "spot", (150, 61)).image]
    images += parts.bad_frames().values()
    rows = parts.counts(maskwright.predict(run, images, out=tmp_path / "out"))
    answers = parts.onnx_answers(maskwright.export(run, out=tmp_path / "m.onnx"), images)
    assert [VERDICTS[answer["verdict"]] for answer in answers] == [row["verdict"] for row in rows]
    assert [row["verdict"] for row in (rows[0], rows[1], *rows[4:])] == [
        "pass",
        "fail",
        *["check"] * 4,
    ]
    for row, answer in zip(rows, answers, strict=True):
        assert answer["highest_score"] == answer["heat_map"].max()
        assert answer["highest_score"] == pytest.approx(float(row["highest_score"]), abs=0.01)


def test_stopped_and_resumed_it_is_the_same_model(hybrid, labelled, tmp_path, caplog):
    stop = threading.Event()
    with tiny.after_step(2, stop.set), pytest.raises(maskwright.MaskwrightError, match="--resume"):
        maskwright.train(labelled, out=tmp_path, cancel=stop, **LABELLED)
    maskwright.train(labelled, out=tmp_path, resume=True)
    both = (load_model(run)[1].state_dict() for run in (hybrid, tmp_path))
    torch.testing.assert_close(*both, rtol=0, atol=0)
    with caplog.at_level(logging.INFO, "maskwright"):
        maskwright.train(labelled, out=tmp_path, resume=True)
    assert "has ended already" in caplog.text


def test_fine_tuning_adds_labels_to_a_model_of_sound_parts_and_keeps_them(
    day_one, labelled, tmp_path
):
    first = maskwright.train(labelled, out=tmp_path / "first", init=day_one, steps=40)
    more = [parts.part(700 + n) for n in range(12)]
    second = maskwright.train(more, out=tmp_path / "second", init=first)
    found = maskwright.load(second).predict(NEW["spot"][0].image)
    assert (found.verdict, load_card(second).classes[found.labels[0]]) == ("fail", "spot")


def test_parts_under_a_fixed_camera_are_not_taken_for_copies_of_one(tmp_path):
    scene = tiny.scene(0, size=(96, 80)).image

    def shot(seed):
        own = parts.part(seed, "scratch" if seed % 4 == 0 else None)
        image = scene // 4 * 3 + np.random.default_rng(seed).integers(0, 4, scene.shape, np.uint8)
        for mask in own.instances.masks or ():
            image[mask.region] += 12
        return replace(own, image=image)

    data = [*map(shot, range(24))]
    run = maskwright.train(data, out=tmp_path, max_miss_rate=0.25, **LABELLED)
    assert len(load_card(run).held_out) >= 3 + 4
    scores = maskwright.evaluate(run, [*data, *map(shot, range(24, 32))], max_miss_rate=0.2)
    assert not scores.seen and scores.images == 32 - len(load_card(run).trained_on)


def test_train_and_eval_count_the_same_false_alarms_when_a_suspect_is_held_out(
    labelled, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(calibration, "suspects_among", lambda heats: np.argsort(heats)[-1:])
    with caplog.at_level(logging.INFO, "maskwright"):
        run = maskwright.train(labelled, out=tmp_path, max_miss_rate=0.25, **LABELLED)
    assert "The sound images include 1 suspect." in (run / "report.html").read_text("utf-8")
    assert f"fails {maskwright.evaluate(run, labelled).pass_fail.false_alarms} sound" in caplog.text


def test_what_it_cannot_do_is_refused(sound, tmp_path):
    def refused(data, words, **options):
        with pytest.raises(maskwright.MaskwrightError, match=words):
            maskwright.train(data, out=tmp_path, **QUICK | options)

    refused(sound, "If they show sound parts, add --unlabelled empty")
    refused(sound, "choose --model anomaly", unlabelled="empty", model="mask-rcnn")
    refused(sound, "--crop doesn't apply to anomaly", model="anomaly", crop=64)
    refused(sound, "no defect is labelled yet", model="anomaly", max_miss_rate=0.1)
    refused(tiny.dataset(), "these have 0", model="anomaly")
    refused(sound, "more memory than there is", model="anomaly", memory_limit="200MB")


def test_nobody_is_told_to_skip_the_only_images_there_are(tmp_path):
    for seed in range(2):
        Image.fromarray(tiny.scene(seed, count=0).image).save(tmp_path / f"{seed}.png")
    assert "--unlabelled skip" not in str(maskwright.check(tmp_path, unlabelled="empty").findings)


def test_beside_a_folder_of_good_parts_the_others_are_not_taken_as_sound(tmp_path):
    for seed, name in enumerate(["train/good/a", "train/good/b", "test/good/c", "test/dent/d"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(parts.part(seed).image).save(tmp_path / f"{name}.png")
    dataset = maskwright.read_dataset(tmp_path, unlabelled="empty")
    assert sorted(name[-5] for name in dataset.names) == ["a", "b", "c"]
    assert len(dataset.split("test")) == 1


def test_a_large_image_keeps_its_pixels_and_the_memory_stays_bounded():
    data = Dataset.from_samples([parts.part(0, size=(1400, 1100))] * 9, unlabelled="empty")
    card = tiny.plan_for(data, model="anomaly").card
    assert card.preprocessing.scale == 1
    assert [(n.zoom, n.memory) for n in card.architecture.levels] == [(1, 4096), (0.36, 8192)]


def test_windows_put_every_patch_back_in_its_place(day_one):
    config = load_card(day_one).architecture
    encoder = PatchEncoder(config, None)
    encoder._encoded = lambda windows, _: torch.nn.functional.avg_pool2d(windows, 16).movedim(1, 3)
    image = torch.rand(1, 3, 16 * 23, 16 * 7)
    whole, cut = (encoder(image, replace(config.levels[0], window=side)) for side in (64, 6))
    assert whole.shape == (23, 7, 3)
    torch.testing.assert_close(whole, cut)


def test_the_memory_ranks_as_a_plain_search_does_and_holds_what_is_rare():
    rng = torch.Generator().manual_seed(0)
    usual, queries = torch.randn(2, 500, 8, generator=rng)
    varied = torch.cat([usual, 20 + usual[:6]])
    (memory := PatchMemory([8], 64)).fill(usual, varied, rng)
    nearest = np.sort(cdist(queries, memory.recalled()), 1)[:, :3].mean(1)
    ratios = memory(queries).numpy() / nearest
    assert (
        memory.weights.min() - 1e-3 <= ratios.min() <= ratios.max() <= memory.weights.max() + 1e-3
    )
    assert memory(20 + queries).median() < 2 * memory(queries).median() < memory(queries - 20).min()


def test_every_parameter_of_the_head_gets_a_gradient():
    head = DefectHead(6, 16, 2)
    for labels in ([0, SOUND, 1], [SOUND] * 3):
        head.zero_grad()
        head.loss(torch.randn(3, 6), torch.tensor(labels)).backward()
        assert all(p.grad.isfinite().all() and p.grad.any() for p in head.parameters())


def test_regions_are_the_connected_components():
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(30, 44)), 1.5)
    components, count = ndimage.label(noise > 0.2, np.ones((3, 3)))
    heat = torch.tensor(np.where(components > 0, 20 + noise, -3), dtype=torch.float32)
    places, boxes, _ = outlined(heat, torch.tensor(5.0), 100)
    own = components.ravel()[places]
    assert sorted(own) == [*range(1, count + 1)] and count > 4
    spans = [ndimage.find_objects(components)[n - 1] for n in own]
    expected = [[x.start, y.start, x.stop, y.stop] for y, x in spans]
    np.testing.assert_allclose(boxes.numpy() * [44, 30, 44, 30], expected, atol=0.2)


@pytest.mark.parametrize(("count", "suspects"), [(5, 0), (19, 0), (59, 0), (59, 2), (59, 5)])
def test_the_threshold_keeps_its_stated_rate_even_if_the_suspects_are_sound(count, suspects):
    draws = np.random.default_rng(0).exponential(3, (3000, count + 1))
    chosen = np.array([calibration.threshold_for(row[1:], 0.05, suspects) for row in draws])
    assert chosen[0, 1] / 2 < (draws[:, 0] >= chosen[:, 0]).mean() < chosen[0, 1] + 0.01


@pytest.mark.parametrize("shots", [1, 8])
def test_the_stated_interval_holds_one_thresholds_own_rate(shots):
    """A part's images share most of their heat, which is standard normal."""
    rng, covered, parts = np.random.default_rng(0), [], 56 // shots
    for _ in range(400):
        heats = 0.96 * rng.normal(size=(parts, 1)) + 0.28 * rng.normal(size=(parts, shots))
        threshold = calibration.threshold_for(heats.ravel(), 0.05, 0)[0]
        stated = Rate.of(int((heats >= threshold).sum()), heats.size, parts)
        covered.append(stated.low <= 100 * ndtr(-threshold) <= stated.high)
    assert np.mean(covered) >= 0.95


def test_defective_suspects_do_not_lift_the_threshold():
    heats = np.r_[np.linspace(-2, 2, 56), 30, 40, 50]
    assert 2 < calibration.threshold_for(heats, 0.05, 3)[0] < 4
