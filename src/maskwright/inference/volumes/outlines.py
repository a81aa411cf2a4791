"""One slice's outlines, and a temporary file in which those of a whole volume wait."""

import io
import tempfile
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import measure

from maskwright.core.labels.instances import masks_of
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.overlaps import intersecting_pairs
from maskwright.inference.journal.packing import compressed, decompressed, packed, unpacked
from maskwright.measurement.measurer import Measurements
from maskwright.metrics.scorer import filled

Array = NDArray[Any]


@dataclass(frozen=True)
class Outlines:
    """The N objects or regions of one slice.

    Args:
        masks: none is empty.
        labels: (N,) classes.
        intensities: (N, channels) means.
        scores: (N,) how sure the model is of each, from 0 to 1.
    """

    masks: Sequence[Bitmap]
    labels: Array
    intensities: Array
    scores: Array

    @staticmethod
    def of_table(
        table: Measurements,
        pixels: Array,
        label_map: Array | None,
        uncertainty: Array | None = None,
    ) -> "Outlines":
        """Take a slice's measured objects. An object without a mask fills its box.

        Args:
            label_map: if they are its regions. Those are split by class, and where their parts meet
                only at corners.
            uncertainty: a label map's, from 0 to 255. A region's score is that of its median pixel.
        """
        masks, labels, rows, objects = [], [], [], table.objects
        for row, (mask, box) in enumerate(zip(masks_of(objects), objects.boxes, strict=True)):
            whole = (mask.bitmap() if mask else filled(box)).within(0, 0, *pixels.shape[1::-1])
            if not whole.area:
                continue
            parts = (
                [(whole, objects.labels[row])] if label_map is None else _parts(whole, label_map)
            )
            for part, label in parts:
                masks.append(part)
                labels.append(label)
                rows.append(row)
        means = [pixels[mask.region][mask.pixels].mean(0, np.float64) for mask in masks]
        scores = np.ones(len(rows)) if objects.scores is None else objects.scores[rows]
        if uncertainty is not None:
            scores -= [np.median(uncertainty[mask.region][mask.pixels]) / 510 for mask in masks]
        return Outlines(
            masks, np.array(labels, np.int64), np.reshape(means, (-1, pixels.shape[2])), scores
        )


def _parts(mask: Bitmap, label_map: Array) -> list[tuple[Bitmap, int]]:
    """Split a region into its 4-connected parts of one class each, and give their classes."""
    labels = np.where(mask.pixels, label_map[mask.region], -1)
    numbers, parts = measure.label(labels, background=-1, connectivity=1), []
    for number, window in enumerate(ndimage.find_objects(numbers), 1):
        pixels, (rows, columns) = numbers[window] == number, window
        part = Bitmap(pixels, mask.x + columns.start, mask.y + rows.start)
        parts.append((part, int(labels[window][pixels][0])))
    return parts


def overlaps(these: Sequence[Bitmap], those: Sequence[Bitmap]) -> list[tuple[int, int, int]]:
    """List each row of `these` and row of `those` whose masks overlap, with the shared area."""
    pairs = intersecting_pairs(np.reshape([m.box for m in (*these, *those)], (-1, 4)))
    pairs = pairs[(pairs[:, 0] < len(these)) & (pairs[:, 1] >= len(these))] - (0, len(these))
    found = ((a, b, these[a].shared_area(those[b])) for a, b in sorted(pairs.tolist()))
    return [overlap for overlap in found if overlap[2]]


def on_canvas(mask: Bitmap, box: Sequence[int]) -> NDArray[np.bool_]:
    """Paint the part of a mask that lies in the box x0, y0, x1, y1 on an array of its size."""
    x0, y0, x1, y1 = box
    canvas, part = np.zeros((y1 - y0, x1 - x0), bool), mask.within(x0, y0, x1, y1)
    if part.pixels.size:
        canvas[Bitmap(part.pixels, part.x - x0, part.y - y0).region] = part.pixels
    return canvas


def box_around(masks: Sequence[Bitmap], margin: int = 0) -> list[int]:
    boxes = np.array([mask.box for mask in masks])
    return [*(boxes[:, :2].min(0) - margin).tolist(), *(boxes[:, 2:].max(0) + margin).tolist()]


class OutlineSpool:
    """Keeps slices' outlines in a temporary file in `folder`, each with a number for every row."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[Hashable, tuple[int, int]] = {}

    def close(self) -> None:
        self._file.close()

    def put(self, key: Hashable, outlines: Outlines, numbers: list[int]) -> None:
        start = self._file.seek(0, io.SEEK_END)
        self._places[key] = start, self._file.write(compressed(packed((outlines, numbers))))

    def get(self, key: Hashable) -> tuple[Outlines, Array]:
        start, length = self._places[key]
        self._file.seek(start)
        fields, numbers = unpacked(memoryview(decompressed(self._file.read(length))))
        return Outlines(**fields), np.array(numbers, np.int64)
