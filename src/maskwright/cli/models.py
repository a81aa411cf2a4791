"""The commands that make and use a model."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter, Token

import maskwright
from maskwright.cli import display
from maskwright.cli.evaluate import show_scores
from maskwright.core.options import suggestion
from maskwright.core.read_options import ReadOptions
from maskwright.core.train_options import (
    BudgetOptions,
    LearningOptions,
    MachineOptions,
    ModelOptions,
)
from maskwright.inference.writers.registry import FORMAT_NAMES, FormatName, Style


def _flags(title: str, *, spaced_lists: bool = False) -> Parameter:
    return Parameter(name="*", group=Group.create_ordered(title), consume_multiple=spaced_lists)


def _formats(_: type, tokens: Sequence[Token]) -> list[str]:
    names = [name for token in tokens for name in token.value.replace(",", " ").split()]
    for name in names:
        if name not in FORMAT_NAMES:
            ending = suggestion(name, FORMAT_NAMES)
            raise ValueError(f"{name} is not one of {', '.join(FORMAT_NAMES)}{ending}")
    return names


def train(
    data: list[Path],
    /,
    *,
    out: Path,
    resume: bool = False,
    config: Path | None = None,
    budget: Annotated[BudgetOptions | None, _flags("Budget")] = None,
    network: Annotated[ModelOptions | None, _flags("Network", spaced_lists=True)] = None,
    learning: Annotated[LearningOptions | None, _flags("Learning")] = None,
    machine: Annotated[MachineOptions | None, _flags("Machine")] = None,
    reading: Annotated[ReadOptions | None, _flags("Reading the data")] = None,
) -> None:
    """Train a model. Whatever isn't given is planned from the data and the hardware.

    Only DATA and --out are needed. With no budget, a CPU trains for 10 to 60 minutes.

    Args:
        data: Dataset folders or annotation files. Several merge by class name.
        out: The folder for the run.
        resume: Go on with the run in that folder.
        config: A TOML file of any of these options, such as a run's settings.toml. Flags win.
    """
    groups = [asdict(group) for group in (budget, network, learning, machine, reading) if group]
    options = {name: value for group in groups for name, value in group.items()}
    maskwright.train(data, out=out, resume=resume, config=config, **options)


def predict(
    model: Path,
    inputs: list[Path],
    /,
    *,
    out: Path,
    min_score: float | None = None,
    format: Annotated[list[FormatName] | None, Parameter(converter=_formats)] = None,
    style: Style = "overlay",
    device: str | None = None,
    channels: str | None = None,
) -> None:
    """Find objects, or label pixels, in new images and videos.

    Args:
        model: A run folder or a model file.
        inputs: Images, videos, and folders of them.
        out: The folder for predictions.json or labels/, and overlays/.
        min_score: Leave out objects that score lower. Default: the model's own threshold.
        format: More files to write, such as csv,labelme. csv has counts and areas for a
            spreadsheet, and kaggle is a submission. The others are datasets to correct and
            train on.
        style: overlay draws the results; splash keeps colour only inside them.
        device: cpu, cuda, cuda:1 or mps. Default: the fastest here.
        channels: The channels to read, as for `train`. Default: those it was trained on.
    """
    maskwright.predict(
        model,
        inputs,
        out=out,
        min_score=min_score,
        format=format or (),
        style=style,
        device=device,
        channels=channels,
    )


def demo(*, out: Path = Path("maskwright-demo"), minutes: float = 2.5) -> None:
    """Draw a small dataset, train on it, score the model and predict.

    Args:
        out: The folder for all of it. An earlier demo there is replaced.
        minutes: How long to train.
    """
    show_scores(maskwright.demo(out=out, minutes=minutes))
    display.show(f"\nThe pictures are in {out / 'predictions' / 'overlays'}")
