"""`train`."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.sample import Sample
from maskwright.core.train_options import TrainOptions
from maskwright.datasets import Dataset, read_checked
from maskwright.training.budget import STARTED_VARIABLE

PathLike = str | os.PathLike[str]


def train(
    data: PathLike | Sequence[PathLike] | Sequence[Sample],
    *,
    out: PathLike,
    resume: bool = False,
    config: PathLike | None = None,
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
    items = [data] if isinstance(data, str | os.PathLike) else data
    paths = [Path(item) for item in items if not isinstance(item, Sample)]

    def read(settings: TrainOptions, decode_seconds: float | None) -> Dataset:
        if isinstance(data, Dataset):
            return data
        if paths:
            return read_checked(paths, settings, decode_seconds=decode_seconds)
        return Dataset.from_samples([s for s in items if isinstance(s, Sample)], settings.classes)

    # Importing torch takes seconds, which count against the budget.
    from maskwright.inference.devices import choose_device
    from maskwright.training.session import run_session
    from maskwright.training.team import Team, under_torchrun

    device = choose_device(given.device)
    if (given.devices or 1) > 1 and not under_torchrun():
        from maskwright.training.launch import launch

        if not paths:
            raise MaskwrightError("Several devices need the data in files; give its folder.")
        launch(paths, Path(out), given, resume, device, started)
    else:
        with Team.joined(device) as team, _quiet(not team.leads):
            run_session(read, Path(out), given, resume, team, started)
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
