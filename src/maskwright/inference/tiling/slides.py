"""Predicting on a whole slide, which is read by region and whose results come a row at a time."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from maskwright.core import events
from maskwright.inference.adaptation.adjustment import UNADJUSTED, Adjustment
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.source import Plane, Slide
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.inference.tiling.blank import BlankTiles, Look
from maskwright.inference.tiling.tiles import Tile

logger = logging.getLogger(__name__)


def predict_slide(
    predictor: Predictor,
    plane: Plane,
    min_score: float | None,
    streams: Streams = ONE_STREAM,
    adjustment: Adjustment = UNADJUSTED,
) -> Iterator[Any]:
    """Predict on a slide, and yield the parts that `Handling.slide_parts` makes of its tiles."""
    min_score = predictor.card.min_score if min_score is None else min_score
    run = _SlideRun(predictor, plane.seen, min_score, streams, adjustment)
    return predictor.handling.slide_parts(run.tiles(), plane.seen.reader.size, min_score, run.blank)


class _ReadTile(NamedTuple):
    """A tile whose pixels have been read. `answer` runs the network on them, once."""

    tile: Tile
    look: Look
    seems_blank: bool
    answer: Callable[[], Any]

    def started(self) -> "_ReadTile":
        if not self.seems_blank:
            self.answer()
        return self


class _SlideRun:
    """Reads a slide's tiles in turn, and runs a model on those that are not blank."""

    def __init__(
        self,
        predictor: Predictor,
        slide: Slide,
        min_score: float,
        streams: Streams,
        adjustment: Adjustment,
    ) -> None:
        self._predictor, self._slide, self._size = predictor, slide, slide.reader.size
        self._min_score = min_score
        self._streams, self.blank = streams, BlankTiles()
        self._adjustment = adjustment

    def tiles(self) -> Iterator[tuple[Tile, Look, Any]]:
        """Yield each tile with the network's output for it or, if it is skipped as blank, with its
        one class."""
        reader, tiles = self._slide.reader, self._predictor.tiles(self._size, self._adjustment)
        skipped, warn_if_limited = 0, self._predictor.limit_watch(reader.name)
        read = map(self._read, events.track(tiles, "Tiles", len(tiles)))
        for started in self._streams.ahead(_ReadTile.started, read, len(tiles)):
            tile, look, _, answer = started()
            # Decided in turn, so that what is skipped doesn't depend on the number of streams.
            if (found := self.blank.class_of(look)) is None:
                warn_if_limited(found := answer())
            else:
                skipped += 1
            yield tile, look, found
        logger.info(
            "%s: %d of %d tiles were skipped as blank: they hold only noise, and the model "
            "found nothing on others like them.",
            *(reader.name, skipped, len(tiles)),
        )

    def _read(self, tile: Tile) -> _ReadTile:
        predictor, reader = self._predictor, self._slide.reader
        pixels, window = reader.around(tile.window, tile.size)
        pixels = predictor.check(self._slide.picked(pixels), reader.name)
        steps, exposure = predictor.card.preprocessing, self._adjustment.exposure
        if exposure:
            steps = replace(steps, ranges={pixels.dtype.name: exposure.value_range})
        look = Look.of(pixels, window, tile.size, steps)
        answer = cache(
            partial(predictor.on_tile, pixels, window, tile.size, self._min_score, exposure)
        )
        return _ReadTile(tile, look, self.blank.class_of(look) is not None, answer)
