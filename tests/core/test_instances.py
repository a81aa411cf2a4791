from maskwright import Instances


def test_one_object_can_be_picked_and_all_gone_through():
    objects = Instances([[0, 0, 1, 1], [2, 2, 5, 5]], scores=[0.9, 0.5])
    assert objects[-1].boxes.tolist() == [[2, 2, 5, 5]]
    assert [len(one) for one in objects] == [1, 1]
    assert repr(objects) == "Instances(2 objects, with boxes, labels, scores, kinds)"
