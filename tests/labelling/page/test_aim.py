"""No gesture changes what it wasn't aimed at."""

import numpy as np
from labelling.driving import square
from labelling.stand_ins import around, pixels_in

from maskwright.datasets.formats.project.stored import key_of, read_settings


def test_a_box_round_a_nucleus_makes_a_cell_beside_it(bench):
    hands = bench.open()
    hands.click((30.5, 30.5))
    hands.reads("#finishing", "1 object")
    hands.press("2")
    hands.drag((25, 25), (35, 36))
    assert bench.objects() == [(1, 26, 26, 34, 34), (2, 25, 25, 35, 36)]
    assert bench.masks()[1].sum() == 110
    hands.drag((24, 24), (35, 36))
    hands.reads("#notice", "labelled already")
    assert len(bench.objects()) == 2


def test_mending_by_hand_survives_further_clicks(bench):
    hands = bench.open()
    hands.drag((10, 10), (40, 40))
    hands.saved()
    hands.press("b")
    hands.drag((20, 38), (20, 55))
    hands.press("e")
    hands.click((15, 15))
    (mended,) = bench.masks()
    hands.press("s")
    hands.click((43.5, 25.5), shift=True)
    (larger,) = bench.masks()
    assert np.array_equal(larger, mended | around((43, 25)))
    hands.click((35.5, 35.5), button="right")
    assert np.array_equal(*bench.masks(), larger & ~around((35, 35)))


def test_a_right_click_never_makes_a_polygon_larger(bench):
    hands = bench.open()
    hands.press("p")
    hands.drag((10, 10), (50, 10), (10, 50))
    (triangle,) = bench.masks()
    hands.press("s")
    hands.click((16.5, 16.5), button="right")
    assert np.array_equal(*bench.masks(), triangle & ~around((16, 16)))


def test_a_loop_round_an_area_of_a_label_map_leaves_it_be(bench):
    hands = bench.open("label_maps")
    hands.rectangle(25, 25, 35, 35)
    hands.press("2", "b")
    hands.drag((15, 15), (45, 15), (45, 45), (15, 45), (15, 15))
    nucleus, cell = bench.masks()
    assert np.array_equal(nucleus, pixels_in(25, 25, 35, 35))
    assert (nucleus ^ cell)[15:45, 15:45].all()


def test_choosing_or_renaming_a_class_changes_no_object(bench):
    hands = bench.open(classes="nucleus,pore")
    hands.rectangle(10, 10, 30, 30)
    hands.press("v")
    hands.click((20, 20))
    before = bench.labels().objects
    hands.page.locator("#classes").get_by_text("pore").dblclick()
    hands.page.get_by_label("Class name").press("Escape")
    hands.press("2")
    assert bench.labels().objects == before
    hands.page.get_by_label("Class of the selection").click()
    hands.press("Escape", "p")
    hands.page.locator('[aria-label="Polygon"][aria-pressed="true"]').wait_for()
    assert bench.labels().objects == before


def test_undo_and_delete_take_what_is_pending_first(bench):
    hands = bench.open()
    hands.rectangle(4, 4, 14, 14)
    good = bench.objects()
    hands.press("s")
    hands.hold("/outline")
    for key in ("Delete", "Control+z"):
        hands.click((40.5, 40.5))
        hands.reads("#saving", "Outlining")
        hands.press(key)
    hands.release()
    assert bench.objects() == good
    hands.press("p")
    hands.click((30, 30), (50, 30), (50, 50), (30, 50), (20, 60))
    hands.press("Control+z", "Enter")
    assert bench.objects() == [*good, (1, 30, 30, 50, 50)]


def test_a_box_may_begin_at_the_last_ones_corner(bench):
    hands = bench.open("boxes")
    hands.press("b")
    hands.drag((10, 10), (30, 30))
    hands.drag((30, 30), (50, 45))
    assert bench.objects() == [(1, 10, 10, 30, 30), (1, 30, 30, 50, 45)]


def test_a_loop_is_filled_however_it_is_brushed(bench):
    hands = bench.open()
    hands.press("b")
    hands.drag((5, 5), (25, 5), (25, 25))
    hands.drag((25, 25), (5, 25), (5, 5))
    assert bench.masks()[0][5:25, 5:25].all()
    hands.press("e")
    hands.click((15, 15))
    hands.press("b")
    hands.drag((24, 24), (50, 24), (50, 50), (24, 50), (24, 24))
    (mask,) = bench.masks()
    assert mask[24:50, 24:50].all() and not mask[15, 15]


def test_the_second_click_of_a_double_click_does_nothing(bench):
    hands = bench.open(proposals=[((10, 10, 30, 30), 1, 0.9)])
    hands.press("Enter")
    hands.saved()
    hands.button("Next suggested image")
    hands.reads("#proposals", "1 proposal above")
    # The second click is delivered once the next image is there, wherever "Reject all" has come.
    for name in ("Reject all", "Accept and finish"):
        box = hands.box_of(name)
        hands.mouse.move(box["x"] + 20, box["y"] + 10)
        hands.mouse.down(click_count=2)
        hands.mouse.up(click_count=2)
        hands.settled()
    hands.saved()
    assert len(bench.server.ask("status")["summaries"]) == 1


def test_a_double_click_on_reject_all_does_not_finish_the_image(bench):
    hands = bench.open(proposals=[((10, 10, 30, 30), 1, 0.9)])
    hands.double_click("Reject all")
    assert len(bench.labels().rejected) == 1 and not bench.is_finished()


def test_a_merged_object_has_the_class_of_the_larger(bench):
    hands = bench.open()
    hands.rectangle(4, 4, 10, 10)
    hands.press("2")
    hands.rectangle(10, 4, 40, 40)
    hands.press("Control+a", "m")
    assert bench.objects() == [(2, 4, 4, 40, 40)]


def test_hidden_labels_show_again_when_one_is_made(bench):
    hands = bench.open()
    hands.press("h")
    hands.click((30.5, 30.5))
    assert len(bench.objects()) == 1
    hands.page.locator('[aria-label="Hide the labels"][aria-pressed="false"]').wait_for()


def test_one_class_goes_at_a_time_and_comes_back_to_its_place(bench):
    hands = bench.open(classes="a,b,c,d")
    before = read_settings(bench.project).classes
    hands.page.locator("#classes").get_by_text("b", exact=True).hover()
    box = hands.page.get_by_label("Remove b").bounding_box()
    hands.mouse.click(box["x"] + 10, box["y"] + 10)
    hands.page.locator('#classes [data-id="2"]').wait_for(state="detached")
    hands.mouse.down(click_count=2)
    hands.mouse.up(click_count=2)
    hands.press("Control+z")
    hands.page.locator('#classes [data-id="2"]').wait_for()
    assert read_settings(bench.project).classes == before
    bench.server.ask("classes", {"id": 1, "name": "a", "colour": "#000000"}, "DELETE")
    bench.server.ask("classes", {"name": "e"})
    assert len({each.colour for each in read_settings(bench.project).classes}) == 4


def test_a_button_takes_its_click_though_the_page_changes_under_the_press(bench):
    hands = bench.open()
    hands.rectangle(4, 4, 20, 20)
    hands.saved()
    box = hands.box_of("Finish image")
    hands.mouse.move(box["x"] + 20, box["y"] + 10)
    hands.mouse.down()
    bench.server.ask(f"images/{key_of('1.png')}/changes", {"add": {"objects": [square("x")]}})
    hands.page.locator("#images .state.started").nth(1).wait_for()
    hands.mouse.up()
    assert bench.is_finished()
