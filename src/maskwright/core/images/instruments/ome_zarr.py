"""OME-Zarr stores, through `zarr`. Each image of a plate or a collection is a series.

So is each label image, which then pairs with its image as any mask does.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.errors import UnusableError, check_size
from maskwright.core.images.instruments.series import Series, SeriesImage
from maskwright.core.images.origin import Corners
from maskwright.core.images.pixel_size import PixelSize, seconds_in, stated_size
from maskwright.core.images.resampling import Size

_LETTERS = {"time": "T", "channel": "C"}


@contextmanager
def series_in(path: Path) -> Iterator[list[Series]]:
    """Open an OME-Zarr store, and list its images as series."""
    root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    if not (found := list(_images_below(root)) if isinstance(root, zarr.Group) else []):
        raise UnusableError(
            "it is a Zarr store with no OME metadata, so its axes are unknown. Save it as OME-Zarr"
        )
    yield [Series(group.path, partial(ZarrImage, group)) for group in found]


def _metadata(group: Any) -> Any:
    """A group's OME attributes, which lie under a key of their own from version 0.5."""
    return group.attrs.get("ome", group.attrs)


def _images_below(group: Any) -> Iterator[Any]:
    """Yield every group at or below this one that is a multiscale image."""
    children = []
    if "multiscales" not in _metadata(group):
        children = [child for _, child in sorted(group.groups())]
    else:
        yield group
        children = [group["labels"]] if "labels" in group else []
    for child in children:
        yield from _images_below(child)


class ZarrImage(SeriesImage):
    """One multiscale image of an OME-Zarr store."""

    def __init__(self, group: Any) -> None:
        self._notes = _metadata(group)
        self._image = image = self._notes["multiscales"][0]
        self._arrays = [group[level["path"]] for level in image["datasets"]]
        full = self._arrays[0]
        # Versions before 0.4 give only letters, or nothing. Those after 0.5 list several systems.
        axes = image.get("coordinateSystems", [image])[0].get("axes", "tczyx"[-full.ndim :])
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]
        self._letters = [_LETTERS.get(axis.get("type"), axis["name"].upper()) for axis in axes]
        self._units = dict(zip(self._letters, (axis.get("unit") for axis in axes), strict=True))
        lengths = dict(zip(self._letters, full.shape, strict=True))
        if not {"Y", "X"} <= lengths.keys() <= set("TCZYX"):
            names = ", ".join(axis["name"] for axis in axes)
            raise UnusableError(f"its axes are {names}. Save it with only t, c, z, y and x")
        super().__init__(self.levels[0], lengths.get("C", 1), full.dtype, lengths, is_tiled=True)

    @property
    def levels(self) -> list[Size]:
        x, y = self._letters.index("X"), self._letters.index("Y")
        return [(array.shape[x], array.shape[y]) for array in self._arrays]

    def values(self, plane: int = 0) -> Pixels:
        return self._read(0, self.place_of(plane), (0, 0, *self.size))

    def region(self, level: int, corners: Corners) -> Pixels:
        return self._read(level, {}, corners)

    def pixel_size(self, series: int) -> PixelSize | None:
        across, down, deep = ((self._step(axis), self._units.get(axis) or "") for axis in "XYZ")
        if not (across[0] and across[1] and down[1]):
            return None
        return stated_size(across, down, "OME-Zarr metadata", deep)

    def channel_names(self, series: int) -> Sequence[str]:
        return [each.get("label", "") for each in self._notes.get("omero", {}).get("channels", ())]

    def times(self, series: int) -> Sequence[float]:
        return self.evenly_timed(self._step("T") * (seconds_in(self._units.get("T") or "") or 0))

    def _read(self, level: int, place: dict[str, int], corners: Corners) -> Pixels:
        """Decode the chunks of one plane that touch a region of a level."""
        x0, y0, x1, y1 = corners
        check_size(y1 - y0, x1 - x0, self.count)
        spans = {"Y": slice(y0, y1), "X": slice(x0, x1), "C": slice(None)}
        values = self._arrays[level][tuple(spans.get(a, place.get(a, 0)) for a in self._letters)]
        kept = [axis for axis in self._letters if axis in spans]
        return np.atleast_3d(values.transpose([kept.index(axis) for axis in spans if axis in kept]))

    def _step(self, axis: str) -> float:
        """The step along an axis at full size: the product of all the scales that apply, or 0."""
        owners = self._image["datasets"][0], self._image
        steps = [step for owner in owners for step in owner.get("coordinateTransformations", ())]
        steps = [inner for step in steps for inner in step.get("transformations", [step])]
        scales = [step["scale"] for step in steps if "scale" in step]
        if not scales or axis not in self._letters:
            return 0
        return float(np.prod([scale[self._letters.index(axis)] for scale in scales]))
