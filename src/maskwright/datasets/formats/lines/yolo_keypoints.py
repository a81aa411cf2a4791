"""Telling YOLO's keypoint lines from its polygon lines, when no YAML file says which they are."""

from collections.abc import Sequence

import numpy as np

_BOX_SLACK = 1.25


def are_keypoints(lines: Sequence[Sequence[float]]) -> bool:
    """Whether each line's values are a box, then the same number of points inside that box."""
    longer = [line for line in lines if len(line) > 5]
    if len({len(line) for line in longer}) != 1:
        return False
    values = np.array(longer)
    centres, sides, rest = values[:, :2], values[:, 2:4], values[:, 4:]
    # Read as a polygon's second corner, a box's size is mostly far from the other corners.
    has_stray_corners = (np.abs(sides - centres) > sides / 2).any(1).mean() > 0.5
    for width in (3, 2):
        if rest.shape[1] % width:
            continue
        points = rest.reshape(len(values), -1, width)
        inside = np.abs(points[..., :2] - centres[:, None]) <= _BOX_SLACK * sides[:, None] / 2
        unlabelled = (points[..., :2] == 0).all(2)
        says_visible = (points[..., 2:] == 2).any()
        if (inside.all(2) | unlabelled).all(1).mean() >= 0.9 and (
            says_visible or has_stray_corners
        ):
            return True
    return False
