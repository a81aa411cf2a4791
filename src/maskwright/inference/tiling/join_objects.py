"""Merging each tile's detections into the objects of the whole image.

Two neighbouring tiles both see the strip that they share. Detections that agree inside that strip
are one object. If a tile saw all of it, that view is kept; otherwise the pieces are united.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap, RunLengths, united
from maskwright.core.labels.transform import stretched_mask
from maskwright.inference.tiling.tiles import Tile
from maskwright.models import boxes as box_math
from maskwright.models.network import Detections

_SAME_OBJECT_IOU = 0.5
_CUT_WITHIN = 3
"""A box this near a tile's inner edge, in the network's pixels, may go on beyond it."""


class _Piece(NamedTuple):
    """One tile's detection of an object, or of a part of it, in the original image's pixels."""

    box: list[float]
    score: float
    label: int
    clearance: float
    """The distance to the nearest inner edge of its tile, in the network's pixels."""
    owned: bool
    """Its centre is in its tile's core."""
    mask_box: list[float]
    """The box that its mask is stretched over."""
    mask: Any
    """(side, side) probabilities from 0 to 255, or the `Bitmap` once it is pasted; or None."""
    keypoints: Any
    """(K, 3), or None."""

    def bitmap(self) -> Bitmap:
        return self.mask if isinstance(self.mask, Bitmap) else _pasted(self.mask, self.mask_box)


class TilePieces(NamedTuple):
    """One tile's detections, in the whole image's pixels."""

    pieces: list[_Piece]
    has_masks: bool
    keypoint_count: int

    @classmethod
    def of(cls, tile: Tile, found: Detections, size: Size) -> "TilePieces":
        """Move a tile's detections into an image of this size."""
        kinds = found.masks is not None, 0 if found.keypoints is None else found.keypoints.shape[1]
        if not len(found.boxes):
            return cls([], *kinds)
        window, core, image = torch.tensor(
            [tile.window, tile.core, (0, 0, *size)], dtype=torch.double
        )
        stretch = ((window[2:] - window[:2]) / window.new_tensor(tile.size)).repeat(2)
        points = None if found.keypoints is None else found.keypoints.cpu()
        found = replace(found, boxes=found.boxes.cpu(), keypoints=points)
        within = found.boxes_in(window.new_tensor(tile.size), window[2:] - window[:2])
        boxes = box_math.clip(within + window[:2].repeat(2), size)
        gaps = ((boxes - window).abs() / stretch).masked_fill(core == image, torch.inf)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        owned = ((centres >= core[:2]) & (centres < core[2:])).all(1)
        masks, mask_boxes = found.masks_to_paste(boxes)
        columns = boxes, found.scores, found.labels, gaps.amin(1), owned, mask_boxes
        small = [None] * len(owned) if masks is None else masks.cpu().numpy()
        points = found.keypoints_in(window.new_tensor(tile.size), window[2:] - window[:2])
        corner = np.r_[tile.window[:2], 0]
        moved = [None] * len(owned) if points is None else points.numpy() + corner
        return cls([*map(_Piece, *(column.tolist() for column in columns), small, moved)], *kinds)

    def pasted(self) -> "TilePieces":
        """Paste every mask now, which makes it far smaller to store."""
        if not self.has_masks:
            return self
        return self._replace(pieces=[one._replace(mask=one.bitmap()) for one in self.pieces])


class _TileDetections:
    """One tile's pieces as columns, to match with its neighbours'. They are numbered from `first`
    on."""

    def __init__(self, tile: Tile, pieces: list[_Piece], first: int) -> None:
        self.tile, self.first = tile, first
        boxes, scores, labels, clearances, *_ = zip(*pieces, strict=True)
        self.boxes, self.scores, self.clearances = (
            torch.tensor(column, dtype=torch.double) for column in (boxes, scores, clearances)
        )
        self.labels = torch.tensor(labels)


class TileMerger:
    """Unites the detections of tiles that come row by row, and hands on the finished objects."""

    def __init__(self, size: Size) -> None:
        self._size, self._with_masks, self.piece_count = size, False, 0
        self._points = 0
        self._pieces: dict[int, _Piece] = {}
        self._groups: dict[int, list[int]] = {}  # for each piece, the list that its object shares
        self._seen: dict[tuple[int, int], _TileDetections] = {}

    def add(self, tile: Tile, found: TilePieces) -> None:
        pieces, self._with_masks, self._points = found
        if not pieces:
            return
        mine = self._seen[tile.place] = _TileDetections(tile, pieces, self.piece_count)
        for number, piece in enumerate(pieces, mine.first):
            self._pieces[number], self._groups[number] = piece, [number]
        self.piece_count += len(pieces)
        column, row = tile.place
        for place in [(column - 1, row), *((column + d, row - 1) for d in (-1, 0, 1))]:
            if theirs := self._seen.get(place):
                for a, b in _agreeing(mine, theirs):
                    self._unite(mine.first + a, theirs.first + b)

    def take(self, before: float = math.inf) -> Instances:
        """Remove and return the objects with no piece added since the count `before`, best first.

        Given the count at the start of the last row, they are those that no later tile can touch.
        """
        done = [g for at, g in self._groups.items() if g[0] == at and max(g) < before]
        objects = [[self._pieces.pop(number) for number in group] for group in done]
        self._groups = {at: group for at, group in self._groups.items() if at in self._pieces}
        self._seen = {place: seen for place, seen in self._seen.items() if seen.first >= before}
        objects = [_best_views(group) for group in objects if len(group) > 1 or group[0].owned]
        objects.sort(key=lambda views: -max(view.score for view in views))
        corners = [np.array([view.box for view in views]) for views in objects]
        points = np.reshape([*map(_surest_points, objects)], (len(objects), self._points, 3))
        return Instances(
            [[*some[:, :2].min(0), *some[:, 2:].max(0)] for some in corners],
            [views[0].label for views in objects],
            scores=[max(view.score for view in views) for views in objects],
            masks=[_mask(views, self._size) for views in objects] if self._with_masks else None,
            keypoints=points if self._points else None,
        )

    def top(self) -> float:
        """The least y of the objects that have not been taken yet."""
        return min((piece.box[1] for piece in self._pieces.values()), default=math.inf)

    def _unite(self, a: int, b: int) -> None:
        if (ours := self._groups[a]) is not (theirs := self._groups[b]):
            theirs += ours
            self._groups |= dict.fromkeys(ours, theirs)


def join_objects(results: Iterable[tuple[Tile, Detections]], size: Size) -> Instances:
    """Merge the detections of all an image's tiles into its objects, best first."""
    merger = TileMerger(size)
    for tile, found in results:
        merger.add(tile, TilePieces.of(tile, found, size))
    return merger.take()


def _agreeing(a: _TileDetections, b: _TileDetections) -> list[tuple[int, int]]:
    """Match two tiles' detections one to one, where they agree within the strip that both tiles
    see."""
    windows = a.boxes.new_tensor([a.tile.window, b.tile.window])
    low, high = windows[:, :2].amax(0).repeat(2), windows[:, 2:].amin(0).repeat(2)
    boxes_a, boxes_b = a.boxes.clamp(low, high), b.boxes.clamp(low, high)
    rows_a, rows_b = (box_math.has_area(boxes).nonzero()[:, 0] for boxes in (boxes_a, boxes_b))
    boxes_a, boxes_b = boxes_a[rows_a, None], boxes_b[rows_b]
    overlap = box_math.iou(boxes_a, boxes_b)
    # Where a tile sees only a corner of a round object, its box is smaller than its neighbour's.
    smaller = torch.minimum(box_math.areas(boxes_a), box_math.areas(boxes_b))
    nested = box_math.intersections(boxes_a, boxes_b) > 0.8 * smaller
    both_cut = torch.maximum(a.clearances[rows_a, None], b.clearances[rows_b]) <= _CUT_WITHIN
    alike = (overlap > _SAME_OBJECT_IOU) | (nested & both_cut)
    near_a, near_b = torch.where(alike & (a.labels[rows_a, None] == b.labels[rows_b]))
    rows_a, rows_b = rows_a[near_a], rows_b[near_b]
    order = (overlap[near_a, near_b] * a.scores[rows_a] * b.scores[rows_b]).argsort().flip(0)
    partners: dict[int, int] = {}
    for mine, other in zip(rows_a[order].tolist(), rows_b[order].tolist(), strict=True):
        if other not in partners.values():
            partners.setdefault(mine, other)
    return list(partners.items())


def _best_views(group: list[_Piece]) -> list[_Piece]:
    """Choose among an object's detections: the one that saw it whole and clearest, or else all its
    pieces."""
    sure_enough = max(piece.score for piece in group) / 2
    clearest = max(group, key=lambda piece: (piece.score >= sure_enough, piece.clearance))
    return [clearest] if clearest.clearance > _CUT_WITHIN else group


def _surest_points(views: Sequence[_Piece]) -> NDArray[np.float64]:
    """Take each of an object's keypoints from the piece that gives it the highest score."""
    if not (seen := [view.keypoints for view in views if view.keypoints is not None]):
        return np.zeros((0, 3))
    points = np.array(seen)
    return points[points[..., 2].argmax(0), np.arange(points.shape[1])]


def _mask(views: Sequence[_Piece], size: Size) -> RunLengths:
    parts = [view.bitmap() for view in views if view.mask is not None]
    return united(parts).run_lengths(size[1], size[0])


def _pasted(mask: NDArray[np.uint8 | np.float32], box: Sequence[float]) -> Bitmap:
    """Paste a mask over its box, in the pixels where its probability is above one half."""
    xs, ys = (np.arange(np.floor(box[axis]), np.ceil(box[axis + 2])) + 0.5 for axis in (0, 1))
    return Bitmap(stretched_mask(mask, box, xs, ys) > 127.5, math.floor(box[0]), math.floor(box[1]))
