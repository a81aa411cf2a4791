"""An area as `--min-area` takes it: in pixels, or in real units."""

import re
from dataclasses import dataclass
from typing import Self

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.pixel_size import METRES, NUMBER, PixelSize, unit_named


@dataclass(frozen=True)
class Area:
    """An area that a user typed: `amount` pixels, or `amount` square `unit`s."""

    amount: float
    unit: str | None = None

    @classmethod
    def parse(cls, text: str | float) -> Self:
        """Parse an area such as `50`, `50px` or `12.5um2`, or raise MaskwrightError."""
        plain = "".join(str(text).lower().split())
        typed = re.fullmatch(rf"{NUMBER}(?:px|(\D+?)\^?[2\u00b2])?", plain)
        if not typed or (typed[2] and unit_named(typed[2]) not in METRES):
            raise MaskwrightError(
                f"--min-area must be pixels, as in 50, or an area, as in 12.5um2; not {text!r}."
            )
        return cls(float(typed[1]), typed[2] and unit_named(typed[2]))

    def in_pixels(self, pixel_size: PixelSize | None, name: str) -> float:
        """Convert the area to pixels of the image called `name`. Real units need a pixel size."""
        if self.unit is None:
            return self.amount
        if pixel_size is None:
            raise MaskwrightError(
                f"{name} has no pixel size, which --min-area in {self.unit}2 needs. Give "
                "--pixel-size, or the area in pixels."
            )
        return round(self.amount / pixel_size.in_unit(self.unit).area, 6)
