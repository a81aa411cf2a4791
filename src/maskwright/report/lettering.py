"""Text in pictures: a font that has its letters, and the legend."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from maskwright.report.colours import GREY, INK, WHITE, Colour

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "FreeSerif.ttf"),  # Linux
    *("segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),  # Windows
    "Arial Unicode.ttf",  # macOS
)


def with_legend(picture: Image.Image, entries: Sequence[tuple[Colour, str]]) -> Image.Image:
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
    return max(11, max(picture.size) // 68)


@lru_cache(maxsize=256)
def font_for(text: str, size_px: int) -> Font:
    """The font that lacks the fewest characters of `text`, Pillow's own if that will do."""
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
