"""Measuring how the labelled objects overlap, which is how far the model's objects may."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances, Kind, masks_of
from maskwright.core.labels.overlaps import (
    DUPLICATE_IOU,
    NO_NESTING,
    Limit,
    OverlapLimits,
    Shapes,
    intersecting_pairs,
)
from maskwright.core.labels.tasks import TASKS, Task
from maskwright.datasets import Dataset
from maskwright.models.model_file import ModelCard

_OBJECTS_SAMPLED, _LEAST_SAMPLED_OF_A_CLASS = 5000, 100
_MISTAKES, _MISTAKEN_SHARE = 2, 0.005
"""So many objects of a class, or this share if that is more, may overlap by a labeller's slip."""
_ENOUGH_TO_FORBID = 30
"""Fewer objects than this may be free of overlaps by chance."""
_MARGIN = 0.1
"""Added to a measured cover and IoU, since predicted outlines are less exact than labels."""


@dataclass(frozen=True)
class LabelOverlaps:
    """The nested objects in a training set, by inner and outer class.

    Attributes:
        nested: the cover and IoU of each nested pair.
        chances: (classes, classes) how many objects of the inner class share an image with an
            object of the outer class.
    """

    nested: dict[tuple[int, int], list[tuple[float, float]]]
    chances: NDArray[np.int64]


def label_overlaps(dataset: Dataset) -> dict[Task, LabelOverlaps]:
    """Measure the overlaps for each task that these labels can train: by masks, or by boxes."""
    return {task: _measured(dataset, TASKS[task].has_masks) for task in dataset.spec.trains}


def planned_overlaps(
    labels: LabelOverlaps, classes: Sequence[str], task: Task, source: ModelCard | None
) -> list[list[float]]:
    """Choose how far predicted objects may overlap, for each pair of classes, from the labels.

    Where the labels say too little, it follows the model of `--init`.
    """
    has_masks = TASKS[task].has_masks
    defaults = OverlapLimits([], has_masks)
    limits = _inherited(source, classes) if source and source.task == task else {}
    for inner, outer in np.argwhere(labels.chances).tolist():
        chances = int(labels.chances[inner, outer])
        nested = np.array(labels.nested.get((inner, outer), [])).reshape(-1, 2)
        is_duplicate = nested[:, 1] > DUPLICATE_IOU
        if inner == outer:  # an object that was labelled twice, however often that happened
            nested, is_duplicate = nested[~is_duplicate], is_duplicate[~is_duplicate]
        mistakes = max(_MISTAKES, int(_MISTAKEN_SHARE * chances))
        if len(nested) > mistakes:
            seen = np.sort(nested, 0)[-1 - mistakes] + _MARGIN
            highest = 1, DUPLICATE_IOU if inner == outer else 1
            widest = np.maximum(np.minimum(seen, highest), defaults.of(inner, outer))
            limits[inner, outer] = Limit(*widest.round(2).tolist())
        elif is_duplicate.all() and chances >= _ENOUGH_TO_FORBID:
            limits[inner, outer] = NO_NESTING
        elif not is_duplicate.all() and limits.get((inner, outer)) == NO_NESTING:
            del limits[inner, outer]
    return [
        [*pair, *limit] for pair, limit in sorted(limits.items()) if limit != defaults.of(*pair)
    ]


def _inherited(source: ModelCard, classes: Sequence[str]) -> dict[tuple[int, int], Limit]:
    """Take over the source model's overlap limits for the classes that are kept, matched by
    name."""
    now = {old: classes.index(name) for old, name in enumerate(source.classes) if name in classes}
    return {
        (now[int(inner)], now[int(outer)]): Limit(cover, iou)
        for inner, outer, cover, iou in source.overlaps
        if inner in now and outer in now
    }


def _measured(dataset: Dataset, by_masks: bool) -> LabelOverlaps:
    nested = defaultdict(list)
    chances = np.zeros((len(dataset.classes),) * 2, np.int64)
    for objects, size in _sampled(dataset, by_masks):
        present, counts = np.unique(objects.labels, return_counts=True)
        chances[np.ix_(present, present)] += counts[:, None]
        shapes, labels = Shapes(objects, size), objects.labels.tolist()
        for a, b in intersecting_pairs(objects.boxes).tolist():
            if (overlap := shapes.overlap(a, b)).is_nested:
                pair = labels[overlap.inner], labels[overlap.outer]
                # Of two objects with the same outline, either may be predicted the smaller.
                for classes in {pair, pair[::-1]} if overlap.iou > DUPLICATE_IOU else {pair}:
                    nested[classes].append((overlap.cover, overlap.iou))
    return LabelOverlaps(dict(nested), chances)


def _sampled(dataset: Dataset, by_masks: bool) -> Iterator[tuple[Instances, tuple[int, int]]]:
    """Yield images' objects and sizes in a fixed random order, until every class has enough."""
    wanted = max(_OBJECTS_SAMPLED // len(dataset.classes), _LEAST_SAMPLED_OF_A_CLASS)
    seen, presence = np.zeros(len(dataset.classes), np.int64), dataset.class_presence()
    for index in np.random.default_rng(0).permutation(len(dataset)).tolist():
        if not (seen[presence[index]] < wanted).any():
            continue
        sample = dataset[index]
        assert sample.instances is not None
        objects = sample.instances[sample.instances.kinds == Kind.NORMAL]
        seen += np.bincount(objects.labels, minlength=len(seen))
        if by_masks:
            yield objects[np.array([mask is not None for mask in masks_of(objects)])], sample.size
        else:
            yield objects.with_columns(masks=None), sample.size
