"""An image with its labels."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images import ImageFile, Origin
from maskwright.core.images.arrays import normalised
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import Skeleton


class Stored(Protocol):
    """An array that stays in its file until it is needed."""

    def read(self) -> NDArray[Any]:
        """Decode it, or raise a MaskwrightError that names the file."""


class Computed(partial[NDArray[Any]]):
    """A `Stored` array that a function makes from these arguments, each time that it is read."""

    read = partial.__call__


@dataclass(frozen=True, eq=False)
class Sample:
    """An image with either its objects or its label map.

    Args:
        image: height x width, or height x width x channels.
        instances: the objects in it; or a label image, as `Instances.from_label_image` takes.
        label_map: height x width positions in the list of class names; -1 is void.
        name: what messages call it; for a file, its path.
        size: (width, height). Taken from `image` when that is an array.
        origin: its file, its plane or window there, and its pixel size.
        skeleton: names the objects' keypoints. Without one, a dataset numbers them.
    """

    image: NDArray[Any] | Stored
    instances: Instances | None = None
    label_map: NDArray[Any] | Stored | None = None
    name: str = ""
    size: tuple[int, int] = (0, 0)
    origin: Origin = field(default_factory=Origin)
    skeleton: Skeleton | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.instances, Instances | None):
            object.__setattr__(self, "instances", Instances.from_label_image(self.instances))
        if isinstance(self.image, np.ndarray) and self.image.ndim > 1:
            object.__setattr__(self, "size", (self.image.shape[1], self.image.shape[0]))

    def read_image(self) -> NDArray[Any]:
        """Decode the image as height x width x channels, in the file's own values: uint8, uint16 or
        float32."""
        if isinstance(self.image, ImageFile):
            return self.image.read()
        return normalised(np.atleast_3d(_array(self.image)))

    def read_label_map(self) -> NDArray[np.int16]:
        """Decode the label map as height x width class positions, with -1 for void."""
        if self.label_map is None:
            raise ValueError(f"{self.name} has no label map")
        return _array(self.label_map).astype(np.int16, copy=False)


def _array(source: NDArray[Any] | Stored) -> NDArray[Any]:
    return source if isinstance(source, np.ndarray) else source.read()
