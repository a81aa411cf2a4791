"""QuPath's annotations that only say where objects were looked for, and what lies outside them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.formats.per_image import Position
from maskwright.datasets.records.geometry import Box, boxes_outside, in_tight_tiles

_MOST_REGIONS = 256
_FIRST_PLANE = Position()
_GRID_CELLS, _SLACK = 256, 0.0005
"""A region's outline is followed on a grid of this many cells a side, and to this share of it."""


class PathObject(NamedTuple):
    """A QuPath object. It has flat `rings`, or else a `fault`, or else is a point or a line."""

    number: int
    label: str = ""
    name: str = ""
    kind: int = 0
    is_detection: bool = False
    position: Position = _FIRST_PLANE
    rings: tuple[NDArray[np.float64], ...] = ()
    fault: str = ""


def boxes_of(objects: Sequence[PathObject]) -> NDArray[np.float64]:
    """(objects, 4) the box around each object, or NaN for one that has no outline."""
    boxes = np.full((len(objects), 4), np.nan)
    for box, each in zip(boxes, objects, strict=True):
        if each.rings:
            corners = np.concatenate(each.rings).reshape(-1, 2)
            box[:2], box[2:] = corners.min(0), corners.max(0)
    return boxes


def find_regions(objects: list[PathObject]) -> dict[int, PathObject]:
    """By position, the annotations that only say where objects were detected or drawn."""
    boxes = boxes_of(objects)
    centres, areas = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).prod(1)
    detected = np.array([each.is_detection for each in objects], bool)
    classed = np.array([bool(each.label) for each in objects], bool)
    regions = {}
    for at in np.argsort(-areas)[:_MOST_REGIONS].tolist():
        label, box = objects[at].label, boxes[at]
        if detected[at] or not np.isfinite(box).all() or label == "Ignore*":
            continue
        inside = ((box[:2] < centres) & (centres < box[2:])).all(1) & (areas < areas[at] / 4)
        if inside.any():
            inside[inside] = _contains(objects[at], *centres[inside].T)
        # A few objects may lie inside another, as nuclei do in a cell.
        is_frame = not label and (inside.sum() > 4 or (inside & (classed | detected)).any())
        if label == "Region*" or is_frame or (inside & detected).sum() > 4:
            regions[at] = objects[at]
    return regions


def outside_of(regions: list[PathObject], size: tuple[int, int]) -> Iterator[Box]:
    """Yield boxes that don't overlap, and cover all of an image that is in none of the regions."""
    boxes = boxes_of(regions).round().clip(0, size * 2).astype(int)
    yield from boxes_outside(boxes.tolist(), size)
    for at, (x0, y0, x1, y1) in enumerate(boxes.tolist()):
        step = max(math.ceil(max(x1 - x0, y1 - y0) / _GRID_CELLS), 1)
        x, y = np.meshgrid(np.arange(x0, x1, step) + step / 2, np.arange(y0, y1, step) + step / 2)
        x, y, outside = x.clip(max=x1 - 0.5), y.clip(max=y1 - 0.5), np.ones(x.shape, bool)
        for other in np.flatnonzero(((boxes[:, :2] < (x1, y1)) & (boxes[:, 2:] > (x0, y0))).all(1)):
            left, top, right, bottom = boxes[other]
            if other < at:  # All of its box is settled.
                outside &= (x < left) | (x > right) | (y < top) | (y > bottom)
            else:
                outside &= ~_contains(regions[other], x, y)
        for tile in in_tight_tiles(Bitmap(outside), _SLACK * outside.size):
            left, top, right, bottom = (step * side for side in tile.box)
            yield x0 + left, y0 + top, min(x0 + right, x1), min(y0 + bottom, y1)


def _contains(region: PathObject, x: Any, y: Any) -> NDArray[np.bool_]:
    """Whether each point lies in a region."""
    import shapely

    parts = [shapely.Polygon(ring.reshape(-1, 2)) for ring in region.rings if len(ring) >= 8]
    return shapely.contains_xy(shapely.MultiPolygon(parts), x, y)
