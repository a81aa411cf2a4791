"""A whole slide's results, drawn on its thumbnail as they arrive."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances, masks_of
from maskwright.core.labels.masks import Bitmap
from maskwright.report.drawing.colours import INK, Colour, class_colour
from maskwright.report.drawing.overlay import draw_label_map, nearest_indices
from maskwright.report.drawing.splash import splash_label_map

_ROWS_AT_ONCE = 512


class LabelMapOverview:
    """Draws a slide's label map on `image`, the thumbnail of a slide of `size`."""

    def __init__(self, image: NDArray[np.uint8], size: Size, classes: Sequence[str]) -> None:
        self.image, self.size, self.classes = image, size, classes
        self.labels = np.zeros(image.shape[:2], np.int16)
        self.rows, self.columns = map(nearest_indices, image.shape[:2], size[::-1])

    def add(self, found: Any) -> None:
        """Sample the slide's label map at the thumbnail's pixels, a band of rows at a time."""
        for top in range(0, self.size[1], _ROWS_AT_ONCE):
            band = found[top : top + _ROWS_AT_ONCE, 0 : self.size[0]]
            inside = (self.rows >= top) & (self.rows < top + _ROWS_AT_ONCE)
            self.labels[inside] = band[np.ix_(self.rows[inside] - top, self.columns)]

    def overlay(self) -> Image.Image:
        """Draw the results so far on the thumbnail, with a legend."""
        side, legend = max(self.image.shape[:2]), self._legend()
        return draw_label_map(
            self.image, self.labels, self.classes, longest_side=side, legend=legend
        )

    def splash(self) -> Image.Image:
        """Return the thumbnail in grey, with colour only where something was found."""
        return splash_label_map(self.image, self.labels, self.classes)

    def _legend(self) -> list[tuple[Colour, str]] | None:
        return None


class ObjectOverview(LabelMapOverview):
    """Draws a slide's objects on its thumbnail, by class, each on one pixel at least."""

    def __init__(self, image: NDArray[np.uint8], size: Size, classes: Sequence[str]) -> None:
        # The background goes last, so that classes keep their usual colours.
        super().__init__(image, size, [*(f"{name} " for name in classes), "background"])
        self.labels[:] = len(classes)
        self.counts = np.zeros(len(classes), np.int64)

    def add(self, found: Instances) -> None:
        self.counts += np.bincount(found.labels, minlength=len(self.counts))
        for box, label, mask in zip(found.boxes, found.labels, masks_of(found), strict=True):
            x0, y0, x1, y1 = box.astype(int).tolist()
            filled = Bitmap(np.broadcast_to(True, (y1 - y0, x1 - x0)), x0, y0)
            shape = filled if mask is None else mask.bitmap()
            left, right = self.columns.searchsorted(shape.box[::2])
            top, bottom = self.rows.searchsorted(shape.box[1::2])
            sampled = np.ix_(self.rows[top:bottom] - shape.y, self.columns[left:right] - shape.x)
            if (inside := shape.pixels[sampled]).any():
                self.labels[top:bottom, left:right][inside] = label
            else:
                self.labels[min(top, len(self.rows) - 1), min(left, len(self.columns) - 1)] = label

    def _legend(self) -> list[tuple[Colour, str]]:
        return [
            (class_colour(label), f"{self.classes[label].strip()}: {self.counts[label]:,}")
            for label in np.flatnonzero(self.counts).tolist()
        ] or [(INK, "no objects")]
