"""The page's tools in Chromium, judged by what reaches the disk."""

import numpy as np
import pytest
import tifffile
from labelling.driving import painted, running, square, stored, until, write_scenes
from scipy import ndimage
from skimage.draw import polygon2mask

import maskwright
from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.formats.project.stored import BoxMask, read_settings


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def server(tmp_path, project):
    write_scenes(tmp_path / "images")
    with running(tmp_path / "images", project) as server:
        yield server


def box_pixels(x0, y0, x1, y1):
    pixels = np.zeros((64, 64), bool)
    pixels[y0:y1, x0:x1] = True
    return pixels


def test_each_hand_tool_gives_its_pixels_and_all_can_be_undone(server, project, visit):
    hands, states = visit(server, welcomed=True), [[]]

    def masks():
        hands.saved()
        objects = stored(project, "0.png").objects
        states.append(sorted(objects, key=lambda item: item.id))
        return [painted(item) for item in objects]

    corners = [(4.2, 4.2), (30.2, 6.2), (20.2, 28.2), (6.2, 20.2)]
    hands.press("p")
    hands.click(*corners)
    hands.press("Enter")
    (whole,) = masks()
    assert (whole != polygon2mask((64, 64), np.array(corners)[:, ::-1] - 0.5)).sum() <= 4

    hands.press("x")
    hands.drag((15, 1), (15, 31))
    larger, smaller = masks()
    assert np.array_equal(larger | smaller, whole) and not (larger & smaller).any()
    assert {np.nonzero(part)[1].min() < 10 for part in (larger, smaller)} == {True, False}

    hands.press("v")
    hands.drag((1, 1), (35, 35))
    hands.press("m")
    assert np.array_equal(*masks(), whole)

    hands.press("e")
    hands.click((14, 14))
    (holed,) = masks()
    assert not holed[14, 14] and np.array_equal(ndimage.binary_fill_holes(holed), whole)

    hands.press("b")
    hands.drag((40, 40), (70, 40), (70, 55), (40, 55), (40, 40))
    assert masks()[1][40, 40:].all()
    hands.drag((40, 10), (55, 10), (55, 25), (40, 25), (40, 10))
    assert masks()[2][10:25, 40:55].all()
    hands.drag((50, 20), (50, 32))
    *_, extended = masks()
    assert len(states[-1]) == 3 and extended[10:32, 50].all()

    hands.press("Delete")
    assert len(masks()) == 2
    assert {(item.origin, item.edited) for item in states[-1]} == {("hand", True), ("hand", False)}

    hands.press("d")
    hands.sees("1.png")
    history = states[:]
    for keys, expected in [("Control+z", history[-2::-1]), ("Control+Shift+z", history[1:])]:
        for state in expected:
            hands.press(keys)
            hands.sees("0.png")
            masks()
            assert states[-1] == state


def test_masks_in_the_page_agree_with_numpy(server, visit):
    rng = np.random.default_rng(0)
    script = """async (pairs) => {
            const spans = await import("./geometry/spans.js");
            const { components, withoutHoles } = await import("./geometry/parts.js");
            const { rings } = await import("./geometry/outline.js");
            const coded = (each) => (each.rows.length ? spans.encode(each) : null);
            const area = (ring) =>
                ring.reduce((sum, [x, y], i) => sum + x * (ring[(i + 1) % ring.length][1] - y), 0);
            return pairs.map((pair) => {
                const [a, b] = pair.map(spans.decode);
                const sets = ["union", "intersection", "difference"].map((f) => spans[f](a, b));
                const enclosed = rings(a).reduce((sum, ring) => sum + area(ring), 0);
                return [[...sets, withoutHoles(a)].map(coded), components(a).length, enclosed];
            });
        }"""

    def random_mask():
        pixels = rng.random(rng.integers(2, 14, 2)) < rng.choice([0.3, 0.6, 1])
        pixels[0, 0] = True
        return BoxMask.of(Bitmap(pixels, *rng.integers(0, 8, 2).tolist()))

    def pixels_of(mask):
        pixels = np.zeros((24, 24), bool)
        if mask:
            pixels[mask.bitmap().region] = mask.bitmap().pixels
        return pixels

    pairs = [(random_mask(), random_mask()) for _ in range(150)]
    plain = [[{"box": list(mask.box), "runs": mask.runs} for mask in pair] for pair in pairs]
    for pair, (sets, parts, enclosed) in zip(
        pairs, visit(server).page.evaluate(script, plain), strict=True
    ):
        a, b = map(pixels_of, pair)
        for found, expected in zip(
            sets, (a | b, a & b, a & ~b, ndimage.binary_fill_holes(a)), strict=True
        ):
            assert np.array_equal(pixels_of(found and BoxMask(**found)), expected)
        assert (parts, enclosed) == (ndimage.label(a)[1], a.sum())


def test_classes_are_added_renamed_recoloured_and_their_names_stay_text(server, project, visit):
    markup = "<img src=x onerror=alert(1)> & co"
    hands = visit(server)
    hands.page.get_by_label("Classes").fill(f"cell, {markup}")
    hands.button("Start labelling")
    hands.reads("#classes", markup)
    hands.page.locator("dialog").wait_for(state="hidden")
    assert not hands.page.locator("aside img").count()

    def classes():
        return [(each.name, each.colour) for each in read_settings(project).classes]

    hands.rectangle(4, 4, 20, 20)
    hands.press("2")  # is for the next object, not for the one just drawn
    hands.rectangle(30, 30, 50, 50)
    hands.saved()
    assert [item.class_id for item in stored(project, "0.png").objects] == [1, 2]
    hands.press("v")
    hands.click((40, 40))
    hands.press("1", "k")
    hands.saved()
    assert [item.class_id for item in stored(project, "0.png").objects] == [1, 1]

    before = classes()
    hands.page.locator("#classes").get_by_text("cell").dblclick()
    hands.page.get_by_label("Class name").fill("nucleus")
    hands.press("Enter")
    hands.page.get_by_label("Colour of nucleus").fill("#ff8800")
    until(lambda: classes()[0] == ("nucleus", "#ff8800"))
    hands.button("Add class")
    hands.page.get_by_label("Class name").fill("debris")
    hands.press("Enter")
    hands.reads("#classes", "debris")
    hands.press(*["Control+z"] * 3)
    until(lambda: classes() == before)


def test_boxes_can_be_the_task(server, project, visit):
    hands = visit(server)
    hands.page.get_by_label("Boxes").check()
    hands.button("Start labelling")
    hands.page.locator("dialog").wait_for(state="hidden")
    hands.button("Box")
    hands.drag((10.2, 10.2), (30.2, 20.2))
    hands.click((20, 15))
    hands.drag((30, 20), (40.2, 44.2))
    hands.press("Enter")
    hands.saved()
    dataset = maskwright.read_dataset(project)
    assert (dataset.task, dataset.boxes.tolist()) == ("boxes", [[10, 10, 40, 44]])


def test_label_maps_can_be_the_task_and_are_void_where_unfinished(server, project, visit):
    hands = visit(server)
    hands.page.get_by_label("Label maps").check()
    hands.page.get_by_label("Classes").fill("road, car")
    hands.button("Start labelling")
    hands.reads("#classes", "car")
    hands.page.locator("dialog").wait_for(state="hidden")
    hands.rectangle(4.2, 4.2, 40.2, 30.2)
    hands.press("2")
    hands.rectangle(20.2, 20.2, 50.2, 40.2)
    hands.press("r")
    hands.drag((-2, -2), (45.2, 50.2))
    hands.saved()
    hands.reads("#model", "0 images finished, and 1 in part")
    expected = np.where(box_pixels(20, 20, 50, 40), 2, box_pixels(4, 4, 40, 30))
    expected[~box_pixels(0, 0, 45, 50)] = -1
    dataset = maskwright.read_dataset(project)
    assert dataset.classes == ("background", "road", "car")
    assert np.array_equal(dataset[0].read_label_map(), expected)


def test_a_deep_stack_is_shown_by_channel_and_labelled_by_plane(tmp_path, project, visit):
    stack = np.full((3, 2, 64, 64), 100, np.uint16)
    stack[:, 0, :32], stack[1, 1, :, 32:] = 900, 3000
    (tmp_path / "images").mkdir()
    tifffile.imwrite(tmp_path / "images/cells.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    with running(tmp_path / "images", project) as server:
        hands = visit(server, welcomed=True)
        hands.press(".")
        hands.sees("cells.tif", 1)
        colours = [hands.colour_at(at) for at in [(20, 16), (48, 48), (48, 16), (20, 48)]]
        assert colours == [(0, 255, 0), (255, 0, 255), (255, 255, 255), (0, 0, 0)]
        hands.press("c")
        hands.reads("#contrast .channel:last-child", "Channel 2")
        hands.reads("#finishing", "Finish this plane")
        hands.page.get_by_label("Channel 2").uncheck()
        hands.page.get_by_label("White level").fill("1700")
        hands.press("Enter")
        until(lambda: hands.colour_at((48, 16)) == (0, 128, 0))
        hands.press("c")  # The field has given the keys back.
        hands.page.locator("#contrast").wait_for(state="hidden")
        hands.rectangle(40, 4, 60, 20)
        hands.press("Enter")
        hands.saved()
    (sample,) = maskwright.read_dataset(project)
    assert np.array_equal(sample.read_image(), np.moveaxis(stack[1], 0, -1))


def test_a_click_that_waits_for_sam_keeps_its_class_and_is_not_lost_in_silence(
    tmp_path, project, visit
):
    write_scenes(tmp_path / "images")
    with running(tmp_path / "images", project, classes="cat,dog") as server:
        hands, held = visit(server, welcomed=True), []
        hands.page.route("**/outline", lambda route: held.append(route))

        def ask_sam():
            hands.drag((8, 8), (40, 40))
            hands.reads("#saving", "Outlining")
            until(lambda: hands.settled() or held)

        def answer():
            held.pop().fulfill(json={"ready": True, "mask": square("x", 8, 8)["mask"]})

        ask_sam()
        hands.press("2")
        answer()
        hands.saved()
        assert [item.class_id for item in stored(project, "0.png").objects] == [1]

        ask_sam()
        hands.press("d")
        hands.sees("1.png")
        answer()
        hands.reads("#notice", "before SAM had answered")
