"""An instance mask as a bitmap, run lengths (RLE) or polygons; never as large as the image.

Coordinates are continuous: pixel (row y, column x) covers [x, x+1) by [y, y+1).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as coco_mask
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True, eq=False)
class Bitmap:
    """A mask as (height, width) booleans, whose top left pixel is (`x`, `y`) in the image."""

    pixels: NDArray[np.bool_]
    x: int = 0
    y: int = 0

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The bitmap's extent in the image, as x0, y0, x1, y1."""
        height, width = self.pixels.shape
        return self.x, self.y, self.x + width, self.y + height

    @property
    def region(self) -> tuple[slice, slice]:
        """The row and column slices that the bitmap covers in its image."""
        x0, y0, x1, y1 = self.box
        return slice(y0, y1), slice(x0, x1)

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    def bitmap(self) -> Bitmap:
        return self

    def trimmed(self) -> Bitmap:
        """Return a copy cropped to the pixels that are set; 0 x 0 if there are none."""
        rows, columns = (np.flatnonzero(self.pixels.any(axis)) for axis in (1, 0))
        if not len(rows):
            return Bitmap(np.zeros((0, 0), bool), self.x, self.y)
        pixels = self.pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Bitmap(pixels.copy(), self.x + int(columns[0]), self.y + int(rows[0]))

    def within(self, x0: int, y0: int, x1: int, y1: int) -> Bitmap:
        """Crop the bitmap to a window of the image, without copying."""
        left, top = max(x0 - self.x, 0), max(y0 - self.y, 0)
        pixels = self.pixels[top : max(y1 - self.y, 0), left : max(x1 - self.x, 0)]
        return Bitmap(pixels, self.x + left, self.y + top)

    def shared_area(self, other: Bitmap) -> int:
        """Count the pixels that are set in both bitmaps."""
        own = self.within(*other.box)
        return own.pixels.size and int(np.count_nonzero(own.pixels & other.within(*own.box).pixels))

    def iou(self, other: Bitmap) -> float:
        """Return the intersection over union with another bitmap; 0 if both are blank."""
        shared = self.shared_area(other)
        return shared / max(self.area + other.area - shared, 1)

    def run_lengths(self, height: int, width: int) -> RunLengths:
        """Run-length encode the mask for an image of this size, cutting off what lies outside."""
        part = self.within(0, 0, width, height)
        steps = np.diff(part.pixels.T, axis=1, prepend=False, append=False)
        columns, rows = np.nonzero(steps)
        edges = (columns + part.x) * height + rows + part.y
        # A run that leaves the bottom of a column and enters the top of the next is one run.
        edges, times = np.unique(edges, return_counts=True)
        edges = edges[(times == 1) & (edges < height * width)]
        return RunLengths(np.diff(edges, prepend=0, append=height * width), height, width)


@dataclass(frozen=True, slots=True, eq=False)
class ArrayMask(Bitmap):
    """A bitmap cut from a user's array, which remembers that array's shape for checking."""

    image_shape: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class RunLengths:
    """A mask as COCO's run-length encoding (RLE): down each column, background first."""

    counts: NDArray[np.integer[Any]]
    height: int
    width: int

    def __repr__(self) -> str:
        return f"<mask of {self.area:,} pixels in {self.width} x {self.height}; see to_array()>"

    @classmethod
    def from_coco(cls, code: dict[str, Any]) -> RunLengths:
        """Read COCO's `{"size", "counts"}`, compressed or not. Raises ValueError if damaged."""
        height, width = (int(side) for side in code["size"])
        counts = code["counts"]
        if isinstance(counts, str):
            counts = counts.encode("ascii")
        runs = _decompress(counts) if isinstance(counts, bytes) else np.array(counts, np.int64)
        if runs.ndim != 1 or (runs < 0).any() or runs.sum() != height * width:
            raise ValueError(f"its runs do not add up to {width} x {height} pixels")
        return cls(runs, height, width)

    def to_coco(self) -> dict[str, Any]:
        """Encode the mask as COCO's compressed RLE, ready for JSON."""
        size = [self.height, self.width]
        code = coco_mask.frPyObjects({"size": size, "counts": self.counts.tolist()}, *size)
        return {"size": size, "counts": code["counts"].decode("ascii")}

    @property
    def area(self) -> int:
        return int(self.counts[1::2].sum())

    def to_array(self) -> NDArray[np.bool_]:
        """Decode the mask into a boolean array as large as the image."""
        pixels = np.repeat(np.arange(len(self.counts)) % 2 == 1, self.counts)
        return pixels.reshape(self.width, self.height).T

    def bitmap(self) -> Bitmap:
        """Decode the mask into a bitmap of its bounding box."""
        edges = np.cumsum(self.counts, dtype=np.int64)
        starts, ends = edges[:-1:2], edges[1::2]
        starts, ends = starts[ends > starts], ends[ends > starts]
        if not len(starts):
            return Bitmap(np.zeros((0, 0), bool))
        columns, tops = np.divmod(starts, self.height)
        bottoms = tops + ends - starts
        wraps = bottoms.max() > self.height
        top, bottom = (0, self.height) if wraps else (int(tops.min()), int(bottoms.max()))
        left, right = int(columns[0]), int((ends[-1] - 1) // self.height) + 1
        first = (columns - left) * (bottom - top) + tops - top
        local_edges = np.column_stack([first, first + ends - starts]).ravel()
        runs = np.diff(local_edges, prepend=0, append=(right - left) * (bottom - top))
        pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        return Bitmap(pixels.reshape(right - left, bottom - top).T, left, top)


@dataclass(frozen=True, slots=True, eq=False)
class Polygons:
    """A mask as a union of polygons, each (corners, 2) x and y with three corners or more."""

    rings: tuple[NDArray[np.floating[Any]], ...]

    def bitmap(self) -> Bitmap:
        """Rasterise the polygons by COCO's rule, so that areas agree with other tools'."""
        # COCO rounds to fifths of a pixel, which must happen before the move to a small canvas.
        snapped = [np.trunc(5 * ring.astype(np.float64) + 0.5) / 5 for ring in self.rings]
        corners = np.concatenate(snapped)
        origin = np.floor(corners.min(0))
        width, height = (int(side) + 1 for side in np.ceil(corners.max(0) - origin))
        rings = [(ring - origin).ravel().tolist() for ring in snapped]
        code = coco_mask.merge(coco_mask.frPyObjects(rings, height, width))
        pixels = coco_mask.decode(code).astype(bool)
        return Bitmap(pixels, int(origin[0]), int(origin[1])).trimmed()


Mask = Bitmap | RunLengths | Polygons


def image_shape_of(mask: Mask | None) -> Any:
    """The height and width of the image that a mask was made for, or None if it doesn't say."""
    if isinstance(mask, RunLengths):
        return mask.height, mask.width
    return mask.image_shape if isinstance(mask, ArrayMask) else None


def as_run_lengths(mask: Mask, height: int, width: int) -> RunLengths:
    """Convert any mask to run lengths on an image of this size."""
    if isinstance(mask, RunLengths) and (mask.height, mask.width) == (height, width):
        return mask
    return mask.bitmap().run_lengths(height, width)


def united(masks: Sequence[Bitmap]) -> Bitmap:
    """Return the union of one or more bitmaps, in the box around them all."""
    if len(masks) == 1:
        return masks[0]
    boxes = np.array([mask.box for mask in masks])
    (x0, y0), (x1, y1) = boxes[:, :2].min(0).tolist(), boxes[:, 2:].max(0).tolist()
    pixels = np.zeros((y1 - y0, x1 - x0), bool)
    for mask in masks:
        pixels[Bitmap(mask.pixels, mask.x - x0, mask.y - y0).region] |= mask.pixels
    return Bitmap(pixels, x0, y0)


def without_overlaps(masks: Iterable[Mask], size: tuple[int, int]) -> Iterator[Bitmap]:
    """Yield each mask without the pixels of earlier ones, clipped to a (width, height)."""
    taken = np.zeros(size[::-1], bool)
    for mask in masks:
        bitmap = mask.bitmap().within(0, 0, *size)
        window = taken[bitmap.region]
        own = bitmap.pixels & ~window
        window |= own
        yield Bitmap(own, bitmap.x, bitmap.y)


def _decompress(text: bytes) -> NDArray[np.int64]:
    """Decode COCO's compressed RLE string into run lengths.

    It holds signed numbers, five bits a character, the lowest bits first.
    """
    characters = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    lasts = np.flatnonzero(characters & 0x20 == 0)
    if not len(lasts) or lasts[-1] != len(characters) - 1:
        raise ValueError("its compressed runs are cut off")
    lengths = np.diff(lasts, prepend=-1)
    firsts = lasts - lengths + 1
    places = np.arange(len(characters)) - np.repeat(firsts, lengths)
    runs = np.add.reduceat((characters & 0x1F) << (5 * places), firsts)
    runs -= (characters[lasts] >> 4 & 1) << (5 * lengths)
    # From the fourth on, a number is the difference from the run two places before.
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs
