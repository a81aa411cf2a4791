"""The step between a prediction and its writers: selecting and measuring objects."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from maskwright.core.images.pixel_size import PixelSize, parse_pixel_size
from maskwright.core.labels.instances import Instances
from maskwright.inference.memo import NO_MEMO
from maskwright.inference.options import PredictOptions
from maskwright.inference.tasks import HANDLING
from maskwright.inference.writers.result import ClassCard, Result
from maskwright.measurement.area import Area
from maskwright.measurement.measurer import Columns, Measurements, Measurer

logger = logging.getLogger(__name__)
_MOST_NOTES = 8


class _MemoizedMeasurer(Measurer):
    """A `Measurer` that looks its measurements up in the `memo` of the result in hand."""

    memo = NO_MEMO

    def measured(self, objects: Instances) -> Columns:
        key = "measured", objects, self.pixel_size
        return self.memo.get(key, dict[str, Any], partial(super().measured, objects))


class RunMeasurer:
    """Adds measurements to the results of a run, and says which pixel sizes it used.

    Attributes:
        notes: what it said, for the page.
    """

    def __init__(self, card: ClassCard, options: PredictOptions) -> None:
        self._card, self._options = card, options
        self._given = None if options.pixel_size is None else parse_pixel_size(options.pixel_size)
        self._least_area = Area.parse(options.min_area or 0)
        self._unit: str | None = None
        self._said: set[str] = set()
        self.notes: list[str] = []

    def for_one_input(self) -> Callable[[Result], Result]:
        """Make a function that measures one input's results, which it must be given in order."""
        measurer = None

        def measured(result: Result) -> Result:
            nonlocal measurer
            measurer = measurer or self._measurer(result)
            measurer.memo = result.memo
            found, table = HANDLING[self._card.task].measure(measurer, result.found)
            if result.is_last:
                measurer = None
            self._check(table, result)
            return replace(result, found=found, measurements=table)

        return measured

    def _measurer(self, result: Result) -> _MemoizedMeasurer:
        pixel_size = self._pixel_size(result)
        least_area = self._least_area.in_pixels(pixel_size, str(result.source.path))
        rules = pixel_size, least_area, self._options.exclude_edges
        if result.place and result.place.series.slices:
            rules = pixel_size, 0, False  # Whole bodies are left out, and not their slices.
            self._say_depth(result.place.series.name, pixel_size)
        return _MemoizedMeasurer(result.pixels, self._card.classes, *rules, self._card.skeleton)

    def _say_depth(self, name: str, size: PixelSize | None) -> None:
        if size and size.depth:
            text = f"The slices are {size.depth:.6g} {size.unit} apart."
            self._say(text, text, logging.INFO)
        else:
            self._say(
                "depth",
                f"No spacing is stated for the slices of {name}, so volumes are in voxels. Give it "
                "as the third number of --pixel-size, as in 0.2x0.2x1um.",
                logging.INFO,
            )

    def _pixel_size(self, result: Result) -> PixelSize | None:
        """Find a result's pixel size, in the unit of the first one met, so that one column holds
        all images."""
        if self._options.pixel_size is not None:
            size, where, stated = self._given, "", result.origin.pixel_size
            if size and stated and not size.depth:
                size = replace(size, depth=stated.in_unit(size.unit).depth)
        else:
            path = result.source.path
            size, where = result.origin.pixel_size, f" ({path} is the first such file)"
            if problem := result.origin.scale_problem:
                text = f"{path} {problem}, so it is measured in pixels. See --pixel-size."
                self._say(problem, text)
                return None
        if size is None:
            if where:
                text = (
                    f"No pixel size is stated{where}, so lengths are in pixels. See --pixel-size."
                )
                self._say("none", text, logging.INFO)
            return None
        self._say(str(size), f"The pixel size is {size}{where}.", logging.INFO)
        self._unit = self._unit or size.unit
        return size.in_unit(self._unit)

    def _check(self, table: Measurements, result: Result) -> None:
        areas, overlaps = table.columns["area"], table.columns.get("overlap_area", 0)
        is_sure = table.columns.get("score", 1) >= result.sure_score
        for number in table.numbers[(overlaps > areas) & is_sure][:1]:
            self._say(
                "overlap",
                f"Object {number} of {result.source.path}, and perhaps others, lies mostly under "
                "surer objects of its class, which own those pixels. Its area leaves them out; "
                "overlap_area has them.",
            )

    def _say(self, topic: str, text: str, level: int = logging.WARNING) -> None:
        """Log a note once for each topic, and keep it for the page. Only the first few pixel sizes
        are told."""
        if topic in self._said or (level < logging.WARNING and len(self._said) > _MOST_NOTES):
            return
        if level < logging.WARNING and len(self._said) == _MOST_NOTES:
            text += " Further pixel sizes are used without a word."
        self._said.add(topic)
        self.notes.append(text)
        logger.log(level, "%s", text)
