"""`train`."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from maskwright.api.sources import Source, dataset_from, paths_in
from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.train_options import SETTINGS_FILE, TrainOptions
from maskwright.training.budget import STARTED_VARIABLE


def train(
    data: Source,
    *,
    out: Location,
    resume: bool = False,
    config: Location | None = None,
    **options: Any,
) -> Path:
    """Train a model, and return the run's folder.

    Args:
        data: one or more dataset folders or annotation files; or samples held in memory, with
            their class names in `classes`.
        out: the folder for the run. An existing run is never overwritten.
        resume: go on with the run in `out`.
        config: a TOML file of options. Those given here win.
        options: the flags of `maskwright train`, with underscores for dashes.
    """
    started = time.monotonic()
    if STARTED_VARIABLE in os.environ:
        started -= time.time() - float(os.environ[STARTED_VARIABLE])
    given = TrainOptions.of(options)
    if config:
        given = given.over(TrainOptions.from_file(Path(config)))
    if resume and (stored := Path(out, SETTINGS_FILE)).is_file():
        before = TrainOptions.from_file(stored)
        given = given.over(TrainOptions(device=before.device, devices=before.devices))

    # Importing torch takes seconds, which count against the budget.
    from maskwright.inference.devices import choose_device
    from maskwright.training.session import run_session
    from maskwright.training.team import Team, under_torchrun

    device = choose_device(given.device)
    if (given.devices or 1) > 1 and not under_torchrun():
        from maskwright.training.launch import launch

        if not (paths := paths_in(data)):
            raise MaskwrightError("Several devices need the data in files; give its folder.")
        launch(paths, Path(out), given, resume, device, started)
    else:
        with Team.joined(device) as team, _quiet(not team.leads):
            run_session(partial(dataset_from, data), Path(out), given, resume, team, started)
    return Path(out)


@contextmanager
def _quiet(quiet: bool) -> Iterator[None]:
    """Only the first process of a team reports progress; any of them may warn."""
    if not quiet:
        yield
        return
    logging.getLogger("maskwright").setLevel(logging.WARNING)
    with events.listening(None):
        yield
