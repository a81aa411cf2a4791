"""The tracker on simulated detections, scored by IDF1 and by the F1 of divisions."""

from dataclasses import replace

import numpy as np
import pytest
from oracles.drawn_films import colony, discs, division_f1, idf1, tracked, traffic

from maskwright import Instances
from maskwright.inference.tracking.detections import Detections
from maskwright.inference.tracking.divisions import LOOKAHEAD, Split, is_division
from maskwright.inference.tracking.linker import MOST_MISSED_FRAMES
from maskwright.inference.tracking.tracker import Tracker
from maskwright.measurement.measurer import Measurer


def last_ids(frames, times=None):
    return tracked(frames, times)[0][-1].tolist()


@pytest.mark.parametrize(
    ("speed", "jitter", "missed"), [(3, 0, 0.03), (8, 0, 0.03), (3, 0, 0.2), (0, 2, 0.03)]
)
def test_fifty_discs_that_cross_bounce_and_flicker_keep_their_identities(speed, jitter, missed):
    rng, frames, truth = np.random.default_rng(0), [], []
    places, velocities = rng.uniform(8, 504, (50, 2)), rng.uniform(-speed, speed, (50, 2))
    for _ in range(40):
        places += velocities + rng.normal(0, jitter, (50, 2))
        velocities[(places < 8) | (places > 504)] *= -1
        truth.append(rng.permutation(np.flatnonzero(rng.random(50) > missed)))
        frames.append(discs(places[truth[-1]] + rng.normal(0, 0.4, (len(truth[-1]), 2))))
    ids, parents = tracked(frames)
    assert idf1(truth, ids) >= 0.95 and not parents


@pytest.mark.parametrize(("gap", "last"), [(2, 1), (MOST_MISSED_FRAMES + 1, 2)])
def test_a_track_outlives_a_short_gap_only(gap, last):
    frames = [discs([10 * frame, 0] if frame < 4 else []) for frame in range(4 + gap)]
    assert last_ids([*frames, discs([10 * (4 + gap), 0])]) == [last]


def test_an_object_that_passes_behind_another_keeps_its_track():
    assert last_ids([discs([[0, 0], [x, 0]][: 1 + (abs(x) > 7)]) for x in range(-20, 21)]) == [1, 2]


def test_class_breaks_a_tie_but_not_a_track():
    frames = [discs([[0, 10], [0, -10]], labels=[0, 1]), discs([[10, 0], [-10, 0]], labels=[1, 0])]
    assert last_ids(frames) == [2, 1]
    assert last_ids([*frames, discs([[15, 5], [-15, -5], [900, 0]])]) == [2, 1, 3]


def test_forecasts_go_by_real_time():
    """After three dropped frames, each of a row of cars is where the one ahead would have been."""
    times = [*range(8), 11]
    frames = [discs([[10 * time + 30 * car, 0] for car in range(4)]) for time in times]
    assert last_ids(frames, times) == [1, 2, 3, 4] != last_ids(frames)


@pytest.mark.parametrize(
    ("kind", "least"),
    [({}, 0.95), ({"jitter": 3}, 0.9), ({"missed": 0.05}, 0.85), ({"drift": 3}, 0.9)],
    ids=str,
)
def test_cells_that_crowd_get_their_lineages(kind, least):
    frames, truth, true_parents = colony(np.random.default_rng(1), frames=45, **kind)
    ids, parents = tracked(frames)
    assert division_f1(truth, true_parents, ids, parents) >= least <= idf1(truth, ids)
    for daughter, mother in parents.items():
        born = next(frame for frame, own in enumerate(ids) if daughter in own)
        assert not any(mother in own for own in ids[born:])


@pytest.mark.parametrize("kind", [{}, {"radii": (6, 16)}, {"cut": 0.02}, {"speed": 8}], ids=str)
def test_things_that_enter_cross_and_are_cut_in_two_never_divide(kind):
    assert not tracked(traffic(np.random.default_rng(1), frames=40, **kind))[1]


def dividing(sister_from=6, sister_until=12):
    pair = [[-9, 0], [9, 0]]
    after = (discs(pair[: 1 + (sister_from <= t < sister_until)], 7) for t in range(6, 12))
    return [*(discs([0, 0], 10) for _ in range(6)), *after]


def test_a_daughter_may_be_seen_a_frame_late():
    assert tracked(dividing())[1] == tracked(dividing(sister_from=7))[1] == {2: 1, 3: 1}


def test_a_part_that_is_gone_again_is_no_daughter():
    ids, parents = tracked(dividing(sister_until=8))
    assert not parents and ids[-1].tolist() == [1]


def test_a_faint_object_continues_a_track_and_starts_none():
    frames = [
        replace(discs([[0, 0], [99, 0]]), is_faint=np.array([t != 2, True])) for t in range(12)
    ]
    assert [ids.tolist() for ids in tracked(frames)[0]] == [[1, 0]] * 12


def test_only_a_few_frames_are_held():
    tracker = Tracker()
    settled = [[frame.item for frame in tracker.add(discs([0, 0]), t, t)] for t in range(9)]
    assert settled == [[]] * (LOOKAHEAD - 1) + [[t] for t in range(10 - LOOKAHEAD)]


def test_a_half_hidden_object_keeps_the_size_of_its_box():
    masks = np.zeros((2, 30, 40), bool)
    masks[0, 5:21, 5:21], masks[1, 5:21, 21:29] = True, True
    found = Instances([[5, 5, 21, 21], [13, 5, 29, 21]], masks=masks, scores=[0.9, 0.8])
    table = Measurer(np.empty((30, 40, 0)), ["disc"], None).objects(found)[1]
    assert Detections.of_table(table).sizes.tolist() == [16, 16]


@pytest.mark.parametrize(("frames_known", "divides"), [(3, False), (20, True)])
def test_two_that_are_seen_as_one_from_the_start_do_not_divide(frames_known, divides):
    """They had nearly come apart, so they cover little more than before."""
    pair = Detections(
        np.array([[20.0, 20], [36, 20]]),
        np.full(2, 224.0),
        np.stack([18 * np.eye(2)] * 2),
        np.zeros(2, int),
        *np.zeros((2, 2), bool),
    )
    split = Split(1, (2, 3), 398, 30 * np.eye(2), frames_known, np.array([248, 253, 256]), 1)
    assert is_division(split, [(pair, np.array([2, 3]))] * LOOKAHEAD) == divides
