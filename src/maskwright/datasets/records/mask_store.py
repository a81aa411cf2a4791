"""The masks of a whole dataset, held compactly."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.masks import Bitmap, Mask, Polygons, RunLengths


@dataclass(frozen=True, slots=True)
class PackedBitmap:
    """A mask's pixels inside its box (x0, y0, x1, y1), compressed until they are needed."""

    box: tuple[int, int, int, int]
    data: bytes

    @classmethod
    def of(cls, bitmap: Bitmap) -> PackedBitmap:
        return cls(bitmap.box, zlib.compress(np.packbits(bitmap.pixels).tobytes(), 1))

    def bitmap(self) -> Bitmap:
        x0, y0, x1, y1 = self.box
        packed = np.frombuffer(zlib.decompress(self.data), np.uint8)
        pixels = np.unpackbits(packed, count=(y1 - y0) * (x1 - x0)).view(bool)
        return Bitmap(pixels.reshape(y1 - y0, x1 - x0), x0, y0)


StoredMask = PackedBitmap | RunLengths | Polygons


@dataclass(eq=False)
class MaskStore:
    """A dataset's masks by object row. Polygons, the common case, share three arrays.

    Attributes:
        points: (corners, 2) x and y of all rings.
        ring_offsets: (rings + 1,) into `points`.
        row_offsets: (rows + 1,) into the rings.
        others: masks that take the place of a row's rings; None takes them away.
    """

    points: NDArray[np.float32]
    ring_offsets: NDArray[np.int64]
    row_offsets: NDArray[np.int64]
    others: dict[int, StoredMask | None]

    def __len__(self) -> int:
        return len(self.row_offsets) - 1

    def __getitem__(self, row: int) -> Mask | None:
        if row in self.others:
            mask = self.others[row]
            return mask.bitmap() if isinstance(mask, PackedBitmap) else mask
        # Rounding restores the file's own decimals, on which COCO's filling rule can turn.
        rings = tuple(ring.astype(np.float64).round(3) for ring in self.rings(row))
        return Polygons(rings) if rings else None

    def rings(self, row: int) -> list[NDArray[np.float32]]:
        """Return a row's outlines, as views of the shared array."""
        edges = self.ring_offsets[self.row_offsets[row] : self.row_offsets[row + 1] + 1].tolist()
        return [self.points[start:end] for start, end in pairwise(edges)]

    def present(self) -> NDArray[np.bool_]:
        """(rows,) whether each row has a mask."""
        present = np.diff(self.row_offsets) > 0
        present[list(self.others)] = [mask is not None for mask in self.others.values()]
        return present

    def extents(self) -> NDArray[np.float32]:
        """(rows, 4) the box around each mask; NaN for a row with none."""
        extents = np.full((len(self), 4), np.nan, np.float32)
        outlined = np.flatnonzero(np.diff(self.row_offsets))
        if len(outlined):
            starts = self.ring_offsets[self.row_offsets[outlined]]
            for axis, values in enumerate(self.points.T):
                extents[outlined, axis] = np.minimum.reduceat(values, starts)
                extents[outlined, axis + 2] = np.maximum.reduceat(values, starts)
        for row, mask in self.others.items():
            extents[row] = np.nan if mask is None else extent(mask)
        return extents

    @np.errstate(all="ignore")  # rows that validation dropped keep their corners, finite or not
    def outline_areas(self) -> NDArray[np.float64]:
        """(rows,) the area inside each row's rings, by the trapezoid rule."""
        if not len(self.points):
            return np.zeros(len(self))
        (x, y), firsts, lasts = self.points.T, self.ring_offsets[:-1], self.ring_offsets[1:] - 1
        strips = np.empty_like(x)
        np.subtract(x[1:], x[:-1], out=strips[:-1])
        strips[:-1] *= y[1:] + y[:-1]
        strips[lasts] = (x[firsts] - x[lasts]) * (y[firsts] + y[lasts])
        rows = np.repeat(np.arange(len(self)), np.diff(self.row_offsets))
        areas = np.abs(np.add.reduceat(strips, firsts)) / 2
        return np.bincount(rows, areas, len(self)).astype(np.float64)

    @classmethod
    def of(cls, masks: Sequence[StoredMask | None]) -> MaskStore:
        """Build a store with a row for each of these masks, outside the shared arrays."""
        no_rings = np.zeros((0, 2), np.float32), np.zeros(1, np.int64)
        return cls(*no_rings, np.zeros(len(masks) + 1, np.int64), dict(enumerate(masks)))

    @classmethod
    def joined(cls, stores: Sequence[MaskStore]) -> MaskStore:
        others: dict[int, StoredMask | None] = {}
        rows = 0
        for store in stores:
            others |= {rows + row: mask for row, mask in store.others.items()}
            rows += len(store)
        return cls(
            np.concatenate([store.points for store in stores]),
            offsets_of(np.concatenate([np.diff(store.ring_offsets) for store in stores])),
            offsets_of(np.concatenate([np.diff(store.row_offsets) for store in stores])),
            others,
        )


def offsets_of(counts: NDArray[np.integer]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def extent(mask: StoredMask) -> tuple[float, ...]:
    """The box around a mask, found without filling it."""
    if isinstance(mask, PackedBitmap):
        return mask.box
    if isinstance(mask, Polygons):
        corners = np.concatenate(mask.rings)
        return (*corners.min(0), *corners.max(0))
    edges = np.cumsum(mask.counts)
    starts, ends = edges[:-1:2], edges[1::2]
    if not (filled := ends > starts).any():
        return 0, 0, 0, 0
    lefts, tops = np.divmod(starts[filled], mask.height)
    rights, bottoms = np.divmod(ends[filled] - 1, mask.height)
    top, bottom = (0, mask.height) if (rights > lefts).any() else (tops.min(), bottoms.max() + 1)
    return lefts[0], top, rights[-1] + 1, bottom
