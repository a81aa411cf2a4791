"""Removing duplicate detections, so that each object is reported once.

A network's own NMS compares boxes, within one class and one tile. This greedy pass compares the
finished objects, by their masks if they have any, across classes and tiles. An object is dropped
if it is nested with a surer one by more than the model's `OverlapLimits` allow, or if most of its
mask lies under several surer ones that it may not lie in. Only surer objects decide an object's
fate, so raising the threshold never brings one back.

Average precision rewards a second guess at an object, since the surer guess may be the wrong one.
So, as in Soft-NMS, a duplicate keeps a score at the very bottom of a ranking, about 0.05.
"""

import math
from collections import defaultdict

import numpy as np

from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances, joined
from maskwright.core.labels.overlaps import (
    NESTED_COVER,
    NO_NESTING,
    OverlapLimits,
    Shapes,
    intersecting_pairs,
)
from maskwright.models.model_file import ModelCard

_LOWEST_RANKED, _SECOND_GUESS_SPAN = 0.05, 0.001


def without_duplicates(
    found: Instances, card: ModelCard, size: Size, min_score: float = 1
) -> Instances:
    """Remove the duplicates among the objects of a whole image of this (width, height)."""
    return DuplicateFilter(card, size, min_score).passed(found)


class DuplicateFilter:
    """Removes the duplicates among one image's objects, which may come in parts from the top down.

    The parts that it returns add up to what it would return for the whole image at once.

    Args:
        min_score: duplicates are returned too if their lowered scores reach this.
    """

    def __init__(self, card: ModelCard, size: Size, min_score: float = 1) -> None:
        self._limits, self._size, self._min_score = card.overlap_limits(), size, min_score
        self._held: Instances | None = None
        # Of the held ones. Those that were returned stay only to judge their neighbours.
        self._is_returned = np.zeros(0, bool)

    def passed(self, found: Instances, complete_above: float = math.inf) -> Instances:
        """Add objects, and return those that are now sure to stay, best first. The rest wait for a
        later call.

        Args:
            complete_above: no object of a later call reaches above this y.
        """
        if self._limits is None:
            return found
        parts = [found] if self._held is None else [self._held, found]
        objects = joined(parts)
        order = np.argsort(-np.concatenate([part.scores for part in parts]), kind="stable")
        is_returned = np.concatenate([self._is_returned, np.zeros(len(found), bool)])[order]

        pairs = intersecting_pairs(objects.boxes)
        surer_neighbours = defaultdict(list)
        for surer, row in pairs.tolist():
            surer_neighbours[row].append(surer)
        shapes, labels = Shapes(objects, self._size), objects.labels.tolist()
        in_doubt = ((objects.boxes[:, 3] > complete_above) & ~is_returned).tolist()
        stays = [not doubt for doubt in in_doubt]
        for row, neighbours in sorted(surer_neighbours.items()):
            if in_doubt[row] or is_returned[row]:
                continue
            in_doubt[row] = any(in_doubt[other] for other in neighbours)
            rivals = [other for other in neighbours if stays[other]]
            stays[row] = not in_doubt[row] and not _is_duplicate(
                row, rivals, shapes, labels, self._limits, objects.masks is not None
            )

        is_kept, is_held = np.array(stays, bool), np.array(in_doubt, bool)
        judges = pairs[is_held[pairs[:, 1]] & is_kept[pairs[:, 0]], 0]
        is_held[judges] = True
        self._held, self._is_returned = objects[is_held], is_kept[is_held]
        duplicates = objects[~is_kept & ~np.array(in_doubt, bool)]
        scores = duplicates.scores
        assert scores is not None
        duplicates.scores = np.minimum(scores, _LOWEST_RANKED + _SECOND_GUESS_SPAN * scores)
        ranked = duplicates[duplicates.scores >= self._min_score]
        return joined([objects[is_kept & ~is_returned], ranked])


def _is_duplicate(
    row: int,
    rivals: list[int],
    shapes: Shapes,
    labels: list[int],
    limits: OverlapLimits,
    has_masks: bool,
) -> bool:
    """Whether an object duplicates the higher-scoring ones that it touches, or lies mostly under
    them."""
    hidden_area = 0.0
    for rival in rivals:
        overlap = shapes.overlap(row, rival)
        if overlap.exceeds(limits.of(labels[overlap.inner], labels[overlap.outer])):
            return True
        may_nest = limits.of(labels[row], labels[rival]) != NO_NESTING
        if has_masks and not (overlap.is_nested or may_nest):
            hidden_area += overlap.area
    return hidden_area > 0 and hidden_area > NESTED_COVER * shapes.area(row)
