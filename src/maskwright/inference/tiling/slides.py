"""Predicting on a whole slide, which is read by region and whose results come a row at a time."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from maskwright.core import events
from maskwright.core.instances import Instances
from maskwright.core.tasks import TASKS
from maskwright.inference.adaptation.adjustment import UNADJUSTED, Adjustment
from maskwright.inference.duplicates import DuplicateFilter
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.source import Plane, Slide
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.inference.tiling.blank import BlankTiles, Look
from maskwright.inference.tiling.join_label_maps import core_bands
from maskwright.inference.tiling.join_objects import TileMerger
from maskwright.inference.tiling.tiles import Tile
from maskwright.models.network import Detections

logger = logging.getLogger(__name__)


def predict_slide(
    predictor: Predictor,
    plane: Plane,
    min_score: float | None,
    streams: Streams = ONE_STREAM,
    adjustment: Adjustment = UNADJUSTED,
) -> Iterator[Any]:
    """Results in the slide's full-size pixels, from the top down, as they are finished.

    Yields:
        For a detector, `Instances`, each object in only one of them. For a label-map model, x, y
        and the (height, width) labels of rectangles that cover the slide once.
    """
    run = _SlideRun(predictor, plane.seen, min_score, streams, adjustment)
    return {"instances": run.objects, "label_map": run.labels}[TASKS[predictor.card.task].targets]()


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
    """One pass of a model over a slide's tiles."""

    def __init__(
        self,
        predictor: Predictor,
        slide: Slide,
        min_score: float | None,
        streams: Streams,
        adjustment: Adjustment,
    ) -> None:
        self._predictor, self._slide, self._size = predictor, slide, slide.reader.size
        self._min_score = predictor.card.min_score if min_score is None else min_score
        self._streams, self._blank = streams, BlankTiles()
        self._adjustment = adjustment

    def objects(self) -> Iterator[Instances]:
        merger = TileMerger(self._size)
        duplicates = DuplicateFilter(self._predictor.card, self._size, self._min_score)
        for _, row in groupby(self._tiles(), lambda seen: seen[0].place[1]):
            first = merger.piece_count
            for tile, look, found in row:
                if isinstance(found, Detections):
                    merger.add(tile, found)
                    if not len(found.boxes):
                        self._blank.note_empty(look, 0)
            finished = merger.take(before=first)
            if finished := duplicates.passed(finished, min(merger.top(), tile.window[1])):
                yield finished
        yield duplicates.passed(merger.take())

    def labels(self) -> Iterator[tuple[int, int, NDArray[np.int16]]]:
        for tile, look, found in self._tiles():
            left, top, right, bottom = tile.core
            if not isinstance(found, Tensor):
                yield left, top, np.broadcast_to(np.int16(found), (bottom - top, right - left))
                continue
            shown: set[int] = set()
            for y, band in core_bands(tile, found):
                shown |= {int(band.min()), int(band.max())}
                yield left, y, band
            if len(shown) == 1:
                self._blank.note_empty(look, shown.pop())

    def _tiles(self) -> Iterator[tuple[Tile, Look, Any]]:
        """Each tile with the network's output or, if it is blank, with the one class on it."""
        reader, tiles = self._slide.reader, self._predictor.tiles(self._size, self._adjustment)
        skipped, warn_if_limited = 0, self._predictor.limit_watch(reader.name)
        read = map(self._read, events.track(tiles, "Tiles", len(tiles)))
        for started in self._streams.ahead(_ReadTile.started, read, len(tiles)):
            tile, look, _, answer = started()
            # Decided in turn, so that what is skipped doesn't depend on the number of streams.
            if (found := self._blank.class_of(look)) is None:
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
        return _ReadTile(tile, look, self._blank.class_of(look) is not None, answer)
