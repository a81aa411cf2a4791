"""Choosing the exposure that undoes a dimmer lamp, another gain or another bit depth.

An image is left as it is if its levels are those of some training image. Otherwise it is given
the gain that makes them so, if there is one. A frame that holds only noise is never stretched.
"""

from dataclasses import replace

from maskwright.core.images.arrays import Pixels
from maskwright.inference.brightness.exposure import ALIKE, Corrections, Exposure, Tones
from maskwright.inference.brightness.level_matching import looks_inverted, matching_exposure
from maskwright.inference.brightness.levels import Levels
from maskwright.models.model_file import ModelCard

_DIM = 1 / 3


class ExposureMeter:
    """Chooses the exposure at which a model should see one image.

    Attributes:
        correction: that exposure, or None if the image is right as it is.
        is_in_doubt: the levels look wrong, but only the network can tell: the model has stored
            none to compare them with.
    """

    def __init__(self, card: ModelCard, pixels: Pixels | Tones) -> None:
        self.tones = pixels if isinstance(pixels, Tones) else Tones.of(card.preprocessing, pixels)
        self._known = [Levels(*row) for row in card.appearance.levels] if card.appearance else []
        self._image = image = Corrections(card.preprocessing, self.tones, self._known)
        self.levels = levels = image.levels
        is_comparable = self._known and not levels.is_blank
        self.correction = matching_exposure(image, self._known) if is_comparable else None
        if not image.is_known_type and not self.correction:
            self.correction = image.of_bit_depth()
        if (
            card.appearance
            and card.appearance.colours
            and self.tones.is_grey
            and not levels.is_blank
        ):
            colours = tuple(map(tuple, card.appearance.colours))
            self.correction = replace(self.correction or image.with_gain(1, 0), colours=colours)
        self.is_in_doubt = not (self._known or levels.is_blank or self._is_usual(self.correction))
        # To a model that learnt from empty images, faint marks on a dark ground are a sound part.
        knows_empty = card.reading.get("unlabelled") == "empty"
        is_sound = knows_empty and 0 <= 4 * levels.median < levels.peak < 1
        self.is_in_doubt &= not (card.is_imported or is_sound)
        if self.is_in_doubt and not -0.25 < image.levels_after(self.correction).median < 1.25:
            self.correction = next(filter(self._is_usual, image.filling_the_range()), None)

    @property
    def is_negative(self) -> bool:
        """Whether the image looks like a training image with light and dark inverted."""
        gain = self.correction.gain if self.correction else 1
        return looks_inverted(self._image, self._known, gain)

    def is_like_a_blank_training_image(self, exposure: Exposure | None) -> bool:
        """Whether, with this exposure, it has the levels of a training image that shows nothing."""
        own = self._image.levels_after(exposure)
        return any(
            each.is_blank and each.is_flat == own.is_flat and abs(each.median - own.median) < ALIKE
            for each in self._known
        )

    def alternatives(self) -> list[Exposure | None]:
        """List the exposures that a search should try on the network; None is no change."""
        if self.levels.is_blank:
            return []
        plain: list[Exposure | None] = [None] * self._image.is_known_type
        if self._known:
            return plain
        return list(dict.fromkeys([*plain, *self._image.filling_the_range()]))

    def _is_usual(self, exposure: Exposure | None) -> bool:
        """Whether the exposed levels fill a good part of the range, as most training images' do."""
        shown = self._image.levels_after(exposure)
        return shown.peak > _DIM and -0.03 < shown.median < 1.25 and shown.bright < 2
