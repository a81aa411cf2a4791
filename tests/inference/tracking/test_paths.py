"""Path lengths of drawn boxes whose edges wobble, against the paths that they were drawn on."""

import numpy as np
import pytest

from maskwright.core.images.pixel_size import parse_pixel_size
from maskwright.inference.tracking.paths import Moment, TrackPaths

TIMES = np.arange(100)[:, None]
WALK = np.random.default_rng(1).normal(0, 1, (100, 2)).cumsum(0)


def length_of(points):
    return np.linalg.norm(np.diff(points, axis=0), axis=1).sum()


def measured(centres, wobble=0.5):
    """Return a track's columns, and the length of the line through its boxes' centres."""
    noise = np.random.default_rng(0).normal(0, wobble, (2, *centres.shape))
    lows, highs = centres - 10 + noise[0], centres + 10 + noise[1]
    paths, seen = TrackPaths(parse_pixel_size("2um")), (lows + highs) / 2
    for time, (point, amount) in enumerate(zip(seen, (highs - lows).prod(1), strict=True)):
        columns = {"class": ["cell"], "area" if len(point) == 2 else "volume": amount[None]}
        paths.add(Moment(time, time, time), np.array([1]), {}, columns, point[None])
    return {name: column[0] for name, column in paths.columns().items()}, length_of(seen)


@pytest.mark.parametrize("axes", [2, 3])
def test_a_still_object_has_hardly_any_speed(axes):
    track, with_wobble = measured(np.zeros((100, axes)))
    assert track["displacement"] <= track["path_length"] < with_wobble / 10
    assert track["mean_speed_um"] == pytest.approx(2 * track["path_length"] / 99)


@pytest.mark.parametrize(
    "centres",
    [TIMES * [1.8, 2.4], 20 * np.hstack([np.cos(TIMES / 10), np.sin(TIMES / 10)]), 3 * WALK],
    ids=["line", "circles", "random walk"],
)
def test_every_step_of_a_moving_object_counts(centres):
    track, with_wobble = measured(centres)
    assert track["path_length"] == pytest.approx(with_wobble)
    assert track["path_length"] == pytest.approx(length_of(centres), rel=0.05)


@pytest.mark.parametrize(
    "centres",
    [TIMES * [0.1, 0.1], (TIMES // 25 % 2 * [3, 0]).cumsum(0)],
    ids=["creeping", "stop and go"],
)
def test_a_slow_or_halting_object_gets_about_its_true_path(centres):
    track, with_wobble = measured(centres)
    assert abs(track["path_length"] - length_of(centres)) < (with_wobble - length_of(centres)) / 4


def test_the_smallest_steps_count_if_the_outline_is_steady():
    assert measured(WALK / 100, wobble=0)[0]["path_length"] == pytest.approx(length_of(WALK / 100))
