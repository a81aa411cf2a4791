"""Leica's LIF files, through `liffile`.

Each image of the project is a series, and so is each tile of a tile scan. The steps of a scan
through wavelengths are channels.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import liffile
import numpy as np

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.errors import UnusableError
from maskwright.core.images.instruments.series import Series, SeriesImage
from maskwright.core.images.pixel_size import PixelSize, stated_size

_WAVELENGTHS = ("\u039b", "\u03bb")
"""liffile's letters for the wavelengths of excitation and of emission."""
_CHANNELS = (*_WAVELENGTHS, "C")
_WITHIN_A_SERIES = (*_CHANNELS, *"TZYXS")


@contextmanager
def series_in(path: Path) -> Iterator[list[Series]]:
    """Open a LIF file, and list its images as series."""
    with liffile.LifFile(path) as file:
        found = []
        for image in file.images:
            apart = {a: length for a, length in image.sizes.items() if a not in _WITHIN_A_SERIES}
            # The histograms of a FLIM image are no pictures. Those made from them are listed too.
            for indices in () if image.is_flim else product(*map(range, apart.values())):
                place = dict(zip(apart, indices, strict=True))
                name = " ".join([image.path, *(f"{axis}{at + 1}" for axis, at in place.items())])
                found.append(Series(name, partial(LifImage, image, place)))
        yield found


class LifImage(SeriesImage):
    """One image of an open LIF file, at a `place` along axes such as that of its tiles."""

    def __init__(self, image: Any, place: dict[str, int]) -> None:
        self._image, self._place, sizes = image, place, image.sizes
        if [axis for axis in image.frames.frame_sizes if axis != "S"] != ["Y", "X"]:
            raise UnusableError(
                f"it is a scan along {''.join(sizes)}, not made of XY planes. Export it as a TIFF"
            )
        self._channels = {axis: sizes[axis] for axis in _CHANNELS if axis in sizes}
        count = math.prod(self._channels.values()) * sizes.get("S", 1)
        super().__init__((sizes["X"], sizes["Y"]), count, image.dtype, sizes)
        self.is_rgb = count == sizes.get("S") == 3

    def values(self, plane: int = 0) -> Pixels:
        place = self._place | self.place_of(plane)
        return np.dstack([self._image.frame(**place, **at) for at in self._channel_places()])

    def pixel_size(self, series: int) -> PixelSize | None:
        width, height, depth = (self._step_metres(axis) * 1e6 for axis in "XYZ")
        if not width:
            return None
        return stated_size((width, "um"), (height, "um"), "the LIF file", (depth, "um"))

    def channel_names(self, series: int) -> Sequence[str]:
        path = "Data/Image/ImageDescription/Channels/ChannelDescription"
        elements = sorted(
            self._image.xml_element.findall(path), key=lambda e: int(e.get("BytesInc"))
        )
        dyes = [element.findtext("ChannelProperty[Key='DyeName']/Value") for element in elements]
        if self.is_rgb or len(elements) != self._channels.get("C", 1):
            return ()
        names, coords = [], self._image.coords
        for at in self._channel_places():
            number = at.get("C", 0)
            words = [f"{coords[a][at[a]] * 1e9:.0f} nm" for a in _WAVELENGTHS if a in coords]
            if "C" in at or not words:
                words.append(dyes[number] or elements[number].get("LUTName", ""))
            names.append(" ".join(words).replace("Leica/", ""))
        return names

    def times(self, series: int) -> Sequence[float]:
        return self._image.coords["T"].tolist() if "T" in self._image.coords else ()

    def _channel_places(self) -> Iterator[dict[str, int]]:
        """For each channel, its index along the file's axes of channels and wavelengths."""
        for indices in product(*map(range, self._channels.values())):
            yield dict(zip(self._channels, indices, strict=True))

    def _step_metres(self, axis: str) -> float:
        """The distance between two pixels along X, Y or Z. 0 if it is not stated in metres."""
        path = f"Data/Image/ImageDescription/Dimensions/*[@DimID='{'XYZ'.index(axis) + 1}']"
        if axis not in self._image.coords or self._image.xml_element.find(path).get("Unit") != "m":
            return 0
        first, second = self._image.coords[axis][:2]
        return float(abs(second - first))
