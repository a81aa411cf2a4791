"""From each tile's detections to the objects of the whole image.

Two neighbouring tiles both see the strip that they share. Detections that agree inside that strip
are one object. If a tile saw all of it, that view is kept; otherwise the pieces are united.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from maskwright.core.instances import Instances
from maskwright.core.masks import Bitmap, Mask
from maskwright.core.preprocessing import Size
from maskwright.inference.tiles import Tile
from maskwright.models import boxes as box_math
from maskwright.models.network import Detections

_SAME_OBJECT_IOU = 0.5
_CUT_WITHIN = 3
"""A box this near a tile's inner edge, in the network's pixels, may go on beyond it."""
_LARGEST_BITMAP = 1 << 16
"""A mask of more pixels is kept as run lengths, so that many large ones stay small."""


@dataclass(frozen=True)
class _Piece:
    box: list[float]
    score: float
    label: int
    shades: NDArray[np.uint8] | None
    clearance: float
    """The distance to the nearest inner edge of its tile, in the network's pixels."""
    owned: bool
    """Its centre is in its tile's core."""


def join_objects(results: Iterable[tuple[Tile, Detections]], size: Size) -> Instances:
    pieces: list[_Piece] = []
    groups: list[list[int]] = []  # for each piece, the list that its whole object shares
    seen: dict[tuple[int, int], tuple[Tile, Detections, int]] = {}
    with_masks = False
    for tile, found in results:
        with_masks = found.masks is not None
        placed = _in_image(tile, found)
        first = len(pieces)
        pieces += _pieces(tile, placed, found.masks, size)
        groups += [[number] for number in range(first, len(pieces))]
        column, row = tile.place
        for place in seen.keys() & {
            (column - 1, row),
            *((column + d, row - 1) for d in (-1, 0, 1)),
        }:
            neighbour, theirs, their_first = seen[place]
            for mine, other in _agreeing(tile, placed, neighbour, theirs):
                _unite(groups, first + mine, their_first + other)
        seen[tile.place] = tile, placed, first

    objects = [[pieces[n] for n in group] for at, group in enumerate(groups) if group[0] == at]
    objects = [_best_views(group) for group in objects if len(group) > 1 or group[0].owned]
    objects.sort(key=lambda views: -max(view.score for view in views))
    corners = [np.array([view.box for view in views]) for views in objects]
    return Instances(
        [[*some[:, :2].min(0), *some[:, 2:].max(0)] for some in corners],
        [views[0].label for views in objects],
        scores=[max(view.score for view in views) for views in objects],
        masks=[_mask(views, size) for views in objects] if with_masks else None,
    )


def _in_image(tile: Tile, found: Detections) -> Detections:
    """On the CPU, in the original image's pixels, and without the masks."""
    x0, y0, x1, y1 = tile.window
    boxes = found.boxes.cpu().double()
    stretch = boxes.new_tensor([(x1 - x0) / tile.size[0], (y1 - y0) / tile.size[1]] * 2)
    boxes = boxes * stretch + boxes.new_tensor([x0, y0] * 2)
    return Detections(boxes, found.scores.cpu(), found.labels.cpu(), None)


def _pieces(tile: Tile, placed: Detections, masks: Tensor | None, size: Size) -> list[_Piece]:
    boxes, window = box_math.clip(placed.boxes, size).numpy(), np.array(tile.window)
    inner = np.array(tile.core) != [0, 0, *size]
    gaps = np.where(inner, abs(boxes - window), np.inf) * tile.size[0] / (window[2] - window[0])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    owned = ((centres >= tile.core[:2]) & (centres < tile.core[2:])).all(1)
    shades = [None] * len(boxes) if masks is None else (masks * 255).round().byte().cpu().numpy()
    columns = boxes.tolist(), placed.scores.tolist(), placed.labels.tolist(), shades
    return [_Piece(*row) for row in zip(*columns, gaps.min(1), owned, strict=True)]


def _agreeing(a: Tile, in_a: Detections, b: Tile, in_b: Detections) -> list[tuple[int, int]]:
    """Pairs of detections, each used once, that are alike within the strip both tiles see."""
    low = in_a.boxes.new_tensor(np.maximum(a.window, b.window)[[0, 1, 0, 1]])
    high = in_a.boxes.new_tensor(np.minimum(a.window, b.window)[[2, 3, 2, 3]])
    boxes_a, boxes_b = in_a.boxes.clamp(low, high), in_b.boxes.clamp(low, high)
    rows_a, rows_b = (box_math.has_area(boxes).nonzero()[:, 0] for boxes in (boxes_a, boxes_b))
    alike = box_math.iou(boxes_a[rows_a, None], boxes_b[rows_b])
    alike *= in_a.labels[rows_a, None] == in_b.labels[rows_b]
    near_a, near_b = torch.where(alike > _SAME_OBJECT_IOU)
    rows_a, rows_b = rows_a[near_a], rows_b[near_b]
    order = (alike[near_a, near_b] * in_a.scores[rows_a] * in_b.scores[rows_b]).argsort().flip(0)
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for mine, other in zip(rows_a[order].tolist(), rows_b[order].tolist(), strict=True):
        if mine not in partners and other not in taken:
            partners[mine] = other
            taken.add(other)
    return list(partners.items())


def _unite(groups: list[list[int]], a: int, b: int) -> None:
    if groups[a] is not groups[b]:
        both = groups[b] + groups[a]
        for member in both:
            groups[member] = both


def _best_views(group: Sequence[_Piece]) -> Sequence[_Piece]:
    """The clearest view of the whole object, or else all its pieces."""
    sure_enough = max(piece.score for piece in group) / 2
    clearest = max(group, key=lambda piece: (piece.score >= sure_enough, piece.clearance))
    return [clearest] if clearest.clearance > _CUT_WITHIN else group


def _mask(views: Sequence[_Piece], size: Size) -> Mask:
    parts = [_pasted(view.shades, view.box) for view in views if view.shades is not None]
    corners = np.array([part.box for part in parts])
    (left, top), (right, bottom) = corners[:, :2].min(0), corners[:, 2:].max(0)
    pixels = np.zeros((bottom - top, right - left), bool)
    for part, (x0, y0, x1, y1) in zip(parts, corners - [left, top, left, top], strict=True):
        pixels[y0:y1, x0:x1] |= part.pixels
    whole = Bitmap(pixels, int(left), int(top))
    return whole.run_lengths(size[1], size[0]) if pixels.size > _LARGEST_BITMAP else whole


def _pasted(shades: NDArray[np.uint8], box: Sequence[float]) -> Bitmap:
    """Stretch a mask over its box: bilinear, as one small matrix product for each axis."""

    def weights(low: float, high: float) -> NDArray[np.float32]:
        centres = np.arange(np.floor(low), np.ceil(high)) + 0.5
        places = (centres - low) / (high - low) * len(shades) - 0.5
        return (1 - abs(places[:, None] - np.arange(len(shades)))).clip(0).astype(np.float32)

    x0, y0, x1, y1 = box
    return Bitmap(weights(y0, y1) @ shades @ weights(x0, x1).T > 127.5, int(x0), int(y0))
