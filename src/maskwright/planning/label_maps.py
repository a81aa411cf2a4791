"""`LabelMapPlanner`: what label maps decide, whichever network learns them."""

from dataclasses import replace

import numpy as np

from maskwright.core.labels.tasks import background_of
from maskwright.models.architecture import Architecture
from maskwright.models.model_file import ModelCard
from maskwright.planning.geometry import Resolution
from maskwright.planning.plan import Recipe
from maskwright.planning.planner import Planner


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
        scenes."""
        ground = background_of(card.classes)
        is_named = "background" in card.classes[ground].lower()
        is_most = bool(self.profile.class_frequencies[ground] > 0.5)
        return replace(card, has_background=is_named or len(card.classes) == 2 or is_most)

    def recipe(self, architecture: Architecture, crop: int) -> Recipe:
        recipe, frequencies = super().recipe(architecture, crop), self.profile.class_frequencies
        reason = "rare classes count more, but not too much"
        power = {"none": 0, "sqrt": 0.5, "median": 1}[
            self.choices.pick("class_balance", "sqrt", reason)
        ]
        if flipped := architecture.flipped_classes:  # Training shows each as often as its partner.
            frequencies = (frequencies + frequencies[flipped]) / 2
        present = frequencies > 0
        weights = np.median(frequencies[present]) / np.where(present, frequencies, 1)
        return replace(recipe, class_weights=(present * weights**power).tolist())
