"""The `predict` loop: over images, videos, stacks and slides, writing each result as it comes."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from maskwright.core import events
from maskwright.core.errors import MaskwrightError, WriteError
from maskwright.core.files import claim_folder, uninterrupted, writing_to
from maskwright.core.tasks import TASKS
from maskwright.datasets.files.predicted import LABELS, MARKER, OVERLAYS, PREDICTIONS, marker_of
from maskwright.inference.options import PredictOptions
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.source import Plane, Source, open_source
from maskwright.inference.tasks import HANDLING
from maskwright.inference.tiling.slides import predict_slide
from maskwright.inference.writers.registry import TRACKS, choose_formats
from maskwright.inference.writers.result import Job, Result, Write

logger = logging.getLogger(__name__)


class BatchRun:
    """One `predict` command: reads each input, predicts, measures, and feeds the writers.

    Args:
        formats: the names of the formats to write besides the standard files.
        channels: those of the files that the model reads.
    """

    def __init__(
        self,
        predictor: Predictor,
        out: Path,
        formats: Sequence[str],
        options: PredictOptions,
        channels: Sequence[int] | None,
    ) -> None:
        self.predictor, self.options, self.channels = predictor, options, channels
        task = TASKS[predictor.card.task]
        self.formats = choose_formats(formats, task)
        selects = options.min_area is not None or options.exclude_edges
        # An option that would otherwise show nowhere asks for the spreadsheets.
        is_idle = not any(format.measured for format in self.formats)
        if options.track or (is_idle and (selects or options.pixel_size not in (None, "none"))):
            self.formats = choose_formats([*formats, "csv"], task) + [TRACKS] * options.track
        self.analysis = None
        if any(format.measured for format in self.formats):
            from maskwright.inference.analysis import Analysis  # It imports SciPy and scikit-image.

            self.analysis = Analysis(predictor.card, options)
        self.job = Job(out, predictor.card, options, self.analysis.notes if self.analysis else ())

    def over(self, inputs: Sequence[Input]) -> int:
        """Returns how many could be used. The others are warned of, and refused if they are all."""
        done = 0
        with self._writing() as write:
            for input in events.track(inputs, "Predicting", len(inputs)):
                done += self._predict(input, write)
            if not done:
                noun = "files" if any(input.is_video for input in inputs) else "images"
                raise MaskwrightError(f"None of the {noun} could be used, for the reasons above.")
        return done

    def _predict(self, input: Input, write: Write) -> bool:
        fate, whole = "It is left out.", not all(format.measured for format in self.formats)
        try:
            with open_source(input, self.channels, whole=whole) as source:
                analyse = self.analysis.of(input) if self.analysis else None
                for result in self._results(input, source):
                    analysed = analyse(result) if analyse else result
                    with uninterrupted():
                        write(analysed)
                    fate = "Its results end there, and are not complete."
        except WriteError:
            raise
        except MaskwrightError as error:
            logger.warning("%s %s", error, fate)
            return False
        return True

    def _results(self, input: Input, source: Source) -> Iterator[Result]:
        for plane in _with_progress(source, input.path.name) if source.axes else source:
            about = input, source.kind, plane.pixels, plane.seen
            for found, is_last in self._found_in(plane, source, str(input.path)):
                yield Result(*about, found, plane.frame, source.axes, is_last)

    def _found_in(self, plane: Plane, source: Source, name: str) -> Iterator[tuple[Any, bool]]:
        min_score = self.options.min_score
        if source.kind == "slide":
            parts = predict_slide(self.predictor, plane, min_score)
            yield from HANDLING[self.job.card.task].from_slide(parts, plane.pixels.shape[1::-1])
        else:
            yield self.predictor.run(plane.seen, min_score, name), True

    @contextmanager
    def _writing(self) -> Iterator[Write]:
        """Opens the writers of the standard files and of the formats, or refuses at once."""
        out, writers = self.job.out, list[Write]()
        with writing_to(out), ExitStack() as stack:
            claim_folder(out, MARKER, (PREDICTIONS, LABELS, OVERLAYS))
            for format in self.formats:
                claim_folder(out, marker_of(format.name), format.files or [format.name])
            named = [(out / (f.files or [f.name])[0], w) for f in self.formats for w in f.writers]
            named += [(out, HANDLING[self.job.card.task].writer), (out, "pictures:overlays")]
            for place, name in named:
                output = resolve_name(f"{__package__}.writers.{name}")
                writers.append(writing_to(place)(stack.enter_context(output(self.job))))

            def write(result: Result) -> None:
                for writer in writers:
                    writer(result)

            yield write


def _with_progress(source: Source, name: str) -> Iterator[Plane]:
    """As `events.track`, but a video's length is only an estimate."""
    start, expected = time.monotonic(), math.prod(source.axes.values())
    try:
        for done, plane in enumerate(source):
            total = max(expected, done + 1)
            left = (time.monotonic() - start) / done * (total - done) if done else None
            note = f"{name}: {done:,} of {total:,}"
            events.send(events.Progress("Frames", done, total, note, left))
            yield plane
    finally:
        events.send(events.Progress("Frames", 1, 1))
