import numpy as np
import pytest

from maskwright import Instances, Sample, Skeleton
from maskwright.datasets import Dataset
from maskwright.datasets.validation.swapped_sides import swapped_sides

SKELETON = Skeleton.from_names(["nose", "ear_l", "ear_r", "hip_l", "hip_r", "tail"])
BODY = np.array([30, 18 - 8j, 18 + 8j, -15 - 10j, -15 + 10j, -30])


def bodies(rng, count=60):
    """Turned any way, of any size, a little bent, in mid-stride, and with points unlabelled."""
    points = BODY + rng.normal(0, 1.5, (count, 6, 2)).view(complex)[..., 0]
    points[:, 3:5] += rng.uniform(-15, 15, (count, 1)) * [1, -1]
    points *= rng.uniform(0.5, 2, (count, 1)) * np.exp(2j * np.pi * rng.random((count, 1)))
    points[20:30, 5] = complex(np.nan, np.nan)
    return points + 100 + 100j


def suspects(points):
    objects = Instances(keypoints=np.dstack([points.real, points.imag]))
    data = Dataset.from_samples([Sample(np.zeros((200, 200)), objects)], skeleton=SKELETON)
    return {(each.item, each.detail) for each in swapped_sides(data)}


@pytest.mark.parametrize("seed", range(3))
def test_swapped_pairs_are_named_and_no_others(seed):
    points = bodies(np.random.default_rng(seed))
    assert not suspects(points)
    points[4] = points[4, [0, 2, 1, 3, 4, 5]]
    points[24] = points[24, list(SKELETON.flipped)]
    assert suspects(points) == {
        ("object 5", "ear_l and ear_r"),
        ("object 25", "ear_l and ear_r, hip_l and hip_r"),
    }


def test_bodies_seen_from_above_and_below_are_not_suspected():
    points = bodies(np.random.default_rng(0))
    points[::3] = points[::3].conj() + 200j
    assert not suspects(points)
