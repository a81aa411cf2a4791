"""Turning an image's stored labels into training targets, with unfinished parts ignored."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.core.labels.keypoints import HIDDEN, VISIBLE
from maskwright.datasets.formats.project.stored import (
    Box,
    ImageLabels,
    LabelledObject,
    ProjectSettings,
)
from maskwright.datasets.records.geometry import boxes_outside

Positions = Mapping[int | None, int]
"""From a class's id to its place in a list of classes. One that is missing is ignored."""


def unfinished_boxes(labels: ImageLabels) -> list[Box]:
    """Return boxes that together cover all of the image outside its finished regions."""
    return boxes_outside([region.box for region in labels.regions], labels.size)


def kind_of(item: LabelledObject) -> Kind:
    """Return an object's `Kind`."""
    return Kind[item.kind.upper()]


def keypoints_of(item: LabelledObject, settings: ProjectSettings) -> list[float]:
    """List x, y and visibility for each of the project's keypoints, flat."""
    own = {each.id: (*each.at, HIDDEN if each.hidden else VISIBLE) for each in item.points}
    values = [value for each in settings.keypoints for value in own.pop(each.id, (0, 0, 0))]
    if own:
        raise ValueError(f"the project has no keypoint {min(own)}")
    return values


def instances_of(labels: ImageLabels, positions: Positions) -> Instances:
    """Convert an image's labels to `Instances`, with an ignore region for each unfinished part."""
    objects, rest = labels.objects, unfinished_boxes(labels)
    return Instances(
        [item.box for item in objects] + rest,
        [positions.get(item.class_id, NO_CLASS) for item in objects] + [NO_CLASS] * len(rest),
        masks=[item.mask.bitmap() if item.mask else None for item in objects] + [None] * len(rest),
        kinds=[kind_of(item) for item in objects] + [Kind.DONT_CARE] * len(rest),
    )


def label_map_of(
    labels: ImageLabels, positions: Positions, ground: int | None
) -> NDArray[np.int16]:
    """Paint the areas over the class `ground`, later ones on top. Unfinished parts are void."""
    pixels = np.full(labels.size[::-1], positions.get(ground, NO_CLASS), np.int16)
    for item in labels.objects:
        if item.mask:
            part = item.mask.bitmap().within(0, 0, *labels.size)
            pixels[part.region][part.pixels] = positions.get(item.class_id, NO_CLASS)
    for box in unfinished_boxes(labels):
        x0, y0, x1, y1 = map(round, box)
        pixels[y0:y1, x0:x1] = NO_CLASS
    return pixels
