"""Following and cancelling a run from code, off the main thread."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny

import maskwright
from maskwright.core import events
from maskwright.core.errors import CancelledError

OPTIONS = tiny.QUICK | {"steps": 4, "val_fraction": 0.25, "batch_size": 1}


def test_a_run_on_another_thread_is_cancelled_and_resumed_with_typed_events(tmp_path):
    data, heard = tiny.dataset(), []
    at_second_step, cancel = threading.Event(), threading.Event()

    def listener(event):
        heard.append(event)
        if isinstance(event, events.StepTaken) and event.step == 2:
            at_second_step.set()
            assert cancel.wait(60)

    def train(**options):
        with events.listening(listener):
            maskwright.train(data, out=tmp_path, **OPTIONS, **options)

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(train, cancel=cancel)
        assert at_second_step.wait(120)
        cancel.set()
        with pytest.raises(CancelledError, match="Stopped after step 2 on request"):
            job.result()
        assert maskwright.load(tmp_path).classes == ["red", "green"]
        pool.submit(train, resume=True).result()

    planned, *_, validated, ended = typed = [e for e in heard if type(e) is not events.Progress]
    assert [e.step for e in typed if isinstance(e, events.StepTaken)] == [1, 2, 3, 4]
    assert (planned.settings["steps"], planned.training_images) == (4, 3)
    assert validated.scores[validated.headline] == tiny.metrics(tmp_path)[-1]["val_mask_ap"]
    assert (ended.step, ended.score) == (4, validated.scores["mask_ap"])
