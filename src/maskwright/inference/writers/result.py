"""The interface of an output format: `Job` once, then a `Result` for each image or frame."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from maskwright.core.files import uninterrupted
from maskwright.core.images import Origin
from maskwright.core.images.resampling import Size
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.tasks import Task
from maskwright.core.results.summaries import Findings
from maskwright.core.results.verdicts import Verdict
from maskwright.inference.memo import NO_MEMO, Memo
from maskwright.inference.options import PredictOptions
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.series import Frame, Place

if TYPE_CHECKING:
    from maskwright.measurement.measurer import Measurements


class ClassCard(Protocol):
    """The task and the classes that writers need, which both a model's card and a dataset have."""

    @property
    def task(self) -> Task: ...
    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def class_ids(self) -> Sequence[int]: ...
    @property
    def skeleton(self) -> Skeleton | None: ...


@dataclass(frozen=True)
class Job:
    """The settings of one `predict` run that the writers are opened with.

    Args:
        out: the folder to write in. It holds no earlier results.
        destination: the user's `--out`, where the files end up. It is only to be read.
        notes: grows, and is for the page.
        formats: the names of all that are written.
        channels: those of the files that the model reads.
        findings: on whole films, volumes and groups. It grows, and is for the page.
        threshold: the score from which an object counts.
        pictures: the journal's folder of overlays, if the run keeps a journal.
    """

    out: Path
    destination: Path
    card: ClassCard
    options: PredictOptions
    notes: Sequence[str] = ()
    formats: Sequence[str] = ()
    channels: Sequence[int] | None = None
    findings: Findings = field(default_factory=Findings)
    threshold: float = 0.5
    pictures: Path | None = None


@dataclass(frozen=True)
class Result:
    """What was found in an image, in a frame of a video or a stack, or in a band of a slide.

    Args:
        kind: image, video, stack or slide.
        pixels: (height, width, channels), all that the file has. A slide's are read by region.
            Unless a format needs whole images, they may be `Undecoded`.
        seen: the same, with only the channels that the model read.
        found: `Instances`, best first, or a (height, width) label map.
        axes: the lengths of a stack's axes, outermost first, as in {"T": 5, "Z": 3}.
        is_last: false while more objects of the same slide are to come.
        measurements: there if any chosen format is marked `measured`.
        facts: further columns of the image's row in counts.csv.
        uncertainty: (height, width) from 0 to 255, with `--uncertainty` or in a volume.
        origin: the image's, with the pixel size that its file states.
        warning: why this answer should not be trusted, in a few words.
        heat: an anomaly model's (height, width) scores, from 0 to 255. A slide has none.
        verdict: on the last result of an image, if the model gives one.
        notes: what has been said so far of the scales and exposures that were chosen.
        sure_score: objects that score lower are kept only on a track that is sure elsewhere.
        parents: with `--track`, the mother of each track that begins here by a division.
        memo: keeps its measurements and its picture's record in the journal.
    """

    source: Input
    kind: str
    pixels: Any
    seen: Any
    found: Any
    frame: Frame | None = None
    axes: Mapping[str, int] = field(default_factory=dict)
    is_last: bool = True
    measurements: "Measurements | None" = None
    facts: Mapping[str, object] = field(default_factory=dict)
    uncertainty: Any = None
    origin: Origin = field(default_factory=Origin)
    warning: str = ""
    notes: Sequence[str] = ()
    sure_score: float = 0
    parents: Mapping[int, int] = field(default_factory=dict)
    verdict: Verdict | None = None
    heat: Any = None
    memo: Memo = NO_MEMO

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def name(self) -> str:
        """The result's name in tables, such as `day1/x.png`, or `clip.mp4/000012` for a frame."""
        return self.source.name.as_posix() + (f"/{self.frame.number:06}" if self.frame else "")

    @property
    def stem(self) -> str:
        """The result's file name in a flat folder, without a suffix: `x`, or `clip_000012` for a
        frame."""
        joint = "_" if self.kind == "stack" else ""  # A video's stem ends in one.
        return self.source.stem + (f"{joint}{self.frame.number:06}" if self.frame else "")

    @property
    def table(self) -> "Measurements":
        assert self.measurements is not None, "the format must be marked `measured`"
        return self.measurements

    @property
    def tracks(self) -> list[int] | None:
        is_tracked = self.measurements and "track" in self.measurements.columns
        return self.table.numbers.tolist() if is_tracked else None

    @cached_property
    def place(self) -> Place | None:
        """Its film or volume and where it lies there, with `--track` or `--volume`."""
        if not (membership := self.source.membership):
            return None
        number, seconds = (self.frame.number, self.frame.seconds) if self.frame else (0, None)
        return membership.place_of(number, seconds, self.origin.frame_seconds)

    @property
    def time_in_steps(self) -> float:
        """When it was taken, in usual steps from one time point of its film to the next."""
        assert self.place
        step, seconds = self.place.series.interval or self.origin.frame_seconds, self.place.seconds
        return seconds / step if step and seconds is not None else self.place.time_point

    @property
    def time_and_slice(self) -> tuple[int, int]:
        """The frame's time point and Z slice, each from 0. Every axis but Z counts as time."""
        number = self.frame.number if self.frame else 0
        if "Z" not in self.axes:
            return number, 0
        lengths, at = list(self.axes.values()), list(self.axes).index("Z")
        inner = int(np.prod(lengths[at + 1 :]))
        outer, rest = divmod(number, inner * lengths[at])
        return outer * inner + rest % inner, rest // inner

    @property
    def moment(self) -> dict[str, float]:
        """The table columns that identify this frame, such as its number and seconds. Empty for an
        image."""
        columns = {"frame": self.frame.number, "seconds": self.frame.seconds} if self.frame else {}
        if self.place:
            series, time_point, z, seconds = self.place
            if series.is_folder:
                columns["frame"] = time_point * max(series.slices, 1) + z
            columns["seconds"] = seconds
            if series.time_points and series.slices:
                columns["time_point"], columns["slice"] = time_point, z
        elif len(self.axes) > 1 and "Z" in self.axes:
            columns["time_point"], columns["slice"] = self.time_and_slice
        return {name: value for name, value in columns.items() if value is not None}


Write = Callable[[Result], None]
Output = Callable[[Job], AbstractContextManager[Write]]
"""Opens its files. However the block ends, they are valid, and hold all that was written."""


_OpenFor = Callable[[Result], AbstractContextManager[Write]]


def per_input(open_for: _OpenFor) -> AbstractContextManager[Write]:
    """Make a writer that opens a new output for each input, by `open_for` on its first result.

    Each output's block always ends as if nothing had gone wrong, so that what was written is kept.
    """
    return _per_key(open_for, lambda r: r.source, ends=lambda r: r.is_last and not r.frame)


def per_series(open_for: _OpenFor) -> AbstractContextManager[Write]:
    """Do as `per_input` does, for each film or volume. Other results are passed over."""
    return _per_key(open_for, lambda r: r.place and r.place.series, ends=lambda _: False)


@contextmanager
def _per_key(
    open_for: _OpenFor, key_of: Callable[[Result], object], ends: Callable[[Result], bool]
) -> Iterator[Write]:
    """Keep one output open, until the key changes or a result `ends` it. None is no key."""
    stack, writers = ExitStack(), dict[object, Write]()

    def write(result: Result) -> None:
        if (key := key_of(result)) is None:
            return
        if key not in writers:
            writers.clear()
            stack.close()
            writers[key] = stack.enter_context(open_for(result))
        writers[key](result)
        if ends(result):
            stack.close()

    try:
        yield write
    finally:
        with uninterrupted():
            stack.close()
