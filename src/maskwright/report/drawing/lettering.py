"""Text in pictures: objects' captions, the legend, and a font that has their letters."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from maskwright.report.drawing.colours import GREY, INK, WHITE, Colour

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "FreeSerif.ttf"),  # Linux
    *("segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),  # Windows
    "Arial Unicode.ttf",  # macOS
)
_SMALLEST_TEXT = 11
_MAX_TEXT_COVER = 0.03
"""The share of a picture that captions may cover and still be spelt in full."""


class Caption(NamedTuple):
    """The text to draw for one object: `full` if objects are few, and else `brief`.

    `box` is its extent, if known, and `middle` a point inside it, both in the picture's pixels.
    """

    brief: str
    full: str
    box: tuple[int, int, int, int] | None
    middle: tuple[int, int]
    colour: Colour


def draw_captions(picture: Image.Image, captions: Sequence[Caption]) -> None:
    """Draw each caption on or beside its object, skipping any that would cover another."""
    size_px, boxes = text_size(picture), [caption.box for caption in captions if caption.box]
    letters = sum(len(caption.full) for caption in captions)
    in_full = 0 < letters * 0.75 * size_px**2 <= _MAX_TEXT_COVER * picture.width * picture.height
    if boxes and not in_full:
        typical = np.median([min(x1 - x0, y1 - y0) for x0, y0, x1, y1 in boxes])
        size_px = int(np.clip(0.42 * typical, _SMALLEST_TEXT, size_px))
    has_text, has_small_object = np.zeros((2, picture.height, picture.width), bool)
    for x0, y0, x1, y1 in boxes:
        has_small_object[y0:y1, x0:x1] |= (x1 - x0) * (y1 - y0) < 12 * size_px**2
    draw = ImageDraw.Draw(picture)
    for caption in captions:
        if not (text := caption.full if in_full else caption.brief):
            continue
        font = font_for("" if text.isascii() else text, size_px)
        width, height = round(font.getlength(text)) + 2, size_px
        for x, y, is_inside in _candidate_positions(caption, width, height, in_full):
            x = max(min(x - width // 2, picture.width - width), 0)
            y = max(min(y - height // 2, picture.height - height), 0)
            area = np.s_[y : y + height, x : x + width]
            if not has_text[area].any() and (is_inside or not has_small_object[area].any()):
                has_text[area] = True
                pale = tuple((value + 2 * 255) // 3 for value in caption.colour)
                stroke = max(round(size_px / 10), 1)
                centre = x + width / 2, y + height / 2
                if text.isascii() and text.isdigit():
                    _draw_number(draw, text, centre, size_px, stroke, pale)
                else:
                    draw.text(centre, text, pale, font, "mm", stroke_width=stroke, stroke_fill=INK)
                break


def _draw_number(
    draw: ImageDraw.ImageDraw,
    digits: str,
    centre: tuple[float, float],
    size_px: int,
    stroke: int,
    colour: tuple[int, ...],
) -> None:
    """Draw a number around a centre. Its digits are rendered only once, since a
    picture may hold thousands of numbers."""
    length = sum(_digit(digit, size_px, 0)[1] for digit in digits)
    for width, ink in ((stroke, INK), (0, colour)):
        x, y = centre[0] - length / 2 - size_px, round(centre[1]) - size_px
        for digit in digits:
            mask, advance = _digit(digit, size_px, width)
            draw.bitmap((round(x), y), mask, ink)
            x += advance


@lru_cache(maxsize=256)
def _digit(digit: str, size_px: int, stroke: int) -> tuple[Image.Image, float]:
    """Render a digit as a mask, from the point (`size_px`, `size_px`), and return its advance."""
    mask, font = Image.new("L", (2 * size_px, 2 * size_px)), font_for("", size_px)
    ImageDraw.Draw(mask).text((size_px, size_px), digit, 255, font, "lm", stroke_width=stroke)
    return mask, font.getlength(digit)


def _candidate_positions(
    caption: Caption, width: int, height: int, in_full: bool
) -> list[tuple[int, int, bool]]:
    """List candidate centres for a caption, best first, with whether each is on its object.

    A number goes inside an object that it doesn't hide. Else it goes beside it, if there is room.
    """
    x, y = caption.middle
    if caption.box is None:
        return [(x, y, True)]
    x0, y0, x1, y1 = caption.box
    across, down = width // 2 + 2, height // 2 + 2
    beside = [(x, y0 - down), (x, y1 + down), (x1 + across, y), (x0 - across, y)]
    outside = [(*place, False) for place in beside]
    inside = [(x, y, True)] * ((x1 - x0) * (y1 - y0) >= width * height)
    is_roomy = (x1 - x0) * (y1 - y0) >= 2.5 * width * height
    return inside + outside if is_roomy and not in_full else outside + inside


def with_legend(picture: Image.Image, entries: Sequence[tuple[Colour, str]]) -> Image.Image:
    """Return the picture with a legend of coloured squares and their texts beneath it."""
    size_px = text_size(picture)
    gap, line_height = size_px // 2, size_px * 3 // 2
    widths = [round(font_for(text, size_px).getlength(text)) + 3 * size_px for _, text in entries]
    width = max(picture.width, *widths)
    x, y, places = 0, picture.height + gap, []
    for entry_width in widths:
        if x + entry_width > width:
            x, y = 0, y + line_height
        places.append((x + gap, y + line_height // 2))
        x += entry_width
    page = Image.new("RGB", (width, y + line_height + gap), INK)
    page.paste(picture)
    draw = ImageDraw.Draw(page)
    for (x, y), (colour, text) in zip(places, entries, strict=True):
        draw.rounded_rectangle((x, y - gap, x + size_px, y + gap), size_px // 4, colour, GREY)
        draw.text((x + size_px + gap, y), text, WHITE, font_for(text, size_px), "lm")
    return page


def text_size(picture: Image.Image) -> int:
    """Return the font size in pixels that suits a picture of this size."""
    return max(_SMALLEST_TEXT, max(picture.size) // 68)


@lru_cache(maxsize=256)
def font_for(text: str, size_px: int) -> Font:
    """Choose the font that lacks the fewest characters of `text`, preferring Pillow's own."""
    if text.isascii():
        return ImageFont.load_default(size_px)

    def lacking(font: Font) -> int:
        placeholder = bytes(font.getmask("\uffff"))
        return sum(bytes(font.getmask(letter)) == placeholder for letter in text if letter != " ")

    return min([font_for("", size_px), *_system_fonts(size_px)], key=lacking)


@lru_cache(maxsize=16)
def _system_fonts(size_px: int) -> list[Font]:
    fonts: list[Font] = []
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, size_px))
    return fonts
