"""What a loaded model returns: `Instances` or a label map that can also draw itself."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size
from maskwright.core.images.tiff import SLIDE_PIXELS
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.preprocessing import for_display
from maskwright.core.results.verdicts import Verdict
from maskwright.report.drawing import overlay


@dataclass(frozen=True)
class Subject:
    """The image that a prediction was made on, and the model's class names.

    Args:
        pixels: reads the image again, or gives None if it is gone. A long list of predictions
            must not keep every image in memory.
    """

    size: Size
    classes: Sequence[str]
    pixels: Callable[[], Pixels | None] | None = None
    scale: float = 1.0
    warning: str = ""
    skeleton: Skeleton | None = None
    verdict: Verdict | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Subject, tuple((vars(self) | {"pixels": None}).values())

    def drawn(self, draw: Callable[..., Image.Image], found: Any) -> Image.Image:
        pixels = self.pixels() if self.pixels else None
        if pixels is None:
            pixels = np.full((*self.size[::-1], 3), 64, np.uint8)
        return draw(for_display(pixels), found, self.classes)


def _png(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


class _AboutTheImage:
    """Gives a prediction its `warning`, its `verdict` and its `scale`."""

    __slots__ = ()
    _subject: Subject | None

    @property
    def warning(self) -> str:
        """Why this result should not be trusted, in a few words. Empty if nothing says so."""
        return self._subject.warning if self._subject else ""

    @property
    def verdict(self) -> Verdict | None:
        """The image's "pass", "fail" or "check". None if the model has no threshold for that."""
        return self._subject.verdict if self._subject else None

    @property
    def scale(self) -> float | None:
        """How many times as large as in training the objects were taken to be."""
        return self._subject.scale if self._subject else None


class PredictedInstances(Instances, _AboutTheImage):
    """A detector's objects, best first. A notebook shows them on their image."""

    __slots__ = ("_subject",)  # `vars` holds the columns alone
    _subject: Subject

    def __init__(self, found: Instances, subject: Subject) -> None:
        vars(self).update(vars(found))
        self._subject = subject

    def __getitem__(
        self, which: int | slice | Sequence[int] | NDArray[Any]
    ) -> "PredictedInstances":
        return PredictedInstances(super().__getitem__(which), self._subject)

    @property
    def skeleton(self) -> Skeleton | None:
        """Names the `keypoints`, if the model has any."""
        return self._subject.skeleton

    def to_label_image(self, shape: tuple[int, int] | None = None) -> NDArray[np.int32]:
        return super().to_label_image(shape or self._subject.size[::-1])

    def draw(self) -> Image.Image:
        """Draw the objects on their image, as in `overlays/`."""
        return self._subject.drawn(partial(overlay.draw_instances, skeleton=self.skeleton), self)

    def _repr_png_(self) -> bytes | None:
        return None if math.prod(self._subject.size) > 4 * SLIDE_PIXELS else _png(self.draw())


class PredictedLabelMap(np.ndarray[Any, np.dtype[np.int16]], _AboutTheImage):
    """A predicted label map: height x width positions in the list of classes. A notebook shows it
    on its image."""

    _subject: Subject | None = None

    @classmethod
    def of(cls, labels: NDArray[np.int16], subject: Subject) -> "PredictedLabelMap":
        found = labels.view(cls)
        found._subject = subject
        return found

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Make the result of any arithmetic on it a plain array or number."""
        return array[()] if return_scalar else np.asarray(array)

    def draw(self) -> Image.Image:
        """Draw the classes on their image, as in `overlays/`."""
        if self._subject is None:
            raise MaskwrightError("Only the whole label map that `predict` gave can be drawn.")
        return self._subject.drawn(overlay.draw_label_map, np.asarray(self))

    def _repr_png_(self) -> bytes | None:
        return None if self._subject is None else _png(self.draw())
