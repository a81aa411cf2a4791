"""The interface of an output format: `Job` once, then a `Result` for each image."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskwright.core.preprocessing import Pixels, Size
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.video import Frame
from maskwright.models.model_file import ModelCard


@dataclass(frozen=True)
class Job:
    """What the writers know before the first result: the output folder and the model."""

    out: Path
    card: ModelCard
    has_videos: bool = False


@dataclass(frozen=True)
class Result:
    """What was found in one image, or in one frame of a video."""

    source: Input
    pixels: Pixels
    found: Any
    """`Instances`, best first, or a label map."""
    frame: Frame | None = None

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def name(self) -> str:
        """As `day1/x.png`, or `clip.mp4/000012` for a frame."""
        return self.source.name.as_posix() + (f"/{self.frame.number:06}" if self.frame else "")

    @property
    def stem(self) -> str:
        """As `x`, or `clip_000012`: its name in a folder that holds all."""
        return self.source.stem + (f"{self.frame.number:06}" if self.frame else "")

    @property
    def moment(self) -> dict[str, float]:
        return {"frame": self.frame.number, "seconds": self.frame.seconds} if self.frame else {}


Write = Callable[[Result], None]
Output = Callable[[Job], AbstractContextManager[Write]]
"""Opens its files. However the block ends, they are valid, and hold all that was written."""
