"""Predicting on many images and videos, and writing each result as it comes."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import claim_folder, uninterrupted
from maskwright.core.images import pick_channels, read_image
from maskwright.core.preprocessing import for_display
from maskwright.core.tasks import TASKS
from maskwright.datasets.files.predicted import LABELS, MARKER, OVERLAYS, PREDICTIONS, marker_of
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.video import Frame, VideoReader, VideoWriter
from maskwright.inference.tasks import HANDLING
from maskwright.inference.writers.registry import Style, choose_formats
from maskwright.inference.writers.result import Job, Result, Write

logger = logging.getLogger(__name__)
_LONGEST_JPEG_SIDE = 65_500


@contextmanager
def writing(job: Job, formats: Sequence[str]) -> Iterator[Write]:
    """Open the writers of the standard files and of these formats, or refuse at once."""
    chosen = choose_formats(formats, TASKS[job.card.task])
    claim_folder(job.out, MARKER, (PREDICTIONS, LABELS, OVERLAYS))
    for format in chosen:
        claim_folder(job.out, marker_of(format.name), format.files or [format.name])
    names = [*(format.writer for format in chosen), HANDLING[job.card.task].writer]
    with ExitStack() as stack:
        outputs = [resolve_name(f"{__package__}.writers.{name}") for name in names]
        writers = [stack.enter_context(output(job)) for output in outputs]

        def write(result: Result) -> None:
            for writer in writers:
                writer(result)

        yield write


@dataclass(frozen=True)
class BatchRun:
    """One `predict` command: reads each input, runs the predictor, and writes and draws."""

    predictor: Predictor
    write: Write
    out: Path
    style: Style
    min_score: float | None
    channels: Sequence[int] | None

    def over(self, sources: Sequence[Input]) -> int:
        """Returns how many could be used. The others are warned of."""
        done = 0
        for source in events.track(sources, "Predicting", len(sources)):
            try:
                (self._video if source.is_video else self._image)(source)
                done += 1
            except MaskwrightError as error:
                logger.warning("%s It is left out.", error)
        return done

    def _image(self, source: Input) -> None:
        card, pixels = self.predictor.card, read_image(source.path, self.channels)
        found = self.predictor.run(pixels, self.min_score, str(source.path))
        draw = getattr(HANDLING[card.task], self.style)
        with uninterrupted():
            self.write(Result(source, pixels, found))
            picture = draw(for_display(pixels), found, card.classes)
            picture.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
            picture.save(source.output(self.out / OVERLAYS, ".jpg"), quality=92, subsampling=0)

    def _video(self, source: Input) -> None:
        card, name = self.predictor.card, str(source.path)
        draw = getattr(HANDLING[card.task], self.style)
        with (
            closing(VideoReader(source.path)) as video,
            closing(VideoWriter(source.output(self.out / OVERLAYS, ".mp4"))) as film,
        ):
            for frame in _with_progress(video, source.path.name):
                seen = pick_channels(frame.pixels, self.channels, name)
                found = self.predictor.run(seen, self.min_score, name)
                picture = draw(frame.pixels, found, card.classes, as_frame=True)
                with uninterrupted():
                    self.write(Result(source, frame.pixels, found, frame))
                    film.add(replace(frame, pixels=np.asarray(picture)))


def _with_progress(video: VideoReader, name: str) -> Iterator[Frame]:
    """As `events.track`, but a video's length is only an estimate."""
    start = time.monotonic()
    try:
        for frame in video:
            done, total = frame.number, max(video.expected_frames, frame.number + 1)
            left = (time.monotonic() - start) / done * (total - done) if done else None
            events.send(
                events.Progress("Frames", done, total, f"{name}: {done:,} of {total:,}", left)
            )
            yield frame
    finally:
        events.send(events.Progress("Frames", 1, 1))
