"""A family that the general code has never heard of goes through every verb."""

import csv
import threading

import centernet
import pytest
import tiny
import torch

import maskwright
from maskwright.models.model_file import load_card, load_model

OPTIONS = tiny.QUICK | {"model": "centernet", "augment": "none", "val_fraction": 0, "lr": 0.003}
DATA = tiny.dataset(2)


@pytest.fixture(scope="module")
def run(tmp_path_factory, narrow):
    with centernet.registered():
        yield maskwright.train(DATA, out=tmp_path_factory.mktemp("run"), steps=50, **OPTIONS)


def test_it_learns_and_predicts(run, tmp_path):
    assert maskwright.evaluate(run, DATA).overall["box_ap50"] > 60
    out = maskwright.predict(run, DATA[0].image, out=tmp_path, format="csv", min_score=0.3)
    [row] = csv.DictReader((out / "counts.csv").read_text("utf-8-sig").splitlines())
    assert (row["red"], row["green"], row["warning"]) == ("1", "1", "")


def test_stopped_and_resumed_it_ends_with_the_same_weights(run, tmp_path):
    maskwright.train(DATA, out=tmp_path / "straight", steps=4, **OPTIONS)
    stop = threading.Event()
    with tiny.after_step(2, stop.set), pytest.raises(maskwright.MaskwrightError, match="Stopped"):
        maskwright.train(DATA, out=tmp_path / "stopped", steps=4, cancel=stop, **OPTIONS)
    maskwright.train(DATA, out=tmp_path / "stopped", resume=True)
    both = (load_model(tmp_path / name)[1].state_dict() for name in ("straight", "stopped"))
    torch.testing.assert_close(*both, rtol=0, atol=0)


def test_it_is_fine_tuned_on_other_classes(run, tmp_path):
    data = tiny.dataset(2, classes=3)
    maskwright.train(data, out=tmp_path, init=run, steps=1, augment="none", val_fraction=0)
    assert load_card(tmp_path).classes == tiny.CLASSES
    assert load_card(tmp_path).architecture == load_card(run).architecture


def test_what_it_lacks_is_refused(run, tmp_path):
    with pytest.raises(maskwright.MaskwrightError, match="--pooler doesn't apply to centernet"):
        tiny.plan_for(DATA, pooler="align", **OPTIONS)
    with pytest.raises(maskwright.MaskwrightError, match="centernet can't be exported"):
        maskwright.export(run, out=tmp_path / "model.onnx")
