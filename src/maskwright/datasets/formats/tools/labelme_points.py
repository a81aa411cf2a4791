"""LabelMe's keypoints: points that share a `group_id` with each other, or with an object."""

from collections import defaultdict
from typing import Any

from maskwright.core.labels.keypoints import HIDDEN, UNLABELLED, VISIBLE, Skeleton
from maskwright.datasets.formats.writer import short
from maskwright.datasets.records.poses import Pose
from maskwright.datasets.records.values import class_name, is_set, number

Json = dict[str, Any]
Parts = list[tuple[int, Json]]
"""Shapes, each with its position in the file."""
_HIDING_FLAGS = ("occluded", "hidden", "difficult")
"""LabelMe has no such flag of its own. X-AnyLabeling's `difficult` means that a point is hidden."""


def keypoints_by_group(shapes: list[Any]) -> dict[str, Parts]:
    """Collect each group's points, but for those that are named like one of its other shapes."""
    grouped = [
        (position, shape, str(shape["group_id"]), shape.get("shape_type") == "point")
        for position, shape in enumerate(shapes, 1)
        if isinstance(shape, dict) and shape.get("group_id") is not None
    ]
    classes = {(group, str(s.get("label"))) for _, s, group, is_point in grouped if not is_point}
    groups = defaultdict(list)
    for position, shape, group, is_point in grouped:
        if is_point and (group, str(shape.get("label"))) not in classes:
            groups[group].append((position, shape))
    return dict(groups)


def pose_of(points: Parts) -> Pose:
    """Read one group's points, each named by its label. Raises ValueError if a name repeats."""
    values: list[float] = []
    for _, shape in points:
        ((x, y),) = shape["points"]
        flags = shape | (shape.get("flags") or {}) | (shape.get("attributes") or {})
        is_hidden = any(is_set(flags.get(flag)) for flag in _HIDING_FLAGS)
        values += number(x), number(y), HIDDEN if is_hidden else VISIBLE
    if not all(names := tuple(class_name(shape["label"]) for _, shape in points)):
        raise ValueError("a point has no label")
    return Pose(Skeleton(names), values)


def point_shapes(points: list[list[float]], skeleton: Skeleton, group: int) -> list[Json]:
    """Write one object's labelled points as shapes of its group."""
    return [
        {
            "label": name,
            "points": [[short(x), short(y)]],
            "group_id": group,
            "shape_type": "point",
            "flags": {"occluded": True} if visibility == HIDDEN else {},
        }
        for name, (x, y, visibility) in zip(skeleton.names, points, strict=True)
        if visibility != UNLABELLED
    ]
