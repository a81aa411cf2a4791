"""The colours of classes, of verdicts and of text, in pictures and pages alike."""

import colorsys
from collections.abc import Sequence

from maskwright.core.labels.tasks import background_of

Colour = tuple[int, int, int]

FOUND, MISSED, FALSE_ALARM = (40, 205, 235), (255, 210, 30), (255, 60, 130)
IGNORED = (190, 190, 190)
WHITE, GREY, INK = (255, 255, 255), (170, 170, 170), (24, 24, 28)


def class_colour(number: int) -> Colour:
    """Return the colour of a class or an object. Golden-angle steps keep the hues apart."""
    saturation, value = ((0.85, 1.0), (0.9, 0.85), (0.5, 1.0))[number // 5 % 3]
    red, green, blue = colorsys.hsv_to_rgb((0.52 + number * 0.381966) % 1, saturation, value)
    return round(red * 255), round(green * 255), round(blue * 255)


def point_colour(number: int) -> Colour:
    """Return the colour of a skeleton's point, which is the same on every object."""
    return class_colour(number + 1)


def label_map_colours(classes: Sequence[str]) -> list[Colour]:
    """Return a colour for each class of a label map, with near-black for the background.

    The background uses up no hue, so a lone class is cyan, which shows on a pink stain.
    """
    colours = [class_colour(number) for number in range(len(classes) - 1)]
    colours.insert(background_of(classes), INK)
    return colours


def css(colour: Colour) -> str:
    """Format a colour as `#rrggbb`."""
    return "#" + bytes(colour).hex()
