"""Decoding mask images, and splitting them into histograms or instance masks.

A pixel's value is its palette index, its grey level or, if it is coloured, COLOURED + 0xRRGGBB.
"""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core import images
from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.files.cache import FileCache
from maskwright.datasets.files.images.npy import read_labels
from maskwright.datasets.files.paths import suffix_of
from maskwright.datasets.files.sniffing import evenly_sampled
from maskwright.datasets.formats.masks.smoothing import Colour, Smear, smear_of, snapped_to_palette
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.mask_store import PackedBitmap

COLOURED = 1 << 32
MAX_VALUES = 200_000
_SAMPLED_FILES = 16
_SMALL_TYPES = (np.dtype(np.uint8), np.dtype(np.uint16))
"""Their values can index a table."""
Reading = Literal["indices", "colours", "threshold", "nonzero"] | tuple[Colour, ...]
"""Palette images by index or by colour; any image as 0 and 255, cut at half or above 0; or with
smeared images restored to these colours or, if there are none, to their own."""
Cutting = Literal["ids", "components", "whole"]


class Segment(NamedTuple):
    """One object of a mask image: its pixel value and its mask."""

    value: int
    mask: PackedBitmap


@dataclass(frozen=True)
class MaskFile:
    """A mask image's path and (width, height), or the `error` that kept it from being read."""

    path: str
    size: tuple[int, int] = (0, 0)
    error: str = ""


@dataclass(frozen=True)
class InstanceMasks(MaskFile):
    """A mask image split into its objects."""

    pieces: list[Segment] = field(default_factory=list)

    @property
    def is_painted(self) -> bool:
        """Whether its first object has any pixel."""
        return bool(self.pieces) and self.pieces[0].mask.box[2] > self.pieces[0].mask.box[0]


@dataclass(frozen=True)
class Histogram(MaskFile):
    """A mask image's area for each value and, for palette indices, the colour of each."""

    areas: dict[int, int] = field(default_factory=dict)
    palette: dict[int, int] = field(default_factory=dict)
    smear: Smear = field(default_factory=Smear)
    is_8_bit: bool = True
    layers: tuple[str, ...] = ()
    """The class of each value from 1 up, if the file has a channel for each class."""


class _Decoded(NamedTuple):
    """A decoded mask: its values, their colours if it has a palette, and its channels' classes."""

    values: NDArray[Any]
    palette: NDArray[np.int64] | None = None
    layers: tuple[str, ...] = ()


def read_values(path: str, reading: Reading) -> NDArray[Any]:
    """Decode a mask image to height x width values."""
    return _read(path, reading).values


def _read(path: str, reading: Reading) -> _Decoded:
    """Decode a mask file of any type, and apply the `reading` to its values."""
    with images.naming(path), images.open_file(path) as stream:
        if suffix_of(path) == ".npy":
            values, palette, layers = _Decoded(read_labels(path))
        elif images.is_tiff(stream):
            values, palette, layers = _read_tiff(stream)
        else:
            with images.open_pillow(stream) as image:
                values, palette, layers = _Decoded(*_read_pillow(image))
        if values.dtype.kind == "f":
            if (values != values.round()).any():
                raise ValueError("its values are fractions, not labels")
            values = values.astype(np.int64)
    if reading == "nonzero":
        return _Decoded((values != 0) * np.uint8(255))
    if palette is not None and reading != "indices":
        values, palette = palette[values], None
    if reading == "threshold":
        values = (np.where(values >= COLOURED, values >> 8 & 255, values) > 127) * np.uint8(255)
    if isinstance(reading, tuple) and (is_jpeg(path) or _smear(values).found):
        with images.naming(path):
            values = colour_values(snapped_to_palette(rgb_of(values), reading))
    return _Decoded(values, palette, layers)


def is_jpeg(path: str) -> bool:
    return suffix_of(path) in (".jpg", ".jpeg", ".jfif")


def _is_8_bit(values: NDArray[Any]) -> bool:
    """Whether a mask's values are 8-bit greys or colours."""
    return values.dtype == np.uint8 or int(values.max()) >> 24 == COLOURED >> 24


def _smear(values: NDArray[Any]) -> Smear:
    return smear_of(values) if _is_8_bit(values) else Smear()


def rgb_of(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Unpack values to (..., 3) colours. It is the inverse of `colour_values`."""
    wide = values.astype(np.int64)
    channels = [np.where(wide >= COLOURED, wide >> shift, wide) for shift in (16, 8, 0)]
    return np.stack([channel.astype(np.uint8) for channel in channels], -1)


def _read_pillow(image: Image.Image) -> tuple[NDArray[Any], NDArray[np.int64] | None]:
    """Decode an image to one value a pixel, with the colours of its palette if it has one."""
    if image.mode == "P":
        values, table = np.asarray(image), np.zeros((256, 3), np.uint8)
        colours = image.getpalette() or []
        table.ravel()[: len(colours)] = colours
        return values, colour_values(table)
    if image.mode in ("RGBA", "LA"):
        pixels = np.asarray(image.convert("RGBA"))
        values, alpha = colour_values(pixels[..., :3]), pixels[..., 3]
        if (alpha == alpha.flat[0]).all():
            return values, None
        # Drawing programs save a mask as paint on a clear sheet, and the paint may be black.
        return (np.where(alpha > 0, values, 0) if values[alpha > 0].any() else alpha), None
    if image.mode in ("1", "RGB", "CMYK"):
        pixels = np.asarray(image.convert("L" if image.mode == "1" else "RGB"))
        return (colour_values(pixels) if pixels.ndim == 3 else pixels), None
    return np.asarray(image), None


def _read_tiff(stream: Any) -> _Decoded:
    """Decode a TIFF of values, of colours, or with a channel for each class."""
    images.read_header(stream)  # It applies the limits, and refuses stacks.
    with images.open_image(stream, one_picture=True) as image:
        values, names = image.values(), image.channel_names(0)
        if values.shape[2] == 1:
            values = values[..., 0] * np.uint8(255) if values.dtype == bool else values[..., 0]
            return _Decoded(values, None if image.palette is None else colour_values(image.palette))
        pixels = image.shown(values)
    may_be_colours = pixels.shape[2] == 3 and pixels.dtype == np.uint8
    is_colour = may_be_colours and (image.is_rgb or not (names or np.ptp(pixels, axis=2).any()))
    if not is_colour and ((pixels == 0) | (pixels == pixels.max())).all():
        return _from_layers(pixels > 0, names)
    if not may_be_colours:
        raise ValueError(
            "it has several channels that are not each black and white, but a mask has one value "
            "a pixel or a channel for each class"
        )
    return _Decoded(colour_values(pixels))


def _from_layers(layers: NDArray[np.bool_], names: Sequence[str]) -> _Decoded:
    """Make a label map of (height, width, classes) flags. Of two classes, the smaller lies on top.

    The channels count from 1, but for one that is called background.
    """
    count = layers.shape[2]
    names = names if len(names) == count and all(names) else [str(at + 1) for at in range(count)]
    kept = [at for at in range(count) if names[at].strip("_ ").lower() != "background"]
    values = np.zeros(layers.shape[:2], np.min_scalar_type(len(kept)))
    for number, at in sorted(enumerate(kept, 1), key=lambda each: -layers[..., each[1]].sum()):
        values[layers[..., at]] = number
    return _Decoded(values, layers=tuple(names[at] for at in kept))


def colour_values(rgb: NDArray[np.uint8]) -> NDArray[Any]:
    """Pack (..., 3) colours into one value each. A grey keeps its level."""
    red, green, blue = np.moveaxis(rgb, -1, 0)
    if (is_grey := (red == green) & (green == blue)).all():
        return red
    packed = red.astype(np.int64) << 16 | green.astype(np.int64) << 8 | blue
    return np.where(is_grey, red, packed + COLOURED)


def value_name(value: int) -> str:
    """Format a value as its number or, for a colour, as `#rrggbb`."""
    return f"#{value - COLOURED:06x}" if value >= COLOURED else str(value)


def _areas(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Count the pixels of each value. Counting runs is far quicker than sorting pixels."""
    flat = values.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    lengths = np.diff(starts, append=flat.size)
    if values.dtype in _SMALL_TYPES:
        areas = np.bincount(flat[starts], lengths).astype(np.int64)
        return np.flatnonzero(areas), areas[areas > 0]
    found, which = np.unique(flat[starts], return_inverse=True)
    if len(found) > MAX_VALUES:
        raise ValueError(f"it has over {MAX_VALUES:,} different values, like a photograph")
    return found, np.bincount(which, lengths).astype(np.int64)


def _histogram(mask: _Decoded) -> dict[str, Any]:
    """Compute the fields of a mask's `Histogram`, in a form that the cache can store."""
    values, palette, layers = mask
    found, areas = _areas(values)
    colours = [] if palette is None else palette[found].tolist()
    smear = _smear(values) if len(found) > 4 and palette is None else Smear()
    facts = {"smear": smear, "is_8_bit": bool(_is_8_bit(values)), "layers": layers}
    return {"values": found.tolist(), "areas": areas.tolist(), "colours": colours} | facts


def _cut(cutting: Cutting, mask: _Decoded) -> dict[str, Any]:
    """Split a mask into its objects, in a form that the cache can store."""
    values = mask.values
    bitmaps = [(1, _whole(values))] if cutting == "whole" else by_value(values)
    if cutting == "components":
        bitmaps = [(value, part) for value, bitmap in bitmaps for part in components(bitmap)]
    packed = ((value, PackedBitmap.of(bitmap)) for value, bitmap in bitmaps)
    return {"pieces": [[v, mask.box, base64.b64encode(mask.data).decode()] for v, mask in packed]}


def _whole(values: NDArray[Any]) -> Bitmap:
    """Take a mask as one object: its pixels above half brightness, inverted if black on white."""
    if (top := values.max()) >= COLOURED:
        values = np.maximum.reduce([values >> shift & 255 for shift in (0, 8, 16)])
        top = values.max()
    if top < 64 and len(_areas(values)[0]) > 2:
        raise ValueError("it holds several ids or classes, and not one object")
    pixels = values > (int(top) + int(values.min())) // 2 if values.min() < top else values > 0
    # Black on white: no single object covers the whole rim of its picture and has a hole.
    if pixels[[0, -1]].all() and pixels[:, [0, -1]].all() and not pixels.all():
        pixels = ~pixels
    return Bitmap(pixels).trimmed()


def by_value(values: NDArray[Any]) -> list[tuple[int, Bitmap]]:
    """Split a label image into the mask of each value but 0."""
    if values.dtype in _SMALL_TYPES:
        return list(_numbered_bitmaps(values, 0, 0).items())
    found, _ = _areas(values)
    bitmaps = _numbered_bitmaps(np.searchsorted(found, values) + 1, 0, 0).values()
    return [(value, bitmap) for value, bitmap in zip(found.tolist(), bitmaps, strict=True) if value]


def components(bitmap: Bitmap) -> list[Bitmap]:
    """Split a mask into the parts that touch neither by a side nor by a corner."""
    from scipy import ndimage

    numbers, _ = ndimage.label(bitmap.pixels, np.ones((3, 3)))
    return list(_numbered_bitmaps(numbers, bitmap.x, bitmap.y).values())


def _numbered_bitmaps(numbers: NDArray[Any], left: int, top: int) -> dict[int, Bitmap]:
    """Cut out the mask of each number above 0, for an array whose corner is at left, top."""
    from scipy import ndimage

    return {
        number: Bitmap(numbers[box] == number, left + box[1].start, top + box[0].start)
        for number, box in enumerate(ndimage.find_objects(numbers), 1)
        if box
    }


def _examined(
    paths: Sequence[str], root: str, question: str, reading: Reading, work: Callable[..., Any]
) -> list[tuple[tuple[str, tuple[int, int], str], dict[str, Any]]]:
    """Decode each file and apply `work`, with a cache. Returns MaskFile fields and results."""

    def examine(path: str) -> dict[str, Any]:
        try:
            with images.naming(path):
                mask = _read(path, reading)
                return work(mask) | {"size": mask.values.shape[::-1]}
        except images.ImageError as error:
            if not error.damaged:
                raise MaskwrightError(str(error)) from None
            return {"error": error.cause}

    results = FileCache(root, f"{question} {reading}").map(examine, paths, "Reading masks")
    return [
        ((path, tuple(result.get("size", (0, 0))), result.get("error", "")), result)
        for path, result in zip(paths, results, strict=True)
    ]


def histograms(paths: Sequence[str], root: str, reading: Reading = "indices") -> list[Histogram]:
    """Measure the area of each value in each of these mask files."""
    return [
        Histogram(
            *file,
            areas=dict(zip(found.get("values", ()), found.get("areas", ()), strict=True)),
            palette=dict(zip(found.get("values", ()), found.get("colours", ()), strict=False)),
            smear=Smear(*found.get("smear", ())),
            is_8_bit=found.get("is_8_bit", True),
            layers=tuple(found.get("layers", ())),
        )
        for file, found in _examined(paths, root, "census", reading, _histogram)
    ]


def are_binary(paths: Sequence[str], root: str) -> bool:
    """Whether a sample of these masks is black and white, if smeared, and holds no class ids."""
    sample = histograms(evenly_sampled(paths, _SAMPLED_FILES), root)
    grey = sum(file.smear.grey_px for file in sample)
    white = sum(file.smear.white_px for file in sample)
    clean = [file for file in sample if not file.smear.found]
    ids = {value for file in clean if not file.palette for value in file.areas if 0 < value < 64}
    are_pairs = all(len(file.areas) <= 2 and not file.layers for file in clean)
    return are_pairs and len(ids) < 2 and grey <= white / 5


def cut(
    paths: Sequence[str], root: str, cutting: Cutting, reading: Reading = "indices"
) -> list[InstanceMasks]:
    """Split each file into objects: one for each value but 0, each part of one, or one in all."""
    return [
        InstanceMasks(
            *file,
            pieces=[
                Segment(value, PackedBitmap(tuple(box), base64.b64decode(data)))
                for value, box, data in found.get("pieces", ())
            ],
        )
        for file, found in _examined(paths, root, cutting, reading, partial(_cut, cutting))
    ]


def accept(draft: Draft, image: int, mask: MaskFile) -> bool:
    """Require an image to have its mask's size. If the mask is damaged, drop it and give False."""
    entry = draft.entries[image]
    draft.accounted.add(mask.path)
    if mask.error:
        entry.lost = True
        draft.report(Problem.DAMAGED_LABEL_FILE, mask.path, mask.error)
    else:
        entry.declared, entry.painted = mask.size, True
    return not mask.error
