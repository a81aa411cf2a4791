"""Scores for label maps: a threshold on pixels, an image's highest score, and uncertainty.

A pixel's score is p / (p + b), where b is the probability of the background and p that of the
likeliest other class. It takes that class if the score reaches the threshold, so at 0.5 it simply
takes its likeliest class. So it does at any threshold if the model has no background.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from maskwright.core.images.resampling import Size
from maskwright.core.labels.tasks import background_of
from maskwright.inference.tiling.join_label_maps import interpolated_core
from maskwright.inference.tiling.tiles import Tile
from maskwright.models.model_file import ModelCard

NO_BACKGROUND = (
    "this model has no background class for a threshold to act against: its labels have none, or "
    "it is from maskwright 0.1, and one step with `train --init` would give it one"
)
_SUREST = 1 - 1e-12


def thresholded(logits: Tensor, card: ModelCard, min_score: float) -> Tensor:
    """Shift the background's logit in (classes, h, w) logits, so that their argmax applies
    `min_score`."""
    return _with_background_raised(logits, card, threshold_shift(card, min_score))


class PixelEvidence:
    """Gathers a label-map prediction's highest score and uncertainty, from its tiles' `thresholded`
    logits.

    Attributes:
        highest_score: of any pixel. None until it has seen logits, as with a detector.
        uncertainty: (height, width) if asked for: 0 where one class has all the probability, and
            255 where all classes have the same.
        is_sampled: the uncertainty comes from random passes, if the network can make such.
        heat: an anomaly model's (height, width) scores, from 0 to 255.
    """

    def __init__(
        self,
        card: ModelCard,
        min_score: float | None,
        size: Size,
        *,
        uncertainty: bool = False,
        is_sampled: bool = False,
    ) -> None:
        self._card, self._margin = card, -math.inf
        self.is_sampled = is_sampled
        self._shift = threshold_shift(card, card.min_score if min_score is None else min_score)
        self.uncertainty: NDArray[np.uint8] | None = None
        self.heat: NDArray[np.uint8] | None = None
        self._size = size
        if uncertainty:
            self.uncertainty = np.zeros(size[::-1], np.uint8)

    @property
    def highest_score(self) -> float | None:
        if self._margin == -math.inf:
            return None
        return torch.tensor(self._margin, dtype=torch.float64).sigmoid().item()

    def add_heat(self, tile: Tile, scores: Tensor) -> None:
        """Stretch a tile's (h, w) scores over its window, and keep its core."""
        if self.heat is None:
            self.heat = np.zeros(self._size[::-1], np.uint8)
        (x0, y0, x1, y1), (corner, end) = tile.core, np.reshape(tile.window, (2, 2))
        cells = np.array(scores.shape[::-1])
        box = ((np.reshape(tile.core, (2, 2)) - corner) / (end - corner) * cells).clip(0, cells)
        levels = Image.fromarray((255 * scores).round().byte().cpu().numpy())
        part = levels.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR, tuple(box.ravel()))
        self.heat[y0:y1, x0:x1] = np.asarray(part)

    def add(self, tile: Tile, logits: Tensor, sampled: Tensor | None = None) -> None:
        """Update the highest score and the uncertainty from one tile's logits.

        The uncertainty is that of the `sampled` logits, if the network has such.
        """
        logits = _with_background_raised(logits, self._card, -self._shift)
        background = background_of(self._card.classes)
        margins = logits - logits[background]
        margins[background] = -math.inf
        # Interpolation only lowers a peak, so few classes have to be looked at in full.
        for peak, label in zip(*margins.amax((1, 2)).sort(descending=True), strict=True):
            if peak > self._margin:
                bands = interpolated_core(tile, margins[label][None])
                self._margin = max(self._margin, *(band.max().item() for _, band in bands))
        if self.uncertainty is not None and len(logits) > 1:
            for top, band in interpolated_core(tile, logits if sampled is None else sampled):
                doubt = (1 - band.softmax(0).amax(0)) / (1 - 1 / len(logits))
                rows, columns = slice(top, top + len(doubt)), slice(*tile.core[::2])
                self.uncertainty[rows, columns] = (255 * doubt).round().byte().cpu().numpy()


def threshold_shift(card: ModelCard, score: float) -> float:
    """The log odds of a threshold, which is added to the background's logit; 0 without a
    background."""
    if not card.has_background:
        return 0
    score = min(max(score, 1 - _SUREST), _SUREST)
    return math.log(score / (1 - score))


def _with_background_raised(logits: Tensor, card: ModelCard, amount: float) -> Tensor:
    if amount:
        logits = logits.clone()
        logits[background_of(card.classes)] += amount
    return logits
