"""Prompting SAM with many boxes, in an image of any size, for a mask in each."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from torch import Tensor

from maskwright.core.grouping import group_by
from maskwright.core.images.arrays import Pixels
from maskwright.core.labels.masks import Bitmap
from maskwright.core.preprocessing import for_display
from maskwright.models.layers.bfloat16 import lowered
from maskwright.models.prompted.crops import plan_crops
from maskwright.models.prompted.decoder import Cells
from maskwright.models.prompted.embedding import Embedding, PixelWindow, paint
from maskwright.models.prompted.prompts import BOTTOM_RIGHT, TOP_LEFT
from maskwright.models.prompted.sam import Sam

_CELLS_AT_ONCE = 4096
"""The most cells, over all prompts, in one pass of the decoder, so that they stay in cache."""
_MARGIN, _MIN_MARGIN = 0.25, 2
"""The margin of cells that is decoded around a box: as a share of its size, and at least."""
_FAR_CELLS = 8
"""The side, in cells, of the sparse grid that stands for the rest of the image."""
_SPECK = 0.01
"""A piece or hole of less than this share of a mask is noise."""


class Candidates(NamedTuple):
    """SAM's candidate masks for a batch of boxes, each over its own window of the image."""

    members: list[int]
    logits: Tensor
    """(N, CANDIDATES, h, w)."""
    iou: Tensor
    """(N, CANDIDATES)."""
    regions: Tensor
    """(N, 4) x0, y0, x1, y1 in the image's pixels."""


@torch.no_grad()
def masks_from_boxes(
    sam: Sam,
    pixels: Pixels,
    boxes: ArrayLike,
    *,
    passes: int = 4,
    side: int = 1024,
    lesser_side: int | None = None,
    slack: float = 0,
) -> tuple[list[Bitmap], NDArray[np.float32]]:
    """Segment the object in each box with SAM; return the masks and their estimated IoUs.

    Where SAM sees nothing, the mask is the whole box and the estimate is 0.

    Args:
        pixels: (H, W, channels) of any type.
        boxes: (N, 4) x0, y0, x1, y1.
        passes: the most crops to encode. Fewer are, if the objects are large enough.
        side: the size that each crop is encoded at.
        lesser_side: a smaller size, for crops whose objects are large enough for it.
        slack: how far a mask may reach beyond each edge of its box, as a share of the box's size,
            up to a quarter. Give some to boxes that were predicted.
    """
    height, width = pixels.shape[:2]
    corners = np.asarray(boxes, np.float32).reshape(-1, 4).clip(0, [width, height] * 2)
    masks: dict[int, Bitmap] = {}
    estimates = np.zeros(len(corners), np.float32)
    for window, members, shown in plan_crops(corners, (width, height), side, passes, lesser_side):
        own = torch.tensor(corners[members], dtype=torch.float32, device=sam.device)
        for candidates in decode_boxes(sam, encode_crop(sam, pixels, window, shown), own):
            chosen = _best_fitting(candidates, own[candidates.members]).tolist()
            for row, at in enumerate(members[candidates.members].tolist()):
                region = tuple(candidates.regions[row].tolist())
                extent = _extent(corners[at], slack, window)
                masks[at] = _without_specks(
                    paint(candidates.logits[row, chosen[row]], region, extent)
                )
                if masks[at].pixels.size:
                    estimates[at] = candidates.iou[row, chosen[row]]
                else:
                    x0, y0, x1, y1 = _extent(corners[at], 0, window)
                    masks[at] = Bitmap(np.ones((y1 - y0, x1 - x0), bool), x0, y0)
    return [masks[at] for at in range(len(corners))], estimates


def encode_crop(sam: Sam, pixels: Pixels, window: PixelWindow, side: int) -> Embedding:
    """Run SAM's image encoder on a window of an image of any depth and channels.

    Deep pixels are stretched to 8 bits, and channels past the third are laid over the first.
    """
    x0, y0, x1, y1 = window
    crop = np.atleast_3d(pixels[y0:y1, x0:x1])
    threes = (for_display(crop[..., first : first + 3]) for first in range(0, crop.shape[2], 3))
    return replace(sam.encode(reduce(np.maximum, threes), side), window=window)


def decode_boxes(sam: Sam, embedding: Embedding, boxes: Tensor) -> Iterator[Candidates]:
    """Run SAM's mask decoder on (N, 4) boxes, and yield candidates in batches of like size.

    A box reads the cells around it, and of the others only a sparse grid, weighted by how many each
    stands for. Masks are as good as from all cells, and small objects many times cheaper.
    """
    cells, side = sam.cells_of(embedding), len(embedding.cells)
    corners = embedding.unit(boxes.view(-1, 2, 2))
    labels = torch.tensor([[TOP_LEFT, BOTTOM_RIGHT]], device=sam.device)
    sizes = (corners[:, 1] - corners[:, 0]) * side
    needed = sizes + 2 * (sizes * _MARGIN).clamp(min=_MIN_MARGIN) + 1
    shapes = ((needed / 2).ceil() * 2).clamp(max=side)
    firsts = (corners.mean(1) * side - shapes / 2).round().clamp(min=0).minimum(side - shapes)
    low, high = boxes.new_tensor(embedding.window).view(2, 2)
    regions = (low + torch.stack([firsts, firsts + shapes], 1) * (high - low) / side).flatten(1)
    sides = [(rows, columns) for columns, rows in shapes.int().tolist()]
    for shape, alike in group_by(range(len(sides)), sides.__getitem__).items():
        count = max(_CELLS_AT_ONCE // (math.prod(shape) + _FAR_CELLS**2), 1)
        for members in (alike[start : start + count] for start in range(0, len(alike), count)):
            seen = _cells_around(cells, firsts[members].long(), shape)
            tokens = sam.prompts.tokens(corners[members], labels)
            with lowered(sam.device):
                logits, iou = sam.decoder(seen, tokens, sam.prompts.dense(None))
            yield Candidates(members, logits, iou, regions[members])


def _cells_around(cells: Cells, firsts: Tensor, shape: tuple[int, int]) -> Cells:
    """Gather the cells that each box attends to: a rectangle, and a sparse grid of the rest.

    The rectangles have `shape`, and their top left cells are at the (N, 2) x and y of `firsts`.
    """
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


def _best_fitting(candidates: Candidates, boxes: Tensor) -> Tensor:
    """Choose each box's candidate mask, by SAM's estimated IoU plus its fit to the box."""
    inside, regions = candidates.logits > 0, candidates.regions[:, None]
    shared = own = torch.ones_like(candidates.iou)
    for axis, filled in enumerate((inside.any(2), inside.any(3))):
        start, cell = (
            regions[..., axis],
            (regions[..., axis + 2] - regions[..., axis]) / filled.shape[2],
        )
        low = start + cell * filled.byte().argmax(2)
        high = regions[..., axis + 2] - cell * filled.flip(2).byte().argmax(2)
        overlap = high.minimum(boxes[:, axis + 2, None]) - low.maximum(boxes[:, axis, None])
        shared, own = shared * overlap.clamp(min=0), own * (high - low)
    fit = shared / (own + (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdim=True) - shared)
    return ((candidates.iou + fit) * inside.any((2, 3))).argmax(1)


def _extent(box: NDArray[np.floating], slack: float, window: PixelWindow) -> PixelWindow:
    """Return the pixel window that a box's mask may fill: the box plus slack, inside `window`."""
    reach = slack * (box[2:] - box[:2])
    low = np.rint(box[:2] - reach).clip(window[:2], np.subtract(window[2:], 1))
    high = np.rint(box[2:] + reach).clip(low + 1, window[2:])
    return int(low[0]), int(low[1]), int(high[0]), int(high[1])


def _without_specks(mask: Bitmap) -> Bitmap:
    """Remove a mask's tiny islands, and fill its tiny holes."""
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
