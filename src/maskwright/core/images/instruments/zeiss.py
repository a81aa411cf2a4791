"""Zeiss's CZI files, through `czifile`.

Each scene is a series, with its mosaic's tiles laid where the file places them. Only the
library's subblocks are used, since Python 3.11 gets its version of 2019, which reads no single
plane or scene.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import czifile
import numpy as np
from defusedxml import ElementTree

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.errors import UnusableError, check_size
from maskwright.core.images.instruments.series import Series, SeriesImage
from maskwright.core.images.origin import Corners
from maskwright.core.images.pixel_size import PixelSize, stated_size

_IS_FROM_2019 = not hasattr(czifile.CziFile, "scenes")
_ZSTD, _ZSTD_WITH_HEADER = 5, 6
_DIMENSIONS = "Metadata/Information/Image/Dimensions"
_TILES_KEPT = 16


class _Tile(NamedTuple):
    """A subblock: its entry in the directory, and the indices that it spans along each axis."""

    entry: Any
    spans: dict[str, range]

    def span(self, axis: str) -> range:
        return self.spans.get(axis, range(1))


@contextmanager
def series_in(path: Path) -> Iterator[list[Series]]:
    """Open a CZI file, and list its scenes as series."""
    with czifile.CziFile(str(path)) as file:
        xml = ElementTree.fromstring(file.metadata() or "<none/>")
        groups = _tiles_by_series(file)
        varying = {a for a, _ in set().union(*groups) - set.intersection(*map(set, groups or [()]))}

        def word(axis: str, index: int) -> str:
            scene = xml.find(f"{_DIMENSIONS}/S/Scenes/Scene[@Index='{index}']")
            stated = scene is not None and scene.get("Name")
            return f"{axis}{index + 1}" if axis != "S" else stated or f"Scene {index + 1}"

        yield [
            Series(
                " ".join(word(axis, index) for axis, index in place if axis in varying),
                partial(CziImage, file, xml, tiles),
            )
            for place, tiles in sorted(groups.items())
        ]


def _tiles_by_series(file: Any) -> dict[tuple[tuple[str, int], ...], list[_Tile]]:
    """Group the full-size subblocks by scene, and by any further axis such as view or phase."""
    groups = defaultdict(list)
    # Of two tiles that overlap, the later in the mosaic lies on top.
    for entry in sorted(file.subblock_directory, key=lambda entry: entry.mosaic_index or 0):
        if entry.shape == entry.stored_shape:  # The others are levels of a pyramid.
            letters = (entry.axes if _IS_FROM_2019 else entry.dims)[:-1]
            extents = zip(letters, entry.start, entry.shape, strict=False)
            spans = {axis: range(start, start + length) for axis, start, length in extents}
            place = {axis: span.start for axis, span in spans.items() if axis not in "TZCYX"}
            place["S"] = place.get("S", 0) if _IS_FROM_2019 else max(entry.scene_index, 0)
            groups[tuple(sorted(place.items()))].append(_Tile(entry, spans))
    return groups


class CziImage(SeriesImage):
    """One scene of an open CZI file. What no tile covers is 0."""

    def __init__(self, file: Any, xml: Any, tiles: list[_Tile]) -> None:
        self._file, self._xml, self._tiles = file, xml, tiles
        self._indices = {a: sorted({at for t in tiles for at in t.span(a)}) for a in "TZC"}
        self._left, self._top = (min(tile.span(axis).start for tile in tiles) for axis in "XY")
        right, bottom = (max(tile.span(axis).stop for tile in tiles) for axis in "XY")
        if len(samples := {tile.entry.shape[-1] for tile in tiles}) > 1:
            raise UnusableError("it mixes colour and grey channels. Export them as separate files")
        self._samples = min(samples.pop(), 3)  # A fourth is padding.
        self._stored = np.result_type(*{np.dtype(tile.entry.dtype).base for tile in tiles})
        lengths = {axis: len(indices) for axis, indices in self._indices.items()}
        size = right - self._left, bottom - self._top
        super().__init__(size, lengths["C"] * self._samples, self._stored, lengths, is_tiled=True)
        self.is_rgb = self.count == self._samples == 3
        self._decoded = lru_cache(_TILES_KEPT * self.is_slide)(partial(_decoded, file))

    def values(self, plane: int = 0) -> Pixels:
        return self._assembled(self.place_of(plane), (0, 0, *self.size))

    def region(self, level: int, corners: Corners) -> Pixels:
        return self._assembled({}, corners)

    def pixel_size(self, series: int) -> PixelSize | None:
        paths = (f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value" for axis in "XYZ")
        width, height, depth = (float(self._xml.findtext(path) or 0) * 1e6 for path in paths)
        if not width:
            return None
        return stated_size((width, "um"), (height or width, "um"), "the CZI file", (depth, "um"))

    def channel_names(self, series: int) -> Sequence[str]:
        channels = self._xml.findall(f"{_DIMENSIONS}/Channels/Channel")
        return [channels[at].get("Name", "") for at in self._indices["C"] if at < len(channels)]

    def times(self, series: int) -> Sequence[float]:
        if "T" not in self.axes:
            return ()
        has_attachments = self._file.header.attachment_directory_position
        for attachment in self._file.attachments() if has_attachments else ():
            if attachment.attachment_entry.name == "TimeStamps":
                stamps = attachment.data()
                if len(stamps) > self._indices["T"][-1]:
                    return [float(stamps[point]) for point in self._indices["T"]]
        interval = self._xml.findtext(f"{_DIMENSIONS}/T/Positions/Interval/Increment")
        return self.evenly_timed(float(interval or 0))

    def _assembled(self, place: dict[str, int], corners: Corners) -> Pixels:
        """Lay the tiles of one plane that touch a region onto an array of that region."""
        width, height = corners[2] - corners[0], corners[3] - corners[1]
        check_size(height, width, self.count)
        left, top = self._left + corners[0], self._top + corners[1]
        values = np.zeros((height, width, len(self._indices["C"]), self._samples), self._stored)
        wanted = {axis: self._indices[axis][place.get(axis, 0)] for axis in "TZ"}
        for tile in self._tiles:
            rows, columns = tile.span("Y"), tile.span("X")
            y0, y1 = max(rows.start, top), min(rows.stop, top + height)
            x0, x1 = max(columns.start, left), min(columns.stop, left + width)
            if y0 >= y1 or x0 >= x1 or any(at not in tile.span(a) for a, at in wanted.items()):
                continue
            block = self._decoded(tile.entry)
            for channel in tile.span("C"):
                at = wanted | {"C": channel}
                index = [
                    slice(None) if axis in "YX" else at.get(axis, span.start) - span.start
                    for axis, span in tile.spans.items()
                ]
                part = block[tuple(index)][y0 - rows.start :, x0 - columns.start :]
                target = values[y0 - top : y1 - top, x0 - left : x1 - left]
                target[:, :, self._indices["C"].index(channel)] = part[: y1 - y0, : x1 - x0, :3]
        return values.reshape(height, width, self.count)


def _decoded(file: Any, entry: Any) -> Pixels:
    """Decode a subblock to an array of the entry's shape, with any colours in RGB order."""
    if not _IS_FROM_2019:
        return entry.read_segment_data(file).data()
    if entry.compression not in (_ZSTD, _ZSTD_WITH_HEADER):
        return entry.data_segment().data()
    import imagecodecs  # That version is older than ZEN's usual compression.

    code = entry.data_segment().data(raw=True)
    header = code[: code[0]] if entry.compression == _ZSTD_WITH_HEADER else b""
    content = np.frombuffer(imagecodecs.zstd_decode(code[len(header) :]), np.uint8)
    dtype = np.dtype(entry.dtype).base
    if len(header) > 2 and header[2] & 1 and dtype.itemsize == 2:
        content = content.reshape(2, -1).T.ravel()  # All the low bytes came before the high ones.
    return content.view(dtype).reshape(entry.shape)[..., 2::-1]
