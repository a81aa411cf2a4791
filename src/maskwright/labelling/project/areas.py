"""A label map as objects that can be picked and mended: one for each connected area."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.formats.masks.mask_images import components


def areas_of(label_map: NDArray[Any], unpainted: int | None) -> Iterator[tuple[int, Bitmap]]:
    """Yield the value and pixels of each 8-connected area, unless its value is `unpainted`."""
    for value in np.unique(label_map).tolist():
        if value != unpainted:
            yield from ((value, part) for part in components(Bitmap(label_map == value)))
