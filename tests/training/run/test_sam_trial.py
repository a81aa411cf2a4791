"""SAM joins an accurate model only if its masks are better, and then travels in the model file."""

import logging

import numpy as np
import pytest
import tiny
from scipy import ndimage
from tiny_sam import tiny_sam

import maskwright
from maskwright.core.labels.masks import Bitmap
from maskwright.models.hub import DownloadError
from maskwright.models.model_file import ModelCard, load_card

pytestmark = pytest.mark.usefixtures("narrow")
OPTIONS = tiny.QUICK | {"preset": "accurate", "lr": 0.005, "classes": tiny.CLASSES[:1]}
SAMPLES = [tiny.scene(seed, classes=1) for seed in range(8)]


def red_parts(sam, pixels, boxes, **_):
    """Stands for a SAM that outlines these scenes perfectly."""
    parts = ndimage.label(pixels[..., 0] > 128)[0]
    inside = (parts[y0 : y1 + 1, x0 : x1 + 1].ravel() for x0, y0, x1, y1 in boxes.astype(int))
    most = (np.bincount(part[part > 0], minlength=1).argmax() or -1 for part in inside)
    masks = [Bitmap(parts == part).trimmed() for part in most]
    return masks, np.array([mask.area > 0 for mask in masks], float)


def corners(sam, pixels, boxes, **_):
    masks = [Bitmap(np.ones((2, 2), bool), int(x), int(y)) for x, y, *_ in boxes]
    return masks, np.ones(len(masks))


def with_sam(patch, outlines):
    patch.setattr("maskwright.training.run.measuring.sam_file", lambda: None)
    patch.setattr("maskwright.training.run.trials.sam.pretrained_sam", tiny_sam)
    patch.setattr("maskwright.inference.tasks.sam_masks.masks_from_boxes", outlines)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        with_sam(patch, red_parts)
        return maskwright.train(SAMPLES, out=tmp_path_factory.mktemp("run"), steps=14, **OPTIONS)


def test_better_masks_are_kept_and_change_no_score(run, monkeypatch):
    monkeypatch.setattr("maskwright.inference.tasks.sam_masks.masks_from_boxes", red_parts)
    # Which faint guesses are duplicates is judged by their masks, and so may change.
    monkeypatch.setattr(ModelCard, "overlap_limits", lambda _: None)
    assert load_card(run).sam_gain > 1
    scene, model = tiny.scene(30, size=(90, 70), classes=1, side=(20, 30)), maskwright.load(run)
    found = model.predict(scene.image, 0.1)
    truths = [mask.run_lengths(70, 90).to_array() for mask in scene.instances.masks]
    assert any(np.array_equal(mask.to_array(), truth) for mask in found.masks for truth in truths)

    monkeypatch.setattr(
        "maskwright.inference.tasks.objects.with_sam_masks", lambda _, own, *__: own
    )
    np.testing.assert_array_equal(model.predict(scene.image, 0.1).scores, found.scores)


def test_the_stored_sam_runs_offline_and_quick_leaves_it_out(run, monkeypatch, tmp_path):
    monkeypatch.setattr("maskwright.inference.tasks.sam_masks._SIDE", 64)
    assert len(maskwright.load(run).predict(SAMPLES[0].image, 0.2))
    monkeypatch.delattr("maskwright.inference.tasks.sam_masks.masks_from_boxes")
    assert len(maskwright.load(run, quick=True).predict(SAMPLES[0].image, 0.2))
    images = tiny.write_coco(tmp_path / "images", 1)
    out = maskwright.predict(run, images, out=tmp_path / "out", min_score=0.2, quick=True)
    assert (out / "predictions.json").is_file()
    assert maskwright.evaluate(run, SAMPLES[:1], quick=True).images == 1


def test_an_export_says_what_it_leaves_out(run, tmp_path, caplog):
    pytest.importorskip("onnxruntime")
    maskwright.export(run, out=tmp_path / "model.onnx")
    assert f"{load_card(run).sam_gain:.1f} points" in caplog.text


def test_worse_masks_are_left_out_of_a_model_that_began_with_sam(
    run, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr("maskwright.inference.tasks.sam_masks.masks_from_boxes", corners)
    caplog.set_level(logging.INFO)
    options = {"image_size": 64, "classes": OPTIONS["classes"]}
    tuned = maskwright.train(SAMPLES, out=tmp_path, init=run, steps=2, **options)
    assert "does without SAM's masks" in caplog.text
    assert not load_card(tuned).architecture.sam

    # SAM came from that model, with no download. Having lost, it isn't tried again.
    with_sam(monkeypatch, red_parts)
    before = (tuned / "model.safetensors").read_bytes()
    maskwright.train(SAMPLES, out=tuned, resume=True)
    assert (tuned / "model.safetensors").read_bytes() == before


def test_masks_that_gain_too_little_are_left_out_with_that_reason(
    run, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr(
        "maskwright.inference.tasks.objects.with_sam_masks", lambda _, own, *__: own
    )
    caplog.set_level(logging.INFO)
    options = {"image_size": 64, "classes": OPTIONS["classes"]}
    tuned = maskwright.train(SAMPLES, out=tmp_path, init=run, steps=2, **options)
    assert "They are slower, so they must gain at least" in caplog.text
    assert not load_card(tuned).architecture.sam


def test_offline_the_run_says_so_and_goes_on(monkeypatch, tmp_path, caplog):
    def unreachable():
        raise DownloadError("The SAM weights can't be downloaded.")

    monkeypatch.setattr("maskwright.training.run.measuring.sam_file", unreachable)
    run = maskwright.train(SAMPLES, out=tmp_path, steps=1, **OPTIONS)
    assert "can't be downloaded. Training goes on without them" in caplog.text
    assert not load_card(run).architecture.sam
