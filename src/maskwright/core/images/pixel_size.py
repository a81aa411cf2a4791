"""The physical size of a pixel, and the units of length and time that files and people use."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Self

from maskwright.core.errors import MaskwrightError

METRES = {"nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
"""The units that columns are named for."""
_SPELLINGS = {
    **dict.fromkeys(("\u00b5m", "\u03bcm", "micron", "micrometer", "micrometre"), "um"),
    **dict.fromkeys(("nanometer", "nanometre"), "nm"),
    **dict.fromkeys(("millimeter", "millimetre"), "mm"),
    **dict.fromkeys(("centimeter", "centimetre"), "cm"),
    **dict.fromkeys(("meter", "metre"), "m"),
}
_CONVERTED = {
    **dict.fromkeys(("inch", "inches", "in"), (25.4, "mm")),
    **dict.fromkeys(("\u00e5", "angstrom"), (0.1, "nm")),
    "pm": (1e-3, "nm"),
    "km": (1e3, "m"),
}
_SECONDS = {
    **dict.fromkeys(("ns", "nsec", "nanosecond"), 1e-9),
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs", "usec", "\u00b5sec", "microsecond"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
}
Length = tuple[Any, str]
"""An amount, as a number or as text, and its unit as a file spells it."""
NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"


class UnusableScaleError(Exception):
    """A file states a scale that is no pixel size. The text completes "It ..."."""


@dataclass(frozen=True)
class PixelSize:
    """The width and height of a pixel in `unit`, a key of `METRES`, and where that was stated.

    Args:
        depth: the distance from one slice of a stack to the next, if that is stated too.
    """

    width: float
    height: float
    unit: str
    stated_in: str
    depth: float | None = None

    def __str__(self) -> str:
        sides = f"{self.width:.6g}" + ("" if self.is_square else f" x {self.height:.6g}")
        return f"{sides} {self.unit}, from {self.stated_in}"

    @property
    def is_square(self) -> bool:
        return math.isclose(self.width, self.height, rel_tol=1e-6)

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def metres(self) -> tuple[float, float]:
        """The width and the height in metres."""
        return self.width * METRES[self.unit], self.height * METRES[self.unit]

    def in_unit(self, unit: str) -> Self:
        """Convert to another of `METRES`' units."""
        factor = METRES[self.unit] / METRES[unit]
        width, height, depth = self.width, self.height, self.depth and self.depth * factor
        return replace(self, width=width * factor, height=height * factor, unit=unit, depth=depth)


def length_in_words(metres: float) -> str:
    """Format a length, as in "0.25 um", in the largest unit of which it is a tenth or more."""
    unit = next((name for name in ("m", "mm", "um") if metres >= 0.1 * METRES[name]), "nm")
    return f"{metres / METRES[unit]:.4g} {unit}"


def parse_pixel_size(text: str) -> PixelSize | None:
    """Parse `--pixel-size`: `0.25um`, `0.25x0.5um` as width by height, `9x9x50nm` with the
    slices' spacing, or `none`."""
    if (plain := "".join(str(text).lower().split())) == "none":
        return None
    further = rf"(?:[x\u00d7]{NUMBER})?"
    if typed := re.fullmatch(rf"{NUMBER}{further}{further}(\D+)", plain):
        width, height, unit = float(typed[1]), float(typed[2] or typed[1]), unit_named(typed[4])
        depth = float(typed[3]) if typed[3] else None
        if unit in METRES and 0 < width * height * (1 if depth is None else depth) < math.inf:
            return PixelSize(width, height, unit, "--pixel-size", depth)
    raise MaskwrightError(
        f"--pixel-size must be a length above 0 with its unit ({', '.join(METRES)}), as in 0.25um, "
        f"0.25x0.5um or, with the slices' spacing, 9x9x50nm; or none; not {text!r}."
    )


def parse_interval(text: str) -> float:
    """Parse `--frame-interval`, such as `30min` or `0.04s`, into seconds."""
    typed = re.fullmatch(rf"{NUMBER}(\D+)", "".join(str(text).lower().split()))
    if typed and 0 < (seconds := float(typed[1]) * (seconds_in(typed[2]) or 0)) < math.inf:
        return seconds
    raise MaskwrightError(
        "--frame-interval must be a time above 0 with its unit (ms, s, min, h or d), as in 30min; "
        f"not {text!r}."
    )


def stated_size(
    across: Length, down: Length, stated_in: str, deep: Length = (None, "")
) -> PixelSize:
    """Make a pixel size of a file's lengths. A depth that is missing or unusable is left out."""
    (width, unit), (height, height_unit) = _length(*across), _length(*down)
    size = PixelSize(width, height * (METRES[height_unit] / METRES[unit]), unit, stated_in)
    try:
        depth, depth_unit = _length(abs(float(deep[0] or 0)), deep[1])
    except (UnusableScaleError, ValueError):
        return size
    return replace(size, depth=depth * (METRES[depth_unit] / METRES[unit]))


def seconds_in(spelt: str) -> float | None:
    """The seconds in a unit of time, such as 60 for "min". None for a unit that is not known."""
    word = spelt.strip().lower()
    return _SECONDS.get(word) or _SECONDS.get(word.removesuffix("s"))


def _length(amount: Any, spelt: str) -> tuple[float, str]:
    """Convert a file's length to an amount in one of `METRES`' units. Raises if it can't be."""
    factor, unit = _CONVERTED.get(spelt.lower(), (1, unit_named(spelt)))
    if unit not in METRES or not 0 < float(amount) < math.inf:
        raise UnusableScaleError(f"states a pixel size of {amount} {spelt}")
    return float(amount) * factor, unit


def unit_named(spelt: str) -> str:
    """Shorten a unit of length to its key in `METRES`, as "microns" to "um"."""
    word = spelt.strip().lower().removesuffix("s")
    return _SPELLINGS.get(word, word)
