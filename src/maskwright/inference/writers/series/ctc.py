"""`--format ctc`: a film's tracks in the result format of the Cell Tracking Challenge."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from pathlib import Path

import numpy as np

from maskwright.core.files import writing_to
from maskwright.core.results.file_names import CTC
from maskwright.inference.sources.series import Series
from maskwright.inference.tracking.detections import Array
from maskwright.inference.writers.tiff_files import write_compressed

_HIGHEST_SHORT = (1 << 16) - 1


class CtcWriter:
    """Writes `ctc/NAME_RES/`: a label image for each time point, and `res_track.txt`.

    The format has no gaps. So a track that was missed goes on under a new label, with the old one
    as its parent, and the labels are not the numbers of tracks.csv.
    """

    def __init__(self, out: Path, series: Series, size: tuple[int, int]) -> None:
        self._folder = out / CTC / f"{series.stem}_RES"
        self._digits = max(len(str(series.time_points - 1)), 3)
        self._shape = (series.slices, *size[::-1])[not series.slices :]
        self._lines: list[list[int]] = []
        self._labels: dict[int, int] = {}
        self._mothers: dict[int, int] = {}
        self._written = 0

    def add(
        self, time_point: int, ids: Array, parents: Mapping[int, int], planes: Iterable[Array]
    ) -> None:
        """Write a time point, whose planes are painted with each object's row + 1."""

        def labelled() -> Iterator[Array]:
            for plane in planes:
                labels = np.zeros(len(ids) + 1, dtype)
                for row in np.unique(plane[plane > 0]).tolist():
                    labels[row] = self._label_of(int(ids[row - 1]), time_point)
                yield labels[plane]

        dtype = np.uint16 if len(self._lines) + len(ids) <= _HIGHEST_SHORT else np.uint32
        self._mothers |= parents
        while self._written < time_point:  # The challenge's tools count the files.
            blank = np.zeros(self._shape[-2:], dtype)
            self._write(repeat(blank, int(np.prod(self._shape[:-2]))), dtype)
        self._write(labelled(), dtype)

    def finish(self) -> None:
        file = self._folder / "res_track.txt"
        with writing_to(file):
            lines = (" ".join(map(str, line)) + "\n" for line in self._lines)
            file.write_text("".join(lines), encoding="ascii", newline="\n")

    def _label_of(self, track: int, time_point: int) -> int:
        label = self._labels.get(track, 0)
        if not label or self._lines[label - 1][2] < time_point - 1:
            parent = label or self._labels.get(self._mothers.get(track, 0), 0)
            label = self._labels[track] = len(self._lines) + 1
            self._lines.append([label, time_point, time_point, parent])
        self._lines[label - 1][2] = time_point
        return label

    def _write(self, planes: Iterator[Array], dtype: type) -> None:
        file = self._folder / f"mask{self._written:0{self._digits}}.tif"
        with writing_to(file):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_compressed(file, planes, shape=self._shape, dtype=dtype, photometric="minisblack")
        self._written += 1
