"""The pixel size that a model is trained at, where its training images state theirs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SLACK = 0.02
"""In the variance of log sizes: what chance alone may add."""


def reference_pixel_size(
    pixel_metres: NDArray[np.float64],
    object_images: NDArray[np.int64],
    object_labels: NDArray[np.int64],
    object_sides: NDArray[Any],
) -> list[float] | None:
    """Choose the pixel size that all images are resampled to, as width and height in metres.

    That is the median image's. There is none if most images state no pixel size, or if the objects
    are more alike in pixels than in real units: then the tags are wrong, or each picture was
    zoomed to fit its subject.

    Args:
        pixel_metres: (images, 2), with NaN where an image states nothing.
    """
    areas = pixel_metres.prod(1)
    stated = np.flatnonzero(np.isfinite(areas))
    if 2 * len(stated) < len(areas):
        return None
    middle = stated[np.argsort(areas[stated])[(len(stated) - 1) // 2]]
    zooms = np.log(np.nan_to_num(areas / areas[middle], nan=1)) / 2
    in_pixels = np.log(object_sides.prod(1, dtype=np.float64)) / 2

    def variance_within_classes(logs: NDArray[np.float64]) -> float:
        means = np.bincount(object_labels, logs) / np.maximum(np.bincount(object_labels), 1)
        return float((logs - means[object_labels]).var())

    in_real_units = variance_within_classes(in_pixels + zooms[object_images])
    is_physical = in_real_units <= variance_within_classes(in_pixels) + _SLACK
    return pixel_metres[middle].tolist() if is_physical else None
