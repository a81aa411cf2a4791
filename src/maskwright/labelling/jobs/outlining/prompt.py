"""A person's clicks as a prompt for SAM, and the clean-up of its mask."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from maskwright.core.labels.masks import Bitmap
from maskwright.labelling.project.pictures import Look

_Place = Annotated[float, Meta(ge=-1e9, le=1e9)]
AnyBox = tuple[_Place, _Place, _Place, _Place]
_SPECK, _PINHOLE = 0.05, 0.01
"""As shares of the object."""


class Prompt(Struct, frozen=True):
    """Clicks on the object (label 1) and off it (0), in order, with a box or without."""

    view: AnyBox
    look: Look | None = None
    points: Annotated[tuple[tuple[_Place, _Place], ...], Meta(max_length=200)] = ()
    labels: tuple[Literal[0, 1], ...] = ()
    box: AnyBox | None = None

    def __post_init__(self) -> None:
        if len(self.points) != len(self.labels) or not (self.points or self.box):
            raise ValueError("a prompt needs a box, or points with a label each")


def postprocess(bitmap: Bitmap, prompt: Prompt) -> Bitmap:
    """Remove a mask's specks and fill its pinholes. With no box, keep only the clicked parts."""
    from scipy import ndimage

    if not bitmap.area:
        return bitmap
    clicks = np.floor(np.reshape(prompt.points, (-1, 2)) - (bitmap.x, bitmap.y)).astype(int)
    inside = ((clicks >= 0) & (clicks < bitmap.pixels.shape[::-1])).all(1)
    on, off = (tuple(clicks[inside & np.equal(prompt.labels, label)].T[::-1]) for label in (1, 0))
    parts, _ = ndimage.label(bitmap.pixels, np.ones((3, 3)))
    areas = np.bincount(parts[bitmap.pixels])
    clicked = np.isin(np.arange(len(areas)), parts[on]) & (areas > 0)
    is_large = areas > _SPECK * areas.max()
    pixels = (clicked if clicked.any() and not prompt.box else clicked | is_large)[parts]
    # With a frame round it, all that is outside the object is the first gap.
    gaps = ndimage.label(~np.pad(pixels, 1))[0][1:-1, 1:-1]
    is_pinhole = np.bincount(gaps.ravel(), minlength=2) < _PINHOLE * pixels.sum()
    is_pinhole[[1, *gaps[off]]] = False
    return Bitmap(pixels | is_pinhole[gaps], bitmap.x, bitmap.y).trimmed()
