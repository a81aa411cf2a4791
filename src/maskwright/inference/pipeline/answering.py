"""`Answerer`: from inputs to their `Result`s, by the network or from the journal."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, tee
from typing import Any

import numpy as np

from maskwright.core import events
from maskwright.core.labels.tasks import TASKS
from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.adjustment import Adjustment, Response
from maskwright.inference.journal.journal import Journal, Memos
from maskwright.inference.memo import Memo
from maskwright.inference.options import PredictOptions
from maskwright.inference.pixel_scores import PixelEvidence
from maskwright.inference.predictor import Predictor
from maskwright.inference.slides import predict_slide
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.read_ahead import MOST_BYTES_WAITING, Early, ReadAhead
from maskwright.inference.sources.source import Plane, Source
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.inference.writers.result import Result

_FAINTEST_ON_A_TRACK = 0.1


@dataclass(frozen=True)
class Setup:
    """All that a run's results depend on, besides its inputs.

    Args:
        channels: those of the files that the model reads.
        whole: every image is decoded whole, a slide too.
        is_counted: each image's highest score is wanted.
    """

    predictor: Predictor
    options: PredictOptions
    channels: Sequence[int] | None
    whole: bool
    is_counted: bool
    journal: Journal | None


class Answerer:
    """Reads inputs and predicts on them, with as many passes at once as there are `streams`.

    Args:
        adapter: chooses each image's scale and exposure. Default: one made from the options.
    """

    def __init__(self, setup: Setup, streams: Streams, adapter: Adapter | None = None) -> None:
        self.setup, self.streams, options = setup, streams, setup.options
        self.adapter = adapter or Adapter(setup.predictor, options.scale, options.pixel_size)
        self._reader = ReadAhead(setup.channels, setup.whole, lambda one: self._memos(one).of(0))

    def close(self) -> None:
        self._reader.close()

    def each(
        self, inputs: Iterable[Input], length: int
    ) -> Iterator[tuple[Input, AbstractContextManager[Iterable[Result]]]]:
        """Yield each input with a context that gives its results. Enter every one, in order.

        `length` is about how many inputs there are.
        """
        ahead, behind = tee(inputs)
        early = self.streams.ahead(self._if_small, self._reader.small_images(ahead), length)
        for small, input in zip(early, behind, strict=True):
            yield input, self._opened(input, small)

    def takes(self, input: Input, number: int) -> bool:
        """Whether this process predicts on the input's plane with this number."""
        return True

    def wait_for(self, input: Input, number: int) -> None:
        """Give other processes the time to do the input's plane or tile with this number."""

    def _memos(self, input: Input) -> Memos:
        return self.setup.journal.memos(input) if self.setup.journal else Memos()

    def _if_small(self, early: Early) -> Iterable[Result] | None:
        """Predict on an image that was read ahead: at once if it is small, else when its results
        are asked for.

        None if the input was not read ahead.
        """
        input, read = early
        if (source := read()) is None:
            return None
        [plane] = source
        begun = (self._begin(input, source, plane) for plane in [plane])
        return (finish() for finish in ([*begun] if self._suits_a_stream(plane) else begun))

    def _suits_a_stream(self, plane: Plane) -> bool:
        """Whether an image is small enough to be predicted on one stream: a single tile, and few
        bytes.

        A larger one shares out its tiles, so that Ctrl-C waits for one pass at most.
        """
        is_one_tile = len(self.setup.predictor.tiles(plane.seen.shape[1::-1])) == 1
        return is_one_tile and plane.pixels.nbytes <= MOST_BYTES_WAITING

    @contextmanager
    def _opened(
        self, input: Input, small: Callable[[], Iterable[Result] | None]
    ) -> Iterator[Iterable[Result]]:
        if results := small():
            yield results
            return
        with self._reader.open(input, partial(self.takes, input)) as source:
            yield self._results(input, source)

    def _results(self, input: Input, source: Source) -> Iterator[Result]:
        memos = self._memos(input)
        if source.kind == "slide":
            yield from self._on_slide(input, next(source.planes), memos)
            return

        def with_memo(plane: Plane) -> Plane:
            if not plane.frame:
                return plane
            self.wait_for(input, plane.frame.number)
            return replace(plane, memo=memos.of(plane.frame.number))

        expected = math.prod(source.axes.values())
        first = [*islice(source, 1)]
        streams = self.streams if all(map(self._suits_a_stream, first)) else ONE_STREAM
        planes = chain((first.pop() for _ in range(len(first))), source)  # A plane may be huge.
        begin = partial(self._begin, input, source)
        answers = streams.ahead(begin, map(with_memo, planes), expected)
        if source.axes:
            answers = events.track(answers, "Frames", expected, f"{input.path.name}: ")
        for answer in answers:
            yield answer()()

    def _begin(self, input: Input, source: Source, plane: Plane) -> Callable[[], Result]:
        """Start predicting on a plane, on any thread, and return the call that finishes its
        `Result`.

        Make those calls in the order of the inputs.
        """
        name, options, predictor = str(input.path), self.setup.options, self.setup.predictor
        card = predictor.card
        min_score = card.min_score if options.min_score is None else options.min_score
        sure_score, has_scores = 0.0, TASKS[card.task].has_scores
        is_volume = any(series.slices for series in input.series)
        is_judged = options.uncertainty or (is_volume and not has_scores)  # to tell specks by
        is_firm = options.min_score is not None or card.verdict
        if input.series and not is_volume and has_scores and not is_firm:
            sure_score, min_score = min_score, min(min_score, _FAINTEST_ON_A_TRACK)
        is_scored = self.setup.is_counted or options.uncertainty

        def work(adjustment: Adjustment, response: Response) -> tuple[Any, ...]:
            seen, size = np.asarray(plane.seen), plane.seen.shape[1::-1]
            evidence = PixelEvidence(
                card, min_score, size, uncertainty=is_judged, is_sampled=options.uncertainty
            )
            run = partial(predictor.run, seen, name=name, streams=self.streams)
            run, highest = partial(run, adjustment=adjustment), None
            if is_scored:
                handling = predictor.handling
                found, highest = handling.with_highest_score(run, min_score, evidence, response)
            else:
                found = run(min_score, response=response)
            return found, highest, evidence.uncertainty, evidence.heat

        memo = plane.memo.within((min_score, is_scored, is_judged, options.uncertainty))
        finish = self.adapter.begin(plane.seen, plane.origin, name, work, memo)

        def finished() -> Result:
            adapted = finish()
            found, highest, uncertainty, heat = adapted.answer
            return Result(
                input,
                source.kind,
                plane.pixels,
                plane.seen,
                found,
                frame=plane.frame,
                axes=source.axes,
                facts={"highest_score": highest},
                uncertainty=uncertainty,
                heat=heat,
                origin=plane.origin,
                sure_score=sure_score,
                warning=adapted.warning,
                notes=self.adapter.notes,
                memo=plane.memo,
            )

        return finished

    def _on_slide(self, input: Input, plane: Plane, memos: Memos) -> Iterator[Result]:
        def memo_of(number: int) -> Memo:
            self.wait_for(input, number)
            return memos.of(number)

        predictor, min_score = self.setup.predictor, self.setup.options.min_score
        views = self.adapter.by_views(
            plane.seen, plane.origin, str(input.path), memos.of(0, "views")
        )
        parts = predict_slide(predictor, plane, min_score, self.streams, views.adjustment, memo_of)
        bands = predictor.handling.slide_results(parts, plane.pixels.shape[1::-1])
        for number, (found, is_last, highest) in enumerate(bands):
            yield Result(
                input,
                "slide",
                plane.pixels,
                plane.seen,
                found,
                is_last=is_last,
                facts={"highest_score": highest},
                origin=plane.origin,
                warning=views.warning,
                notes=self.adapter.notes,
                memo=memos.of(number, "band"),
            )
