"""Shapes that are drawn in layers, so that one on top hides a part of those below it."""

from collections.abc import Sequence

import numpy as np

from maskwright.core.images import MAX_PIXELS
from maskwright.core.labels.masks import Bitmap, Polygons
from maskwright.datasets.records.mask_store import extent

_FARTHEST_PX = 1e6


def filled(rings: Sequence[Sequence[float]]) -> Bitmap | None:
    """Rasterize flat rings. Returns None if they are damaged or huge, which validation reports."""
    whole = (ring for ring in rings if len(ring) >= 6 and len(ring) % 2 == 0)
    polygons = Polygons(tuple(np.reshape(ring, (-1, 2)) for ring in whole))
    if not polygons.rings or not (abs(np.concatenate(polygons.rings)) < _FARTHEST_PX).all():
        return None
    x0, y0, x1, y1 = extent(polygons)
    return polygons.bitmap() if (x1 - x0) * (y1 - y0) <= MAX_PIXELS else None


def visible_part(shape: Bitmap | None, covers: Sequence[Bitmap]) -> Bitmap | None:
    """Return what the covers leave of a shape, or None if they hide nothing of it.

    A cover that would hide all that is left was drawn around the shape, and hides nothing.
    """
    if shape is None:
        return None
    left = Bitmap(shape.pixels.copy(), shape.x, shape.y)
    for cover in covers:
        if (under := left.within(*cover.box)).area:
            covered = under.pixels & cover.within(*under.box).pixels
            if np.count_nonzero(covered) < left.area:
                under.pixels[covered] = False
    return left.trimmed() if left.area < shape.area else None
