"""The `train` verb: gather the options, choose the device, and run or launch the session."""

import logging
import os
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from maskwright.api.sources import Source, dataset_from, gathered, paths_in, reading_options_for
from maskwright.api.waiting import loading_torch
from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.options.train_options import SETTINGS_FILE, TrainOptions
from maskwright.runtime.process import borrowing
from maskwright.training.engine.budget import STARTED_VARIABLE


def train(
    data: Source,
    *,
    out: Location,
    resume: bool = False,
    config: Location | None = None,
    cancel: threading.Event | None = None,
    **options: Any,
) -> Path:
    """Train a model, and return the run's folder.

    Args:
        data: one or more dataset folders or annotation files; or arrays, as a list of
            `Sample(image, label_image)`, with their class names in `classes`.
        out: the folder for the run. An existing run is never overwritten.
        resume: go on with the run in `out`.
        config: a TOML file of options. Those given here win.
        cancel: set it from any thread to stop after the current step, as Ctrl-C does. The run
            is saved for `resume`, and a MaskwrightError says so.
        options: the flags of `maskwright train`, with underscores for dashes.
    """
    started = time.monotonic()
    if STARTED_VARIABLE in os.environ:
        started -= time.time() - float(os.environ[STARTED_VARIABLE])
    given, source = TrainOptions.of(options), gathered(data)
    if config:
        given = given.over(TrainOptions.from_file(Path(config)))
    if resume and (stored := Path(out, SETTINGS_FILE)).is_file():
        before = TrainOptions.from_file(stored)
        given = given.over(TrainOptions(device=before.device, devices=before.devices))

    with loading_torch():  # here, so that its seconds count against the budget
        from maskwright.training.distributed.context import DistributedContext, under_torchrun
        from maskwright.training.distributed.launcher_link import LauncherLink
        from maskwright.training.run.session import run_session
        from maskwright.training.run.split import TrainingData

    cancel = cancel or LauncherLink.inherited() or threading.Event()
    if (given.devices or 1) > 1 and not under_torchrun():
        from maskwright.training.run.launch import launch

        if not (paths := paths_in(source)):
            raise MaskwrightError("Several devices need the data in files; give its folder.")
        launch(paths, Path(out), given, resume, started, cancel)
    else:
        with DistributedContext.joined(given.device) as dist, ExitStack() as quiet:
            if not dist.is_main:  # which alone reports progress; any rank may warn
                quiet.enter_context(borrowing(log_levels={"maskwright": logging.WARNING}))
                quiet.enter_context(events.listening(None))
            read = partial(dataset_from, source)
            unread = TrainingData(read, reading_options_for(source), paths_in(source))
            run_session(unread, Path(out), given, resume, dist, started, cancel)
    return Path(out)
