"""A run inside another program: events, cancelling, threads, and nothing left behind."""

import logging
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch

import maskwright
from maskwright.core import events
from maskwright.core.errors import CancelledError
from maskwright.runtime.memory import resident_bytes

pytestmark = pytest.mark.usefixtures("narrow")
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


def process_settings():
    return (
        dict(os.environ),
        {signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)},
        logging.getLogger("maskwright").level,
        threading.enumerate(),
        (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()),
        (random.getstate(), np.random.get_state()[1].tolist()),  # noqa: NPY002
    )


def test_training_leaves_the_process_as_it_found_it(tmp_path):
    maskwright.train(tiny.dataset(), out=tmp_path / "imports", **OPTIONS | {"steps": 1})
    before = process_settings()
    maskwright.train(tiny.dataset(), out=tmp_path / "run", **OPTIONS | {"steps": 1})
    assert process_settings() == before
    resident = resident_bytes()
    assert np.ones(2 * 10**8, np.uint8)[-1]
    assert resident_bytes() - resident < 10**8
