"""Scoring the model during training, within a small share of the budget."""

import logging
import math
import time
from itertools import takewhile

import numpy as np

from maskwright.core import events
from maskwright.datasets import Dataset
from maskwright.inference.predictor import Predictor
from maskwright.inference.scoring import RANKING_MIN_SCORE, score_samples
from maskwright.metrics import Scores, make_scorer
from maskwright.models.model_file import ModelCard
from maskwright.training.budget import Budget, Tally
from maskwright.training.team import Team

logger = logging.getLogger(__name__)
_SHARE_OF_RUN, _SHARE_FOR_ONE = 0.04, 0.05
_MOST_VALIDATIONS, _FEWEST_STEPS_BETWEEN = 10, 200
_PREDICTING_COST = 0.5
"""Of a pixel, as a share of training on it."""


class Validation:
    """Under a budget of steps, when and how much to validate follows from counts alone, so that
    the same run keeps the same model on a busy machine and on an idle one."""

    def __init__(
        self, dataset: Dataset, card: ModelCard, budget: Budget, team: Team, step_pixels: float
    ) -> None:
        self.card, self.budget, self.team = card, budget, team
        self.dataset = dataset.select(np.random.default_rng(0).permutation(len(dataset)))
        pixels = [math.prod(card.preprocessing.scaled(size)) for size in dataset.sizes.tolist()]
        self.steps_an_image = _PREDICTING_COST * sum(pixels) / max(len(pixels), 1) / step_pixels

    def seconds(self, tally: Tally) -> float:
        """How long the next one will take."""
        return tally.validation_seconds or self._cost_in_steps(tally) * tally.step_seconds

    def is_due(self, tally: Tally, progress: float) -> bool:
        if not len(self.dataset) or not tally.step:
            return False
        steps, cost = self.budget.expected_steps(tally), self._cost_in_steps(tally)
        if self.budget.seconds < math.inf:
            cost = self.seconds(tally) / tally.step_seconds
        between = max(cost / _SHARE_OF_RUN, _FEWEST_STEPS_BETWEEN, steps / _MOST_VALIDATIONS)
        near_the_end = (1 - progress) * steps < between / 2
        return tally.step - tally.validated_step >= between and not near_the_end

    def score(self, predictor: Predictor, tally: Tally) -> Scores:
        if not tally.validation_images:
            tally.validation_images = self._affordable(tally)
            if tally.validation_images < len(self.dataset):
                logger.info(
                    "To leave the budget to training, validation uses %d of its %d images.",
                    tally.validation_images,
                    len(self.dataset),
                )
        own = self.dataset[: tally.validation_images][self.team.slots]
        deadline = time.monotonic() + max(1.04 * self.budget.seconds - tally.seconds, 0.5)
        in_time = takewhile(lambda _: time.monotonic() < deadline, own)
        task = "boxes" if self.dataset.task == "boxes" else self.card.task
        scorer = make_scorer(task, self.dataset.classes)
        score_samples(
            predictor, events.track(in_time, "Validating", len(own)), scorer, RANKING_MIN_SCORE
        )
        whole, *others = self.team.gathered(scorer)
        for other in others:
            whole.merge(other)
        return whole.scores()

    def _affordable(self, tally: Tally) -> int:
        if not len(self.dataset):
            return 0
        steps = min(self.budget.expected_steps(tally), 1e9)
        fewest = 16 if self.budget.seconds == math.inf else 2
        return min(
            max(int(_SHARE_FOR_ONE * steps / self.steps_an_image), fewest), len(self.dataset)
        )

    def _cost_in_steps(self, tally: Tally) -> float:
        return (tally.validation_images or self._affordable(tally)) * self.steps_an_image
