from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.core.labels.masks import Bitmap
from maskwright.report.drawing import lettering
from maskwright.report.drawing.overlay import draw_instances, draw_label_map

GREY = 100
LEFT, RIGHT = [32, 64, 96, 128], [96, 64, 160, 128]


def grey(height=256, width=256):
    image = np.full((height, width, 3), GREY, np.uint8)
    image.flags.writeable = False
    return image


def solid(boxes, labels=None, **columns):
    masks = [Bitmap(np.ones((y1 - y0, x1 - x0), bool), x0, y0) for x0, y0, x1, y1 in boxes]
    return Instances(boxes, labels, masks=masks, **columns)


def drawn(instances, classes=("a", "b")):
    """Four times as large as the image, with the legend below row 1024."""
    return np.asarray(draw_instances(grey(), instances, classes))


def test_a_mask_is_tinted_exactly_where_it_lies():
    picture = drawn(solid([LEFT]))
    assert np.flatnonzero((picture[400] != GREY).any(1)).tolist() == list(range(128, 384))
    outline, fill = picture[400, 128].astype(int), picture[400, 250].astype(int)
    assert 0 < abs(fill - GREY).sum() < abs(outline - GREY).sum() / 2


def test_a_box_is_only_outlined():
    changed = (drawn(Instances([LEFT]))[400] != GREY).any(1)
    assert np.flatnonzero(changed).tolist() == [128, 129, 382, 383]


@pytest.mark.parametrize(
    ("classes", "labels", "alike"),
    [("ab", [0, 0], True), ("ab", [0, 1], False), ("a", None, False)],
)
def test_colour_tells_the_class_or_else_the_object(classes, labels, alike):
    picture = drawn(solid([LEFT, RIGHT], labels), classes)
    assert (picture[400, 250] == picture[400, 500]).all() == alike


@pytest.mark.parametrize("make", [solid, Instances])
def test_each_kind_looks_different(make):
    parts = [drawn(make([LEFT], kinds=[kind]))[350:512] for kind in Kind]
    assert all((one != other).any() for one, other in combinations(parts, 2))


def test_the_label_shows_class_and_score():
    cases = [("cat", 0.9), ("cat", 0.6), ("cow", 0.9)]
    parts = [drawn(solid([LEFT], scores=[score]), [name])[:256] for name, score in cases]
    assert all((one != other).any() for one, other in combinations(parts, 2))


def test_names_in_other_scripts_show():
    try:
        ImageFont.truetype("DejaVuSans.ttf")
    except OSError:
        pytest.skip("no font for Cyrillic")
    one, other = (drawn(solid([LEFT]), [name]) for name in ("кот", "ток"))
    assert (one[:1024] != other[:1024]).any() and (one[1024:] != other[1024:]).any()


@pytest.mark.parametrize("across", [1, 6, 32])
def test_every_object_is_numbered_legibly_and_stays_visible(across, monkeypatch):
    written, numbers, write = {}, {}, ImageDraw.ImageDraw.text

    def noted(draw, place, text, fill, font, *rest, **more):
        written[text.split(":")[0]] = place, font.size
        write(draw, place, text, fill, font, *rest, **more)

    def noted_number(draw, digits, place, size, *rest, write=lettering._draw_number):
        write(draw, digits, place, size, *rest)
        numbers[digits] = place, size

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", noted)
    monkeypatch.setattr(lettering, "_draw_number", noted_number)
    boxes = 8 * np.array([[x, y, x + 1, y + 1] for x, y in np.ndindex(across, across)])
    found = solid(boxes, [0] * len(boxes), scores=np.linspace(1, 0.5, len(boxes)))
    picture = np.asarray(draw_instances(grey(), found, "ab"))
    zoom = picture.shape[1] // 256
    for number, (x0, y0, x1, y1) in enumerate(boxes * zoom, 1):
        (x, y), size = numbers.get(str(number)) or written[str(number)]
        assert size >= 11 and (across == 1 or (x0 < x < x1 and y0 < y < y1))
        assert (abs(picture[y0:y1, x0:x1].astype(int) - GREY).max(2) < 20).mean() > 0.4


def test_a_number_from_kept_digits_looks_as_pillow_writes_it():
    ours, pillows = (Image.new("RGB", (100, 40), "grey") for _ in range(2))
    lettering._draw_number(ImageDraw.Draw(ours), "1047", (50, 20), 20, 2, (255, 255, 0))
    font, style = ImageFont.load_default(20), {"stroke_width": 2, "stroke_fill": lettering.INK}
    ImageDraw.Draw(pillows).text((50, 20), "1047", (255, 255, 0), font, "mm", **style)
    assert abs(np.asarray(ours, int) - np.asarray(pillows)).mean() < 1


def test_a_speck_outlasts_the_reduction():
    speck = solid([[2001, 901, 2002, 902]])
    picture = draw_instances(grey(1000, 4000), speck, ["a"], longest_side=400)
    assert picture.width == 400
    assert picture.getpixel((200, 90)) != (GREY,) * 3


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (5000, 3), (37, 53)])
def test_odd_images_and_objects_are_drawn(shape):
    odd = Instances(
        [[-9, -9, 4, 4], [9e3, 9e3, 9e9, 9e9], [2, 2, 2, 2], [np.nan] * 4, [0, 0, 1, 1]],
        [0, 0, 1, 1, NO_CLASS],
        masks=[Bitmap(np.ones((13, 13), bool), -9, -9), None, np.zeros((2, 2)), None, None],
        kinds=[0, 0, 0, 0, Kind.DONT_CARE],
    )
    bare, full = (draw_instances(grey(*shape), x, ["two\nlines", ""]) for x in (Instances(), odd))
    assert bare.getpixel((0, 0)) == (GREY,) * 3 != full.getpixel((0, 0))


def test_a_lone_class_stands_out_on_a_pink_stain():
    stain = np.full((256, 256, 3), (230, 120, 200), np.uint8)
    labels = np.tile(np.repeat([0, 1], 128), (256, 1))
    red, green, _ = draw_label_map(stain, labels, ["background", "tumour"]).getpixel((512, 500))
    assert red < 60 and green > 200


def test_a_label_map_is_outlined_in_its_legend_s_colours_and_spares_the_background():
    labels = np.tile(np.repeat([0, 1, NO_CLASS, 2], 64), (256, 1))
    picture = np.asarray(draw_label_map(grey(), labels, ["a", "Background", "c", "absent"]))
    first, background, void, last = picture[500, 128::256].astype(int)
    assert (background == GREY).all() and (void == GREY).all() and (first != last).any()
    assert 0 < abs(first - GREY).max() < 30
    for border in picture[500, 255], picture[500, 768]:
        assert (picture[1024:] == border).all(2).sum() > 100
