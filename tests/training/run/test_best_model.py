"""A model that was validated gives way only to weights that did as well on the same images."""

import logging
import shutil
from dataclasses import replace
from threading import Event

import pytest
import tiny
import torch

import maskwright
from maskwright.models.model_file import load_model
from maskwright.training.engine import validation
from maskwright.training.engine.validation import Validation
from maskwright.training.run.trainer import Trainer

pytestmark = pytest.mark.usefixtures("narrow")
OPTIONS = tiny.QUICK | {"batch_size": 1, "val_fraction": 0.4}


@pytest.fixture(scope="module")
def data():
    return tiny.dataset(10)


def weights(network):
    return torch.cat([tensor.flatten() for tensor in network.parameters()]).detach().clone()


class Judge:
    """Gives each set of weights the next of its marks, and the same mark when it sees it again."""

    def __init__(self, monkeypatch, *marks):
        self.marks, self.seen, real = marks, [], Trainer._review

        def review(trainer, card, network):
            made, mark = real(trainer, card, network), self.mark_of(network)
            scores = made.scores()
            made.scores = lambda: replace(
                scores, overall={"mask_ap": mark} if scores.images else {}
            )
            return made

        monkeypatch.setattr(Trainer, "_review", review)

    def mark_of(self, network):
        own = weights(network)
        if not any(map(own.equal, self.seen)):
            self.seen.append(own)
        return next(mark for mark, w in zip(self.marks, self.seen, strict=False) if own.equal(w))

    def saved(self, run):
        return self.mark_of(load_model(run)[1])


@pytest.mark.parametrize(("late_from", "second"), [(1, 20), (2, 20), (1, 70)])
def test_a_validation_that_runs_out_of_time(data, tmp_path, monkeypatch, late_from, second):
    """From that step on, the time is up after one image."""
    judge, samples_of, clock = Judge(monkeypatch, 50, second), validation.samples_of, [0.0]

    def slowly(*arguments):
        for sample in samples_of(*arguments):
            yield sample
            clock[0] += 1e6 * (len(judge.seen) + 1 >= late_from)

    monkeypatch.setattr(validation, "samples_of", slowly)
    monkeypatch.setattr(validation, "time", type("Time", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(Validation, "images", lambda *_: 4)
    monkeypatch.setattr(Validation, "is_due", lambda _, state, __: state.step == 1)
    run = maskwright.train(data, out=tmp_path, steps=3, minutes=5, checkpoint_steps=1, **OPTIONS)
    assert judge.saved(run) == max(50, second)


@pytest.mark.parametrize("second", [20, 70])
def test_a_new_budget(data, tmp_path, monkeypatch, caplog, second):
    caplog.set_level(logging.INFO)
    judge, cancel = Judge(monkeypatch, 50, second), Event()
    monkeypatch.setattr(validation, "_ALWAYS_AFFORDABLE", 1)
    run = maskwright.train(data, out=tmp_path, steps=1, **OPTIONS)
    assert "validation uses" in caplog.text
    with tiny.after_step(2, cancel.set), pytest.raises(maskwright.MaskwrightError, match="Stopped"):
        maskwright.train(data, out=run, resume=True, steps=3, cancel=cancel)
    assert judge.saved(run) == 50
    maskwright.train(data, out=run, resume=True)
    assert judge.saved(run) == max(50, second)
    assert f"mask_ap {max(50, second)}.0" in caplog.messages[-1]


def test_a_checkpoint_that_is_older_than_the_model(data, tmp_path, monkeypatch):
    judge, run = Judge(monkeypatch, 10, 50, 20), tmp_path / "run"
    maskwright.train(data, out=run, steps=1, **OPTIONS)
    older = shutil.copy(run / "checkpoint.safetensors", tmp_path)
    maskwright.train(data, out=run, resume=True, steps=2)
    shutil.copy(older, run)
    maskwright.train(data, out=run, resume=True, steps=3)
    assert (len(judge.seen), judge.saved(run)) == (3, 50)
