"""Decoding an even spread of a run's images, to measure how they look."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.preprocessing import Pixels, Preprocessing, Size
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
    """Decode up to `most` images from evenly spread places, or fewer if they are large, and share
    so many `views` evenly among them. Any that can't be read are passed over."""
    sizes = [steps.nominal_sizes(each.sizes, each.pixel_metres) for each in datasets]
    places = [(at, index) for at, each in enumerate(datasets) for index in range(len(each))]
    usual_pixels = np.concatenate([each.sizes for each in datasets]).prod(1).mean()
    number = min(most, len(places), max(int(_MOST_PIXELS / usual_pixels), 2))
    chosen = np.linspace(0, len(places) - 1, number).round().astype(int).tolist()
    for turn, place in enumerate(events.track(chosen, "Noting how the images look", number)):
        at, index = places[place]
        sample = datasets[at][index]
        with contextlib.suppress(MaskwrightError):  # it was named when it was to be used
            pixels = steps.fit_channels(sample.read_image(), sample.name)
            share = views * (turn + 1) // number - views * turn // number
            yield SpreadImage(pixels, steps.scaled(sizes[at][index].tolist()), share)
