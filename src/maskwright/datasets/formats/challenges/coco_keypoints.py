"""COCO's keypoints: a category's names and skeleton, and an annotation's points."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.keypoints import UNLABELLED, Skeleton, numbered_skeleton
from maskwright.datasets.formats.writer import short
from maskwright.datasets.records.poses import Pose, edges_from
from maskwright.datasets.records.values import class_name

Json = dict[str, Any]


def skeleton_of(category: Json) -> Skeleton | None:
    """Read a category's keypoints, or raise ValueError. None if it names none."""
    if not (listed := category.get("keypoints")):
        return None
    try:
        if not isinstance(listed, list):
            raise ValueError("its keypoints are not a list of names")
        names = tuple(map(class_name, listed))
        edges = edges_from(category.get("skeleton") or [], names)
        if (flipped := category.get("flip_idx")) is not None:
            return Skeleton(names, edges, flipped)
        return Skeleton.from_names(names, edges)
    except ValueError as error:
        raise ValueError(f"in the category {category['name']!s:.40}, {error}") from None


def pose_of(values: Any, skeleton: Skeleton | None) -> Pose:
    """Pair an annotation's `keypoints` with its category's skeleton, or with numbers for names."""
    if not isinstance(values, list):
        raise ValueError("its keypoints are not a list")
    if isinstance(values[0], list):
        values = [value for point in values for value in point]
    return Pose(skeleton or numbered_skeleton(max(len(values) // 3, 1)), values)


def category_fields(skeleton: Skeleton) -> Json:
    """Describe a skeleton in a category. `flip_idx` is added only if the names don't imply it."""
    fields: Json = {
        "keypoints": skeleton.names,
        "skeleton": [[first + 1, second + 1] for first, second in skeleton.edges],
    }
    if skeleton.flipped not in (None, Skeleton.from_names(skeleton.names).flipped):
        fields["flip_idx"] = skeleton.flipped
    return fields


def keypoint_fields(points: NDArray[np.float32], are_scored: bool) -> Json:
    """Write one object's (K, 3) points as an annotation's fields."""
    values: list[float] = []
    for x, y, third in points.tolist():
        if are_scored:
            values += short(x), short(y), round(third, 4)
        else:
            values += (0, 0, 0) if third == UNLABELLED else (short(x), short(y), int(third))
    return {"keypoints": values, "num_keypoints": int(np.count_nonzero(points[:, 2]))}
