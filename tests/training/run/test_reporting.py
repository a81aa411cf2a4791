"""A run's report, its threshold and its logs."""

import logging
import re
import shutil
import signal
import sys

import pytest
import tiny

import maskwright
from maskwright import MaskwrightError
from maskwright.cli import main
from maskwright.metrics.outcomes import Outcomes
from maskwright.models.model_file import load_card
from maskwright.report.pages import model_page
from maskwright.training.engine import validation
from maskwright.training.run import trainer

pytestmark = pytest.mark.usefixtures("narrow")
OPTIONS = tiny.QUICK | {"val_fraction": 0.25, "batch_size": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny.write_coco(tmp_path_factory.mktemp("data"), 16)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    options = OPTIONS | {"steps": 50, "lr": 0.003, "tensorboard": True}
    return maskwright.train(data, out=tmp_path_factory.mktemp("run"), **options)


def page_of(run, name="report.html"):
    return " ".join((run / name).read_text(encoding="utf-8").split())


def test_the_page_has_every_part_and_the_threshold_that_the_model_holds(run):
    page = page_of(run)
    assert f"At its threshold of {load_card(run).min_score:.2f}, the model finds" in page
    assert "It is stored in the model" in page
    for part in ("has ended: step 50", "<h3>Loss", "<h3>Scores", "Class by class", "as you set it"):
        assert part in page
    assert page.split("What the model learns from")[1].count("image/jpeg") == 8
    assert all(0 <= r["waiting_seconds"] <= r["seconds"] for r in tiny.metrics(run) if "loss" in r)


def test_resuming_with_nothing_to_do_keeps_the_page_and_the_model(data, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "report.html").unlink()
    maskwright.train(data, out=copy, resume=True)
    assert page_of(copy).split("</p>", 1)[1] == page_of(run).split("</p>", 1)[1]
    assert (copy / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


def test_the_threshold_and_the_page_stay_with_the_best_weights(data, tmp_path, monkeypatch):
    """Validations at steps 2, 4 and 6, of which the second is the best, and a stop after it."""
    marks, thresholds, real = iter([10, 30, 20]), iter([0.11, 0.22]), trainer.Trainer._validate

    def validate(self):
        judged = real(self)
        self.state.score = next(marks)
        return judged

    monkeypatch.setattr(trainer.Trainer, "_validate", validate)
    monkeypatch.setattr(validation.Validation, "is_due", lambda _, state, __: state.step in (2, 4))
    measured = {}
    monkeypatch.setattr(
        Outcomes,
        "best_threshold",
        lambda o: measured.get(o) or measured.setdefault(o, next(thresholds)),
    )
    stopping = tiny.after_step(5, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(MaskwrightError, match="on request"), stopping:
        maskwright.train(data, out=tmp_path, steps=6, checkpoint_steps=1, **OPTIONS)
    assert "Training was stopped: step 5" in page_of(tmp_path)
    maskwright.train(data, out=tmp_path, resume=True)
    assert load_card(tmp_path).min_score == 0.22
    for part in ("has ended: step 6", "is from step 4", "threshold of 0.22", "as you set it"):
        assert part in page_of(tmp_path)


def test_without_validation_the_threshold_is_the_plans_and_the_page_is_there_at_once(
    tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(trainer, "_WORTH_A_FORECAST_SECONDS", 0)
    early, options = [], OPTIONS | {"val_fraction": 0, "steps": 10}
    data = tiny.dataset(label_map=True)
    with tiny.after_step(2, lambda: early.append(page_of(tmp_path))):
        maskwright.train(data, out=tmp_path, **options)
    assert "under way: step 1" in early[0]
    assert "this run has no validation images" in page_of(tmp_path)
    assert load_card(tmp_path).min_score == tiny.plan_for(data).card.min_score > 0.5
    assert len(re.findall(r"training ends in \d+ seconds, at about \d\d:\d\d", caplog.text)) == 1
    (last,) = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert last is caplog.records[-1]
    assert re.search(
        r"no validation score\. It saw too little.*--resume --minutes \d", last.message
    )


def test_a_page_that_fails_changes_nothing_about_the_run(data, tmp_path, monkeypatch, caplog):
    options = OPTIONS | {"steps": 2}
    (tmp_path / "a").mkdir()
    (tmp_path / "a/report.html").write_text("my own notes", encoding="utf-8")
    maskwright.train(data, out=tmp_path / "a", **options)
    assert page_of(tmp_path / "a") == "my own notes"
    assert caplog.text.count("move it away") == 1

    monkeypatch.setattr("maskwright.report.pages.pictures.Viewport.picture", None)
    monkeypatch.setattr(model_page, "write", None)
    maskwright.train(data, out=tmp_path / "b", **options)
    assert f"{tmp_path / 'b/report.html'} can't be written" in caplog.text
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"}) == 1


@pytest.mark.parametrize("metric", ["coco", "dsb"])
def test_eval_writes_a_page_with_the_same_scores_and_leaves_the_model(data, run, tmp_path, metric):
    before = (run / "model.safetensors").read_bytes()
    scores = maskwright.evaluate(run, data, metric=metric, report=tmp_path / "new/page.html")
    assert scores == maskwright.evaluate(run, data, metric=metric)
    page = page_of(tmp_path, "new/page.html")
    assert f"<b>{scores.overall[scores.headline]:.1f}</b>" in page
    assert "of 8 objects" in page
    assert "Of 16 images, leaving out 12 that the model was trained on" in page
    assert (run / "model.safetensors").read_bytes() == before


def test_eval_refuses_to_write_its_page_over_another_kind_of_file(data, run, capsys):
    assert main(["eval", str(run), str(data), "--report", str(data / "0.png")]) == 1
    assert "must end in .html" in capsys.readouterr().err


def test_tensorboard_reads_the_losses_and_scores_of_the_metrics(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    tensorboard = EventAccumulator(str(run / "tensorboard")).Reload()
    for tag, key in (("train/loss", "loss"), ("val/mask_ap", "val_mask_ap")):
        logged = {record["step"]: record[key] for record in tiny.metrics(run) if key in record}
        assert {event.step: event.value for event in tensorboard.Scalars(tag)} == pytest.approx(
            logged
        )


def test_a_missing_tensorboard_is_refused_before_anything_is_written(data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(MaskwrightError, match="pip install tensorboard"):
        maskwright.train(data, out=tmp_path / "run", tensorboard=True)
    assert not (tmp_path / "run").exists()
