import numpy as np
import pytest

from maskwright import Instances
from maskwright.core.labels.transform import Transform


def test_one_object_can_be_picked_and_all_gone_through():
    objects = Instances([[0, 0, 1, 1], [2, 2, 5, 5]], scores=[0.9, 0.5])
    assert objects[-1].boxes.tolist() == [[2, 2, 5, 5]]
    assert [len(one) for one in objects] == [1, 1]
    assert repr(objects) == "Instances(2 objects, with boxes, labels, scores, kinds)"


def test_a_transform_moves_the_boxes_and_keeps_every_other_column():
    objects = Instances([[1, 2, 4, 8]], [3], scores=[0.5], kinds=[1], areas=[10], truncated=[True])
    moved = objects.transformed(Transform((-2, 1), (20, 5), transpose=True))
    assert (moved.boxes.tolist(), moved.areas.tolist()) == ([[7, 12, 13, 18]], [20])
    for name in vars(objects).keys() - {"boxes", "areas"}:
        assert getattr(moved, name) == getattr(objects, name), name


def test_masks_are_shifted_with_their_boxes_and_never_left_behind():
    objects = Instances(masks=[np.eye(3)])
    moved = objects.transformed(Transform(shift=(4, 1)))
    assert moved.boxes.tolist() == [list(moved.masks[0].bitmap().box)] == [[4, 1, 7, 4]]
    with pytest.raises(ValueError, match="whole pixels"):
        objects.transformed(Transform((2, 2)))
