"""The page of a prediction's measurements: counts, distributions, and outliers with pictures."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.summaries import Findings
from maskwright.report.pages.charts import histogram
from maskwright.report.pages.page import inline, write_page
from maskwright.report.pages.series.sections import series_sections
from maskwright.report.pages.top_k import TopK

_SHAPES = ("eccentricity", "solidity")
_FENCE = 3
"""An outlier lies this many interquartile ranges beyond the quartiles: Tukey's "far out"."""
_MIN_FOR_OUTLIERS, _MAX_LISTED, _CLOSE_UPS = 10, 60, 4
_MAX_CHANNELS, _MAX_PICTURES = 8, 500
CloseUp = Callable[[int], Image.Image | None]


class Picture(NamedTuple):
    """An image or frame as the page lists it, with a link to its overlay and any warning."""

    name: str
    link: str
    frame: float | None
    seconds: float | None
    warning: str = ""


class _Group:
    """The measurements of one class's objects in one unit, stored compactly as float32."""

    def __init__(self) -> None:
        self.pictures, self.numbers, self.is_whole = array("i"), array("i"), array("b")
        self.values: dict[str, array[float]] = defaultdict(lambda: array("f"))
        # Close-ups of each column's highest and lowest objects, drawn while the image is open.
        self.extremes: dict[tuple[str, int], TopK[tuple[int, str]]] = defaultdict(
            lambda: TopK(_CLOSE_UPS, min_priority=-math.inf)
        )

    def add(self, name: str, values: NDArray[Any], first: int, close_up: CloseUp) -> None:
        """Append a column's values from object `first` on, and keep close-ups of the extremes.

        `close_up` draws an object, given its position in `values`.
        """
        column = self.values[name]
        column.extend([math.nan] * (first - len(column)) + values.tolist())
        whole = np.flatnonzero(np.array(self.is_whole[first:], bool) & np.isfinite(values))
        for sign in (1, -1):
            extremes = self.extremes[name, sign]
            for at in whole[np.argsort(-sign * values[whole])[:_CLOSE_UPS]].tolist():
                if extremes.wants(priority := sign * values[at]) and (picture := close_up(at)):
                    extremes.add(priority, (first + at, inline(picture)))


class MeasurementPage:
    """Gathers the tables of a run as they come, and writes the page at the end."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self._pictures: list[Picture] = []
        self._groups: dict[tuple[int, str], _Group] = defaultdict(_Group)

    def add(
        self,
        picture: Picture,
        labels: NDArray[np.int64],
        numbers: NDArray[np.int64],
        columns: Mapping[str, NDArray[Any]],
        unit: str | None,
        close_up: CloseUp,
    ) -> None:
        """Record the measurements of an image's objects, by class.

        `columns` are those of objects.csv, and `close_up` draws the object of a row.
        """
        if self._pictures[-1:] != [picture]:
            self._pictures.append(picture)
        names = [f"area_{unit}2" if unit else "area"]
        names += [f"{name}_{unit}" if f"{name}_{unit}" in columns else name for name in _SHAPES]
        names += [name for name in columns if name.startswith("mean_intensity_")][:_MAX_CHANNELS]
        for label in np.unique(labels).tolist():
            rows, group = np.flatnonzero(labels == label), self._groups[label, unit or ""]
            first = len(group.numbers)
            group.pictures.extend([len(self._pictures) - 1] * len(rows))
            group.numbers.extend(numbers[rows].tolist())
            group.is_whole.extend((~columns["touches_edge"][rows]).tolist())
            drawn = cache(partial(_of_rows, close_up, rows))
            for name in names:
                group.add(name, columns[name][rows], first, drawn)

    def write(self, path: Path, notes: Sequence[str], findings: Findings) -> None:
        """Write the page: groups, films and volumes; counts by image; and each class's histograms
        and outliers."""
        shown = self._pictures[:_MAX_PICTURES]
        labels = sorted({label for label, _ in self._groups})
        counts = {label: np.zeros(len(self._pictures), np.int64) for label in labels}
        for (label, _), group in self._groups.items():
            counts[label] += np.bincount(group.pictures, minlength=len(self._pictures))
        write_page(
            path,
            "measurements.html",
            title="Measurements",
            notes=notes,
            pictures=shown,
            warned=[picture for picture in self._pictures if picture.warning],
            picture_count=len(self._pictures),
            has_frames=any(picture.frame for picture in self._pictures),
            has_channels=any("mean_intensity_2" in group.values for group in self._groups.values()),
            counts=[(self.classes[label], counts[label].tolist()) for label in labels],
            sections=[self._section(key[0], self._groups[key]) for key in sorted(self._groups)],
            fence=_FENCE,
            **series_sections(findings),
        )

    def _section(self, label: int, group: _Group) -> dict[str, Any]:
        """Gather one class's histograms and outliers for the template."""
        charts, reasons = [], defaultdict(list)
        for name, column in group.values.items():
            values = np.asarray(column)
            if not np.isfinite(values).any():
                continue
            charts.append(histogram(name, values[np.isfinite(values)]))
            for distance, at in _outliers(values, np.asarray(group.is_whole, bool)[: len(values)]):
                reasons[at].append((distance, name, float(values[at])))
        close_ups = dict(item for extremes in group.extremes.values() for item in extremes.items())
        most_extreme = sorted(reasons, key=lambda at: (at not in close_ups, -max(reasons[at])[0]))
        outliers = [
            {
                "picture": self._pictures[group.pictures[at]],
                "number": group.numbers[at],
                "reasons": [reason[1:] for reason in sorted(reasons[at], reverse=True)],
                "close_up": close_ups.get(at),
            }
            for at in most_extreme[:_MAX_LISTED]
        ]
        return {
            "name": self.classes[label],
            "count": len(group.numbers),
            "on_edge": group.is_whole.count(0),
            "charts": charts,
            "outliers": outliers,
            "outlier_count": len(reasons),
        }


def _of_rows(close_up: CloseUp, rows: NDArray[np.intp], at: int) -> Image.Image | None:
    return close_up(int(rows[at]))


def _outliers(values: NDArray[Any], is_whole: NDArray[np.bool_]) -> list[tuple[float, int]]:
    """Find the values beyond Tukey's fences, ignoring objects that the image's edge cuts.

    Returns each one's distance beyond the fence, in interquartile ranges, and its position.
    """
    rows = np.flatnonzero(is_whole & np.isfinite(values))
    if len(rows) < _MIN_FOR_OUTLIERS:
        return []
    low, high = np.quantile(values[rows], (0.25, 0.75))
    # A minimum spread keeps tiny differences among near-equal objects from being outliers.
    spread = max(high - low, 0.02 * abs(high), 1e-30)
    beyond = np.maximum(low - values[rows], values[rows] - high) / spread - _FENCE
    return list(zip(beyond[beyond > 0].tolist(), rows[beyond > 0].tolist(), strict=True))
