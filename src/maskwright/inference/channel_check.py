"""Whether an image has the channels that a model was trained on."""

import logging

import numpy as np

from maskwright.core.images.arrays import Pixels, ends_in_transparency
from maskwright.core.preprocessing import Preprocessing

logger = logging.getLogger(__name__)


class ChannelCheck:
    """Fits images to a model's channels: it drops a fourth channel, and refuses a wrong number.

    If a dropped channel is no alpha, it warns once.
    """

    def __init__(self, steps: Preprocessing) -> None:
        self._steps, self._has_warned = steps, False

    def __call__(self, pixels: Pixels, name: str) -> Pixels:
        """Return the channels of an image that the model takes."""
        given = np.atleast_3d(pixels)
        pixels = self._steps.fit_channels(given, name)
        is_dropped = given.shape[2] > pixels.shape[2]
        if is_dropped and not self._has_warned and not ends_in_transparency(given):
            self._has_warned = True
            logger.warning("%s has a fourth channel, which the model doesn't read.", name)
        return pixels
