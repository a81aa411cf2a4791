"""`Skeleton`, which names an object's keypoints, and functions on (N, K, 3) arrays of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maskwright.core.errors import MaskwrightError

UNLABELLED, HIDDEN, VISIBLE = 0, 1, 2
"""COCO's visibility of a point. A hidden point has a position, and an unlabelled one has none."""

LEAST_SCORE = 0.5
"""The score from which a predicted point is drawn, and is taken over as a label."""

BOX_MARGIN, LEAST_MARGIN_PX = 0.1, 8
"""The margin of a box around keypoints: a share of their longer extent, and its lower limit."""

_WORD = re.compile(r"left|right|Left|Right|[A-Z]+(?![a-z])|[A-Z]?(?:(?!left|right)[a-z])+")
_OTHER_SIDE = {"left": "right", "l": "r"} | {
    limb.format("l"): limb.format("r") for limb in ("{}f", "{}h", "f{}", "h{}", "{}b", "b{}")
}
_OTHER_SIDE |= {right: left for left, right in _OTHER_SIDE.items()}


@dataclass(frozen=True)
class Skeleton:
    """The keypoints that objects have.

    Args:
        names: one for each point, in the order of `Instances.keypoints`.
        edges: the pairs of points that are joined in drawings, as positions in `names`.
        flipped: the position of each point's partner in a mirror image, such as the left eye's for
            the right eye, and its own for a point on the midline. None where that isn't known.
    """

    names: tuple[str, ...]
    edges: tuple[tuple[int, int], ...] = ()
    flipped: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "edges", tuple((int(a), int(b)) for a, b in self.edges))
        places = range(len(self.names))
        if twice := [name for at, name in enumerate(self.names) if name in self.names[:at]]:
            raise ValueError(f"two keypoints are named {twice[0]}")
        if any(end not in places for edge in self.edges for end in edge):
            raise ValueError(f"an edge joins a point that is not among the {len(places)} keypoints")
        if self.flipped is not None:
            flipped = tuple(map(int, self.flipped))
            object.__setattr__(self, "flipped", flipped)
            if sorted(flipped) != [*places] or any(flipped[flipped[at]] != at for at in places):
                raise ValueError(f"{list(flipped)} does not pair off the {len(places)} keypoints")

    def __len__(self) -> int:
        return len(self.names)

    @staticmethod
    def from_names(names: Sequence[str], edges: Iterable[tuple[int, int]] = ()) -> Skeleton:
        """Make a skeleton whose mirror partners are read from the names, as in `left_eye`, `earR`.

        They count as known only if some name has a side, and every such name has its partner.
        """
        partners = partners_by_name(names)
        known = tuple(at for at in partners if at is not None)
        is_known = len(known) == len(names) and known != tuple(range(len(names)))
        return Skeleton(tuple(names), tuple(edges), known if is_known else None)

    @staticmethod
    def union(skeletons: Sequence[Skeleton]) -> Skeleton:
        """Merge skeletons by their points' names, in the order in which these first appear."""
        names = tuple(dict.fromkeys(name for skeleton in skeletons for name in skeleton.names))
        edges: dict[frozenset[int], tuple[int, int]] = {}
        pairs: set[tuple[int, int]] = set()
        for skeleton in skeletons:
            at = [names.index(name) for name in skeleton.names]
            for a, b in skeleton.edges:
                edges.setdefault(frozenset((at[a], at[b])), (at[a], at[b]))
            pairs |= {(at[own], at[other]) for own, other in enumerate(skeleton.flipped or ())}
        is_known = [own for own, _ in sorted(pairs)] == [*range(len(names))]
        flipped = tuple(other for _, other in sorted(pairs)) if is_known else None
        return Skeleton(names, tuple(edges.values()), flipped)

    def arranged(self, keypoints: NDArray[Any], names: Sequence[str]) -> NDArray[np.float32]:
        """Put (N, len(names), 3) keypoints in this skeleton's order.

        Points that `names` lacks are unlabelled, and those that the skeleton lacks are left out.
        """
        result = np.zeros((len(keypoints), len(self), 3), np.float32)
        shared = [at for at, name in enumerate(names) if name in self.names]
        result[:, [self.names.index(names[at]) for at in shared]] = keypoints[:, shared]
        return result


def partners_by_name(names: Sequence[str]) -> list[int | None]:
    """Find each name's partner on the other side: itself if it has no side, None if it has none."""

    def other_side(word: re.Match[str]) -> str:
        return _OTHER_SIDE.get(word[0].lower(), word[0])

    places = {name.lower(): at for at, name in enumerate(names)}
    found = [places.get(_WORD.sub(other_side, name).lower()) for name in names]
    return [to if to is not None and found[to] == at else None for at, to in enumerate(found)]


_LIMBS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO_PERSON = Skeleton.from_names(
    ["nose", *(f"{side}_{limb}" for limb in _LIMBS for side in ("left", "right"))],
    [
        *((0, 1), (0, 2), (1, 2), (5, 6), (11, 12), (5, 11), (6, 12)),
        *((at, at + 2) for at in (*range(1, 9), *range(11, 15))),
    ],
)
"""The 17 points of a person in COCO."""


@lru_cache(16)
def numbered_skeleton(count: int) -> Skeleton:
    """Make a skeleton for points that have no names: `point0`, `point1` and so on."""
    return Skeleton(tuple(f"point{at}" for at in range(count)))


def as_keypoints(values: ArrayLike) -> NDArray[np.float32]:
    """Convert to (N, K, 3). Points given as x, y alone are visible, or unlabelled if NaN."""
    points = np.asarray(values, np.float32)
    if points.ndim != 3 or points.shape[2] not in (2, 3):
        raise MaskwrightError(
            f"Keypoints are objects x points x 3, of x, y and visibility; these are {points.shape}."
        )
    if points.shape[2] == 3:
        return points
    is_given = ~np.isnan(points).any(2, keepdims=True)
    return np.dstack([np.where(is_given, points, 0), is_given * np.float32(VISIBLE)])


def as_labels(predicted: NDArray[Any]) -> NDArray[np.float32]:
    """Turn (N, K, 3) scored points into visible ones, or unlabelled ones if their score is low."""
    is_sure = predicted[..., 2:] >= LEAST_SCORE
    labels = np.dstack([np.where(is_sure, predicted[..., :2], 0), is_sure * VISIBLE])
    return labels.astype(np.float32)


def extents_of(keypoints: NDArray[Any]) -> NDArray[np.float32]:
    """(N, 4) the tightest box around each object's labelled points; NaN where it has none."""
    places = np.where(keypoints[..., 2:] > UNLABELLED, keypoints[..., :2], np.nan)
    ends = [extreme.reduce(places, 1, initial=np.nan) for extreme in (np.fmin, np.fmax)]
    return np.hstack(ends).astype(np.float32)


def boxes_around(keypoints: NDArray[Any]) -> NDArray[np.float32]:
    """(N, 4) boxes for objects that have only keypoints: their extents, with a margin."""
    tight = extents_of(keypoints)
    margins = np.maximum(BOX_MARGIN * (tight[:, 2:] - tight[:, :2]).max(1), LEAST_MARGIN_PX)
    return (tight + margins[:, None] * [-1, -1, 1, 1]).astype(np.float32)
