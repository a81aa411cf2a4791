"""The base of the instruments' decoders. Each decodes one series of a file."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from maskwright.core.images import tiff
from maskwright.core.images.arrays import pixel_type
from maskwright.core.images.decoder import Decoder
from maskwright.core.images.errors import check_size
from maskwright.core.images.resampling import Size


class Series(NamedTuple):
    """One image or stack of a file: its name there, and a call that makes its decoder.

    A series with no name is the file's main image, which goes by the file's own name.
    """

    name: str
    decoder: Callable[[], Decoder]


class SeriesImage(Decoder):
    """An image or a stack whose axes the file names.

    Args:
        lengths: of the axes T, Z and I, among any others. Planes are counted in that order,
            whatever the order in the file.
        is_tiled: the subclass has `region`, so that a large image can be a slide.
    """

    def __init__(
        self,
        size: Size,
        count: int,
        stored: Any,
        lengths: Mapping[str, int],
        is_tiled: bool = False,
    ) -> None:
        self.size, self.count, self.dtype = size, count, pixel_type(np.dtype(stored))
        self.axes = {letter: lengths[letter] for letter in "TZI" if lengths.get(letter, 1) > 1}
        self.is_slide = is_tiled and not self.axes and size[0] * size[1] > tiff.SLIDE_PIXELS
        check_size(*((1, 1) if self.is_slide else size[::-1]), count)
