"""Decoding an even spread of a run's images, to measure how they look."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size
from maskwright.core.preprocessing import Preprocessing
from maskwright.datasets import Dataset

_MOST_PIXELS = 200_000_000


class SpreadImage(NamedTuple):
    """A decoded image, the size at which the network sees it, and its share of the views."""

    pixels: Pixels
    scaled: Size
    views: int


def spread_images(
    steps: Preprocessing, datasets: Sequence[Dataset], most: int, views: int = 0
) -> Iterator[SpreadImage]:
    """Decode about `most` images from evenly spread places, or fewer if they are large, and share
    so many `views` evenly among them. Any that can't be read are passed over."""
    sizes = [steps.nominal_sizes(each.sizes, each.pixel_metres) for each in datasets]
    places = [(at, index) for at, each in enumerate(datasets) for index in range(len(each))]
    usual_pixels = np.concatenate([each.sizes for each in datasets]).prod(1).mean()
    number = min(most, len(places), max(int(_MOST_PIXELS / usual_pixels), 2))
    viewed = _evenly(len(places), min(number, views))
    shares = np.diff(views * np.arange(len(viewed) + 1) // max(len(viewed), 1)).tolist()
    views_at = dict(zip(viewed, shares, strict=True))
    chosen = sorted({*viewed, *_evenly(len(places), number)})
    for place in events.track(chosen, "Noting how the images look", len(chosen)):
        at, index = places[place]
        sample = datasets[at][index]
        with contextlib.suppress(MaskwrightError):  # it was named when it was to be used
            pixels = steps.fit_channels(sample.read_image(), sample.name)
            scaled = steps.scaled(sizes[at][index].tolist())
            yield SpreadImage(pixels, scaled, views_at.get(place, 0))


def _evenly(total: int, count: int) -> list[int]:
    """Pick `count` evenly spaced positions of `total`, from the first to the last."""
    return np.linspace(0, total - 1, count).round().astype(int).tolist()
