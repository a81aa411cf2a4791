"""Simulated films whose truth is known, as the tracker's `Detections`."""

from collections import Counter

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from maskwright.inference.tracking.detections import Detections
from maskwright.inference.tracking.tracker import Tracker


def discs(centres, radii=8.0, labels=None, side=None):
    centres = np.reshape(centres, (-1, 2)).astype(float)
    radii = np.broadcast_to(radii, len(centres)).astype(float)
    on_edge = np.zeros(len(radii), bool)
    if side:
        on_edge = np.minimum(centres, side - centres).min(1) < radii
    labels = np.zeros(len(radii), int) if labels is None else np.array(labels)
    shapes = np.eye(2) * (radii**2 / 4)[:, None, None]
    return Detections(
        centres, np.pi * radii**2, shapes, labels, on_edge, np.zeros(len(radii), bool)
    )


def tracked(frames, times=None):
    """Return each frame's track numbers, and each daughter's mother."""
    tracker, settled = Tracker(), []
    for at, found in enumerate(frames):
        settled += tracker.add(found, at if times is None else times[at], None)
    settled += tracker.finish()
    parents = {one: mother for frame in settled for one, mother in frame.parents.items()}
    return [frame.ids for frame in settled], parents


def idf1(true_ids, ids):
    true_ids, ids = np.concatenate(true_ids), np.concatenate(ids)
    together = np.zeros((true_ids.max() + 1, ids.max() + 1))
    np.add.at(together, (true_ids, ids), 1)
    return together[linear_sum_assignment(-together)].sum() / together.sum()


def colony(rng, frames=60, founders=12, cycle=20, jitter=1.0, missed=0.0, room=120, drift=0.0):
    """Cells that double in area, divide and push each other aside.

    Returns the frames, their true ids, and each daughter's mother.
    """
    places, phases = rng.uniform(0, room, (founders, 2)), rng.uniform(0, 0.9, founders)
    rates, ids = rng.uniform(0.8, 1.2, founders) / cycle, np.arange(founders) + 1
    film, truth, parents = [], [], {}
    for _ in range(frames):
        phases = phases + rates
        for row in np.flatnonzero(phases >= 1):
            angle = rng.uniform(0, np.pi)
            step, last = 7 * np.array([np.cos(angle), np.sin(angle)]), ids.max()
            parents |= {last + 1: ids[row], last + 2: ids[row]}
            places, ids = np.vstack([places, places[row] + step]), np.r_[ids, last + 2]
            phases, rates = np.r_[phases, 0], np.r_[rates, rng.uniform(0.8, 1.2) / cycle]
            places[row], phases[row], ids[row] = places[row] - step, 0, last + 1
        radii = 7 * 2 ** (phases / 2)
        places = places + rng.normal(0, jitter, places.shape) + drift
        for _ in range(4):
            lines = places[:, None] - places
            apart = np.linalg.norm(lines, axis=2) + 1e6 * np.eye(len(places))
            pressed = (radii[:, None] + radii - apart).clip(0)
            places = places + 0.4 * (lines * (pressed / apart)[..., None]).sum(1)
        seen = rng.permutation(np.flatnonzero(rng.random(len(ids)) >= missed))
        film.append(discs(places[seen], radii[seen] * rng.normal(1, 0.03, len(seen))))
        truth.append(ids[seen])
    return film, truth, parents


def division_f1(truth, true_parents, ids, parents):
    """A division is right if most sightings of both daughters are those of true sisters."""
    votes = Counter(zip(np.concatenate(ids), np.concatenate(truth), strict=True))
    stands_for = {ours: true for (ours, true), _ in reversed(votes.most_common())}
    right = 0
    for mother in set(parents.values()):
        a, b = (stands_for[one] for one in parents if parents[one] == mother)
        right += a != b and true_parents.get(a, -1) == true_parents.get(b, -2)
    return 2 * right / (len(set(parents.values())) + len(set(true_parents.values())))


def traffic(rng, frames=60, count=40, speed=3.0, radii=(9, 9), side=400, cut=0.0, jitter=0.0):
    """Things that enter, cross and leave. Those that overlap much are seen as one, and the share
    `cut` of them as two halves, for one to three frames."""
    places = rng.uniform(-100, side + 100, (count * 2, 2))
    velocities, radius = rng.uniform(-speed, speed, places.shape), rng.uniform(*radii, count * 2)
    film, cut_for = [], np.zeros(len(places), int)
    for _ in range(frames):
        places = (places + velocities + rng.normal(0, jitter, places.shape) + 100) % (
            side + 200
        ) - 100
        cut_for = np.where(
            rng.random(len(places)) < cut, rng.integers(1, 4, len(places)), cut_for - 1
        )
        rows = np.flatnonzero(((places > 0) & (places < side)).all(1))
        merged = cdist(places[rows], places[rows]) < 0.6 * (radius[rows, None] + radius[rows])
        groups, blobs = connected_components(merged)[1], []
        for own in (rows[groups == group] for group in np.unique(groups)):
            points = _pixels(places[own], radius[own], side)
            left = points[:, 0] < places[own[0], 0]
            is_cut = cut_for[own[0]] > 0 and 0 < left.mean() < 1
            blobs += [points[left], points[~left]] if is_cut else [points]
        film.append(
            Detections(
                np.array([blob.mean(0) for blob in blobs]),
                np.array([len(blob) for blob in blobs], float),
                np.array([np.cov(blob.T, bias=True) + np.eye(2) / 12 for blob in blobs]),
                np.zeros(len(blobs), int),
                np.array([blob.min() < 1 or blob.max() > side - 1 for blob in blobs]),
                np.zeros(len(blobs), bool),
            )
        )
    return film


def _pixels(centres, radii, side):
    low = (centres.min(0) - radii.max()).clip(0).astype(int)
    high = (centres.max(0) + radii.max() + 1).clip(max=side).astype(int)
    points = np.mgrid[low[0] : high[0], low[1] : high[1]].reshape(2, -1).T + 0.5
    return points[(cdist(points, centres) < radii).any(1)]
