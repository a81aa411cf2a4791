"""Scoring the model during training, within a small share of the budget."""

import logging
import math
import time
from itertools import takewhile
from typing import Literal

from maskwright.core import events
from maskwright.datasets import Dataset
from maskwright.evaluation.review import Review, review_of
from maskwright.evaluation.scoring import score_samples, scorer_for
from maskwright.inference.predictor import Predictor
from maskwright.models.model_file import ModelCard
from maskwright.training.distributed.context import DistributedContext
from maskwright.training.engine.budget import Budget, TrainerState
from maskwright.training.engine.windows import portions_of, samples_of

logger = logging.getLogger(__name__)
_SHARE_OF_RUN, _SHARE_FOR_ONE = 0.04, 0.05
_MOST_VALIDATIONS, _FEWEST_STEPS_BETWEEN = 10, 200
_ALWAYS_AFFORDABLE = 25
"""Steps' worth of validation that even a short budget of steps may take."""
_PREDICTING_COST = 0.5
"""Of a pixel, as a share of training on it."""


class Validation:
    """Under a budget of steps, when and how much to validate follows from counts alone, so that
    the same run keeps the same model on a busy machine and on an idle one."""

    def __init__(
        self,
        dataset: Dataset,
        card: ModelCard,
        budget: Budget,
        team: DistributedContext,
        step_pixels: float,
    ) -> None:
        self.card, self.budget, self.team = card, budget, team
        self.dataset, self.portions = dataset, portions_of(dataset, card)
        pixels = [portion.pixels for portion in self.portions]
        self.steps_an_image = _PREDICTING_COST * sum(pixels) / max(len(pixels), 1) / step_pixels

    @property
    def unit(self) -> Literal["images", "windows"] | None:
        if not self.portions:
            return None
        return "images" if len(self.portions) == len(self.dataset) else "windows"

    def seconds(self, tally: TrainerState) -> float:
        """How long the next one will take."""
        estimate = self.images(tally) * self.steps_an_image * tally.step_seconds
        return tally.validation_seconds or estimate

    def images(self, tally: TrainerState) -> int:
        """How many portions to use: always the same, and none if one would take too long."""
        if tally.validation_images or not len(self.dataset):
            return tally.validation_images
        steps = min(self.budget.expected_steps(tally), 1e9)
        if self.budget.seconds == math.inf:
            allowed = max(
                _SHARE_FOR_ONE * steps, min(steps, _ALWAYS_AFFORDABLE), self.steps_an_image
            )
        else:
            allowed = max(
                _SHARE_FOR_ONE * steps, min(2 * _SHARE_FOR_ONE * steps, self.steps_an_image)
            )
        return min(int(allowed / self.steps_an_image), len(self.portions))

    def is_due(self, tally: TrainerState, progress: float) -> bool:
        if not tally.step or not self.images(tally):
            return False
        steps, cost = self.budget.expected_steps(tally), self.images(tally) * self.steps_an_image
        if self.budget.seconds < math.inf:
            cost = self.seconds(tally) / tally.step_seconds
        between = max(cost / _SHARE_OF_RUN, _FEWEST_STEPS_BETWEEN, steps / _MOST_VALIDATIONS)
        near_the_end = (1 - progress) * steps < between / 2
        return tally.step - tally.validated_step >= between and not near_the_end

    def review(self, predictor: Predictor, tally: TrainerState) -> Review:
        count = self.images(tally)
        if tally.validation_images != count < len(self.portions):
            logger.info(
                "To leave the budget to training, validation uses %d of its %d %s.",
                count,
                len(self.portions),
                "images" if self.unit == "images" else "windows on large images",
            )
        tally.validation_images, tally.validation_portions = count, len(self.portions)
        own = self.portions[:count][self.team.slots]
        deadline = time.monotonic() + max(1.04 * self.budget.seconds - tally.seconds, 0.5)
        in_time = takewhile(lambda _: time.monotonic() < deadline, samples_of(self.dataset, own))
        review = review_of(scorer_for(self.card, self.dataset), self.dataset.classes)
        score_samples(predictor, events.track(in_time, "Validating", len(own)), review)
        whole, *others = self.team.gathered(review)
        for other in others:
            whole.merge(other)
        return whole
