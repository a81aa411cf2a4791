"""A mask for each of many boxes, in an image of any size."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from torch import Tensor

from maskwright.core.masks import Bitmap
from maskwright.core.preprocessing import Pixels, for_display
from maskwright.models.layers.bfloat16 import lowered
from maskwright.models.prompted.crops import plan_crops
from maskwright.models.prompted.decoder import Cells
from maskwright.models.prompted.embedding import Embedding, PixelWindow, paint
from maskwright.models.prompted.prompts import BOTTOM_RIGHT, TOP_LEFT
from maskwright.models.prompted.sam import CELLS_AT_ONCE, Sam

_MARGIN, _LEAST_MARGIN = 0.25, 2
"""The cells around a box that the decoder reads in full: a share of its size, and at least."""
_FAR_CELLS = 8
"""Along each side of the sparse grid that stands for the rest of the image."""
_SPECK = 0.01
"""A piece or hole of less than this share of a mask is noise."""


class Readings(NamedTuple):
    """The decoder's answers for some boxes, each over a frame of its own."""

    members: list[int]
    logits: Tensor
    """(N, READINGS, h, w)."""
    iou: Tensor
    """(N, READINGS)."""
    frames: Tensor
    """(N, 4) x0, y0, x1, y1 in the image's pixels."""


@torch.no_grad()
def masks_from_boxes(
    sam: Sam,
    pixels: Pixels,
    boxes: ArrayLike,
    *,
    passes: int = 4,
    side: int = 1024,
    slack: float = 0,
) -> tuple[list[Bitmap], NDArray[np.float32]]:
    """The object in each box, and SAM's estimate of each mask's IoU.

    Where SAM sees nothing, the mask is the whole box and the estimate is 0.

    Args:
        pixels: (H, W, channels) of any type.
        boxes: (N, 4) x0, y0, x1, y1.
        passes: the most crops to encode. Fewer are, if the objects are large enough.
        side: the size that each crop is encoded at.
        slack: how far a mask may reach beyond each edge of its box, as a share of the box's size,
            up to a quarter. Give some to boxes that were predicted.
    """
    height, width = pixels.shape[:2]
    corners = np.asarray(boxes, np.float32).reshape(-1, 4).clip(0, [width, height] * 2)
    masks: dict[int, Bitmap] = {}
    estimates = np.zeros(len(corners), np.float32)
    for window, members in plan_crops(corners, (width, height), side, passes):
        own = torch.tensor(corners[members], dtype=torch.float32, device=sam.device)
        for readings in read_boxes(sam, encode_crop(sam, pixels, window, side), own):
            chosen = _best_fitting(readings, own[readings.members]).tolist()
            for row, at in enumerate(members[readings.members].tolist()):
                frame = tuple(readings.frames[row].tolist())
                extent = _extent(corners[at], slack, window)
                masks[at] = _without_specks(paint(readings.logits[row, chosen[row]], frame, extent))
                if masks[at].pixels.size:
                    estimates[at] = readings.iou[row, chosen[row]]
                else:
                    x0, y0, x1, y1 = _extent(corners[at], 0, window)
                    masks[at] = Bitmap(np.ones((y1 - y0, x1 - x0), bool), x0, y0)
    return [masks[at] for at in range(len(corners))], estimates


def encode_crop(sam: Sam, pixels: Pixels, window: PixelWindow, side: int) -> Embedding:
    """Deep pixels are stretched to 8 bits, and channels past the third are laid over the first."""
    x0, y0, x1, y1 = window
    crop = np.atleast_3d(pixels[y0:y1, x0:x1])
    threes = (for_display(crop[..., first : first + 3]) for first in range(0, crop.shape[2], 3))
    return replace(sam.encode(reduce(np.maximum, threes), side), window=window)


def read_boxes(sam: Sam, embedding: Embedding, boxes: Tensor) -> Iterator[Readings]:
    """Decode (N, 4) boxes, in batches of a like size.

    A box reads the cells around it, and of the others only a sparse grid, weighted by how many each
    stands for. Masks are as good as from all cells, and small objects many times cheaper.
    """
    cells, side = sam.cells_of(embedding), len(embedding.cells)
    corners = embedding.unit(boxes.view(-1, 2, 2))
    labels = torch.tensor([[TOP_LEFT, BOTTOM_RIGHT]], device=sam.device)
    sizes = (corners[:, 1] - corners[:, 0]) * side
    needed = sizes + 2 * (sizes * _MARGIN).clamp(min=_LEAST_MARGIN) + 1
    shapes = ((needed / 2).ceil() * 2).clamp(max=side)
    firsts = (corners.mean(1) * side - shapes / 2).round().clamp(min=0).minimum(side - shapes)
    low, high = boxes.new_tensor(embedding.window).view(2, 2)
    frames = (low + torch.stack([firsts, firsts + shapes], 1) * (high - low) / side).flatten(1)
    by_shape = defaultdict(list)
    for at, (columns, rows) in enumerate(shapes.int().tolist()):
        by_shape[rows, columns].append(at)
    for shape, alike in by_shape.items():
        count = max(CELLS_AT_ONCE // (math.prod(shape) + _FAR_CELLS**2), 1)
        for members in (alike[start : start + count] for start in range(0, len(alike), count)):
            seen = _around(cells, firsts[members].long(), shape)
            tokens = sam.prompts.tokens(corners[members], labels)
            with lowered(sam.device):
                logits, iou = sam.decoder(seen, tokens, sam.prompts.dense(None))
            yield Readings(members, logits, iou, frames[members])


def _around(cells: Cells, firsts: Tensor, shape: tuple[int, int]) -> Cells:
    """The rectangles whose first cells are at these (N, 2) x and y, each with the sparse grid."""
    side = cells.shape[0]
    numbers = torch.arange(side * side, device=firsts.device).view(side, side)
    step = max(side // _FAR_CELLS, 1)
    near = numbers[: shape[0], : shape[1]].flatten() + firsts[:, :1] + firsts[:, 1:] * side
    far = numbers[step // 2 :: step, step // 2 :: step].flatten().expand(len(firsts), -1)
    places = torch.stack([far % side, far // side], 2) - firsts[:, None]
    is_near = ((places >= 0) & (places < firsts.new_tensor(shape[::-1]))).all(2)
    counts = torch.cat([torch.ones_like(near), ~is_near * step**2], 1)
    read = torch.cat([near, far], 1)
    return Cells(
        cells.features[0, read], cells.positions[0, read], shape, counts.log()[:, None, None]
    )


def _best_fitting(readings: Readings, boxes: Tensor) -> Tensor:
    """For each box, the reading that SAM trusts most and whose own box agrees best with it."""
    inside, frames = readings.logits > 0, readings.frames[:, None]
    shared = own = torch.ones_like(readings.iou)
    for axis, filled in enumerate((inside.any(2), inside.any(3))):
        start, cell = (
            frames[..., axis],
            (frames[..., axis + 2] - frames[..., axis]) / filled.shape[2],
        )
        low = start + cell * filled.byte().argmax(2)
        high = frames[..., axis + 2] - cell * filled.flip(2).byte().argmax(2)
        overlap = high.minimum(boxes[:, axis + 2, None]) - low.maximum(boxes[:, axis, None])
        shared, own = shared * overlap.clamp(min=0), own * (high - low)
    fit = shared / (own + (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdim=True) - shared)
    return ((readings.iou + fit) * inside.any((2, 3))).argmax(1)


def _extent(box: NDArray[np.floating], slack: float, window: PixelWindow) -> PixelWindow:
    """The whole pixels that a box's mask may have: at least one, and all within the window."""
    reach = slack * (box[2:] - box[:2])
    low = np.rint(box[:2] - reach).clip(window[:2], np.subtract(window[2:], 1))
    high = np.rint(box[2:] + reach).clip(low + 1, window[2:])
    return int(low[0]), int(low[1]), int(high[0]), int(high[1])


def _without_specks(mask: Bitmap) -> Bitmap:
    if not mask.pixels.size:
        return mask
    pixels, least = np.pad(mask.pixels, 1), _SPECK * mask.area
    for _ in ("pieces", "holes"):
        parts, _count = ndimage.label(pixels)
        areas = np.bincount(parts.ravel())
        is_kept = areas >= min(least, areas[1:].max())
        is_kept[parts[0, 0]] = True  # the ground around the mask is no hole, however thin
        is_kept[0] = False
        pixels = ~is_kept[parts]
    return Bitmap(pixels[1:-1, 1:-1], mask.x, mask.y).trimmed()
