"""The step between a prediction and its writers: selecting, measuring and tracking objects."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from maskwright.inference.options import PredictOptions
from maskwright.inference.sources.inputs import Input
from maskwright.inference.tasks import HANDLING
from maskwright.inference.tracking.tracker import Tracker
from maskwright.inference.writers.result import ClassCard, Result
from maskwright.measurement.measurer import Measurements, Measurer
from maskwright.measurement.pixel_size import (
    Area,
    PixelSize,
    UnusableScaleError,
    parse_pixel_size,
    stated_pixel_size,
)

logger = logging.getLogger(__name__)
_MOST_NOTES = 8


class Analysis:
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

    def of(self, source: Input) -> Callable[[Result], Result]:
        """The step for one input, to be given its results in order."""
        pixel_size = self._pixel_size(source)
        least_area = self._least_area.in_pixels(pixel_size, str(source.path))
        rules = self._card.classes, pixel_size, least_area, self._options.exclude_edges
        ids, measurer = count(1), None
        trackers: dict[int, Tracker] = defaultdict(lambda: Tracker(ids))

        def analysed(result: Result) -> Result:
            nonlocal measurer
            measurer = measurer or Measurer(result.pixels, *rules)
            found, table = HANDLING[self._card.task].measure(measurer, result.found)
            if result.is_last:
                measurer = None
            self._check(table, source)
            if self._options.track and result.frame:
                table = _tracked(table, trackers[result.time_and_slice[1]])
            elif self._options.track:
                cause = "--track follows objects through a video or a stack"
                self._say(cause, f"{cause}, but {source.path} is a single image.")
            return replace(result, found=found, measurements=table)

        return analysed

    def _pixel_size(self, source: Input) -> PixelSize | None:
        """In the unit of the first that was met, so that one column holds all images."""
        if self._options.pixel_size is not None:
            size, where = self._given, ""
        else:
            size, where = None, f" ({source.path} is the first such file)"
            try:
                size = None if source.is_video else stated_pixel_size(source.path)
            except UnusableScaleError as error:
                text = f"{source.path} {error}, so it is measured in pixels. See --pixel-size."
                self._say(str(error), text)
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

    def _check(self, table: Measurements, source: Input) -> None:
        areas, overlaps = table.columns["area"], table.columns.get("overlap_area", 0)
        for number in table.numbers[overlaps > areas][:1]:
            self._say(
                "overlap",
                f"Object {number} of {source.path}, and perhaps others, lies mostly under surer "
                "objects, which own those pixels. Its area leaves them out; overlap_area has them.",
            )

    def _say(self, topic: str, text: str, level: int = logging.WARNING) -> None:
        """Once for each topic. Where each image has its own scale, only the first few show."""
        if topic in self._said or (level < logging.WARNING and len(self._said) > _MOST_NOTES):
            return
        if level < logging.WARNING and len(self._said) == _MOST_NOTES:
            text += " Further pixel sizes are used without a word."
        self._said.add(topic)
        self.notes.append(text)
        logger.log(level, "%s", text)


def _tracked(table: Measurements, tracker: Tracker) -> Measurements:
    ids = tracker.update(table.centroids, table.objects.boxes, table.objects.labels)
    return replace(table, numbers=ids, columns=table.columns | {"track": ids})
