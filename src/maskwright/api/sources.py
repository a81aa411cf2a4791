"""The forms that data may be given in: files, a dataset that was read, or samples."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.labels.sample import Sample
from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets import Dataset, read_checked

Source = Location | Iterable[Location] | Iterable[Sample]
Gathered = list[Path] | Sequence[Sample]


def gathered(data: Source) -> Gathered:
    """Turn the `data` argument into a list of paths or a sequence of samples, and refuse a
    mixture."""
    if isinstance(data, Dataset):
        return data
    items: list[Any] = [data] if isinstance(data, str | os.PathLike | Sample) else list(data)
    if all(isinstance(item, Sample) for item in items):
        for image in (sample.image for sample in items):
            if not (isinstance(image, np.ndarray) or hasattr(image, "read")):
                raise MaskwrightError(
                    "A sample's image must be a NumPy array of height x width x channels, not a "
                    f"{type(image).__name__}. np.asarray makes one of a PIL image or a tensor."
                )
        return items
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [Path(item) for item in items]
    types = " and ".join(sorted({type(item).__name__ for item in items}))
    raise MaskwrightError(
        f"The data must be all paths or all samples, but it holds {types}. "
        "Give an image with its labels as maskwright.Sample(image, label_image), or as "
        "maskwright.Sample(image, maskwright.Instances(boxes))."
    )


def paths_in(data: Gathered) -> list[Path]:
    """List the data's paths. Empty for data that is held in memory."""
    return [] if isinstance(data, Dataset) else [item for item in data if isinstance(item, Path)]


def reading_options_for(data: Gathered) -> tuple[str, ...]:
    """List the names of the reading options that apply to this form of data."""
    if paths_in(data):
        return tuple(option.name for option in fields(ReadOptions))
    return () if isinstance(data, Dataset) else ("classes", "unlabelled")


def dataset_from(
    data: Gathered, options: ReadOptions, decode_seconds: float | None = None
) -> Dataset:
    if paths := paths_in(data):
        return read_checked(paths, options, decode_seconds=decode_seconds)
    usable = reading_options_for(data)
    for option in fields(ReadOptions):
        if getattr(options, option.name) is not None and option.name not in usable:
            raise MaskwrightError(
                f"{option.name}= says how to read files, but this data has been read already. "
                "Pass it to read_dataset."
            )
    if isinstance(data, Dataset):
        return data
    samples = [sample for sample in data if isinstance(sample, Sample)]
    return Dataset.from_samples(samples, options.classes, unlabelled=options.unlabelled)
