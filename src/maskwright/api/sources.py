"""The forms that data may be given in: files, a dataset that was read, or samples."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.read_options import ReadOptions
from maskwright.core.sample import Sample
from maskwright.datasets import Dataset, read_checked

Source = Location | Sequence[Location] | Sequence[Sample]


def paths_in(data: Source) -> list[Path]:
    """Empty for data that is held in memory."""
    if isinstance(data, Dataset):
        return []
    items = [data] if isinstance(data, str | os.PathLike) else data
    return [Path(item) for item in items if not isinstance(item, Sample)]


def dataset_from(
    data: Source, options: ReadOptions, decode_seconds: float | None = None
) -> Dataset:
    if paths := paths_in(data):
        return read_checked(paths, options, decode_seconds=decode_seconds)
    usable = () if isinstance(data, Dataset) else ("classes",)
    for option in fields(ReadOptions):
        if getattr(options, option.name) is not None and option.name not in usable:
            raise MaskwrightError(
                f"{option.name}= says how to read files, but this data has been read already. "
                "Pass it to read_dataset."
            )
    if isinstance(data, Dataset):
        return data
    assert isinstance(data, Sequence)
    return Dataset.from_samples([s for s in data if isinstance(s, Sample)], options.classes)
