"""The commands `train` and `demo`."""

import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

import maskwright
from maskwright.cli import display
from maskwright.cli.evaluate import show_scores
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.options.train_options import (
    BudgetOptions,
    LearningOptions,
    MachineOptions,
    MainOptions,
    ModelOptions,
)

_MAIN = Group("Main options", sort_key=-1)


def _flags(title: str, *, spaced_lists: bool = False) -> Parameter:
    """Turn the fields of an options dataclass into flags, listed under `title` in `--help`."""
    return Parameter(name="*", group=Group.create_ordered(title), consume_multiple=spaced_lists)


def train(
    data: list[Path],
    /,
    *,
    out: Annotated[Path, Parameter(group=_MAIN)],
    main: Annotated[MainOptions | None, Parameter(name="*", group=_MAIN)] = None,
    resume: Annotated[bool, Parameter(group=_MAIN)] = False,
    budget: Annotated[BudgetOptions | None, _flags("Instead of --minutes")] = None,
    network: Annotated[ModelOptions | None, _flags("Network", spaced_lists=True)] = None,
    learning: Annotated[LearningOptions | None, _flags("Learning")] = None,
    machine: Annotated[MachineOptions | None, _flags("Machine")] = None,
    reading: Annotated[ReadOptions | None, _flags("Reading the data")] = None,
    config: Annotated[Path | None, Parameter(group=Group.create_ordered("From a file"))] = None,
) -> None:
    """Train a model. Whatever isn't given is planned from the data and the hardware.

    Only DATA and --out are needed. With no budget, a CPU trains for 10 to 60 minutes.

    Args:
        data: Dataset folders or annotation files. Several merge by class name.
        out: The folder for the run.
        resume: Go on with the run in that folder.
        config: A TOML file of any of these options, such as a run's settings.toml. Flags win.
    """
    groups = [asdict(each) for each in (main, budget, network, learning, machine, reading) if each]
    options = {name: value for group in groups for name, value in group.items()}
    maskwright.train(data, out=out, resume=resume, config=config, **options)


def demo(*, out: Path = Path("maskwright-demo"), minutes: float = 2.5) -> None:
    """Draw a small dataset, train on it, score the model and predict.

    Args:
        out: The folder for all of it. An earlier demo there is replaced.
        minutes: How long to train.
    """
    show_scores(maskwright.demo(out=out, minutes=minutes))
    display.show(f"\nThe pictures are in {out / 'predictions' / 'overlays'}")
    start = ["maskwright"] if shutil.which("maskwright") else [sys.executable, "-m", "maskwright"]
    words = [*start, "label"]
    words += map(str, [out / "data/test/images", "--out", out / "project", "--model", out / "run"])
    quoted = (f'"{word}"' if " " in word else word for word in words)
    display.show(f"To correct the model in your browser, and train it on: {' '.join(quoted)}")
