"""The `predict` loop: over images, videos, stacks and slides, writing each result as it comes."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from maskwright.core import events
from maskwright.core.tasks import TASKS
from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.adaptation.adjustment import Adjustment, Response
from maskwright.inference.adaptation.wording import WarningLog
from maskwright.inference.evidence import PixelEvidence
from maskwright.inference.options import PredictOptions
from maskwright.inference.outputs import Outputs
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.read_ahead import MOST_BYTES_WAITING, Early, ReadAhead
from maskwright.inference.sources.source import Plane, Source
from maskwright.inference.streams import ONE_STREAM, Item, streams_for
from maskwright.inference.tiling.slides import predict_slide
from maskwright.inference.writers.result import Result
from maskwright.runtime.memory import keeping_freed_memory

_FAINTEST_ON_A_TRACK = 0.1


class BatchRun:
    """One `predict` command: reads each input, predicts, and hands the results to `Outputs`.

    Args:
        formats: the names of the formats to write besides the standard files.
        channels: those of the files that the model reads.
        adapter: chooses each image's scale and exposure. Default: one made from the options.
    """

    def __init__(
        self,
        predictor: Predictor,
        out: Path,
        formats: Sequence[str],
        options: PredictOptions,
        channels: Sequence[int] | None,
        adapter: Adapter | None = None,
    ) -> None:
        self.predictor, self.options, self.channels = predictor, options, channels
        self.card, self.outputs = predictor.card, Outputs(predictor.card, out, formats, options)
        self._adapter = adapter or Adapter(predictor, options.scale, options.pixel_size)
        self.warnings = WarningLog()
        self.is_counted = any(format.name == "csv" for format in self.outputs.formats)
        self._streams = ONE_STREAM

    def over(self, inputs: Sequence[Input]) -> int:
        """Predict on the inputs and write the results. Returns how many could be used."""
        inputs = self.outputs.arranged(inputs, self.channels)
        streams = streams_for(self.card, self.predictor.network, self.predictor.device)
        with (
            closing(ReadAhead(self.channels, self.outputs.need_whole_images)) as reader,
            keeping_freed_memory(),
            # Monte Carlo dropout changes the network's mode, so it needs the network to itself.
            nullcontext(ONE_STREAM) if self.options.uncertainty else streams as self._streams,
        ):
            early = self._streams.ahead(self._if_small, reader.small_images(inputs), len(inputs))
            return self.outputs.write(inputs, partial(self._opened, reader, early))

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
        is_one_tile = len(self.predictor.tiles(plane.seen.shape[1::-1])) == 1
        return is_one_tile and plane.pixels.nbytes <= MOST_BYTES_WAITING

    @contextmanager
    def _opened(
        self,
        reader: ReadAhead,
        early: Iterator[Callable[[], Iterable[Result] | None]],
        input: Input,
    ) -> Iterator[Iterable[Result]]:
        if results := next(early)():
            yield results
            return
        with reader.open(input) as source:
            yield self._results(input, source)

    def _results(self, input: Input, source: Source) -> Iterator[Result]:
        if source.kind == "slide":
            yield from self._on_slide(input, *source)
            return
        expected = math.prod(source.axes.values())
        first = [*islice(source, 1)]
        streams = self._streams if all(map(self._suits_a_stream, first)) else ONE_STREAM
        planes = chain((first.pop() for _ in range(len(first))), source)  # A plane may be huge.
        answers = streams.ahead(partial(self._begin, input, source), planes, expected)
        if source.axes:
            answers = _with_progress(answers, expected, input.path.name)
        for answer in answers:
            yield answer()()

    def _begin(self, input: Input, source: Source, plane: Plane) -> Callable[[], Result]:
        """Start predicting on a plane, on any thread, and return the call that finishes its
        `Result`.

        Make those calls in the order of the inputs.
        """
        name, options = str(input.path), self.options
        min_score = self.card.min_score if options.min_score is None else options.min_score
        sure_score, has_scores = 0.0, TASKS[self.card.task].has_scores
        is_volume = any(series.slices for series in input.series)
        is_judged = options.uncertainty or (is_volume and not has_scores)  # to tell specks by
        is_firm = options.min_score is not None or self.card.verdict
        if input.series and not is_volume and has_scores and not is_firm:
            sure_score, min_score = min_score, min(min_score, _FAINTEST_ON_A_TRACK)

        def work(adjustment: Adjustment, response: Response) -> Result:
            size = plane.seen.shape[1::-1]
            evidence = PixelEvidence(
                self.card, min_score, size, uncertainty=is_judged, is_sampled=options.uncertainty
            )
            run = partial(self.predictor.run, plane.seen, name=name, streams=self._streams)
            run, highest = partial(run, adjustment=adjustment), None
            if self.is_counted or options.uncertainty:  # counts.csv has the highest score.
                handling = self.predictor.handling
                found, highest = handling.with_highest_score(run, min_score, evidence, response)
            else:
                found = run(min_score, response=response)
            return Result(
                *(input, source.kind, plane.pixels, plane.seen, found),
                frame=plane.frame,
                axes=source.axes,
                facts={"highest_score": highest},
                uncertainty=evidence.uncertainty,
                heat=evidence.heat,
                origin=plane.origin,
                sure_score=sure_score,
            )

        finish = self._adapter.begin(plane.seen, plane.origin, name, work)

        def finished() -> Result:
            adapted = finish()
            frame = f", frame {plane.frame.number}" if plane.frame else ""
            self.warnings.add(name + frame, adapted.warning)
            return replace(adapted.answer, warning=adapted.warning, notes=self._adapter.notes)

        return finished

    def _on_slide(self, input: Input, plane: Plane) -> Iterator[Result]:
        adapted = self._adapter.by_views(plane.seen, plane.origin, str(input.path))
        self.warnings.add(str(input.path), adapted.warning)
        parts = predict_slide(
            self.predictor, plane, self.options.min_score, self._streams, adapted.adjustment
        )
        result = partial(
            Result,
            *(input, "slide", plane.pixels, plane.seen),
            origin=plane.origin,
            warning=adapted.warning,
            notes=self._adapter.notes,
        )
        size = plane.pixels.shape[1::-1]
        for found, is_last, highest in self.predictor.handling.slide_results(parts, size):
            yield result(found, is_last=is_last, facts={"highest_score": highest})


def _with_progress(frames: Iterable[Item], expected: int, name: str) -> Iterator[Item]:
    """Yield frames with a progress event for each. `expected` may be too low, as a video's length
    can be."""
    start = time.monotonic()
    try:
        for done, frame in enumerate(frames):
            total = max(expected, done + 1)
            left = (time.monotonic() - start) / done * (total - done) if done else None
            note = f"{name}: {done:,} of {total:,}"
            events.send(events.Progress("Frames", done, total, note, left))
            yield frame
    finally:
        events.send(events.Progress("Frames", 1, 1))
