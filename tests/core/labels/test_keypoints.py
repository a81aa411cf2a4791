import numpy as np
import pytest

from maskwright import Instances, MaskwrightError, Sample, Skeleton
from maskwright.core.labels.transform import Transform
from maskwright.datasets import Dataset
from maskwright.datasets.records.dataset import merged


@pytest.mark.parametrize(
    ("names", "flipped"),
    [
        ("nose left_eye right_eye", (0, 2, 1)),
        ("snout leftear rightear tailbase", (0, 2, 1, 3)),
        ("earL earR Tail", (1, 0, 2)),
        ("LShoulder RShoulder Neck", (1, 0, 2)),
        ("paw_LF paw_RF paw_LH paw_RH", (1, 0, 3, 2)),
        ("l_hip r_hip", (1, 0)),
        ("head tail", None),
        ("paw1 paw2", None),
        ("left_ear right_ear left_paw", None),
        ("paw1LH_top paw4RH_top nose_top", None),
    ],
)
def test_mirror_partners_are_known_only_where_names_give_them_all(names, flipped):
    assert Skeleton.from_names(names.split()).flipped == flipped


@pytest.mark.parametrize(
    "parts", [(["a", "a"],), (["a", "b"], [(0, 2)]), (["a", "b", "c"], [], [1, 2, 0])]
)
def test_a_skeleton_that_makes_no_sense_is_refused(parts):
    with pytest.raises(ValueError, match="keypoints"):
        Skeleton(*parts)


def test_points_move_with_their_boxes_and_keep_their_third_value():
    objects = Instances([[10, 20, 30, 50]], keypoints=[[[10, 20, 2], [25, 40, 1]]])
    moved = objects.transformed(Transform((-2, 1), (100, 5), transpose=True))
    assert moved.keypoints.tolist() == [[[25, 80, 2], [45, 50, 1]]]
    assert moved.boxes.tolist() == [[25, 40, 55, 80]]


def dataset_of(names, points):
    image = np.random.default_rng(len(names)).integers(0, 255, (100, 200), np.uint8)
    sample = Sample(image, Instances(keypoints=[points]))
    return Dataset.from_samples([sample], ["mouse"], Skeleton(names, [(0, 1)]))


def test_bare_points_get_a_box_and_those_off_the_image_become_unlabelled():
    data = dataset_of(["a", "b", "c", "d"], [[5, 30], [105, 60], [np.nan, np.nan], [300, 10]])
    assert data[0].instances.keypoints.tolist() == [
        [[5, 30, 2], [105, 60, 2], [0, 0, 0], [0, 0, 0]]
    ]
    assert data.boxes.tolist() == [[0, 20, 115, 70]]


def test_merged_datasets_match_their_points_by_name():
    first = dataset_of(["nose", "tail"], [[10, 10], [50, 50]])
    second = dataset_of(["ear", "nose", "tail"], [[20, 20], [30, 30], [60, 60]])
    both = merged([first, second])
    assert both.skeleton == Skeleton(["nose", "tail", "ear"], [(0, 1), (2, 0)])
    assert both.keypoints[..., 0].tolist() == [[10, 50, 0], [30, 60, 20]]
    assert both.select([1])[0].instances.keypoints[0, :, 0].tolist() == [30, 60, 20]
    assert both.keypoint_counts().tolist() == [[2, 2, 1]]


def test_samples_keep_their_points_names():
    data = dataset_of(["nose", "tail"], [[10, 10], [50, 50]])
    assert Dataset.from_samples(list(data)).skeleton == Skeleton(["nose", "tail"], [(0, 1)])


def test_samples_with_the_wrong_number_of_points_are_refused():
    with pytest.raises(MaskwrightError, match="have 2 keypoints each, and not 3"):
        dataset_of(["a", "b", "c"], [[10, 10], [50, 50]])
