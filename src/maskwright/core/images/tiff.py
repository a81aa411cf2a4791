"""TIFF files through tifffile: a plane of a stack, or a region of a slide, at a time."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cached_property
from itertools import product
from typing import IO, Any

import numpy as np

from maskwright.core.images.arrays import Pixels, ends_in_transparency, normalised, pixel_type
from maskwright.core.images.decoder import Decoder
from maskwright.core.images.errors import MAX_CHANNELS, check_size
from maskwright.core.images.origin import Corners
from maskwright.core.images.pixel_size import PixelSize
from maskwright.core.images.resampling import Size
from maskwright.core.images.tags import imagej, ome
from maskwright.core.images.tags.layout import axes_of, levels_of, pictures_in
from maskwright.core.images.tags.ome_sets import open_own_part
from maskwright.core.images.tags.scale import pixel_size_in

SLIDE_PIXELS = 1 << 25
"""A tiled image with more pixels is a slide: it is read by region, and has no limit of size."""
_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CACHE_BYTES = 64 << 20
_GDAL_NO_DATA = 42113


def is_tiff(stream: IO[bytes]) -> bool:
    """Whether a file starts as a TIFF or a BigTIFF does. The stream is left at its start."""
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    return start in _STARTS


class TiffImage(Decoder):
    """An open TIFF: a picture, a stack of them, or a slide.

    Attributes:
        stored_count: the number of values that the file holds for each pixel of a plane.
    """

    def __init__(
        self, stream: IO[bytes], channels: Sequence[int] | None, one_picture: bool = False
    ) -> None:
        self._file, self._ome_images = open_own_part(stream)
        self._imagej = self._file.imagej_metadata or {}
        self._pictures = pictures_in(self._file)
        self._chosen, series = channels, self._pictures[0]
        self._page: Any = series.keyframe
        self._at = axes_of(series, channels, one_picture)
        self.size = series.shape[self._at.x], series.shape[self._at.y]
        self.stored_count = math.prod(series.shape[at] for at in self._at.channels)
        self._lengths = len(self._pictures), *(series.shape[at] for at in self._at.planes)
        letters = "I" + "".join(series.axes[at] for at in self._at.planes).replace("Q", "I")
        self.axes = {}
        for letter, length in zip(letters, self._lengths, strict=True):
            if length > 1:
                self.axes[letter] = self.axes.get(letter, 1) * length
        if self._file.is_imagej and len(self.axes) == 1 and imagej.may_be_film(self._imagej):
            (self.time_axis,) = self.axes
        self.picks_from_planes = self._at != axes_of(series, None, one_picture)
        tag = self._page.tags.valueof("Orientation", 1)
        self.orientation = int(tag) if tag in range(1, 9) else 1
        self._colours = getattr(self._page.photometric, "name", "")
        # ImageJ tags a file of several channels with the colour table of the first.
        if self._colours == "PALETTE" and self.stored_count == 1:
            table = self._page.colormap.T
            self.palette = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
        self.is_rgb = self._colours in ("RGB", "YCBCR", "SEPARATED")
        self._calibration = imagej.calibration(self._imagej, series.dtype, self.is_rgb)
        # That is how ImageJ stores signed data, as from CT: the calibrated values are the image.
        self._is_rescaled = (
            self.palette is None and series.dtype == np.uint16 and imagej.is_rescaled(self._imagej)
        )
        self.dtype = pixel_type(np.dtype(np.float32) if self._is_rescaled else series.dtype)
        self.dtype = self.dtype if self.palette is None else self.palette.dtype
        page = self._page
        self.is_slide = (
            page.is_tiled
            and self.size == (page.imagewidth, page.imagelength)
            and math.prod(self.size) > SLIDE_PIXELS
            and self.stored_count <= MAX_CHANNELS
            and (self.orientation, self.axes) == (1, {})
        )
        width, height = (page.tilewidth, page.tilelength) if self.is_slide else self.size
        check_size(height, width, self.stored_count)
        self._levels = levels_of(series, self._file) if self.is_slide else [series]
        self._tiles: dict[tuple[int, ...], Pixels | None] = {}

    @cached_property
    def count(self) -> int:  # type: ignore[override]
        """The number of channels, leaving out one that is only transparency."""
        if self.palette is not None or self._colours == "SEPARATED":
            return 3
        count = self.stored_count
        is_tagged = any(self._page.extrasamples) and self.dtype == np.uint8 and count in (2, 4)
        if not is_tagged or count - 1 in (self._chosen or ()):
            return count
        return count - ends_in_transparency(normalised(self.glimpse()))

    @property
    def levels(self) -> list[Size]:
        return [(series.shape[self._at.x], series.shape[self._at.y]) for series in self._levels]

    def series_of(self, plane: int) -> int:
        return plane // math.prod(self._lengths[1:])

    def pixel_size(self, series: int) -> PixelSize | None:
        return pixel_size_in(self._file, self._ome_pixels(series))

    def channel_names(self, series: int) -> Sequence[str]:
        if (pixels := self._ome_pixels(series)) is not None:
            return ome.channel_names(pixels)
        return imagej.channel_names(self._imagej)

    def times(self, series: int) -> Sequence[float]:
        if (pixels := self._ome_pixels(series)) is not None:
            stated = ome.plane_times(pixels) or self.evenly_timed(ome.interval_seconds(pixels))
            if stated:
                return stated
        return self.evenly_timed(imagej.interval_seconds(self._imagej))

    def values(self, plane: int = 0) -> Pixels:
        return self._own_values(self._stored_plane(plane))

    def _stored_plane(self, plane: int) -> Pixels:
        """Decode one plane to height x width x channels, exactly as it is stored."""
        check_size(*self.size[::-1], self.stored_count)
        picture, *place = np.unravel_index(plane, self._lengths)
        series = self._pictures[picture]
        if not place:
            return self._channels_last(series.asarray())
        index: list[Any] = [slice(None)] * series.ndim
        for at, number in zip(self._at.planes, place, strict=True):
            index[at] = slice(number, number + 1)
        pages = _page_numbers(series)
        wanted = pages[tuple(index[: pages.ndim])]
        values = np.stack([self._page_values(series, int(number)) for number in wanted.flat])
        values = values.reshape(*wanted.shape, *series.shape[pages.ndim :])
        return self._channels_last(values[(..., *index[pages.ndim :])])

    def region(self, level: int, corners: Corners) -> Pixels:
        x0, y0, x1, y1 = corners
        check_size(y1 - y0, x1 - x0, self.stored_count)
        series = self._levels[level]
        page = series.keyframe
        planes, _, full_height, full_width, samples = page.shaped
        height = page.tilelength or min(page.rowsperstrip, full_height)
        width = page.tilewidth or full_width
        rows, columns = math.ceil(full_height / height), math.ceil(full_width / width)
        values = np.full((y1 - y0, x1 - x0, len(series), planes, samples), page.nodata, page.dtype)
        tops, lefts = range(y0 - y0 % height, y1, height), range(x0 - x0 % width, x1, width)
        for number, plane, top, left in product(range(len(series)), range(planes), tops, lefts):
            index = (plane * rows + top // height) * columns + left // width
            if (tile := self._tile(level, number, index)) is not None:
                part = tile[max(y0 - top, 0) : y1 - top, max(x0 - left, 0) : x1 - left]
                y, x = max(top - y0, 0), max(left - x0, 0)
                values[y : y + part.shape[0], x : x + part.shape[1], number, plane] = part
        return self._own_values(values.reshape(y1 - y0, x1 - x0, self.stored_count))

    def shown(self, values: Pixels) -> Pixels:
        if self.palette is not None:
            return self.palette[values[..., 0].astype(np.intp, copy=False)]
        if self._colours == "SEPARATED":
            full = np.iinfo(values.dtype).max
            light = (full - values[..., :3]) * (1 - values[..., 3:4].astype(np.float32) / full)
            values = light.round().astype(values.dtype)
        elif self._colours == "MINISWHITE" and values.dtype.kind in "bu":
            # To ImageJ the tag is only an inverting lookup table, which changes no value.
            values = values if self._file.is_imagej else ~values
        no_data = self._page.tags.valueof(_GDAL_NO_DATA)
        no_data = float(no_data.replace(",", ".")) if no_data else None
        return normalised(values[..., : self.count], no_data)

    def intensities(self, values: Pixels) -> Pixels | None:
        if self._calibration and not self._is_rescaled:
            return self._calibration(values)
        # ImageJ's palette is only a way to display intensities (a LUT).
        return values if self.palette is not None and self._file.is_imagej else None

    def _own_values(self, stored: Pixels) -> Pixels:
        """Undo the shift and scale with which ImageJ fits values into 16 unsigned bits."""
        return self._calibration(stored) if self._calibration and self._is_rescaled else stored

    def _ome_pixels(self, series: int) -> Any:
        """The OME `Pixels` element that describes one of the pictures, or None."""
        if not self._ome_images:
            return None
        return ome.pixels_of(self._pictures[series], self._file.series, self._ome_images)

    def close(self) -> None:
        """Free the tiles that were kept. The stream is the caller's to close."""
        self._tiles.clear()

    def _tile(self, *key: int) -> Pixels | None:
        """Get a decoded tile by its level, page and index, from a cache of those used last."""
        tile = self._tiles.pop(key) if key in self._tiles else self._decoded_tile(*key)
        if len(self._tiles) * math.prod(self._page.chunks) * self.dtype.itemsize > _CACHE_BYTES:
            del self._tiles[next(iter(self._tiles))]
        self._tiles[key] = tile
        return tile

    def _channels_last(self, values: Pixels) -> Pixels:
        """Rearrange a plane from the file's axes to height x width x channels."""
        order = (self._at.y, self._at.x, *self._at.channels)
        return np.moveaxis(values, order, range(len(order))).reshape(
            *self.size[::-1], self.stored_count
        )

    def _page_values(self, series: Any, number: int) -> Pixels:
        """Decode one page of a series."""
        if series.is_multifile:
            with _file_of(series[number]):
                return series[number].asarray()
        if series.dataoffset is None:
            return series[number].asarray()
        # ImageJ lists only the first page of a large stack. The others follow it directly.
        page, stored = series.keyframe, self._file.filehandle
        stored.seek(series.dataoffset + number * page.nbytes)
        return stored.read_array(self._file.byteorder + page.dtype.char, page.size)

    def _decoded_tile(self, level: int, number: int, index: int) -> Pixels | None:
        """Decode one tile or strip of a page. None if the file leaves it out."""
        page = self._levels[level][number]
        if not page.databytecounts[index]:
            return None
        with _file_of(page) as stored:
            stored.seek(page.dataoffsets[index])
            code = stored.read(page.databytecounts[index])
        tables = {"jpegtables": page.jpegtables, "jpegheader": page.keyframe.jpegheader}
        return page.keyframe.decode(code, index, **tables)[0][0]


def _file_of(page: Any) -> AbstractContextManager[Any]:
    """Open the file that holds a page, which in an OME set may be another channel's."""
    stored = page.parent.filehandle
    if not stored.closed:
        return nullcontext(stored)
    stored.open()
    return closing(stored)


def _page_numbers(series: Any) -> Pixels:
    """Number a series' pages, in an array shaped as those of its axes that run across pages."""
    shape, size = series.shape, series.keyframe.size
    across = next(at for at in range(len(shape)) if math.prod(shape[at:]) <= size)
    return np.arange(series.size // size).reshape(shape[:across])
