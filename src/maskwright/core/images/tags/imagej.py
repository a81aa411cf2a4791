"""What ImageJ notes in a TIFF's description: scale, time step, channel names and calibration."""

import logging
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.pixel_size import PixelSize, seconds_in, stated_size, unit_named

logger = logging.getLogger(__name__)
Notes = Mapping[str, Any]
"""tifffile's `imagej_metadata`."""
_STRAIGHT_LINE, _NO_FUNCTION, _OPTICAL_DENSITY = 0, 20, 21
_FUNCTIONS: dict[int, Callable[..., Any]] = {
    **dict.fromkeys(range(4), lambda x, *terms: np.polynomial.polynomial.polyval(x, terms)),
    4: lambda x, a, b, *_: a * np.exp(b * x),
    5: lambda x, a, b, *_: a * x**b,
    6: lambda x, a, b, *_: a * np.log(b * np.maximum(x, 0.5)),
    7: lambda x, a, b, c, d, *_: d + (a - d) / (1 + (x / c) ** b),
    _OPTICAL_DENSITY: lambda x, *_: np.log10(255 / np.maximum(x, 0.5)),
}
"""The functions of Analyze > Calibrate, by the number that ImageJ stores as `cf`."""


def pixel_size(tiff: Any) -> PixelSize | None:
    """The pixel size of an open `tifffile.TiffFile` that ImageJ saved with a unit."""
    notes, page = tiff.imagej_metadata, tiff.pages.first
    if notes is None or "XResolution" not in page.tags:
        return None
    tagged = {2: "inch", 3: "cm"}.get(page.tags.valueof("ResolutionUnit"), "")
    unit = _text(notes, "unit", tagged)
    if unit_named(unit) in ("", "pixel"):
        return None
    # ImageJ converts this one pair of units, and otherwise lets its own replace that of the tags.
    length = 10_000 if (tagged, unit) == ("cm", "um") else 1
    across, down = (length / pixels for pixels in page.get_resolution())
    deep = notes.get("spacing"), _text(notes, "zunit", unit)
    return stated_size((across, unit), (down, _text(notes, "yunit", unit)), "ImageJ tags", deep)


def interval_seconds(notes: Notes) -> float | None:
    """The time from one frame to the next, if it is stated in a unit that is known."""
    interval, unit = notes.get("finterval"), _text(notes, "tunit", "sec")
    if not (interval and isinstance(interval, int | float)):
        return None
    if not (seconds := seconds_in(unit)):
        _warn_once(f"state their frame interval in {unit!r}, an unknown unit, so they get no times")
    return seconds and interval * seconds


def may_be_film(notes: Notes) -> bool:
    """Whether a stack with one axis may run in time. ImageJ calls any plain stack's planes slices.

    A depth stack that was cut from a hyperstack keeps its frame interval, but has a spacing too.
    """
    return "frames" in notes or notes.get("spacing", 1) == 1


def channel_names(notes: Notes) -> list[str]:
    """The labels of the first plane's channels."""
    labels, count = notes.get("Labels"), notes.get("channels", 1)
    if not isinstance(labels, list) or count == 1:
        return []
    return [str(label).partition("\n")[0] for label in labels[:count]]


def is_rescaled(notes: Notes) -> bool:
    """Whether the calibration is a rising straight line, which only shifts and scales values."""
    slope = notes.get("c1")
    return notes.get("cf") == _STRAIGHT_LINE and isinstance(slope, int | float) and slope > 0


def calibration(
    notes: Notes, stored: np.dtype[Any], is_rgb: bool
) -> Callable[[Pixels], Pixels] | None:
    """The function from stored values to the float32 values that ImageJ measures, if any."""
    number = notes.get("cf", _NO_FUNCTION)
    if number == _NO_FUNCTION or is_rgb or stored not in (np.uint8, np.uint16):
        return None
    terms = [float(notes[key]) for key in ("c0", "c1", "c2", "c3", "c4") if key in notes]
    if number not in _FUNCTIONS or len(terms) < {7: 4, _OPTICAL_DENSITY: 0}.get(number, 2):
        _warn_once("have a calibration function that is not read, so raw values are measured")
        return None
    with np.errstate(all="ignore"):
        table = _FUNCTIONS[number](np.arange(np.iinfo(stored).max + 1.0), *terms)
        table = np.nan_to_num(table.astype(np.float32))
    return (table.clip(0) if notes.get("zeroclip") else table).take


def _text(notes: Notes, key: str, default: str) -> str:
    """A note's text, with Java's escapes such as \\u00B5 turned back into characters."""
    text = str(notes.get(key, default))
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)


@cache
def _warn_once(what: str) -> None:
    logger.warning("Some ImageJ files %s.", what)
