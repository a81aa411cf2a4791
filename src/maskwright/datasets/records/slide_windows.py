"""Cutting annotated slides into windows, which are then trained on and scored like images.

A slide is rarely annotated throughout, so only the surroundings of its annotations are used.
"""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import MAX_PIXELS, ImageReader, ImageWindow, may_be_stack, tiff
from maskwright.core.images.origin import Corners
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.keypoints import UNLABELLED
from maskwright.core.labels.masks import Bitmap, Mask, Polygons
from maskwright.datasets.records.dataset import DatasetColumns, column, merged
from maskwright.datasets.records.mask_store import MaskStore, PackedBitmap, StoredMask, offsets_of

logger = logging.getLogger(__name__)
AnyDataset = TypeVar("AnyDataset", bound=DatasetColumns)
_SMALLEST_CELL, _LARGEST_OBJECT = 1024, 8192
_SMALLEST_WINDOW = 256
_LEAST_VISIBLE = 0.8
"""The share of an object that a window must show, or it is ignored in that window."""


def in_windows(dataset: AnyDataset, prefer_whole: bool = False) -> AnyDataset:
    """Replace each slide of a dataset by windows around its objects.

    Args:
        prefer_whole: cut only the slides that are past the limit for one image.
    """
    large = np.flatnonzero(
        dataset.sizes.prod(1) > (MAX_PIXELS if prefer_whole else tiff.SLIDE_PIXELS)
    ).tolist()
    slides = [at for at in large if dataset._label_maps[at] is None and _is_slide(dataset, at)]
    if not slides:
        return dataset
    others = dataset.select(np.setdiff1d(range(len(dataset)), slides))
    windows = [_cut(dataset.select([at])) for at in slides]
    logger.info(
        "Slides (%d) are used as %d windows around their annotations; the rest is left out.",
        len(slides),
        sum(map(len, windows)),
    )
    return type(dataset)(**vars(merged([others, *windows])))


def window_name(image: str, window: Corners | None) -> str:
    """Name a window of an image for messages. None stands for the whole image."""
    if window is None:
        return image
    x0, y0, x1, y1 = window
    return f"{image} (x {x0} to {x1}, y {y0} to {y1})"


def has_windows(dataset: DatasetColumns) -> bool:
    return any(origin.window for origin in dataset.stated_origins)


def _is_slide(dataset: DatasetColumns, index: int) -> bool:
    if dataset._images[index] is not None or not may_be_stack(dataset.names[index]):
        return False
    with ImageReader(dataset.names[index], dataset.channels) as reader:
        return reader.is_slide


def _cut(slide: DatasetColumns) -> DatasetColumns:
    name, boxes = slide.names[0], slide.boxes
    windows = list(_windows(boxes[slide.kinds == Kind.NORMAL], slide.sizes[0], name))
    corners = np.array(windows, np.int64).reshape(-1, 4)
    inside = [np.flatnonzero(_areas(_clipped(boxes, window)) > 0) for window in corners]
    rows = np.concatenate([np.zeros(0, np.int64), *inside])
    own = np.repeat(corners, [len(some) for some in inside], axis=0)
    shown = _clipped(boxes[rows], own)
    is_cut = _areas(shown) < _LEAST_VISIBLE * _areas(boxes[rows])
    is_learnt = slide.kinds[rows] == Kind.NORMAL
    mask_rows = zip(slide._mask_rows[rows].tolist(), own.tolist(), strict=True)
    masks = [_mask_in(slide._masks[row], window) for row, window in mask_rows]
    keypoints = slide.keypoints[rows]
    places = keypoints[..., :2]
    is_shown = ((places >= own[:, None, :2]) & (places <= own[:, None, 2:])).all(2)
    places -= own[:, None, :2]
    keypoints[~is_shown | (keypoints[..., 2] == UNLABELLED)] = 0
    # Every window is a copy of the slide's row, with objects of its own.
    bare = replace(slide, offsets=np.zeros(2, np.int64)).select([0] * len(windows))
    return replace(
        bare,
        names=column(window_name(name, window) for window in windows),
        sizes=corners[:, 2:] - corners[:, :2],
        # The upper 32 bits stay those of the slide, by which a model knows its other windows.
        fingerprints=bare.fingerprints
        ^ np.array([zlib.crc32(repr(w).encode()) for w in windows], np.uint64),
        _images=column(ImageWindow(Path(name), slide.channels, window) for window in windows),
        perceptual_hashes=np.zeros_like(bare.perceptual_hashes),
        stated_origins=column(slide.origin(0).cropped(window) for window in windows),
        offsets=offsets_of(np.array([len(some) for some in inside], np.int64)),
        boxes=(shown - np.tile(own[:, :2], 2)).astype(np.float32),
        labels=slide.labels[rows],
        kinds=np.where(is_cut & is_learnt, Kind.DIFFICULT, slide.kinds[rows]).astype(np.uint8),
        keypoints=keypoints,
        _areas=slide._areas[rows],
        _truncated=slide._truncated[rows],
        _mask_rows=np.arange(len(rows)),
        _masks=MaskStore.of(masks),
    )


def _windows(boxes: NDArray[np.float32], size: NDArray[np.int64], name: str) -> Iterator[Corners]:
    """Yield a window for each grid cell, around the objects centred in it and with a margin."""
    if not len(boxes):
        return
    sides = (boxes[:, 2:] - boxes[:, :2]).max(1)
    if sides.max() > _LARGEST_OBJECT:
        raise MaskwrightError(
            f"{name} has an object of {sides.max():,.0f} pixels, past the limit of "
            f"{_LARGEST_OBJECT:,} on a slide. If it only outlines where you annotated, drop its "
            "class with --class-map NAME=; else export the slide at a lower resolution."
        )
    usual = float(np.median(sides))
    cell = min(max(6 * usual, _SMALLEST_CELL), _LARGEST_OBJECT)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    cells = np.unique(centres // cell, axis=0, return_inverse=True)[1].ravel()
    for number in range(cells.max() + 1):
        low, high = boxes[cells == number, :2].min(0), boxes[cells == number, 2:].max(0)
        margin = np.maximum(min(usual / 2, _SMALLEST_CELL), (_SMALLEST_WINDOW - (high - low)) / 2)
        x0, y0, x1, y1 = np.clip([low - margin, high + margin], 0, size).round().astype(int).flat
        yield int(x0), int(y0), int(x1), int(y1)


def _clipped(boxes: NDArray[np.float32], windows: NDArray[np.int64]) -> NDArray[np.float64]:
    return boxes.clip(np.tile(windows[..., :2], 2), np.tile(windows[..., 2:], 2))


def _areas(boxes: NDArray[np.floating]) -> NDArray[np.floating]:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def _mask_in(mask: Mask | None, window: Corners) -> StoredMask | None:
    if mask is None:
        return None
    if isinstance(mask, Polygons):
        rings = [ring - window[:2] for ring in mask.rings]
        size = np.subtract(window[2:], window[:2])
        if all(((ring >= 0) & (ring <= size)).all() for ring in rings):
            return Polygons(tuple(rings))
        # Drawn on the window alone: an ignored region may be far too large to fill.
        canvas = Image.new("1", tuple(size.tolist()))
        for ring in rings:
            ImageDraw.Draw(canvas).polygon((ring - 0.5).ravel().tolist(), fill=1)
        return PackedBitmap.of(Bitmap(np.asarray(canvas)).trimmed())
    part = mask.bitmap().within(*window)
    return PackedBitmap.of(Bitmap(part.pixels, part.x - window[0], part.y - window[1]))
