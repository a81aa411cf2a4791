"""The keypoints of a draft's objects, packed as readers add them, each with its own skeleton."""

from array import array
from collections.abc import Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.keypoints import Skeleton
from maskwright.datasets.records.values import number


class Pose(NamedTuple):
    """One object's keypoints: x, y and visibility for each of its skeleton's points, flat."""

    skeleton: Skeleton
    values: Sequence[Any]

    def packed(self) -> "array[float]":
        """Convert the values to floats, or raise ValueError."""
        if len(self.values) != 3 * len(self.skeleton):
            raise ValueError(
                f"it has {len(self.values)} numbers for its keypoints, and not 3 for each of the "
                f"{len(self.skeleton)} that are named"
            )
        try:
            return array("f", self.values)
        except TypeError:
            return array("f", [nan if value is None else number(value) for value in self.values])


def edges_from(pairs: list[Any], names: tuple[str, ...]) -> tuple[tuple[int, int], ...]:
    """Read edges whose ends are names, or numbers from 1 as in COCO, or from 0 if there is a 0."""
    ends = [end for first, second in pairs for end in (first, second)]
    if all(end in names for end in ends):
        places = [names.index(end) for end in ends]
    else:
        numbers = [int(number(end)) for end in ends]
        places = numbers if 0 in numbers else [end - 1 for end in numbers]
    return tuple(zip(places[::2], places[1::2], strict=True))


class PoseStore:
    """Collects the keypoints of a draft's rows, by skeleton.

    Attributes:
        has_no_list: the format lists no points, so that a row's skeleton has only those that were
            placed, and mirror partners can be found only among the names of all.
    """

    def __init__(self) -> None:
        self.has_no_list = False
        self._parts: dict[Skeleton, tuple[array[int], array[float]]] = {}

    def add(self, row: int, skeleton: Skeleton, values: "array[float]") -> None:
        if (part := self._parts.get(skeleton)) is None:
            part = self._parts[skeleton] = array("q"), array("f")
        part[0].append(row)
        part[1].extend(values)

    def skeleton(self, among: NDArray[np.bool_] | None = None) -> Skeleton | None:
        """Merge the skeletons of all rows, or of the flagged ones. None if they have none."""
        used = [
            skeleton
            for skeleton, (rows, _) in self._parts.items()
            if among is None or among[np.asarray(rows)].any()
        ]
        if not used:
            return None
        whole = Skeleton.union(used)
        return Skeleton.from_names(whole.names) if self.has_no_list else whole

    def column(self, count: int) -> NDArray[np.float32]:
        """(count, K, 3) the keypoints of all rows, in the order of `skeleton()`."""
        whole = self.skeleton() or Skeleton(())
        keypoints = np.zeros((count, len(whole), 3), np.float32)
        for skeleton, (rows, values) in self._parts.items():
            own = np.asarray(values).reshape(len(rows), len(skeleton), 3)
            keypoints[np.asarray(rows)] = whole.arranged(own, skeleton.names)
        return keypoints
