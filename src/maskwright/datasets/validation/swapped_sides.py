"""Finding keypoints that are probably swapped, left for right.

Points are complex numbers here. The step from a right point to its left partner, divided by
another step on the same body, is then a ratio that no shift, turn or scaling changes. Where that
ratio is steady across a class, an object that has about minus the usual one has the two swapped.
"""

import re
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from maskwright.core.instances import Kind
from maskwright.core.keypoints import UNLABELLED, Skeleton, partners_by_name
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.records.findings import Finding, Problem, some

Steps = NDArray[np.complex128]
_FEWEST_OBJECTS, _MOST_SAMPLED, _MOST_ANCHORS, _MOST_REFERENCES = 10, 1000, 12, 7
_STEADY_SHARE, _MOST_SPREAD = 0.85, 0.6
"""A ratio is steady if this share of the objects is this near its median, in relative terms."""
_FAR_OFF = 3
"""A swapped pair is this many times as far from the usual ratio as from its negative."""


def swapped_sides(dataset: DatasetColumns) -> Iterator[Finding]:
    """Name each object on which left and right points lie the other way round than is usual."""
    if not (skeleton := dataset.skeleton):
        return
    partners = _partners(skeleton)
    pairs = [(at, other) for at, other in enumerate(partners) if at < other]
    images = np.repeat(np.arange(len(dataset)), np.diff(dataset.offsets))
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
    along = [first - second for first, second in combinations(anchors, 2)]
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
        ratios = step[sampled] / reference[sampled]
        if len(ratios := ratios[np.isfinite(ratios)]) >= _FEWEST_OBJECTS:
            usual = np.median(ratios.real) + 1j * np.median(ratios.imag)
            if (spread := np.quantile(abs(ratios / usual - 1), _STEADY_SHARE)) < _MOST_SPREAD:
                steady.append((spread, usual, reference))
    votes = np.zeros(len(step), int)
    for _, usual, reference in sorted(steady, key=lambda each: each[0])[:_MOST_REFERENCES]:
        relative = step / (usual * reference)
        votes += abs(relative - 1) > _FAR_OFF * abs(relative + 1)
        votes -= relative.real >= 0
    return votes > 0
