"""The columns of objects.csv that hold keypoints."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.pixel_size import PixelSize
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import UNLABELLED, Skeleton, numbered_skeleton


def keypoint_columns(
    objects: Instances, skeleton: Skeleton | None, pixel_size: PixelSize | None
) -> dict[str, NDArray[Any]]:
    """Make `NAME_x`, `NAME_y` and `NAME_score` for each point, and then its x and y in real units.

    A labelled point has no score, and an unlabelled one has no position either.
    """
    assert objects.keypoints is not None
    points = objects.keypoints.astype(np.float64)
    if objects.scores is None:
        points[points[..., 2] == UNLABELLED] = np.nan
        points[..., 2] = np.nan
    columns, in_units = dict[str, NDArray[Any]](), {}
    names = (skeleton or numbered_skeleton(points.shape[1])).names
    for name, (x, y, score) in zip(names, points.transpose(1, 2, 0), strict=True):
        while name == "centroid" or f"{name}_x" in columns:  # `centroid_x` is the object's own.
            name = f"{name}_point"
        columns |= {f"{name}_x": x.round(2), f"{name}_y": y.round(2)}
        columns[f"{name}_score"] = score.round(4)
        if size := pixel_size:
            in_units[f"{name}_x_{size.unit}"] = x * size.width
            in_units[f"{name}_y_{size.unit}"] = y * size.height
    return columns | in_units
