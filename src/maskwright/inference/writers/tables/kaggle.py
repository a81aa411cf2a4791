"""Kaggle's run lengths: pairs of a first pixel and a length, counted from 1 down the columns."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from maskwright.core.images.resampling import Size
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.overlaps import flattened
from maskwright.inference.writers.result import Job, Result, Write
from maskwright.inference.writers.tables.csv_files import CsvFile

_FILE = "kaggle.csv"


@contextmanager
def objects(job: Job) -> Iterator[Write]:
    """Write kaggle.csv with a run-length row for each object, as in the 2018 Data Science Bowl.

    No two objects share a pixel.
    """
    with CsvFile(job.out / _FILE, ("ImageId", "EncodedPixels")) as file:

        def write(result: Result) -> None:
            masks = flattened(result.found, result.size)
            codes = [_encoded(mask, result.size) for mask in masks if mask.area]
            file.add_rows((result.stem, code) for code in codes or [""])

        yield write


@contextmanager
def classes(job: Job) -> Iterator[Write]:
    """Write kaggle.csv with a run-length row for each image and class."""
    with CsvFile(job.out / _FILE, ("ImageId", "ClassId", "EncodedPixels")) as file:
        yield lambda result: file.add_rows(
            (result.stem, number, _encoded(Bitmap(result.found == label), result.size))
            for label, number in enumerate(job.card.class_ids)
        )


def _encoded(mask: Bitmap, size: Size) -> str:
    counts = mask.run_lengths(size[1], size[0]).counts
    firsts, lengths = np.cumsum(counts)[:-1:2] + 1, counts[1::2]
    return " ".join(map(str, np.column_stack([firsts, lengths]).ravel().tolist()))
