"""A run's score is honest, and its last line says whether to trust the model."""

import logging
import re
import shutil
from dataclasses import replace

import pytest
import tiny

import maskwright
from maskwright.models.model_file import load_card
from maskwright.training.engine.budget import TrainerState
from maskwright.training.engine.validation import Validation
from maskwright.training.run.trainer import Trainer
from maskwright.training.run.verdict import EpochSteps, shortfall

pytestmark = pytest.mark.usefixtures("narrow")
OPTIONS = tiny.QUICK | {"batch_size": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny.write_coco(tmp_path_factory.mktemp("data"), 12, classes=3)


def test_three_images_are_scored_on_parts_that_resuming_and_fine_tuning_keep(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    first, second = tmp_path / "first", tmp_path / "second"
    maskwright.train(tiny.dataset(3, count=4), out=first, steps=1, **OPTIONS)
    assert re.search(
        r"mask_ap [\d.]+ \(95% .*\) on held-out parts.*nothing.*--resume --minutes",
        caplog.messages[-1],
    )
    maskwright.train(tiny.dataset(3, count=4), out=first, resume=True, steps=2)
    maskwright.train(tiny.dataset(4, count=4), out=second, init=first, steps=1, image_size=64)
    before, after = (load_card(run).held_out_parts for run in (first, second))
    assert before == after[:-1] != []


def test_fine_tuning_reads_as_before_and_validates_on_nothing_that_was_learnt(
    data, tmp_path, caplog
):
    first, second = tmp_path / "first", tmp_path / "second"
    options = {"steps": 1, "val_fraction": 0.3, "image_size": 64}
    reading = {"channels": "0,2", "classes": "red,green"}
    maskwright.train(data, out=first, **OPTIONS | options | reading)
    maskwright.train(data, out=second, init=first, seed=5, **options)
    maskwright.train(data, out=second, resume=True)
    before, after = load_card(first), load_card(second)
    assert (after.classes, after.reading) == (["red", "green"], before.reading)
    assert (after.held_out, after.trained_on) == (before.held_out, before.trained_on)
    assert len(after.held_out) == 4
    assert "these objects are not learnt: blue" in caplog.text


def test_inherited_classes_rename_the_same_data_and_no_other(tmp_path):
    for name, seed in (("old", 0), ("new", 50)):
        coco = tiny.write_coco(tmp_path / f"{name}-coco", 2, first_seed=seed)
        maskwright.convert(coco, to="yolo", out=tmp_path / name)
    first, options = tmp_path / "first", {"steps": 1, "val_fraction": 0, "image_size": 64}
    maskwright.train(tmp_path / "old", out=first, classes="cat,dog", **OPTIONS | options)
    for name, classes in (("old", ["cat", "dog"]), ("new", ["red", "green"])):
        run = maskwright.train(tmp_path / name, out=tmp_path / f"{name}-run", init=first, **options)
        assert load_card(run).classes == classes


@pytest.mark.parametrize("lost", [1, 4])
def test_the_best_model_outlives_validation_images(data, tmp_path, monkeypatch, caplog, lost):
    """The first validation is the best, also on the images that are left."""
    val, run = tiny.write_coco(tmp_path / "val", 4, 3, first_seed=50), tmp_path / "run"
    backup, real, marks = shutil.copytree(val, tmp_path / "backup"), Trainer._review, [50, 20, 30]

    def review(self, *arguments):
        made = real(self, *arguments)
        if (scores := made.scores()).images:
            made.scores = lambda mark=marks.pop(0): replace(scores, overall={"mask_ap": mark})  # noqa: B008
        return made

    monkeypatch.setattr(Trainer, "_review", review)
    monkeypatch.setattr(Validation, "images", lambda *_: 4)
    monkeypatch.setattr(Validation, "is_due", lambda _, state, __: state.step == 1)
    with tiny.after_step(2, lambda: [path.unlink() for path in sorted(val.glob("*.png"))[:lost]]):
        maskwright.train(data, out=run, val=val, steps=3, **OPTIONS)
    score = 30 if lost == 1 else 50
    ending = rf"from step 1: validation mask_ap {score}.0 \(95% .*\). {lost} of 4 valid"
    assert re.search(ending, caplog.messages[-1])
    if lost == 4:
        maskwright.train(data, out=run, val=backup, resume=True)
        assert tiny.metrics(run)[-1] | {"step": 3, "val_mask_ap": 20} == tiny.metrics(run)[-1]


@pytest.mark.parametrize(
    ("state", "exposure", "expected"),
    [
        ({"step": 900, "best_score": 40}, (30, 300), "^$"),
        ({"step": 90, "best_score": 80}, (30, 300), "^$"),
        ({"step": 90, "best_score": 40}, (30, 30), "too little.*--minutes 10.$"),
        ({"step": 900, "best_score": 80}, (1800, 1800), "50% of the training.*--minutes 51.$"),
        ({"step": 900, "best_score": 40}, (30, 3600), "25% of the images' area.*--minutes 34.$"),
        ({"step": 2000, "best_recall": 0}, (30, 30), "finds nothing.*labels.*--minutes 36.$"),
    ],
)
def test_a_shortfall_comes_with_the_minutes_that_would_mend_it(state, exposure, expected):
    state = TrainerState(seconds=state["step"] / 2, step_seconds=0.5, **state)
    assert re.search(expected, shortfall(state, EpochSteps(*exposure)))
