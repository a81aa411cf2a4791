"""Runs that earlier versions stored must open, whole, for ever.

Each folder in `stored/` is a run of one format version, with what it predicted. When the format
changes, add a folder by running this file; never rewrite one.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny

import maskwright
from maskwright.models.tensor_file import FORMAT_VERSION

STORED = Path(__file__).parent / "stored"
RUNS = sorted(path.parent for path in STORED.glob("*/*/model.safetensors"))


def summary(run):
    found = maskwright.load(run).predict(tiny.scene(99).image, 0.3)
    if isinstance(found, np.ndarray):
        return np.bincount(found.ravel()).tolist()
    areas = [mask.area for mask in found.masks]
    return np.column_stack([found.boxes, 100 * found.scores, found.labels, areas]).tolist()


def data_of(run):
    return tiny.dataset(8, label_map=run.name == "semantic-fpn")


def test_the_current_format_has_a_stored_run():
    assert f"format-{FORMAT_VERSION}" in {run.parent.name for run in RUNS}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_predicts_resumes_and_fine_tunes(run, tmp_path):
    expected = json.loads((run / "expected.json").read_text(encoding="utf-8"))
    assert expected
    np.testing.assert_allclose(summary(run), expected, rtol=0.01, atol=0.1)

    copy, done = shutil.copytree(run, tmp_path / "copy"), tiny.steps_logged(run)
    maskwright.train(data_of(run), out=copy, resume=True, steps=len(done) + 1)
    assert tiny.steps_logged(copy) == [*done, len(done) + 1]
    maskwright.train(data_of(run), out=tmp_path / "tuned", init=run, steps=1, image_size=64)
    first_losses = [tiny.metrics(folder)[0]["loss"] for folder in (run, tmp_path / "tuned")]
    assert first_losses[1] < first_losses[0]


if __name__ == "__main__":
    from dataclasses import replace

    from maskwright.training.presets import PRESETS

    narrow = {"width": 8, "box_head_width": 16, "decoder_width": 8, "mask_convolutions": 1}
    PRESETS["fast"] = replace(PRESETS["fast"], **narrow)
    for model in ("mask-rcnn", "semantic-fpn"):
        out = STORED / f"format-{FORMAT_VERSION}" / model
        options = tiny.QUICK | {"backbone": "test_efficientnet", "max_stride": 16, "lr": 0.01}
        maskwright.train(data_of(out), out=out, model=model, steps=250, **options)
        (out / "expected.json").write_text(json.dumps(summary(out)), encoding="utf-8")
        (out / ".lock").unlink(missing_ok=True)
