"""Moving, resizing, the keyboard, the list, and copying from frame to frame."""

import re

import numpy as np
import pytest
from labelling.driving import running, stored, write_blank_stack
from labelling.stand_ins import pixels_in

from maskwright.datasets.formats.project.stored import read_settings


def test_a_box_is_moved_and_resized_under_every_pointing_tool(bench):
    hands = bench.open("boxes")
    hands.press("b")
    hands.drag((10, 10), (30, 30))
    hands.press("v")
    hands.drag((20, 20), (25, 22))
    assert bench.objects() == [(1, 15, 12, 35, 32)]
    hands.press("b")
    hands.drag((35, 22), (40, 30))
    hands.press("s")
    hands.drag((15, 12), (12, 8))
    assert bench.objects() == [(1, 12, 8, 40, 32)]
    hands.drag((20, 20), (-10, 20))
    hands.press("Shift+ArrowDown")
    assert bench.objects() == [(1, 0, 9, 28, 33)]


def test_pointing_at_an_object_names_its_class(bench):
    hands = bench.open("boxes")
    hands.press("2", "b")
    hands.drag((10, 10), (30, 30))
    hands.press("v")
    for place, name in (((20, 20), "cell"), ((50, 50), "")):
        hands.page.mouse.move(*hands.on_screen(place)[0])
        hands.page.wait_for_selector(f"#stage[title='{name}']")


def test_an_outline_is_moved_and_resized_and_its_corners_are_dragged(bench):
    hands = bench.open()
    hands.rectangle(10, 10, 30, 30)
    hands.press("s")
    hands.click((20, 20))
    hands.drag((20, 20), (24, 22))
    assert np.array_equal(*bench.masks(), pixels_in(14, 12, 34, 32))
    hands.drag((35.5, 33.5), (45.5, 43.5))  # The frame lies a little outside.
    assert np.array_equal(*bench.masks(), pixels_in(14, 12, 44, 42))
    hands.drag((44, 42), (44, 57))
    ys, xs = np.mgrid[:64, :64] + 0.5
    wedge = (ys > 42) & (xs < 44) & (ys - 42 < (xs - 14) / 2)
    assert np.array_equal(*bench.masks(), pixels_in(14, 12, 44, 42) | wedge)


@pytest.mark.parametrize("way", ["knife", "button"])
def test_an_object_that_the_eraser_cut_in_two_is_split(bench, way):
    hands = bench.open()
    hands.rectangle(10, 10, 50, 30)
    hands.press("e", "]", "]", "]")
    hands.drag((30, 5), (30, 35))
    (both,) = bench.masks()
    if way == "knife":
        hands.press("x")
        hands.drag((30, 5), (30, 35))
    else:
        hands.press("w")
        hands.button("Separate its parts")
    first, second = bench.masks()
    assert np.array_equal(first ^ second, both) and not (
        first[:, :30].any() and first[:, 30:].any()
    )


def test_objects_are_made_selected_and_changed_with_no_mouse(bench):
    hands = bench.open("boxes")
    hands.press("b", "g", "u", *["ArrowRight", "ArrowDown"] * 4, "u")
    hands.press("s", *["ArrowLeft"] * 12, "i", "g")
    hands.reads("#finishing", "2 objects")
    clicked, drawn = bench.objects()
    assert clicked[3] - clicked[1] == 8 and 7 <= drawn[3] - drawn[1] <= 10
    hands.press("Escape", "w", "2", "k")
    assert bench.objects() == [clicked, (2, *drawn[1:])]
    hands.press("w", "Delete")
    assert bench.objects() == [(2, *drawn[1:])]


def test_the_help_has_every_key_and_fits_a_small_screen(bench):
    hands = bench.open()
    hands.page.set_viewport_size({"width": 1366, "height": 768})
    hands.press("?")
    keys = set(hands.page.locator("dialog kbd").all_inner_texts())
    assert {"Arrows", "Ctrl+A", "Backspace", "Enter", "Shift-click", "P", "L", "G"} <= keys
    assert hands.page.locator("dialog").evaluate("(it) => it.scrollHeight <= it.clientHeight")


def test_the_list_is_searched_and_filtered_and_leafing_keeps_to_it(bench):
    long = "a very long name that every image of the experiment starts with, well B{}.png"
    for number in (7, 8):
        (bench.images / long.format(number)).write_bytes((bench.images / "0.png").read_bytes())
    hands = bench.open()
    hands.press("2")
    hands.rectangle(4, 4, 20, 20)
    rows = hands.page.locator("#images button.entry")
    hands.page.get_by_label("Class to look for").select_option(label="cell")
    hands.reads("#images h2", "1 of 5")
    hands.page.get_by_label("Class to look for").select_option(label="Any class")
    hands.press("/")
    hands.page.keyboard.type("WELL b")
    hands.press("Enter")
    hands.sees(long.format(7))
    assert rows.count() == 2
    end, row = rows.last.get_by_text("B8.png").bounding_box(), rows.last.bounding_box()
    assert end["x"] + end["width"] <= row["x"] + row["width"]
    hands.press("a", "d")
    hands.sees(long.format(8))


def test_the_last_frames_objects_are_copied_once(bench):
    write_blank_stack(bench.images / "stack.tif")
    hands = bench.open()
    hands.rectangle(4, 4, 20, 20)
    hands.press("d")
    hands.sees("1.png")
    hands.reads("#images", "1")
    hands.press("l")
    hands.reads("#notice", "Copied 1 object")
    hands.press("Shift+ArrowRight", "l")
    hands.reads("#notice", "here already")
    assert (bench.objects(), bench.objects("1.png")) == ([(1, 4, 4, 20, 20)], [(1, 5, 4, 21, 20)])
    hands.page.get_by_role("button", name="stack.tif").click()
    hands.sees("stack.tif")
    hands.rectangle(30, 30, 40, 40)
    hands.press(".")
    hands.button("Copy the last plane's")
    hands.reads("#finishing", "1 object")
    hands.saved()
    (copy,) = stored(bench.project, "stack.tif", 1).objects
    assert (copy.box, copy.origin) == ((30, 30, 40, 40), "copied")


def test_the_first_screen_can_be_answered_later_and_is_no_step_to_undo(bench, visit):
    with running(bench.images, bench.project) as server:
        hands = visit(server)
        hands.press("Escape")
        hands.reload()
        hands.page.get_by_label("Label maps").wait_for()
        hands.press("Escape")
        hands.button("Settings")
        hands.button("Choose the task")
        hands.page.get_by_label("Label maps").check()
        hands.page.get_by_label("Classes").fill("background, nucleus")
        hands.button("Start labelling")
        hands.page.locator("dialog").wait_for(state="hidden")
        assert hands.page.get_by_label("Undo").is_disabled()
    settings = read_settings(bench.project)
    assert [each.name for each in settings.classes] == ["background", "nucleus"]
    assert (settings.task, settings.background) == ("label_maps", settings.classes[0].id)


def test_the_pixel_size_is_set_in_the_page_and_in_its_words(bench):
    hands = bench.open()
    hands.rectangle(4, 4, 24, 24)
    hands.button("Settings")
    hands.page.get_by_label("Pixel size").fill("large")
    hands.press("Enter")
    hands.reads("dialog", "The pixel size must be a length")
    hands.page.get_by_label("Pixel size").fill("0.5um")
    hands.button("Close")
    hands.press("w")
    hands.reads("#selection", "100 \u00b5m²")
    assert read_settings(bench.project).pixel_size == "0.5um"
    assert not re.search(r"--\w", hands.page.locator("body").inner_text())
