"""Scoring the model during training, within a small share of the budget."""

import logging
import math
import time
from itertools import takewhile
from typing import Literal

from maskwright.core import events
from maskwright.datasets import Dataset
from maskwright.datasets.records.slide_windows import window_name
from maskwright.datasets.splitting.names import group_names
from maskwright.datasets.splitting.relations import Relations
from maskwright.evaluation.review import Review, review_of
from maskwright.evaluation.scoring import score_samples, scorer_for
from maskwright.inference.predictor import Predictor
from maskwright.models.model_file import ModelCard
from maskwright.training.distributed.context import DistributedContext
from maskwright.training.engine.budget import Budget, TrainerState
from maskwright.training.engine.windows import fewest_with_every_class, portions_of, samples_of

logger = logging.getLogger(__name__)
_SHARE_OF_RUN, _SHARE_FOR_ONE = 0.04, 0.05
_MOST_VALIDATIONS, _FEWEST_STEPS_BETWEEN = 10, 200
_SHARE_FOR_EVERY_CLASS = 0.15
_ALWAYS_AFFORDABLE = 25
"""Steps' worth of validation that even a short budget of steps may take."""


class Validation:
    """Scores a model on the validation set, and decides when and on how much of it.

    Under a budget of steps that follows from counts alone, so that the same run
    keeps the same model on a busy machine and on an idle one.
    """

    def __init__(
        self,
        dataset: Dataset,
        card: ModelCard,
        budget: Budget,
        dist: DistributedContext,
        step_pixels: float,
        group_by: str | None = None,
    ) -> None:
        self.card, self.budget, self.dist = card, budget, dist
        self.dataset, self.portions = dataset, portions_of(dataset, card)
        groups = Relations.of(dataset, group_names(dataset, group_by) if group_by else None).groups
        self.image_groups = dict(zip(dataset.names.tolist(), groups.tolist(), strict=True))
        self.groups = {
            window_name(dataset.names[p.image], p.window): int(groups[p.image])
            for p in self.portions
        }
        """By the name of each portion, a number that related ones share."""
        self.unreadable = 0
        """How many portions the latest pass could not score."""
        self._covering = fewest_with_every_class(self.portions)
        pixels = [portion.pixels for portion in self.portions]
        cost = card.architecture.prediction_cost
        self.steps_an_image = cost * sum(pixels) / max(len(pixels), 1) / step_pixels

    @property
    def unit(self) -> Literal["images", "windows"] | None:
        if not self.portions:
            return None
        return "images" if len(self.portions) == len(self.dataset) else "windows"

    def seconds(self, state: TrainerState) -> float:
        """Estimate how many seconds the next validation will take."""
        estimate = self.images(state) * self.steps_an_image * state.step_seconds
        return state.validation_seconds or estimate

    def images(self, state: TrainerState) -> int:
        """How many images or windows to validate on. It stays the same once chosen, and is 0 if
        even one would take too long."""
        if state.validation_images or not len(self.dataset):
            return state.validation_images
        # Whatever the budget, it takes as many to beat the saved model as it took to choose it.
        least = min(max(state.best_images, 1), len(self.portions)) if state.best_step else 0
        return max(self._affordable(state), least)

    def _affordable(self, state: TrainerState) -> int:
        steps = min(self.budget.expected_steps(state), 1e9)
        least = min(2 * _SHARE_FOR_ONE * steps, self.steps_an_image)
        if self.budget.seconds == math.inf:
            least = max(min(steps, _ALWAYS_AFFORDABLE), self.steps_an_image)
        count = int(max(_SHARE_FOR_ONE * steps, least) / self.steps_an_image)
        if count < self._covering:
            stretched = int(_SHARE_FOR_EVERY_CLASS * steps / self.steps_an_image)
            count = self._covering if self.budget.seconds == math.inf else max(count, stretched)
            return min(count, self._covering)
        return min(count, len(self.portions))

    def is_due(self, state: TrainerState, progress: float) -> bool:
        if not state.step or not self.images(state):
            return False
        steps, cost = self.budget.expected_steps(state), self.images(state) * self.steps_an_image
        if self.budget.seconds < math.inf:
            cost = self.seconds(state) / state.step_seconds
        between = max(cost / _SHARE_OF_RUN, _FEWEST_STEPS_BETWEEN, steps / _MOST_VALIDATIONS)
        near_the_end = (1 - progress) * steps < between / 2
        return state.step - state.validated_step >= between and not near_the_end

    def review(self, predictor: Predictor, state: TrainerState) -> Review:
        count = self.images(state)
        if state.validation_images != count < len(self.portions):
            logger.info(
                "To leave the budget to training, validation uses %d of its %d %s.",
                *(count, len(self.portions), self.unit),
            )
        state.validation_images, state.validation_portions = count, len(self.portions)
        own = self.portions[:count][self.dist.slots]
        deadline = time.monotonic() + max(1.04 * self.budget.seconds - state.seconds, 0.5)
        if state.best_step:  # a part of the images could not decide between two models
            deadline = math.inf
        in_time = takewhile(lambda _: time.monotonic() < deadline, samples_of(self.dataset, own))
        review = review_of(scorer_for(self.card, self.dataset), self.dataset.classes)
        samples = events.track(in_time, "Validating", len(own))
        failures = score_samples(predictor, samples, review, as_trained=True)
        self.unreadable = sum(self.dist.all_gather(failures))
        whole, *others = self.dist.all_gather(review)
        for other in others:
            whole.merge(other)
        return whole
