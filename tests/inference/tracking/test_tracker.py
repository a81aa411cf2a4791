"""The tracker on simulated detections, scored by IDF1."""

from itertools import count

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from maskwright.inference.tracking.tracker import MOST_MISSED_FRAMES, Tracker


def ids_of(tracker, centres, labels=None, radius=8):
    centres = np.reshape(centres, (-1, 2))
    boxes = np.hstack([centres - radius, centres + radius])
    return tracker.update(centres, boxes, np.zeros(len(centres)) if labels is None else labels)


@pytest.mark.parametrize(
    ("speed", "jitter", "missed"), [(3, 0, 0.03), (8, 0, 0.03), (3, 0, 0.2), (0, 2, 0.03)]
)
def test_fifty_discs_that_cross_bounce_and_flicker_keep_their_identities(speed, jitter, missed):
    rng, tracker = np.random.default_rng(0), Tracker(count(1))
    places, velocities = rng.uniform(8, 504, (50, 2)), rng.uniform(-speed, speed, (50, 2))
    together = np.zeros((50, 2001))
    for _ in range(40):
        places += velocities + rng.normal(0, jitter, (50, 2))
        velocities[(places < 8) | (places > 504)] *= -1
        seen = rng.permutation(np.flatnonzero(rng.random(50) > missed))
        together[seen, ids_of(tracker, places[seen] + rng.normal(0, 0.4, (len(seen), 2)))] += 1
    assert together[linear_sum_assignment(-together)].sum() / together.sum() >= 0.95


@pytest.mark.parametrize(("gap", "last"), [(2, 1), (MOST_MISSED_FRAMES + 1, 2)])
def test_a_track_outlives_a_short_gap_only(gap, last):
    tracker = Tracker(count(1))
    for frame in range(4 + gap):
        ids_of(tracker, [10 * frame, 0] if frame < 4 else [])
    assert ids_of(tracker, [10 * (4 + gap), 0]) == [last]


def test_an_object_that_passes_behind_another_keeps_its_track():
    tracker = Tracker(count(1))
    for x in range(-20, 21):
        ids = ids_of(tracker, [[0, 0], [x, 0]][: 1 + (abs(x) > 7)])
    assert ids.tolist() == [1, 2]


def test_class_breaks_a_tie_but_not_a_track():
    tracker = Tracker(count(1))
    ids_of(tracker, [[0, 10], [0, -10]], [0, 1])
    assert ids_of(tracker, [[10, 0], [-10, 0]], [1, 0]).tolist() == [2, 1]
    assert ids_of(tracker, [[15, 5], [-15, -5], [900, 0]], [0, 0, 0]).tolist() == [2, 1, 3]
