"""The `predict` command."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, Token

import maskwright
from maskwright.core.options.checking import suggestion
from maskwright.inference.options import PredictOptions
from maskwright.inference.writers.registry import FORMAT_NAMES, FormatName


def _formats(_: type, tokens: Sequence[Token]) -> list[str]:
    """Split the values of `--format` at commas and spaces, and refuse unknown names."""
    names = [name for token in tokens for name in token.value.replace(",", " ").split()]
    for name in names:
        if name not in FORMAT_NAMES:
            ending = suggestion(name, FORMAT_NAMES)
            raise ValueError(f"{name} is not one of {', '.join(FORMAT_NAMES)}{ending}")
    return names


def predict(
    model: Path,
    inputs: list[Path],
    /,
    *,
    out: Path,
    format: Annotated[list[FormatName] | None, Parameter(converter=_formats)] = None,
    options: Annotated[PredictOptions | None, Parameter(name="*")] = None,
    device: str | None = None,
    channels: str | None = None,
    resume: bool = False,
    devices: int | None = None,
) -> None:
    """Find, measure and follow objects, or label pixels, in new images and videos.

    Args:
        model: A run folder or a model file.
        inputs: Images, stacks, slides, videos, and folders of them.
        out: The folder for predictions.json or labels/, and overlays/.
        format: More files to write, such as csv,imagej. csv has counts and measurements, with a
            page; imagej and geojson have outlines for Fiji and QuPath; kaggle is a submission;
            ctc has tracks for the Cell Tracking Challenge. The others are datasets
            to correct and train on.
        device: cpu, cuda, cuda:1 or mps. Default: the fastest here.
        channels: The channels to read, as for `train`. Default: those it was trained on.
        resume: Go on in the same --out: skip what is done, and take in new and changed files.
        devices: How many GPUs, or CPU processes, share the work.
    """
    chosen = asdict(options or PredictOptions())
    chosen |= {"device": device, "channels": channels, "resume": resume, "devices": devices}
    maskwright.predict(model, inputs, out=out, format=format or (), **chosen)
