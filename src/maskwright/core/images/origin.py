"""`Origin`: where an image came from, carried from the reader to the result."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from maskwright.core.images.pixel_size import PixelSize

Corners = tuple[int, int, int, int]
LabelState = Literal["labelled", "partly", "empty", "unlabelled"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """An image's source file, its place in that file, its physical scale and its labels' state.

    Args:
        file: the image, stack, slide or video. None for an array.
        plane: its number in a stack or a video, from 0.
        axes: the letter and length of each axis of its stack, outermost first.
        channel_names: as the file gives them, for all its channels.
        window: x0, y0, x1, y1 of the part that it shows of a slide or of a larger image.
        pixel_size: as the file or the user states it.
        scale_problem: why a scale that the file states is no pixel size. It completes "It ...".
        frame_seconds: the usual time from one frame of its film to the next.
        seconds: when it was taken, from the first frame of its film.
        labels: whether it has labels, has them only outside its ignore regions since the rest is
            not finished, is known to show nothing, or was never labelled.
    """

    file: Path | None = None
    plane: int | None = None
    axes: tuple[tuple[str, int], ...] = ()
    channel_names: tuple[str, ...] = ()
    window: Corners | None = None
    pixel_size: PixelSize | None = None
    scale_problem: str = ""
    frame_seconds: float | None = None
    seconds: float | None = None
    labels: LabelState = "unlabelled"

    def cropped(self, window: Corners) -> Self:
        """Make the origin of a part of this image, with its `window` in the file's pixels."""
        left, top = self.window[:2] if self.window else (0, 0)
        x0, y0, x1, y1 = window
        return replace(self, window=(left + x0, top + y0, left + x1, top + y1))
