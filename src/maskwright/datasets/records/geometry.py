"""Polygon geometry: rectangles, ellipses, rotation, clipping and holes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from maskwright.core.images import MAX_PIXELS
from maskwright.core.labels.masks import Bitmap, Polygons

Ring = NDArray[np.floating[Any]]
Box = tuple[float, float, float, float]


def rectangle(box: Sequence[float]) -> list[float]:
    x0, y0, x1, y1 = box
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def rotated(ring: Sequence[float], radians: float, about: complex | None = None) -> list[float]:
    """Rotate a flat ring clockwise on the screen, about a point x + iy or its corners' mean."""
    corners = np.array(ring, np.float64).view(complex)
    centre = corners.mean() if about is None else about
    return (centre + (corners - centre) * np.exp(1j * radians)).view(np.float64).tolist()


def enclosing_box(ring: Sequence[float]) -> list[float]:
    corners = np.reshape(ring, (-1, 2))
    return [*corners.min(0).tolist(), *corners.max(0).tolist()]


def boxes_outside(regions: Sequence[Sequence[float]], size: tuple[int, int]) -> list[Box]:
    """Cover the part of an image that is outside these boxes with boxes that don't overlap."""
    width, height = size
    cuts = sorted({0, height, *(min(max(y, 0), height) for box in regions for y in box[1::2])})
    boxes: list[Box] = []
    tops: dict[tuple[float, float], float] = {}
    for top, bottom in pairwise([*cuts, np.inf]):
        spans = sorted((x0, x1) for x0, y0, x1, y1 in regions if y0 <= top and bottom <= y1)
        gaps = _gaps(spans, width) if top < height else []
        # A gap that goes on in the next band stays one box.
        boxes += [(x0, y0, x1, top) for (x0, x1), y0 in tops.items() if (x0, x1) not in gaps]
        tops = {gap: tops.get(gap, top) for gap in gaps}
    return boxes


def _gaps(spans: Sequence[tuple[float, float]], width: float) -> list[tuple[float, float]]:
    gaps, reached = [], 0.0
    for start, end in [*spans, (width, width)]:
        if min(start, width) > reached:
            gaps.append((reached, min(start, width)))
        reached = max(reached, end)
    return gaps


def in_tight_tiles(bitmap: Bitmap, slack: float) -> Iterator[Bitmap]:
    """Split a mask into tiles that don't overlap, and have at most `slack` blank pixels each.

    Training knows an ignore region only by its box, so one of another shape is given as tiles.
    """
    tile = bitmap.trimmed()
    if tile.pixels.size - tile.area > slack:
        x0, y0, x1, y1 = tile.box
        x, y = ((x0 + x1) // 2, y1) if x1 - x0 > y1 - y0 else (x1, (y0 + y1) // 2)
        rest = (x, y0, x1, y1) if x < x1 else (x0, y, x1, y1)
        yield from in_tight_tiles(tile.within(x0, y0, x, y), slack)
        yield from in_tight_tiles(tile.within(*rest), slack)
    elif tile.pixels.size:
        yield tile


def through_pixels(outline: Any, holes: Sequence[Any] = ()) -> Bitmap:
    """Fill a polygon whose corners are pixel indices, with the pixels that its edges run through.

    This is how OpenCV draws a polygon, and the inverse of its `findContours`.
    """
    outer, *inner = (np.floor(np.array(ring, float).reshape(-1, 2)) for ring in (outline, *holes))
    if len(outer) < 3:
        raise ValueError("its outline has under three corners")
    origin, size = outer.min(0), np.ptp(outer, axis=0) + 1
    if not max(size.prod(), np.abs(np.concatenate([outer, *inner])).max()) <= MAX_PIXELS:
        raise ValueError("its outline is past the limits, or has a corner that is not finite")
    canvas = Image.new("1", tuple(size.astype(int).tolist()))
    for ring, ink in ((outer, 1), *((hole, 0) for hole in inner if len(hole))):
        corners = (np.vstack([ring, ring[:1]]) - origin).ravel().tolist()
        ImageDraw.Draw(canvas).polygon(corners, fill=ink)
        ImageDraw.Draw(canvas).line(corners, fill=ink)
    return Bitmap(np.asarray(canvas), *origin.astype(int).tolist()).trimmed()


def reoriented(points: Any, orientation: int, size: Sequence[float], back: bool = False) -> Any:
    """Move (..., 2) points from a stored image to its upright view, or `back` again.

    Args:
        orientation: the image's EXIF orientation.
        size: its upright width and height.
    """
    flips = np.array([orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)])
    order = slice(None, None, -1 if orientation > 4 else 1)
    if back:
        return np.where(flips, np.subtract(size, points), points)[..., order]
    points = np.asarray(points)[..., order]
    return np.where(flips, np.subtract(size, points), points)


def with_holes(rings: Sequence[Any]) -> list[float]:
    """Join an outline and its holes, each a list of (x, y) points, into one flat ring."""
    outer, *holes = (np.array(ring, np.float64)[:, :2] for ring in rings)
    # Holes run against their outline, so that the shoelace formula subtracts them.
    holes = [hole[::-1] if _is_clockwise(hole) == _is_clockwise(outer) else hole for hole in holes]
    return bridged([outer, *holes]).ravel().tolist()


def _is_clockwise(ring: Ring) -> bool:
    (x, y), (next_x, next_y) = ring.T, np.roll(ring, -1, 0).T
    return bool((x * next_y - next_x * y).sum() > 0)


def ellipse(x: float, y: float, rx: float, ry: float, radians: float = 0) -> list[float]:
    """Approximate an ellipse by a flat ring of 64 corners, which has 99.8% of its area."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    corners = (rx * np.cos(angles) + 1j * ry * np.sin(angles)) * np.exp(1j * radians)
    return np.column_stack([x + corners.real, y + corners.imag]).ravel().tolist()


def clipped(polygons: Polygons, width: float, height: float) -> Polygons | None:
    """Clip polygons to an image, by Sutherland and Hodgman's method. None if nothing is left."""
    rings = []
    for whole in polygons.rings:
        ring = whole.astype(np.float64)
        for axis, edge, side in ((0, 0, 1), (0, width, -1), (1, 0, 1), (1, height, -1)):
            depth = side * (ring[:, axis] - edge)
            if (inside := depth >= 0).all():
                continue
            following, next_depth = np.roll(ring, -1, 0), np.roll(depth, -1)
            crosses = inside != (next_depth >= 0)
            share = depth / np.where(crosses, depth - next_depth, 1)
            crossings = ring + (following - ring) * share[:, None]
            crossings[:, axis] = edge
            ring = np.stack([ring, crossings], 1)[np.column_stack([inside, crosses])]
        if len(ring) >= 3:
            rings.append(ring.clip(0, (width, height)).astype(np.float32))
    return Polygons(tuple(rings)) if rings else None


def bridged(rings: Sequence[Ring]) -> Ring:
    """Join rings into one, by paths that have no width. One inside another becomes a hole."""
    if len(rings) == 1:
        return rings[0]
    home = rings[0][:1]
    loops = [part for ring in rings[1:] for part in (ring, ring[:1], home)]
    return np.concatenate([rings[0], home, *loops])
