"""What the tracker knows of a frame's objects: their places, sizes, shapes and classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import masks_of
from maskwright.core.labels.masks import Bitmap
from maskwright.measurement.measurer import Measurements

Array = NDArray[Any]


@dataclass(frozen=True)
class Detections:
    """The N objects of one frame, or the bodies of one volume, in D = 2 or 3 dimensions.

    Lengths are in pixel widths along every axis, so that oblong pixels distort nothing.

    Args:
        positions: (N, D) centroids.
        amounts: (N,) areas or volumes.
        covariances: (N, D, D) second moments about the centroid, which describe the shape.
        labels: (N,) classes.
        on_edge: (N,) whether the edge of the image cuts each.
        is_faint: (N,) whether each scores below the threshold. Such an object counts only as a
            part of a track that is sure elsewhere, as in ByteTrack.
        box_sizes: (N,) the square root of each box's area, if the objects have boxes.
    """

    positions: Array
    amounts: Array
    covariances: Array
    labels: Array
    on_edge: Array
    is_faint: Array
    box_sizes: Array | None = None

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def sizes(self) -> Array:
        """(N,) the size of each box, or else the diameter of a disc with the same second moments.

        A box is the better guide where objects cross, since it shrinks less than a hidden mask.
        """
        if self.box_sizes is not None:
            return self.box_sizes.clip(2)
        exponent = 1 / (2 * self.positions.shape[1])
        return (4 * np.linalg.det(self.covariances).clip(0) ** exponent).clip(2)

    @staticmethod
    def of_table(table: Measurements, min_score: float = 0) -> "Detections":
        """Describe the objects of a frame, by their masks or else by their boxes."""
        # The model's own boxes, where those of `table.objects` are drawn tight round the masks.
        boxes = np.column_stack([table.columns[name] for name in ("x0", "y0", "x1", "y1")])
        size = table.pixel_size
        sides = (boxes[:, 2:] - boxes[:, :2]).clip(1)
        covariances = np.eye(2) * (sides**2 / 12)[:, None]
        for row, mask in enumerate(masks_of(table.objects)):
            if mask is not None and (bitmap := mask.bitmap()).area:
                covariances[row] = _covariance(bitmap)
        scores = np.ones(len(boxes)) if table.objects.scores is None else table.objects.scores
        stretch = np.array([1, size.height / size.width if size else 1])
        return Detections(
            table.centroids * stretch,
            table.columns["area"].clip(1) * stretch[1],
            covariances * np.outer(stretch, stretch),
            table.objects.labels,
            table.columns["touches_edge"],
            scores < min_score,
            np.sqrt(sides.prod(1) * stretch[1]),
        )


def _covariance(mask: Bitmap) -> Array:
    """The (2, 2) second moments of a mask in x and y, with each pixel as a square."""
    points = np.array(np.nonzero(mask.pixels)[::-1], float)
    points -= points.mean(1, keepdims=True)
    return points @ points.T / points.shape[1] + np.eye(2) / 12
