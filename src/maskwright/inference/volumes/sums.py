"""Measuring bodies by sums over their slices: the columns of volumes.csv."""

from collections.abc import Mapping, Sequence

import numpy as np

from maskwright.core.images.pixel_size import PixelSize
from maskwright.core.labels.masks import Bitmap
from maskwright.inference.tracking.detections import Detections
from maskwright.inference.volumes.outlines import Array, Outlines
from maskwright.measurement.measurer import Columns
from maskwright.measurement.surface import DIRECTIONS, entries, surface_areas

_SURE_SCORE, _MOST_SPECKS = 0.9, 0.1


class BodySums:
    """Sums for each of N bodies, gathered a slice at a time. Axes are in the order x, y, z.

    Attributes:
        low, high: (N, 3) the corners of each one's box.
        peak: (N,) its largest cross-section, in pixels.
        filled: (N,) how many of its outlines were interpolated.
    """

    def __init__(self, count: int, classes: int, channels: int) -> None:
        self.voxels, self.peak, self.filled = np.zeros((3, count), np.int64)
        self.low, self.high = np.full((count, 3), 1 << 40), np.zeros((count, 3), np.int64)
        self._firsts, self._seconds = np.zeros((count, 3)), np.zeros((count, 3, 3))
        self._scores = np.zeros(count)
        self._entries = np.zeros((count, DIRECTIONS), np.int64)
        self._by_class = np.zeros((count, classes), np.int64)
        self._intensities = np.zeros((count, channels))

    def add_outlines(self, bodies: Array, outlines: Outlines) -> None:
        """Add the classes, scores and intensities of the outlines that the model found."""
        areas = np.array([mask.area for mask in outlines.masks], np.int64)
        np.add.at(self._by_class, (bodies, outlines.labels), areas)
        np.maximum.at(self._scores, bodies, outlines.scores)
        np.add.at(self._intensities, bodies, outlines.intensities * areas[:, None])

    def add_slice(self, z: int, masks: Mapping[int, Bitmap], above: Mapping[int, Bitmap]) -> None:
        """Add each body's cross-section, given those of the slice above."""
        for body, mask in masks.items():
            rows, columns = np.nonzero(mask.pixels)
            points = np.stack([columns + mask.x, rows + mask.y, np.full(len(rows), z)]) + 0.5
            self.voxels[body] += len(rows)
            self.peak[body] = max(self.peak[body], len(rows))
            self.low[body] = np.minimum(self.low[body], points.min(1) - 0.5)
            self.high[body] = np.maximum(self.high[body], points.max(1) + 0.5)
            self._firsts[body] += points.sum(1)
            self._seconds[body] += points @ points.T
            self._entries[body] += entries(mask, above.get(body))

    @property
    def centroids(self) -> Array:
        return self._firsts / self.voxels.clip(1)[:, None]

    def specks(self) -> Array:
        """Flag the bodies that the model is unsure of, and that no second slice confirms.

        If such bodies are more than a small share of their class's volume, its objects are thin,
        and none is flagged.
        """
        labels, classes = self._by_class.argmax(1), self._by_class.shape[1]
        is_speck = (self.high[:, 2] - self.low[:, 2] == 1) & (self._scores < _SURE_SCORE)
        doubtful = np.bincount(labels, self.voxels * is_speck, classes)
        return (
            is_speck
            & (doubtful <= _MOST_SPECKS * np.bincount(labels, self.voxels, classes))[labels]
        )

    def detections(self, rows: Array, on_edge: Array, size: PixelSize | None) -> Detections:
        """Describe these bodies for the tracker."""
        stretch = stretch_of(size)
        voxels, centroids = self.voxels[rows], self.centroids[rows]
        covariances = self._seconds[rows] / voxels[:, None, None] + np.eye(3) / 12
        covariances -= centroids[:, :, None] * centroids[:, None]
        return Detections(
            centroids * stretch,
            voxels * stretch.prod(),
            covariances * np.outer(stretch, stretch),
            self._by_class[rows].argmax(1),
            on_edge[rows],
            np.zeros(len(rows), bool),
        )

    def columns(self, classes: Sequence[str], on_edge: Array, size: PixelSize | None) -> Columns:
        """Return the columns of volumes.csv, from `class` on, with a row for every body."""
        extents = self.high - self.low
        means = self._intensities / self._by_class.sum(1, keepdims=True).clip(1)
        columns = {
            "class": np.array(classes, object)[self._by_class.argmax(1)],
            "volume": self.voxels,
            "surface": surface_areas(self._entries, (1, 1, 1)),
            **_by_axis("{}0", self.low),
            **_by_axis("{}1", self.high),
            **_by_axis("extent_{}", extents),
            **_by_axis("centroid_{}", self.centroids),
            "touches_edge": on_edge,
            "filled_slices": self.filled,
            **{f"mean_intensity_{n}": values for n, values in enumerate(means.T, 1)},
        }
        if size and size.depth:
            sides, unit = np.array([size.width, size.height, size.depth]), size.unit
            columns[f"volume_{unit}3"] = self.voxels * sides.prod()
            if unit == "nm":  # Cubic nanometres run into billions.
                columns["volume_um3"] = columns["volume_nm3"] / 1e9
            columns[f"surface_{unit}2"] = surface_areas(self._entries, sides)
            columns |= _by_axis(f"extent_{{}}_{unit}", extents * sides)
            columns |= _by_axis(f"centroid_{{}}_{unit}", self.centroids * sides)
        return columns


def stretch_of(size: PixelSize | None) -> Array:
    """A voxel's width, height and depth in widths. A side that is not known counts as 1."""
    if size is None:
        return np.ones(3)
    return np.array([size.width, size.height, size.depth or size.width]) / size.width


def volume_name(size: PixelSize | None) -> str:
    """The column of volumes that is in the handiest unit."""
    return f"volume_{size.unit.replace('nm', 'um')}3" if size and size.depth else "volume"


def _by_axis(name: str, values: Array) -> Columns:
    return {name.format(axis): column for axis, column in zip("xyz", values.T, strict=True)}
