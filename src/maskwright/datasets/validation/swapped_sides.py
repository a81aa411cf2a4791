"""Finding keypoints that are probably swapped, left for right.

The step from a point to its partner is measured across the body: along another pair's step, or at
right angles to a step between two points that have no side. How far a paw is ahead of the other
thus doesn't count, nor does any shift, turn or scaling. Where that width is steady in a class, an
object on which it is negative has the two swapped. Points are complex numbers, x + iy.
"""

import re
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Kind
from maskwright.core.labels.keypoints import UNLABELLED, Skeleton, partners_by_name
from maskwright.core.wording import some
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.records.findings import Finding, Problem

Steps = NDArray[np.complex128]
_FEWEST_OBJECTS, _MOST_SAMPLED, _MOST_ANCHORS, _MOST_REFERENCES = 10, 1000, 12, 7
_STEADY_SHARE, _MOST_SPREAD = 0.85, 0.6
"""A width is steady if this share of the objects is this near its median, in relative terms."""
_REVERSED = -0.4
"""A pair is swapped if its width, as a share of the usual one, is below this."""


def swapped_sides(dataset: DatasetColumns) -> Iterator[Finding]:
    """Name each object on which left and right points lie the other way round than is usual."""
    if not (skeleton := dataset.skeleton):
        return
    partners = _partners(skeleton)
    pairs = [(at, other) for at, other in enumerate(partners) if at < other]
    images = dataset.object_images()
    for label in range(len(dataset.classes)) if pairs else ():
        rows = np.flatnonzero((dataset.labels == label) & (dataset.kinds == Kind.NORMAL))
        x, y, visibility = dataset.keypoints[rows].astype(np.float64).T
        swapped = _swapped_pairs(np.where(visibility != UNLABELLED, x + 1j * y, np.nan), partners)
        for at in np.flatnonzero(swapped.any(0)):
            image = images[rows[at]]
            names = (" and ".join(skeleton.names[end] for end in pair) for pair in pairs)
            detail = some((text for text, so in zip(names, swapped[:, at], strict=True) if so), 4)
            name, item = dataset.names[image], f"object {rows[at] - dataset.offsets[image] + 1}"
            yield Finding(Problem.SWAPPED_SIDES, name, detail, name, item)


def _partners(skeleton: Skeleton) -> list[int]:
    """Pair the points as a mirror does, or else by their names, as `paw1LH` with `paw4RH`."""
    if skeleton.flipped:
        return list(skeleton.flipped)
    bare = [re.sub(r"\d", "", name) for name in skeleton.names]
    found = partners_by_name(bare if len({*bare}) == len(bare) else skeleton.names)
    return [at if other is None else other for at, other in enumerate(found)]


def _swapped_pairs(points: Steps, partners: list[int]) -> NDArray[np.bool_]:
    """(pairs, N) whether each pair is swapped, given (K, N) points with NaN for unlabelled ones."""
    across = [points[at] - points[other] for at, other in enumerate(partners) if at < other]
    # The middle of a pair, like a point with no side, stays where it is when two are swapped.
    anchors = [(points[at] + points[other]) / 2 for at, other in enumerate(partners) if at <= other]
    anchors = sorted(anchors, key=lambda each: np.isnan(each).sum())[:_MOST_ANCHORS]
    along = [1j * (first - second) for first, second in combinations(anchors, 2)]
    with np.errstate(all="ignore"):
        return np.array(
            [
                _is_reversed(step, [*along, *(other for other in across if other is not step)])
                for step in across
            ]
        )


def _is_reversed(step: Steps, references: list[Steps]) -> NDArray[np.bool_]:
    """(N,) whether most of the steadiest references say that a step points the wrong way."""
    sampled, steady = np.s_[:: len(step) // _MOST_SAMPLED + 1], []
    for reference in references:
        widths = (step[sampled] / reference[sampled]).real
        if len(widths := widths[np.isfinite(widths)]) >= _FEWEST_OBJECTS:
            usual = np.median(widths)
            if (spread := np.quantile(abs(widths / usual - 1), _STEADY_SHARE)) < _MOST_SPREAD:
                steady.append((spread, usual, reference))
    votes = np.zeros(len(step), int)
    for _, usual, reference in sorted(steady, key=lambda each: each[0])[:_MOST_REFERENCES]:
        relative = (step / reference).real / usual
        votes += relative < _REVERSED
        votes -= relative >= 0
    return votes > 0
