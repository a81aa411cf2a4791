"""Tracing masks as polygons."""

import numpy as np

from maskwright.core.labels.masks import Bitmap, Mask, Polygons
from maskwright.datasets.records.geometry import Ring, bridged

_LEAST_IOU = 0.98


def outlines(mask: Mask) -> list[Ring]:
    """Convert a mask to rings whose union it is. A bitmap's rings fill exactly its pixels."""
    if isinstance(mask, Polygons):
        return list(mask.rings)
    return [bridged(borders) for borders in _contours_by_component(mask.bitmap())]


def flat_outlines(mask: Mask) -> list[list[float]]:
    """The mask's `outlines`, each as x, y, x, y, ..."""
    return [ring.ravel().tolist() for ring in outlines(mask)]


def editable_outlines(bitmap: Bitmap) -> Polygons:
    """Trace a bitmap as polygons with few enough corners to drag, and nearly the same pixels."""
    pieces = _contours_by_component(bitmap)
    for tolerance_px in (1.5, 0.8, 0.45):
        simplified = ([_douglas_peucker(ring, tolerance_px) for ring in rings] for rings in pieces)
        rough = Polygons(tuple(map(bridged, simplified)))
        if rough.bitmap().iou(bitmap) >= _LEAST_IOU:
            return rough
    return Polygons(tuple(map(bridged, pieces)))


def _douglas_peucker(staircase: Ring, tolerance_px: float) -> Ring:
    """Simplify a contour by Douglas and Peucker's method, through the middles of pixel edges."""
    ahead = np.roll(staircase, -1, 0)
    half_step = np.sign(ahead - staircase) / 2
    points = np.stack([staircase + half_step, ahead - half_step], 1).reshape(-1, 2)
    path = np.append(points, points[:1], 0) @ np.array([1, 1j])
    kept, spans = [], [(0, len(points))]
    while spans:
        first, last = spans.pop()
        offsets, chord = path[first:last] - path[first], path[last] - path[first]
        along = (offsets / chord).real.clip(0, 1) if chord else 0
        distances = np.abs(offsets - along * chord)
        if distances.max() > tolerance_px:
            farthest = first + int(distances.argmax())
            spans += [(farthest, last), (first, farthest)]
        else:
            kept.append(first)
    return points[kept] if len(kept) > 3 else staircase


def _contours_by_component(bitmap: Bitmap) -> list[list[Ring]]:
    """Trace each connected component's outer contour and the contours of its holes."""
    from scipy import ndimage

    if not bitmap.area:
        return []
    pieces, _ = ndimage.label(bitmap.pixels)
    return [
        _contours(Bitmap(pieces[y, x] == piece, bitmap.x + x.start, bitmap.y + y.start))
        for piece, (y, x) in enumerate(ndimage.find_objects(pieces), 1)
    ]


def _contours(bitmap: Bitmap) -> list[Ring]:
    """Trace the contours of a bitmap, along the edges of its pixels."""
    padded = np.pad(bitmap.pixels, 1)
    # A border turns where an odd number of the four pixels around a grid point is set. Along
    # any row or column, such corners pair off as the two ends of a straight stretch.
    ys, xs = np.nonzero(padded[:-1, :-1] ^ padded[:-1, 1:] ^ padded[1:, :-1] ^ padded[1:, 1:])
    by_column = np.lexsort((ys, xs))
    above_or_below = np.empty_like(by_column)
    above_or_below[by_column] = by_column[np.arange(len(xs)) ^ 1]
    corners = np.column_stack([xs + bitmap.x, ys + bitmap.y]).astype(np.float32)
    rings: list[Ring] = []
    seen = np.zeros(len(xs), bool)
    for corner in range(len(xs)):
        path = []
        while not seen[corner]:
            path += [corner, corner ^ 1]
            seen[corner] = seen[corner ^ 1] = True
            corner = int(above_or_below[corner ^ 1])
        if path:
            rings.append(corners[path])
    return rings
