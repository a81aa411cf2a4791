"""A run finishes: resuming, signals, full disks, divergence and fine-tuning."""

import errno
import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tiny
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import maskwright
from maskwright import MaskwrightError
from maskwright.models.files import tensor_file
from maskwright.training.engine.guards import reporting_stalls
from maskwright.training.engine.train_step import TrainStep
from maskwright.training.run.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("narrow")
TESTS = Path(tiny.__file__).parent
OPTIONS = tiny.QUICK | {"steps": 12, "checkpoint_steps": 2, "val_fraction": 0.2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny.write_coco(tmp_path_factory.mktemp("data"), 8)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    return maskwright.train(data, out=tmp_path_factory.mktemp("run"), **OPTIONS)


def crash():
    raise RuntimeError("crash")


def broken_run(data, out):
    with pytest.raises(RuntimeError, match="crash"), tiny.after_step(7, crash):
        maskwright.train(data, out=out, **OPTIONS)


def assert_ends_as(run, unbroken):
    assert (run / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes()
    states = [load_file(folder / "checkpoint.safetensors") for folder in (run, unbroken)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert tiny.steps_logged(run) == list(range(1, 13))


def test_a_run_killed_at_random_moments_ends_bit_for_bit_the_same(data, unbroken, tmp_path, caplog):
    script = "import tiny, maskwright.cli; (n := tiny.narrow()).__enter__(); maskwright.cli.main()"
    command = [sys.executable, "-c", script, "train", data, "--out", tmp_path, "--resume"]
    command += tiny.flags(OPTIONS)
    rng = random.Random(0)
    for step in (1, 6):
        with subprocess.Popen(command, cwd=TESTS, stderr=subprocess.DEVNULL) as process:
            tiny.wait_for_step(tmp_path, step, process)
            time.sleep(rng.uniform(0, 0.1))
            process.kill()
    maskwright.train(data, out=tmp_path, resume=True, **OPTIONS)
    assert "killed without warning after step" in caplog.text
    assert_ends_as(tmp_path, unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_resuming_needs_no_other_flag(data, unbroken, tmp_path, number):
    stopping = pytest.raises(MaskwrightError, match="Stopped after step 5 on request")
    with stopping, tiny.after_step(5, lambda: signal.raise_signal(number)):
        maskwright.train(data, out=tmp_path, **OPTIONS)
    assert maskwright.load(tmp_path).classes == ["red", "green"]
    assert_ends_as(maskwright.train(data, out=tmp_path, resume=True), unbroken)


def test_a_finished_run_can_be_extended(data, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    assert_ends_as(maskwright.train(data, out=tmp_path, resume=True, **OPTIONS), unbroken)
    maskwright.train(data, out=tmp_path, resume=True, steps=15)
    assert tiny.steps_logged(tmp_path) == list(range(1, 16))


def test_changed_settings_and_data_are_named(data, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    with pytest.raises(MaskwrightError, match=r"--lr 0\.5 \(the run has 0\.001\)"):
        maskwright.train(data, out=run, resume=True, lr=0.5)
    moved = shutil.copytree(data, tmp_path / "moved")
    maskwright.train(moved, out=run, resume=True)
    document = json.loads((moved / "annotations.json").read_text(encoding="utf-8"))
    document["annotations"][6]["category_id"] = 30 - document["annotations"][6]["category_id"]
    (moved / "annotations.json").write_text(json.dumps(document), encoding="utf-8")
    with pytest.raises(MaskwrightError, match=r"3\.png is new, changed or relabelled"):
        maskwright.train(moved, out=run, resume=True)


def test_a_cut_off_checkpoint_falls_back_to_the_one_before(data, unbroken, tmp_path, caplog):
    broken_run(data, tmp_path)
    os.truncate(tmp_path / "checkpoint.safetensors", 50_000)
    assert_ends_as(maskwright.train(data, out=tmp_path, resume=True), unbroken)
    assert "checkpoint.safetensors is cut off" in caplog.text
    os.truncate(tmp_path / "checkpoint.safetensors", 50_000)
    with pytest.raises(MaskwrightError, match=r"checkpoint\.safetensors is cut off.*--init"):
        maskwright.train(data, out=tmp_path, resume=True)


def test_a_full_disk_leaves_the_last_state_whole(data, unbroken, tmp_path, monkeypatch):
    def fill(tensors, path, metadata):
        path.write_bytes(b"half a file")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    filling = tiny.after_step(5, lambda: monkeypatch.setattr(tensor_file, "save_file", fill))
    with pytest.raises(MaskwrightError, match=r"No space left.*--resume"), filling:
        maskwright.train(data, out=tmp_path, **OPTIONS)
    monkeypatch.undo()
    assert not list(tmp_path.glob("*.partial"))
    assert_ends_as(maskwright.train(data, out=tmp_path, resume=True), unbroken)


def test_two_runs_cannot_share_a_folder(data, tmp_path):
    with RunFolder(tmp_path).claimed(False), pytest.raises(MaskwrightError, match="Another run"):
        maskwright.train(data, out=tmp_path, resume=True, **OPTIONS)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "was written by a newer"), ({}, "holds something.*with maskwright")],
)
def test_a_model_from_a_newer_version_is_refused_by_name(unbroken, tmp_path, change, message):
    with safe_open(unbroken / "model.safetensors", "pt") as file:
        header = json.loads(file.metadata()["maskwright"]) | change
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    header["facts"]["novelty"] = 1
    save_file(tensors, tmp_path / "future.safetensors", {"maskwright": json.dumps(header)})
    with pytest.raises(MaskwrightError, match=rf"future\.safetensors {message}"):
        maskwright.load(tmp_path / "future.safetensors")


def test_a_rate_of_ten_is_lowered_until_it_trains(data, tmp_path, caplog):
    maskwright.train(data, out=tmp_path, **OPTIONS | {"lr": 10, "steps": 20})
    assert "Training has diverged" in caplog.text
    records = [record for record in tiny.metrics(tmp_path) if "loss" in record]
    assert records[-1]["step"] == 20
    assert max(record["lr"] for record in records) <= 1e-3
    for name in ("model", "checkpoint"):
        assert all(t.isfinite().all() for t in load_file(tmp_path / f"{name}.safetensors").values())


def poison(monkeypatch, when):
    """Make the gradient infinite whenever `when(calls so far)`."""
    real, calls = TrainStep.gradients, []

    def gradients(self, *arguments):
        losses = real(self, *arguments)
        calls.append(None)
        if when(len(calls)):
            next(iter(self.trainable.values())).grad.fill_(torch.inf)
        return losses

    monkeypatch.setattr(TrainStep, "gradients", gradients)


def test_one_bad_step_is_skipped_and_its_images_named(data, tmp_path, monkeypatch, caplog):
    poison(monkeypatch, lambda call: call == 3)
    maskwright.train(data, out=tmp_path, **OPTIONS)
    assert tiny.steps_logged(tmp_path) == [1, 2, *range(4, 13)]
    assert tiny.metrics(tmp_path)[2]["skipped"][0] in caplog.text
    assert all(t.isfinite().all() for t in load_file(tmp_path / "checkpoint.safetensors").values())


@pytest.mark.parametrize("steps", [2, 12])
def test_a_run_that_cannot_recover_stops_and_says_why(data, tmp_path, monkeypatch, steps):
    poison(monkeypatch, lambda call: True)
    with pytest.raises(MaskwrightError, match="diverges even at"):
        maskwright.train(data, out=tmp_path, **OPTIONS | {"steps": steps})
    assert not (tmp_path / "model.safetensors").exists()


def test_an_image_that_becomes_unreadable_is_skipped(data, tmp_path, caplog):
    copy = shutil.copytree(data, tmp_path / "data")
    options = OPTIONS | {"val_fraction": 0, "batch_size": 1}
    first = tiny.plan_for(tiny.dataset(8), **options)
    victim = copy / tiny.share_for(maskwright.read_dataset(copy), first, 6).names[0]
    with tiny.after_step(1, victim.unlink):
        maskwright.train(copy, out=tmp_path / "run", **options)
    assert f"{victim}" in caplog.text
    assert tiny.steps_logged(tmp_path / "run")[-1] == 12


def test_a_stall_says_where_it_waits(caplog):
    with reporting_stalls("Step 9", 0.01):
        while "Step 9 has taken" not in caplog.text:
            time.sleep(0.01)
    assert "test_a_stall_says_where_it_waits" in caplog.text


@pytest.mark.parametrize("options", [{"preset": "paper"}, {"model": "rfcn"}], ids=["paper", "rfcn"])
def test_one_class_is_fine_tuned_to_three_and_keeps_its_weights(tmp_path, caplog, options):
    caplog.set_level(logging.INFO)
    quick = {"steps": 1, "val_fraction": 0, "batch_size": 1, "image_size": 64}
    first, three = tiny.dataset(classes=1), tiny.dataset(classes=3).with_classes(["blue", "red"])
    maskwright.train(first, out=tmp_path / "a", **tiny.QUICK | quick | options)
    maskwright.train(three, out=tmp_path / "b", init=tmp_path / "a", lr=1e-12, **quick)
    assert "Classes kept: red. New: blue, green." in caplog.text
    old, new = (load_file(tmp_path / run / "model.safetensors") for run in "ab")
    changed = [name for name in old if old[name].shape != new[name].shape]
    assert "roi_heads.head.scores.weight" in changed
    for name in changed:
        leading = int("scores" in name)
        rows = len(old[name]) // (leading + 1)
        torch.testing.assert_close(new[name][(leading + 1) * rows :][:rows], old[name][-rows:])
    torch.testing.assert_close(new["rpn.hidden.weight"], old["rpn.hidden.weight"])
    for option, value in (("backbone", "resnet18"), ("anchor_ratios", [1])):
        with pytest.raises(MaskwrightError, match=f"Leave out --{option[:6]}"):
            maskwright.train(three, out=tmp_path / "c", init=tmp_path / "a", **{option: value})
