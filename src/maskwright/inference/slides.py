"""Predicting on a whole slide, which is read by region and whose results come a row at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import starmap
from operator import attrgetter
from types import GenericAlias
from typing import Any, NamedTuple

from maskwright.core import events
from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window
from maskwright.inference.adjustment import UNADJUSTED, Adjustment
from maskwright.inference.memo import NO_MEMO, Memo
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.source import Plane, Slide
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.inference.tiling.blank import Look, skipped_note, unless_blank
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
    """A tile that has been looked at. `answer` runs the network on it, or asks the journal."""

    tile: Tile
    look: Look
    answer: Callable[[], _Answer]

    def predicted(self) -> tuple[tuple[Any, bool], int | None]:
        record, label, is_limited = self.answer()
        return (record, is_limited), label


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
        self._streams, self._adjustment = streams, adjustment
        self.tiles = predictor.tiles(self.size, adjustment)

    def every_tile(self, memo_of: Callable[[int], Memo]) -> Iterator[tuple[Tile, Any]]:
        """Yield each tile with its record or, if it is skipped as blank, with its one class."""
        name, count = self._slide.reader.name, len(self.tiles)
        skipped, has_warned = 0, False
        chosen = ((tile, memo_of(number)) for number, tile in enumerate(self.tiles))
        for tile, found, is_limited in events.track(self.answers(chosen), "Tiles", count):
            if is_limited and not has_warned:
                has_warned = True
                self._predictor.warn_of_limit(name)
            skipped += isinstance(found, int)
            yield tile, found
        if skipped:
            logger.info("%s", skipped_note(name, skipped, count))

    def answers(self, tiles: Iterable[tuple[Tile, Memo]]) -> Iterator[tuple[Tile, Any, bool]]:
        """Yield these tiles as `every_tile` does, each with whether a limit cut its record."""
        read, count, look_at = starmap(self._read, tiles), len(self.tiles), attrgetter("look")
        for one, answer in unless_blank(read, count, self._streams, look_at, _ReadTile.predicted):
            yield (one.tile, answer, False) if isinstance(answer, int) else (one.tile, *answer)

    def _read(self, tile: Tile, memo: Memo) -> _ReadTile:
        """Look at a tile. Its pixels are read only if the memo lacks something."""
        predictor, reader, handling = self._predictor, self._slide.reader, self._predictor.handling
        memo, exposure = memo.within((tile, self._adjustment)), self._adjustment.exposure

        @cache
        def shown() -> tuple[Pixels, Window, Size]:
            pixels, window = reader.around(tile.window, tile.size)
            return predictor.check(self._slide.picked(pixels), reader.name), window, tile.size

        def answered() -> _Answer:
            found = predictor.on_tile(*shown(), self.min_score, exposure)
            return *handling.slide_tile(tile, found, self.size), handling.is_limited(found)

        look = memo.get("look", Look, lambda: predictor.look_at(*shown(), exposure))
        kind = GenericAlias(tuple, (handling.tile_record, int | None, bool))
        return _ReadTile(tile, look, partial(memo.get, ("answer", self.min_score), kind, answered))
