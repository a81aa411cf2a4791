"""A label map as objects that can be picked and mended: one for each connected area."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.masks import Bitmap


def areas_of(label_map: NDArray[Any], unpainted: int | None) -> Iterator[tuple[int, Bitmap]]:
    """Yield the value and pixels of each 8-connected area, unless its value is `unpainted`."""
    from scipy import ndimage

    for value in np.unique(label_map).tolist():
        if value != unpainted:
            numbers, _ = ndimage.label(label_map == value, np.ones((3, 3)))
            for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
                yield value, Bitmap(numbers[rows, columns] == number, columns.start, rows.start)
