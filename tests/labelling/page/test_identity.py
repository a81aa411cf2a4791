"""An object belongs to its image, and what became of a proposal is a stored fact."""

import re
import shutil

import numpy as np
import pytest
import tiny
from labelling.driving import running, stored, until, write_scenes
from labelling.stand_ins import pixels_in

import maskwright
from maskwright.core.errors import MaskwrightError

WIDE = [((10, 10, 50, 30), 1, 0.9)]
THREE = [((4 + 20 * n, 10, 18 + 20 * n, 24), 1, 0.9) for n in range(3)]


def test_each_imported_image_shows_and_saves_its_own_labels(tmp_path, visit):
    project = tmp_path / "project"
    with running(tiny.write_coco(tmp_path / "data", 3), project) as server:
        hands, before = visit(server), stored(project, "1.png").objects
        hands.press("d")
        hands.sees("1.png")
        hands.press("Control+a", "Delete", "Control+z")
        hands.saved()
        assert stored(project, "1.png").objects == before


@pytest.mark.parametrize("way", ["erase most", "split and delete", "erase all"])
def test_a_proposal_that_was_accepted_never_comes_back(bench, way):
    hands = bench.open(proposals=WIDE)
    hands.click((30, 20))
    if way == "split and delete":
        hands.press("x")
        hands.drag((26, 5), (26, 35))
        hands.press("v")
        hands.click((40, 20))
        hands.press("Delete")
    else:
        hands.press("e", *["]"] * 12)  # some 26 pixels wide
        hands.drag((60, 20), (32 if way == "erase most" else 0, 20))
    kept = bench.objects()
    assert len(kept) == (way != "erase all") and all(x1 < 30 for *_, x1, _ in kept)
    hands.reload()
    hands.reads("#proposals", re.compile("above|No proposals"))
    hands.press("Enter")
    assert bench.is_finished() and bench.objects() == kept


def test_the_brush_eraser_and_knife_work_on_pending_proposals(bench):
    hands = bench.open(proposals=THREE)
    hands.press("b")
    hands.drag((10, 20), (10, 40))
    hands.press("e")
    hands.click((31, 17))
    hands.press("x")
    hands.drag((51, 5), (51, 30))
    hands.press("Enter")
    brushed, erased, *halves = bench.masks()
    assert brushed[10:24, 4:18].all() and brushed[38, 10]
    assert erased[10, 24] and not erased[17, 31]
    assert len(halves) == 2 and np.array_equal(halves[0] ^ halves[1], pixels_in(44, 10, 58, 24))


def test_rejections_can_be_seen_and_taken_back_after_a_reload(bench):
    hands = bench.open(proposals=THREE)
    hands.double_click("Reject all")
    assert len(bench.labels().rejected) == 3 and not bench.is_finished()
    hands.reload()
    hands.button("3 rejected")
    hands.click((30, 17))
    hands.reads("#proposals", "1 proposal above")
    hands.button("Take all back")
    hands.reads("#proposals", "3 proposals above")
    assert not bench.labels().rejected


def test_two_tabs_that_change_one_objects_class_leave_one_object(bench, visit):
    first = bench.open(classes="a,b,c")
    first.rectangle(10, 10, 30, 30)
    first.saved()
    second = visit(bench.server)
    for hands, name in [(first, "b"), (second, "c")]:
        hands.press("v")
        hands.click((20, 20))
        hands.page.get_by_label("Class of the selection").select_option(label=name)
        hands.saved()
        until(lambda: first.objects_shown()[0]["id"] == second.objects_shown()[0]["id"])
    first.press("Control+z")
    assert bench.objects() == [(3, 10, 10, 30, 30)]
    first.reads("#notice", "Another tab")


def test_two_tabs_that_accept_the_same_proposals_make_each_object_once(bench, visit):
    first, second = bench.open(proposals=THREE), visit(bench.server)
    second.reads("#proposals", "3 proposals")
    second.hold("status")
    first.click((10, 17))
    first.click((30, 17), button="right")
    first.saved()
    second.press("y")
    second.saved()
    second.release()
    assert [x0 for _, x0, *_ in bench.objects()] == [4, 44]
    for hands in (first, second):
        hands.reads("#finishing", "2 objects")


def test_a_copied_project_refuses_namesakes_and_keeps_its_own_images(tmp_path, visit):
    own, strangers = tmp_path / "a" / "images", tmp_path / "b" / "images"
    scenes, copy = write_scenes(own), tmp_path / "b" / "project"
    write_scenes(strangers, first_seed=10)
    with running(own, tmp_path / "a" / "project") as server:
        hands = visit(server, welcomed=True)
        hands.rectangle(4, 4, 20, 20)
        hands.press("Enter")
        hands.saved()
    shutil.copytree(tmp_path / "a" / "project", copy)
    with pytest.raises(MaskwrightError, match="holds labels for"), running(strangers, copy):
        pass
    assert np.array_equal(maskwright.read_dataset(copy)[0].read_image(), scenes[0].image)
    own.rename(moved := tmp_path / "moved")
    with pytest.raises(MaskwrightError, match="holds labels for"), running(strangers, copy):
        pass
    with running(moved, copy) as server:
        visit(server).reads("#finishing", "Finished")
