"""Predicting on a whole slide, which is read by region and whose results come a row at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import starmap
from types import GenericAlias
from typing import Any, NamedTuple

from maskwright.core import events
from maskwright.core.preprocessing import Pixels, Size, Window
from maskwright.inference.adaptation.adjustment import UNADJUSTED, Adjustment
from maskwright.inference.journal.memo import NO_MEMO, Memo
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
    memo_of: Callable[[int], Memo] = lambda _: NO_MEMO,
) -> Iterator[Any]:
    """Predict on a slide, and yield the parts that `Handling.slide_parts` makes of its tiles.

    `memo_of` gives the memo of the tile with a number, and is asked in their order.
    """
    run = SlideRun(predictor, plane.seen, min_score, streams, adjustment)
    return predictor.handling.slide_parts(run.every_tile(memo_of), run.size, run.min_score)


_Answer = tuple[Any, int | None, bool]
"""What `Handling.slide_tile` gives, and whether a limit may have kept objects out."""


class _ReadTile(NamedTuple):
    """A tile that has been looked at. `answer` runs the network on it, once."""

    tile: Tile
    look: Look
    seems_blank: bool
    answer: Callable[[], _Answer]

    def started(self) -> "_ReadTile":
        if not self.seems_blank:
            self.answer()
        return self


class SlideRun:
    """Reads a slide's tiles in turn, and runs a model on those that are not blank.

    A tile's answer must depend on that tile alone, since any process may have put it in the
    journal, beside any others.
    """

    def __init__(
        self,
        predictor: Predictor,
        slide: Slide,
        min_score: float | None,
        streams: Streams,
        adjustment: Adjustment,
    ) -> None:
        self._predictor, self._slide, self.size = predictor, slide, slide.reader.size
        self.min_score = predictor.card.min_score if min_score is None else min_score
        self._streams, self._blank, self._adjustment = streams, BlankTiles(), adjustment
        self.tiles = predictor.tiles(self.size, adjustment)

    def every_tile(self, memo_of: Callable[[int], Memo]) -> Iterator[tuple[Tile, Any]]:
        """Yield each tile with its record or, if it is skipped as blank, with its one class."""
        name, count = self._slide.reader.name, len(self.tiles)
        skipped, has_warned = 0, False
        chosen = ((tile, memo_of(number)) for number, tile in enumerate(self.tiles))
        for tile, found, is_limited in events.track(self.answers(chosen), "Tiles", count):
            if is_limited and not has_warned:
                has_warned = True
                logger.warning("%s %s", name, self._predictor.card.architecture.limit_warning())
            skipped += isinstance(found, int)
            yield tile, found
        logger.info(
            "%s: %d of %d tiles were skipped as blank: they hold only noise, and the model "
            "found nothing on others like them.",
            *(name, skipped, count),
        )

    def answers(self, tiles: Iterable[tuple[Tile, Memo]]) -> Iterator[tuple[Tile, Any, bool]]:
        """Yield these tiles as `every_tile` does, each with whether a limit cut its record."""
        read = starmap(self._read, tiles)
        for started in self._streams.ahead(_ReadTile.started, read, len(self.tiles)):
            tile, look, _, answer = started()
            # Decided in turn, so that what is skipped doesn't depend on the number of streams.
            if (label := self._blank.class_of(look)) is not None:
                yield tile, label, False
                continue
            record, label, is_limited = answer()
            if label is not None:
                self._blank.note_empty(look, label)
            yield tile, record, is_limited

    def _read(self, tile: Tile, memo: Memo) -> _ReadTile:
        """Look at a tile. Its pixels are read only if the memo lacks something."""
        predictor, reader, handling = self._predictor, self._slide.reader, self._predictor.handling
        memo, exposure = memo.within((tile, self._adjustment)), self._adjustment.exposure

        @cache
        def shown() -> tuple[Pixels, Window, Size]:
            pixels, window = reader.around(tile.window, tile.size)
            return predictor.check(self._slide.picked(pixels), reader.name), window, tile.size

        def looked() -> Look:
            steps = predictor.card.preprocessing
            if exposure:
                steps = replace(steps, ranges={shown()[0].dtype.name: exposure.value_range})
            return Look.of(*shown(), steps)

        def answered() -> _Answer:
            found = predictor.on_tile(*shown(), self.min_score, exposure)
            return *handling.slide_tile(tile, found, self.size), handling.is_limited(found)

        look, kind = (
            memo.get("look", Look, looked),
            GenericAlias(tuple, (handling.tile_record, int | None, bool)),
        )
        answer = cache(partial(memo.get, ("answer", self.min_score), kind, answered))
        return _ReadTile(tile, look, self._blank.class_of(look) is not None, answer)
