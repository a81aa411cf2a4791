"""The page of a prediction's measurements: counts, distributions, and outliers with pictures."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.results.summaries import Findings
from maskwright.core.results.verdicts import VERDICTS, Verdict
from maskwright.report.pages.charts import histogram
from maskwright.report.pages.object_sample import ObjectSample
from maskwright.report.pages.page import inline, write_page
from maskwright.report.pages.series.sections import series_sections
from maskwright.report.pages.top_k import TopK

_SHAPES = ("eccentricity", "solidity")
_FENCE = 3
"""An outlier lies this many interquartile ranges beyond the quartiles: Tukey's "far out"."""
_MIN_FOR_OUTLIERS, _MAX_LISTED, _CLOSE_UPS = 10, 60, 4
_MAX_CHANNELS, _MAX_PICTURES, _MAX_WARNED, _MAX_FAILED = 8, 500, 100, 30
CloseUp = Callable[[int], Image.Image | None]


class Picture(NamedTuple):
    """An image or frame as the page lists it, with any warning and any link to its overlay."""

    name: str
    link: str
    frame: float | None
    seconds: float | None
    warning: str = ""


class _Group:
    """The measurements of one class's objects in one unit, and close-ups of the extremes."""

    def __init__(self, names: list[str]) -> None:
        self.sample = ObjectSample(names, _MAX_LISTED)
        # Close-ups of each column's highest and lowest objects, drawn while the image is open.
        self.extremes: dict[tuple[str, int], TopK[tuple[int, str]]] = defaultdict(
            lambda: TopK(_CLOSE_UPS, min_priority=-math.inf)
        )

    def add(
        self,
        picture: Picture,
        numbers: NDArray[np.int64],
        is_whole: NDArray[np.bool_],
        columns: Mapping[str, NDArray[Any]],
        close_up: CloseUp,
    ) -> None:
        """Add a picture's objects. `close_up` draws one, given its position among them."""
        for name, values in columns.items():
            whole = np.flatnonzero(is_whole & np.isfinite(values))
            for sign in (1, -1):
                extremes = self.extremes[name, sign]
                for at in whole[np.argsort(-sign * values[whole])[:_CLOSE_UPS]].tolist():
                    if extremes.wants(priority := sign * values[at]) and (drawn := close_up(at)):
                        extremes.add(priority, (self.sample.count + at, inline(drawn)))
        self.sample.add(picture, numbers, is_whole, columns)


class MeasurementPage:
    """Gathers the tables of a run as they come, and writes the page at the end.

    Its memory doesn't grow with the number of pictures or objects.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self._last: Picture | None = None
        self._listed: dict[Picture, Counter[int]] = {}
        self._warned: list[Picture] = []
        self._picture_count = self._warned_count = 0
        self._has_frames = self._has_channels = False
        self._groups: dict[tuple[int, str], _Group] = {}
        self._verdicts = Counter[Verdict]()
        self._failed = TopK[tuple[Picture, float | None, str | None]](_MAX_FAILED, -math.inf)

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
        if picture != self._last:  # A slide comes in several parts.
            self._add_picture(picture)
        if picture in self._listed:
            self._listed[picture].update(labels.tolist())
        names = [f"area_{unit}2" if unit else "area"]
        names += [f"{shape}{end}" for shape in _SHAPES for end in ("", f"_{unit}")]
        names += [f"mean_intensity_{n + 1}" for n in range(_MAX_CHANNELS)]
        # With oblong pixels, only the twin in real units has the true shape.
        charted = [name for name in names if name in columns and f"{name}_{unit}" not in columns]
        for label in np.unique(labels).tolist():
            if (key := (label, unit or "")) not in self._groups:
                self._groups[key] = _Group(names)
            rows = np.flatnonzero(labels == label)
            own = {name: columns[name][rows] for name in charted}
            drawn = cache(partial(_of_rows, close_up, rows))
            self._groups[key].add(
                picture, numbers[rows], ~columns["touches_edge"][rows], own, drawn
            )
            self._has_channels |= "mean_intensity_2" in own

    def add_verdict(
        self,
        picture: Picture,
        verdict: Verdict,
        columns: Mapping[str, NDArray[Any]],
        close_up: CloseUp,
    ) -> None:
        """Count an image's verdict. If it fails, keep a close-up of its surest defect, or for a
        label map of its largest."""
        self._verdicts[verdict] += 1
        ranks = columns.get("score", columns.get("area", ()))
        rank = float(max(ranks, default=0))
        if verdict == "fail" and self._failed.wants(rank):
            # The last band of a slide may hold none of its defects.
            drawn = close_up(int(np.argmax(ranks))) if len(ranks) else None
            score = rank if len(ranks) and "score" in columns else None
            self._failed.add(rank, (picture, score, inline(drawn) if drawn else None))

    def _add_picture(self, picture: Picture) -> None:
        self._last, self._picture_count = picture, self._picture_count + 1
        self._has_frames |= bool(picture.frame)
        self._warned_count += bool(picture.warning)
        if len(self._listed) < _MAX_PICTURES:
            self._listed[picture] = Counter()
        if picture.warning and len(self._warned) < _MAX_WARNED:
            self._warned.append(picture)

    def write(self, path: Path, notes: Sequence[str], findings: Findings) -> None:
        """Write the page: verdicts, groups, films and volumes; counts by image; and each class's
        histograms and outliers."""
        totals = Counter[int]()
        for (label, _), group in self._groups.items():
            totals[label] += group.sample.count
        write_page(
            path,
            "measurements.html",
            title="Measurements",
            notes=notes,
            pictures=list(self._listed),
            picture_count=self._picture_count,
            verdicts={each: self._verdicts[each] for each in VERDICTS} if self._verdicts else {},
            failed=self._failed.items(),
            warned=self._warned,
            warned_count=self._warned_count,
            has_frames=self._has_frames,
            has_channels=self._has_channels,
            counts=[
                (self.classes[label], total, [own[label] for own in self._listed.values()])
                for label, total in sorted(totals.items())
            ],
            sections=[self._section(key[0], self._groups[key]) for key in sorted(self._groups)],
            fence=_FENCE,
            **series_sections(findings),
        )

    def _section(self, label: int, group: _Group) -> dict[str, Any]:
        """Gather one class's histograms and outliers for the template."""
        sample, charts, reasons = group.sample, [], defaultdict(list)
        rows, is_sampled = sample.rows()
        for name, values in zip(sample.names, rows["values"].T, strict=True):
            if len(charted := values[is_sampled & np.isfinite(values)]):
                charts.append(histogram(name, charted))
            for distance, at in _outliers(values, rows["is_whole"], is_sampled):
                reasons[at].append((distance, name, float(values[at])))
        drawn = dict(item for extremes in group.extremes.values() for item in extremes.items())
        close_ups = {at: drawn.get(int(rows["ordinal"][at])) for at in reasons}
        most_extreme = sorted(reasons, key=lambda at: (not close_ups[at], -max(reasons[at])[0]))
        outliers = [
            {
                "picture": rows["picture"][at],
                "number": int(rows["number"][at]),
                "reasons": [reason[1:] for reason in sorted(reasons[at], reverse=True)],
                "close_up": close_ups[at],
            }
            for at in most_extreme[:_MAX_LISTED]
        ]
        # Fewer outliers than are listed have all been kept. Of more, the sample tells the share.
        estimate = round(is_sampled[list(reasons)].sum() * sample.count / is_sampled.sum())
        return {
            "name": self.classes[label],
            "count": sample.count,
            "sampled": int(is_sampled.sum()),
            "on_edge": sample.on_edge,
            "charts": charts,
            "outliers": outliers,
            "outlier_count": max(len(reasons), estimate * (len(reasons) >= _MAX_LISTED)),
        }


def _of_rows(close_up: CloseUp, rows: NDArray[np.intp], at: int) -> Image.Image | None:
    return close_up(int(rows[at]))


def _outliers(
    values: NDArray[Any], is_whole: NDArray[np.bool_], is_sampled: NDArray[np.bool_]
) -> list[tuple[float, int]]:
    """Find the values beyond the sample's Tukey fences, ignoring objects that the edge cuts.

    Returns each one's distance beyond the fence, in interquartile ranges, and its position.
    """
    rows = np.flatnonzero(is_whole & np.isfinite(values))
    usual = values[rows[is_sampled[rows]]]
    if len(usual) < _MIN_FOR_OUTLIERS:
        return []
    low, high = np.quantile(usual, (0.25, 0.75))
    # A minimum spread keeps tiny differences among near-equal objects from being outliers.
    spread = max(high - low, 0.02 * abs(high), 1e-30)
    beyond = np.maximum(low - values[rows], values[rows] - high) / spread - _FENCE
    return list(zip(beyond[beyond > 0].tolist(), rows[beyond > 0].tolist(), strict=True))
