"""Telling YOLO's keypoint lines from its polygon lines, when no YAML file says which they are."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

_BOX_SLACK = 1.25
Layout = Literal["keypoints", "tracked boxes", "polygons", "unsure"]


def layout_of(lines: Sequence[Sequence[float]]) -> Layout:
    """Decide what the lines with more than a box and a score hold, given their coordinates.

    A keypoint line is a box, then equally many points, perhaps each with its visibility. A tracked
    box ends in its score and its track's number.
    """
    longer = [line for line in lines if len(line) > 5]
    if longer and all(len(line) == 6 and line[5] >= 1 and line[5] % 1 == 0 for line in longer):
        return "tracked boxes"
    if longer and all(map(_has_visibility_flags, longer)):
        return "keypoints"
    if len({len(line) for line in longer}) != 1:
        return "polygons"
    values = np.array(longer)
    centres, sides, rest = values[:, :2], values[:, 2:4], values[:, 4:]
    fits_image = (np.abs(centres - 0.5) + sides / 2 <= 0.55).all(1).mean() >= 0.9
    # Read as a polygon's second corner, a box's size is mostly far from the other corners.
    has_stray_corners = (np.abs(sides - centres) > sides / 2).any(1).mean() > 0.5
    is_odd = values.shape[1] % 2 == 1
    is_tangled = is_odd or np.mean([_crosses_itself(line) for line in values[:50]]) > 0.3
    is_possible = False
    for width in (3, 2):
        if rest.shape[1] % width:
            continue
        points = rest.reshape(len(values), -1, width)[..., :2]
        inside = (np.abs(points - centres[:, None]) <= _BOX_SLACK * sides[:, None] / 2).all(2)
        inside |= (points == 0).all(2)  # Not labelled.
        all_inside = inside.all(1).mean() >= 0.9
        if all_inside and has_stray_corners:
            return "keypoints"
        if fits_image and is_tangled and inside.mean() > 0.7:
            return "keypoints"
        is_possible |= bool(all_inside and fits_image)
    return "unsure" if is_possible else "polygons"


def _has_visibility_flags(line: Sequence[float]) -> bool:
    """Whether a line is a box and keypoints, with a visibility of 0, 1 or 2 after each point."""
    flags = {*line[6::3]}
    is_box = min(line[:4]) > 0 and max(line[:2]) < 1
    is_flagged = len(line) % 3 == 1 and flags <= {0, 1, 2}
    return is_box and is_flagged and (2 in flags or len(line) > 10 or len(line) == 7)


def _crosses_itself(line: NDArray[np.float64]) -> bool:
    starts = np.ascontiguousarray(line[:200]).view(complex)
    steps = np.roll(starts, -1) - starts
    sides = [
        (steps[:, None].conj() * (ends - starts[:, None])).imag for ends in (starts, starts + steps)
    ]
    straddles = sides[0] * sides[1] < -1e-12
    return bool((straddles & straddles.T).any())
