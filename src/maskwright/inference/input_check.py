"""Whether an image's channels, size and values are those that a model was trained on."""

import logging

import numpy as np

from maskwright.core.images.arrays import ends_in_transparency
from maskwright.core.preprocessing import Pixels, Preprocessing, extremes

logger = logging.getLogger(__name__)
_CURE = "Save images as the training images were saved."
_MOST_SHRINKING = 4
"""Beyond what the training images got."""


class InputCheck:
    """Refuses the wrong channels, mends what is harmless, and warns once of each other kind."""

    def __init__(self, steps: Preprocessing) -> None:
        self._steps = steps
        self._warned: set[str] = set()

    def __call__(self, pixels: Pixels, name: str, is_whole: bool = True) -> Pixels:
        """The pixels to give the model. Only a whole image is judged by its values."""
        given, pixels = pixels, self._steps.fit_channels(pixels, name)
        if given.shape[2] > pixels.shape[2] and not ends_in_transparency(given):
            self._warn("band", "%s has a fourth channel, which the model doesn't read.", name)
        if is_whole:
            self._check_size(max(pixels.shape[:2]), name)
        kind = pixels.dtype.name
        if not self._steps.knows(pixels.dtype):
            if is_whole and (recast := self._in_known_type(pixels)) is not None:
                return recast
            message = (
                f"%s has {kind} pixels, which the model never saw in training, so it may look too "
                f"dark or too bright to it. {_CURE}"
            )
            self._warn(kind, message, name)
        elif is_whole and kind != "uint8":
            low, high = self._steps.range_of(pixels.dtype)
            darkest, middle, brightest = (extremes(pixels, (1, 50, 99.9)) - low) / (high - low)
            if (middle > 1.5).all() or (brightest < -0.25).all() or (darkest > 1).all():
                message = (
                    f"%s has values from {pixels.min():g} to {pixels.max():g}, where the training "
                    f"images had {low.min():g} to {high.max():g}, so the model can't see it "
                    f"properly. Other such images are not named. {_CURE}"
                )
                self._warn("range", message, name)
        return pixels

    def _check_size(self, longer: int, name: str) -> None:
        size, typical = self._steps.image_size, self._steps.typical_side
        if size and typical and longer > _MOST_SHRINKING * max(typical, size):
            message = (
                f"%s is {longer:,} pixels long, and is shrunk to {size:,} as the training images "
                f"of about {typical:,.0f} were. If it shows more, and not the same scene larger, "
                "its objects are lost: cut it up, or train with --scale. Other such images are "
                "not named."
            )
            self._warn("size", message, name)

    def _in_known_type(self, pixels: Pixels) -> Pixels | None:
        """The same values in a type met in training, if they suit its range and not their own.

        Arithmetic in NumPy, or ImageJ's "32-bit", changes the type and leaves the values.
        """
        peak = extremes(pixels, (99.99,)).max()

        def suits(kind: np.dtype[np.generic]) -> bool:
            low, high = self._steps.range_of(kind)
            return bool(0.05 < (peak - low.min()) / (high.max() - low.min()) < 2)

        for kind in map(np.dtype, ("uint8", "uint16", "float32")):
            if self._steps.knows(kind) and suits(kind) and not suits(pixels.dtype):
                if kind.kind == "f":
                    return pixels.astype(kind)
                if pixels.min() >= 0 and pixels.max() <= np.iinfo(kind).max:
                    return pixels.round().astype(kind)
        return None

    def _warn(self, topic: str, message: str, name: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning(message, name)
