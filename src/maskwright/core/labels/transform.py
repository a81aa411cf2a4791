"""`Transform`: the changes of coordinates that cropping, scaling and flipping make."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maskwright.core.labels.masks import Bitmap, Mask


@dataclass(frozen=True)
class Transform:
    """A change of coordinates: multiply x and y by `scale`, add `shift`, and perhaps swap the two.

    A negative scale is a flip.
    """

    scale: ArrayLike = (1, 1)
    shift: ArrayLike = (0, 0)
    transpose: bool = False

    def points(self, points: NDArray[Any]) -> NDArray[np.float32]:
        """Move (..., 2) points."""
        moved = (points * np.asarray(self.scale) + np.asarray(self.shift)).astype(np.float32)
        return moved[..., ::-1] if self.transpose else moved

    def boxes(self, boxes: NDArray[Any]) -> NDArray[np.float32]:
        """Move (N, 4) boxes. Each keeps its lower corner first."""
        return np.sort(self.points(boxes.reshape(-1, 2, 2)), 1).reshape(-1, 4)

    def mask(self, mask: Mask) -> Bitmap:
        """Move a mask. Raises ValueError unless the transform only shifts by whole pixels."""
        if self.transpose or np.any(np.not_equal(self.scale, 1)) or np.any(np.mod(self.shift, 1)):
            raise ValueError("A mask can only be shifted by whole pixels.")
        bitmap, (x, y) = mask.bitmap(), np.asarray(self.shift, int).tolist()
        return Bitmap(bitmap.pixels, bitmap.x + x, bitmap.y + y)


def stretched_mask(
    mask: NDArray[Any], box: Iterable[float], xs: NDArray[Any], ys: NDArray[Any]
) -> NDArray[np.float32]:
    """Stretch a square mask over a box, and sample it bilinearly, as (len(ys), len(xs))."""

    def weights(places: NDArray[Any], low: float, high: float) -> NDArray[np.float32]:
        cells = (places - low) / (high - low) * len(mask) - 0.5
        return (1 - abs(cells[:, None] - np.arange(len(mask)))).clip(0).astype(np.float32)

    x0, y0, x1, y1 = box
    return weights(ys, y0, y1) @ mask @ weights(xs, x0, x1).T
