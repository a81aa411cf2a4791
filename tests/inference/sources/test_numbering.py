"""The order of frames and slices, by their files' names."""

from pathlib import Path

import pytest

from maskwright.inference.sources.numbering import numbered_series


def found(names, roles=("time",)):
    every = numbered_series([Path(f"{name}.png") for name in names.split()[::-1]], roles)
    return {one.pattern: [axis.positions for axis in one.axes.values()] for one in every}


@pytest.mark.parametrize(
    ("names", "series"),
    [
        ("9 10 11", {"*": [[0, 1, 2]]}),
        ("t1 t2 t5 notes", {"t*": [[0, 1, 4]]}),
        ("f010 f020 f040", {"f*": [[0, 1, 3]]}),
        ("a1 a97 a420", {"a*": [[0, 1, 2]]}),
        ("A1_1 A1_2 B1_1 B1_2", {"A1_*": [[0, 1]], "B1_*": [[0, 1]]}),
        ("A1_t0 A1_t1 A2_t0 A2_t1 A3_t0", {"A1_t*": [[0, 1]], "A2_t*": [[0, 1]]}),
        ("1_ch0 1_ch1 2_ch0 2_ch1", {"*_ch0": [[0, 1]], "*_ch1": [[0, 1]]}),
        ("img7_t0 img8_t1 img9_t2", {"img*_t*": [[0, 1, 2]]}),
        ("well1 well2 well3", {}),
        ("x_20240131_2330 x_20240201_0000 x_20240201_0030", {"x_*": [[0, 1, 2]]}),
    ],
)
def test_names_give_series_and_positions(names, series):
    assert found(names) == series


def test_time_and_depth_are_told_by_their_letters():
    both = found("z1_t1 z1_t2 z2_t1 z2_t2", ("time", "depth"))
    assert both == {"z*_t*": [[0, 1, 0, 1], [0, 0, 1, 1]]}


@pytest.mark.parametrize(
    "names", ["00d23h30m 01d00h00m 01d01h00m", "2024-02-28T23-30 2024-02-29T00-00 2024-02-29T01-00"]
)
def test_times_in_names_are_seconds(names):
    [one] = numbered_series([Path(f"B2_{name}.tif") for name in names.split()], ["time"])
    assert one.axes["time"].seconds == [0, 1800, 5400]
