"""YOLO's keypoints: their settings, their values, and telling their lines from polygons'."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.keypoints import UNLABELLED, VISIBLE, Skeleton, numbered_skeleton
from maskwright.datasets.records.poses import Pose, edges_from
from maskwright.datasets.records.values import MALFORMED, class_name, explain

_BOX_SLACK = 1.25
Layout = Literal["keypoints", "tracked boxes", "polygons", "unsure"]


@dataclass(frozen=True)
class KeypointFormat:
    """How the keypoints are laid out that follow the box on each line.

    Attributes:
        width: the values of a point: x and y, or those and its visibility.
        skeletons: by class number, and under None that of all others. Empty without a YAML file.
    """

    width: int
    skeletons: dict[int | None, Skeleton]

    @staticmethod
    def stated(values: dict[str, Any], classes: dict[int, str], file: str) -> "KeypointFormat":
        """Read a YAML file's `kpt_shape`, `kpt_names`, `flip_idx` and `skeleton`."""
        try:
            shape = values["kpt_shape"]
            if not (isinstance(shape, list) and shape[1:] in (["2"], ["3"]) and int(shape[0]) > 0):
                raise ValueError("its kpt_shape is not [points, 2] or [points, 3]")
            listed = values.get("kpt_names") or {}
            named: dict[int | None, Any] = {None: listed}
            if isinstance(listed, dict):
                numbers = {name: at for at, name in classes.items()}
                named = {numbers[k] if k in numbers else int(k): v for k, v in listed.items()}
                named[None] = next(iter(listed.values()), [])
            skeletons = {key: _skeleton(own, int(shape[0]), values) for key, own in named.items()}
            return KeypointFormat(int(shape[1]), skeletons)
        except MALFORMED as error:
            raise MaskwrightError(f"{file}: {explain(error)}. Correct it.") from None

    @staticmethod
    def guessed(lines: Sequence[Sequence[float]]) -> "KeypointFormat":
        """Tell two values a point from three, by which reading puts more points in their box."""
        longer = [np.array(line) for line in lines if len(line) > 5]

        def share_inside(width: int) -> float:
            if any((len(line) - 4) % width for line in longer):
                return -1
            return float(np.mean([_is_inside(line[None], width).mean() for line in longer]))

        is_flagged = all(_has_visibility_flags(line.tolist()) for line in longer)
        return KeypointFormat(3 if is_flagged else max(2, 3, key=share_inside), {})

    def split(self, index: int, values: list[float]) -> tuple[Pose, list[float]]:
        """Split what follows a box into its keypoints and any score or track number after them."""
        skeleton = self.skeletons.get(index) or self.skeletons.get(None)
        skeleton = skeleton or numbered_skeleton(max(len(values) // self.width, 1))
        if not 0 <= len(values) - (count := len(skeleton) * self.width) <= 1:
            raise ValueError(
                f"it has {len(values)} numbers after its box, and not {self.width} for each of "
                f"{len(skeleton)} keypoints"
            )
        points = values[:count]
        if self.width == 2:  # Ultralytics marks a missing point as negative, and others as 0, 0.
            places = zip(points[::2], points[1::2], strict=True)
            flagged = ((x, y, VISIBLE * (min(x, y) >= 0 and x + y > 0)) for x, y in places)
            points = [value for point in flagged for value in point]
        return Pose(skeleton, points), values[count:]


def _skeleton(listed: list[Any], count: int, values: dict[str, Any]) -> Skeleton:
    if not isinstance(listed, list) or len(listed) > count:
        raise ValueError(f"its kpt_names are not lists of {count} names, as kpt_shape says")
    names = (*map(class_name, listed), *numbered_skeleton(count).names[len(listed) :])
    edges = edges_from(values.get("skeleton") or [], names)
    flipped = tuple(map(int, values.get("flip_idx") or range(count)))
    # Tools that know of no sides write 0, 1, 2 and so on, which therefore says nothing.
    if flipped == tuple(range(count)):
        return Skeleton.from_names(names, edges)
    return Skeleton(names, edges, flipped)


def keypoint_settings(skeleton: Skeleton, classes: int) -> dict[str, Any]:
    """Describe a skeleton for the YAML file. Its edges count from 1, as COCO's do."""
    settings: dict[str, Any] = {"kpt_shape": [len(skeleton), 3]}
    if skeleton.flipped:
        settings["flip_idx"] = list(skeleton.flipped)
    settings["kpt_names"] = {at: list(skeleton.names) for at in range(classes)}
    if skeleton.edges:
        settings["skeleton"] = [[first + 1, second + 1] for first, second in skeleton.edges]
    return settings


def keypoint_text(points: NDArray[np.float32], size: tuple[int, int]) -> list[str]:
    """Format one object's (K, 3) points, in fractions of an image of this size."""
    places = (points[:, :2] / size).clip(0, 1).tolist()  # Trainers refuse any past the edge.
    return [
        "0 0 0" if visibility == UNLABELLED else f"{x:.7f} {y:.7f} {visibility:.0f}"
        for (x, y), visibility in zip(places, points[:, 2].tolist(), strict=True)
    ]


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
        inside = _is_inside(values, width)
        all_inside = inside.all(1).mean() >= 0.9
        if all_inside and has_stray_corners:
            return "keypoints"
        if fits_image and is_tangled and inside.mean() > 0.7:
            return "keypoints"
        is_possible |= bool(all_inside and fits_image)
    return "unsure" if is_possible else "polygons"


def _is_inside(lines: NDArray[np.float64], width: int) -> NDArray[np.bool_]:
    """(lines, K) whether each point of `width` values is in its line's box, or is not labelled."""
    centres, sides = lines[:, None, :2], lines[:, None, 2:4]
    points = lines[:, 4:].reshape(len(lines), -1, width)[..., :2]
    return np.asarray(
        (abs(points - centres) <= _BOX_SLACK * sides / 2).all(2) | (points <= 0).all(2)
    )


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
