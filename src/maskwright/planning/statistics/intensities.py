"""The range of pixel values that a model is trained on, for each pixel type in its images."""

import contextlib
import logging
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import ImageFile, pixel_type_of
from maskwright.core.preprocessing import BRIGHTNESS_LIMITS, extremes
from maskwright.core.wording import some
from maskwright.datasets import Dataset

logger = logging.getLogger(__name__)
_FEWEST_IMAGES, _MOST_PIXELS = 16, 400_000_000
"""Of each type but uint8, all images are read, or as many as have this many pixels."""
_OUTLYING = 10
"""An image whose values span this many times the median's would leave the others dark."""
_FLAT = 0.01


def intensity_ranges(dataset: Dataset, full: NDArray[np.bool_]) -> dict[str, list[list[float]]]:
    """Measure the values that count as black and as white, for each pixel type in a dataset.

    Images that are not `full` of objects count only as a last resort.
    """
    by_type = defaultdict(list)
    for index, name in enumerate(dataset.names):
        with contextlib.suppress(MaskwrightError):  # the loader names it when its turn comes
            by_type[_type_of(dataset, index, name)].append(index)
    ranges = {"uint8": [[0.0], [255.0]]} if by_type.pop("uint8", None) else {}
    for kind, indices in by_type.items():
        indices = [index for index in indices if full[index]] or indices
        step = math.ceil(dataset.sizes[indices].prod(1).sum() / _MOST_PIXELS)
        found = {}
        for index in indices[:: min(step, len(indices) // _FEWEST_IMAGES + 1)]:
            with contextlib.suppress(MaskwrightError):
                found[dataset.names[index]] = extremes(dataset[index].read_image(), (0.1, 99.99))
        if found:
            ranges[kind] = _shared_range(
                np.array([*found]), np.stack(np.broadcast_arrays(*found.values()), 1), kind
            )
    return ranges


def _type_of(dataset: Dataset, index: int, name: str) -> str:
    if name.lower().endswith((".jpg", ".jpeg")) and Path(name).is_file():
        return "uint8"
    sample = dataset[index]
    if isinstance(sample.image, ImageFile):
        return pixel_type_of(sample.image.path).name
    return sample.read_image().dtype.name


def _shared_range(
    names: NDArray[np.str_], found: NDArray[np.float64], kind: str
) -> list[list[float]]:
    """Choose one range of values for all images of a pixel type, and warn of those that it doesn't
    fit.

    `found` has each image's lowest and highest values, as (2, images, channels).
    """
    lows, highs = found
    spans = (highs - lows).max(1)
    usual = spans <= _OUTLYING * np.quantile(
        spans[spans > 0] if spans.any() else 0, 0.5, method="higher"
    )
    low, high = lows[usual].min(0), highs[usual].max(0)
    high = np.where(high > low, high, low + 1)
    darkest, brightest = (found - low) / (high - low)
    clipped = (darkest < BRIGHTNESS_LIMITS[0]) | (brightest > BRIGHTNESS_LIMITS[1])
    if (odd := clipped.any(1) | (brightest - darkest < _FLAT).all(1)).any():
        first = odd.argmax()
        logger.warning(
            "The %s images are read from %g (black) to %g (white), but the values of %s run from "
            "%g to %g. Little can be learnt from such images (%s). Save all on one scale.",
            *(kind, low.min(), high.max(), names[first], lows[first].min(), highs[first].max()),
            some(names[odd].tolist()),
        )
    return [low.tolist(), high.tolist()]
