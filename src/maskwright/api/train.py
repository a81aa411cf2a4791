"""`train`."""

import logging
import os
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from maskwright.api.sources import Gathered, Source, dataset_from, gathered, paths_in
from maskwright.api.waiting import loading_torch
from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.options import flag
from maskwright.core.train_options import SETTINGS_FILE, TrainOptions
from maskwright.datasets import Dataset
from maskwright.datasets.records.findings import some
from maskwright.training.engine.budget import STARTED_VARIABLE

logger = logging.getLogger(__name__)
_SHAPING_CLASSES = ("classes", "class_map", "class_attribute", "ignore_label")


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
        data: one or more dataset folders or annotation files; or samples held in memory, with
            their class names in `classes`.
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
        from maskwright.runtime.devices import choose_device
        from maskwright.training.distributed.context import DistributedContext, under_torchrun
        from maskwright.training.run.session import run_session

    device = choose_device(given.device)
    if (given.devices or 1) > 1 and not under_torchrun():
        from maskwright.training.distributed.launch import launch

        if not (paths := paths_in(source)):
            raise MaskwrightError("Several devices need the data in files; give its folder.")
        if cancel:
            raise MaskwrightError("cancel= can't reach other processes. Leave out devices=.")
        launch(paths, Path(out), given, resume, device, started)
    else:
        with DistributedContext.joined(device) as team, _quiet(not team.leads):
            read = partial(dataset_from if resume else _read_for_new_run, source)
            run_session(read, Path(out), given, resume, team, started, cancel or threading.Event())
    return Path(out)


def _read_for_new_run(
    source: Gathered, options: TrainOptions, decode_seconds: float | None
) -> Dataset:
    """Warns where a flag that `--init` was trained with is forgotten, and a class splits in two."""
    from maskwright.models.model_file import load_card

    dataset = dataset_from(source, options, decode_seconds)
    if not (options.init and Path(options.init).exists() and options.init != "coco"):
        return dataset
    card = load_card(Path(options.init))
    new = [name for name in dataset.classes if name not in card.classes]
    forgotten = [
        f"{flag(name)} {shlex.quote(','.join(value) if isinstance(value, list) else str(value))}"
        for name, value in card.reading.items()
        if name in _SHAPING_CLASSES and getattr(options, name) is None
    ]
    if new and forgotten:
        logger.warning(
            "%s was trained with %s, which isn't given now. These will be learnt as new classes: "
            "%s. If that is wrong, start again with the same options.",
            *(options.init, " ".join(forgotten), some(new)),
        )
    return dataset


@contextmanager
def _quiet(quiet: bool) -> Iterator[None]:
    """Only the first process of a team reports progress; any of them may warn."""
    if not quiet:
        yield
        return
    logging.getLogger("maskwright").setLevel(logging.WARNING)
    with events.listening(None):
        yield
