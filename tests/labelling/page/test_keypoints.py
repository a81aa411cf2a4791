"""Keypoints in the page: what the random walk leaves out."""

import pytest
from labelling.driving import running

import maskwright


def points_of(bench, name="0.png"):
    """Each object's points, as {id: (x, y)} in whole pixels."""
    objects = bench.labels(name).objects
    return [{each.id: tuple(map(round, each.at)) for each in item.points} for item in objects]


def test_the_points_are_defined_once_and_can_be_changed_later(bench, visit, stand_ins):
    with running(bench.images, bench.project) as server:
        bench.hands = hands = visit(server)
        hands.page.get_by_text("Keypoints", exact=True).last.click()
        hands.button("Start labelling")
        hands.reads("dialog", "Name the points")
        hands.page.get_by_label("Names of the points").fill("nose, ear, tail")
        hands.button("Start labelling")
        hands.reads("#hint", "Click nose")
        hands.click((10, 10), (20, 12))
        hands.reads("#hint", "Click tail")
        hands.press("Enter")

        hands.button("Edit")
        hands.button("Remove point 1")
        hands.button("Save")
        hands.reads("dialog", "nose is labelled")
        hands.button("Cancel")
        hands.button("Edit")
        hands.page.get_by_label("Point 2", exact=True).fill("left <ear>")
        hands.button("Remove point 3")
        hands.button("Add point")
        hands.page.keyboard.type("right <ear>")
        hands.page.get_by_label("Join point 3 to").focus()
        hands.page.get_by_label("Join point 3 to").select_option(label="nose")
        hands.button("Move point 2 up")
        hands.button("Save")
        hands.reads("#keypoints", "right <ear>")
        assert points_of(bench) == [{1: (10, 10), 2: (20, 12)}]
    data = maskwright.read_dataset(bench.project)
    assert data.skeleton == maskwright.Skeleton(
        ["left <ear>", "nose", "right <ear>"], [(2, 1)], [2, 1, 0]
    )
    assert data.keypoints.round().tolist() == [[[20, 12, 2], [10, 10, 2], [0, 0, 0]]]


def test_a_half_clicked_object_is_saved_and_a_copy_keeps_its_points(bench):
    hands = bench.open("keypoints")
    hands.click((10, 30), (30, 30))
    hands.reads("#finishing", "1 object")
    hands.saved()
    hands.press("d")
    hands.sees("1.png")
    hands.reads("#hint", "Click nose")
    hands.page.wait_for_function(
        "async () => (await import('./actions/copying.js')).previousFrame.value"
    )
    hands.press("l")
    hands.reads("#notice", "Copied 1")
    hands.drag((30, 30), (40, 50))
    assert points_of(bench) == [{1: (10, 30), 2: (30, 30)}]
    assert points_of(bench, "1.png") == [{1: (10, 30), 2: (40, 50)}]
    assert bench.labels("1.png").objects[0].box == pytest.approx((2, 22, 48, 58), abs=0.3)


def test_outlines_gain_points_that_stay_with_their_piece(bench):
    hands = bench.open("masks")
    hands.rectangle(10, 20, 50, 40)
    hands.saved()
    hands.reads("#classes", "1")
    hands.button("Settings")
    hands.button("Add keypoints")
    hands.page.keyboard.type("head\ntail")
    hands.button("Save")
    hands.reads("#keypoints", "tail")
    hands.press("z")
    hands.click((15, 30), (45, 30))
    assert points_of(bench) == [{1: (15, 30), 2: (45, 30)}]
    assert bench.objects() == [(1, 10, 20, 50, 40)]
    hands.press("x")
    hands.drag((30, 15), (30, 45))
    assert sorted(points_of(bench), key=min) == [{1: (15, 30)}, {2: (45, 30)}]
    hands.press("Control+a", "m", "Enter")
    assert points_of(bench) == [{1: (15, 30), 2: (45, 30)}]
    assert maskwright.read_dataset(bench.project).task == "masks_and_keypoints"


def test_an_animal_beside_another_does_not_hide_its_proposal(bench):
    hands = bench.open("keypoints", [((8, 8, 56, 44), 1, 0.9)])
    hands.click((40, 44), (22, 20), (44, 18))  # Much of the same box, in another pose.
    hands.reads("#finishing", "1 object")
    hands.reads("#proposals", "1 proposal")
    hands.press("Enter")
    assert len(bench.labels().objects) == 2
