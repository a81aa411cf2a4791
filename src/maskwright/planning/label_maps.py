"""`LabelMapPlanner`: what label maps decide, whichever network learns them."""

from dataclasses import replace

import numpy as np

from maskwright.core.labels.tasks import background_of
from maskwright.models.architecture import Architecture
from maskwright.models.model_file import ModelCard
from maskwright.planning.geometry import Resolution
from maskwright.planning.plan import Recipe
from maskwright.planning.planner import Planner

_BALANCE_POWERS = {"none": 0, "sqrt": 0.5, "median": 1}
_SHARE_UNDONE = 0.5
"""Of the weights' bias, in log odds. Undoing it all can leave the areas in new images too small."""
_HIGHEST_THRESHOLD = 0.9


class LabelMapPlanner(Planner):
    """Base class of the planners of semantic segmentation. It weighs the classes."""

    options, cpu_batch = ("class_balance",), 4

    def resolution(self) -> Resolution:
        return Resolution("thin regions", self.preset.small_object / 2, 1.0)

    def crop_side(self) -> tuple[int, str]:
        return self.preset.crop, "training sees squares this wide; many small ones teach most"

    def seam_width(self, crop: int) -> float:
        return crop / 2

    def completed(self, card: ModelCard) -> ModelCard:
        """Record in the card whether the label maps have a background class, or show whole
        scenes; and the threshold against that background."""
        ground = background_of(card.classes)
        is_named = "background" in card.classes[ground].lower()
        is_most = bool(self.profile.class_frequencies[ground] > 0.5)
        card = replace(card, has_background=is_named or len(card.classes) == 2 or is_most)
        background = int(self.profile.mixed_pixels[ground])
        objects = int(self.profile.mixed_pixels.sum()) - background
        if card.has_background and background > objects and not self.preset.as_published:
            card = replace(card, min_score=self._threshold(background / objects))
        return card

    def _threshold(self, imbalance: float) -> float:
        """Choose the score that a pixel needs to count as an object's, where the background has
        `imbalance` times the pixels of all objects.

        Weighing a rare class up multiplies its predicted odds by that weight. At a threshold of one
        half, its regions would therefore be too large.
        """
        power = _BALANCE_POWERS[self.choices.decided["class_balance"]]
        odds = imbalance ** (power * _SHARE_UNDONE)
        if (threshold := min(round(odds / (1 + odds), 2), _HIGHEST_THRESHOLD)) > 0.5:
            reason = "the score that a pixel needs; at 0.5, the balance would enlarge rare regions"
            self.choices.note("threshold", threshold, reason)
        return threshold

    def recipe(self, architecture: Architecture, crop: int) -> Recipe:
        recipe, frequencies = super().recipe(architecture, crop), self.profile.class_frequencies
        reason = "rare classes count more, but not too much"
        power = _BALANCE_POWERS[self.choices.pick("class_balance", "sqrt", reason)]
        if flipped := architecture.flipped_classes:  # Training shows each as often as its partner.
            frequencies = (frequencies + frequencies[flipped]) / 2
        present = frequencies > 0
        weights = np.median(frequencies[present]) / np.where(present, frequencies, 1)
        return replace(recipe, class_weights=(present * weights**power).tolist())
