"""Runs that earlier versions stored must open, predict and resume as they did, for ever.

`stored/format-N/` holds the runs of one format version. Those with a `pins.json` and a checkpoint
were stopped two steps before their end, and between them use every model. When the format
gains something, add runs with `stored/make_runs.py`; never rewrite one. But for `with_duplicates`,
only the public API and the files are used here, so that renaming has no reason to touch the tests.
"""

import json
import shutil
import sys

import numpy as np
import pytest
import tiny
from inspection import parts
from safetensors.numpy import load_file
from stored import measures
from stored.measures import CHECKPOINT, STORED

import maskwright

TOLERANCE = 0.03
"""Of the norm of a tensor's change: room for another processor's rounding."""
TOUCHY = dict.fromkeys(["segnet", "segnet-basic", "deconvnet"], 0.4) | {"semantic-fpn-tuned": 0.06}
"""For the worst tensor of these runs. Rounding flips ties in pooling, which moves what is unpooled:
with its weights off by one part in ten million, the pinned code itself ends up to 0.23 away. A
wrong rate, optimiser or moment puts a tensor about 1 away."""
TIED = dict.fromkeys(["mask-rcnn-accurate", "mask-rcnn-deformable"], 0.6)
"""These runs have proposals of equal score. Off Linux, PyTorch sorts those into another order, so
others are sampled."""
NOISE = 1e-12
"""A mean squared gradient below this is rounding alone, as that of a bias before a batch norm."""


def each_run_with(file, also="*"):
    runs = sorted(path.parent for path in STORED.glob(f"format-*/*/{file}"))
    runs = [run for run in runs if any(run.glob(also))]
    assert runs
    return pytest.mark.parametrize("run", runs, ids=lambda run: f"{run.parent.name}/{run.name}")


def read(file):
    return json.loads(file.read_text(encoding="utf-8"))


@each_run_with("pins.json")
def test_a_stored_run_predicts_the_same(run, tmp_path):
    pins = read(run / "pins.json")
    expected = np.array(pins["predictions"])
    with measures.with_duplicates():
        copy = measures.unpacked(run, tmp_path / "run")
        found = np.array(measures.predictions(copy, pins["image"]))
    assert len(expected)
    assert found.shape == expected.shape
    if pins["data"] == "data/maps":
        np.testing.assert_allclose(found, expected, atol=8)
        return
    # Objects of nearly equal score may swap places, and a pixel on a mask's edge may flip.
    nearest = np.abs(expected[:, None, :6] - found[:, :6]).sum(2).argmin(1)
    np.testing.assert_allclose(found[nearest, :6], expected[:, :6], atol=0.05)
    np.testing.assert_allclose(found[nearest, 6], expected[:, 6], atol=2)
    np.testing.assert_allclose(found[nearest, 7:], expected[:, 7:], atol=0.1)
    # Duplicates only sink to the bottom of the ranking, and the best object never does.
    kept = measures.predictions(copy, pins["image"])
    assert kept[0] == found[0].tolist()
    assert all(row in found.tolist() for row in kept if row[4] > 5.1)


@each_run_with("pins.json", also="checkpoint.*")
def test_a_stored_run_resumes_to_the_same_weights_and_keeps_its_spelling(run, tmp_path):
    pins, copy = read(run / "pins.json"), measures.unpacked(run, tmp_path / "run")
    spellings, logged = measures.spellings(copy), tiny.metrics(copy)
    noisy = {
        name.partition("/")[2]
        for name, squares in load_file(copy / CHECKPOINT).items()
        if name.startswith("exp_avg_sq/") and 0 < squares.max() < NOISE
    }
    changes = measures.resume(copy, pins["data"])

    errors = {
        name: np.abs(np.subtract(changes[name], pinned)).max() / max(pinned[0], 1e-30)
        for name, pinned in pins["changes"].items()
        if name.partition("/")[2] not in noisy
    }
    allowed = (TOUCHY if sys.platform == "linux" else TOUCHY | TIED).get(run.name, TOLERANCE)
    assert not {name: error for name, error in errors.items() if not error <= allowed}
    assert np.median([*errors.values()]) <= max(allowed / 5, TOLERANCE)

    new, last = tiny.metrics(copy)[len(logged) :], logged[-1]["step"]
    assert [record["step"] for record in new if "loss" in record] == [last + 1, last + 2]
    assert not set().union(*logged) - set().union(*new)
    written = measures.header(copy / CHECKPOINT)["format_version"]
    if run.parent.name == f"format-{written}":  # Within one format, no name may change.
        assert not spellings - measures.spellings(copy)
    assert (STORED / f"format-{written}").is_dir(), "the current format has no stored run"


@each_run_with("scores.json")
def test_a_stored_anomaly_model_scores_the_same_and_is_fine_tuned(run, tmp_path):
    images = [parts.part(99, kind).image for kind in (None, *parts.KINDS)]
    scores = [found.scores[0] for found in maskwright.load(run).predict(images, 0.0)]
    np.testing.assert_allclose(scores, read(run / "scores.json"), atol=0.01)
    assert measures.header(run / CHECKPOINT)["facts"]["state"]["step"] == 40
    tuned = maskwright.train([parts.part(seed) for seed in range(20, 28)], out=tmp_path, init=run)
    assert maskwright.load(tuned).predict(images[1]).verdict == "fail"


def summary(run):
    found = maskwright.load(run).predict(tiny.scene(99).image, 0.3)
    if isinstance(found, np.ndarray):
        return np.bincount(found.ravel()).tolist()
    areas = [mask.area for mask in found.masks]
    return np.column_stack([found.boxes, 100 * found.scores, found.labels, areas]).tolist()


@each_run_with("expected.json")
@pytest.mark.usefixtures("narrow")
def test_a_run_from_before_the_later_fields_predicts_resumes_and_fine_tunes(run, tmp_path):
    expected = read(run / "expected.json")
    assert expected
    with measures.with_duplicates():
        np.testing.assert_allclose(summary(run), expected, rtol=0.01, atol=0.1)

    data = tiny.dataset(8, label_map=run.name == "semantic-fpn")
    copy, done = shutil.copytree(run, tmp_path / "copy"), tiny.steps_logged(run)
    maskwright.train(data, out=copy, resume=True, steps=len(done) + 1)
    assert tiny.steps_logged(copy) == [*done, len(done) + 1]
    maskwright.train(data, out=tmp_path / "tuned", init=run, steps=1, image_size=64)
    first_losses = [tiny.metrics(folder)[0]["loss"] for folder in (run, tmp_path / "tuned")]
    assert first_losses[1] < first_losses[0]


@pytest.mark.parametrize(
    ("name", "images", "left_out", "seen"),
    [("mask-rcnn-stacks", 1, 11, 1), ("rfcn-slide", 1, 8, 1), ("rfcn-strips", 2, 0, 2)],
)
def test_a_stored_run_knows_its_training_images(name, images, left_out, seen):
    """Each has only relatives of them to be scored on: the plane, window or strips it held out."""
    run = STORED / "format-1" / name
    scores = maskwright.evaluate(run, STORED / read(run / "pins.json")["data"], device="cpu")
    assert (scores.images, scores.left_out, scores.seen) == (images, left_out, seen)
