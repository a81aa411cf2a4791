"""Measuring labelled poses: whether they have an upright, and whether mirror images suit them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.planning.statistics.profile import Profile
from maskwright.planning.statistics.symmetries import Symmetries

_POSES_SAMPLED, _FEWEST_POSES = 300, 5
_ALIGNED = 0.6
"""The length of the mean of unit directions, from which on they count as pointing one way."""
_NEAR_SHARE, _UNLIKE = 0.1, 2.5
"""A pose is compared with this share of the others, the nearest. Mirror images whose squared
distance to those is so many times that of the real poses are unlike them."""
_Poses = tuple[NDArray[Any], NDArray[np.float64]]
"""(N, K) points as x + iy, which is 0 where unlabelled; and (N, K) 1 for the labelled ones."""


def face_any_way(profile: Profile) -> bool:
    """Whether the objects lie at any angle, as from above: no line between two of their points has
    a usual direction."""
    points, labelled = _sampled(profile)
    best, is_judged = 0.0, False
    for first in range(points.shape[1]):
        lines = (points - points[:, [first]]) * labelled * labelled[:, [first]]
        counts = np.count_nonzero(lines, axis=0)
        often = counts >= max(_FEWEST_POSES, counts.max() / 2)
        sums = abs((lines / np.maximum(abs(lines), 1e-9)).sum(0))[often]
        # Less what as many random directions would add up to.
        squared = (sums**2 - counts[often]) / (counts[often] * (counts[often] - 1))
        best, is_judged = squared.max(initial=best), is_judged or bool(often.any())
    return is_judged and bool(best < _ALIGNED**2)


def classes_without_points(profile: Profile) -> list[int]:
    """List the classes of which over a tenth of the objects have no labelled point."""
    is_bare, labels = ~profile.object_keypoints[..., 2].any(1), profile.object_labels
    return np.flatnonzero(10 * np.bincount(labels, is_bare) > np.bincount(labels)).tolist()


def pose_symmetries(profile: Profile) -> Symmetries:
    """Narrow the reflections that suit the objects to those that suit their keypoints.

    Without `hflip`, the other two are only applied so that they add up to a quarter turn.
    """
    assert profile.skeleton
    objects, partners, turns = profile.symmetries, profile.skeleton.flipped, face_any_way(profile)
    if partners is None:
        hflip, reason = False, "the points' names don't say which are left and right"
    elif _mirrors_are_unlike(_sampled(profile), list(partners), turns):
        hflip, reason = False, "a mirror image is unlike the labelled poses"
    elif objects.hflip:
        hflip, reason = True, "a mirror image swaps left and right points"
    else:
        hflip, reason = False, objects.reason
    turns &= len(profile.classes) == 1 or objects.transpose  # A class may be a direction.
    return Symmetries(hflip, turns, turns, objects.flipped_classes * hflip, reason)


def reach_of(profile: Profile) -> float:
    """How far the outermost points lie from their box's centre, where 1 is on its edge."""
    points = profile.object_keypoints
    reach = 2 * abs(points[..., :2]).max(2) * (points[..., 2] > 0)
    return float(np.quantile(reach.max(1), 0.95))


def _sampled(profile: Profile) -> _Poses:
    points = profile.object_keypoints.astype(np.float64)
    points[..., :2] *= profile.object_sides[:, None]
    points = points[points[..., 2].any(1)]
    points = points[:: len(points) // _POSES_SAMPLED + 1]
    labelled = (points[..., 2] > 0).astype(np.float64)
    return (points[..., 0] + 1j * points[..., 1]) * labelled, labelled


def _mirrors_are_unlike(poses: _Poses, partners: list[int], turns: bool) -> bool:
    """Whether the poses, mirrored and with their partners swapped, are unlike the real ones.

    They are if all face one way, or if the partners are wrong.
    """
    mirrored = -poses[0].conj()[:, partners], poses[1][:, partners]
    gaps = []
    for each in (poses, mirrored):
        distances = _shape_distances(each, poses, turns)
        np.fill_diagonal(distances, np.nan)
        distances = distances[np.isfinite(distances).sum(1) >= _FEWEST_POSES]
        if not len(distances):
            return False
        gaps.append(np.median(np.nanquantile(distances, _NEAR_SHARE, axis=1)))
    return bool(gaps[1] > _UNLIKE * gaps[0] + 1e-3)


def _shape_distances(a: _Poses, b: _Poses, turns: bool) -> NDArray[Any]:
    """The squared Procrustes distance of each pose of `a` to each of `b`, on the points that both
    have; NaN if those are fewer than three. Only with `turns` may a pose be rotated to fit."""
    (za, ma), (zb, mb) = a, b
    shared = ma @ mb.T
    shared[shared < 3] = np.nan
    sum_a, sum_b = za @ mb.T, ma @ zb.T
    with np.errstate(invalid="ignore", divide="ignore"):
        covariance = za @ zb.conj().T - sum_a * sum_b.conj() / shared
        spread_a = abs(za) ** 2 @ mb.T - abs(sum_a) ** 2 / shared
        spread_b = ma @ (abs(zb) ** 2).T - abs(sum_b) ** 2 / shared
        return 1 - (abs(covariance) if turns else covariance.real) / np.sqrt(spread_a * spread_b)
