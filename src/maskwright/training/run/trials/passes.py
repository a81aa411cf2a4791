"""Leaving out the passes over an image, such as the mirror image, that add nothing on this data.

The model is scored with and without a pass on the same images. A few images are noisy evidence, so
a pass stays unless the loss is small by a margin of its own standard error.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from maskwright.core import events
from maskwright.datasets import Dataset
from maskwright.evaluation.review import Review, review_of
from maskwright.evaluation.scoring import score_samples, scorer_for
from maskwright.inference.predictor import Predictor
from maskwright.models.architecture import Architecture
from maskwright.models.layers.loading import for_loading
from maskwright.models.model_file import load_card, load_model, update_card
from maskwright.models.registry import build_network
from maskwright.planning.plan import Plan
from maskwright.training.engine.budget import TrainerState
from maskwright.training.engine.validation import Validation
from maskwright.training.engine.windows import Portion, portions_of, samples_of

logger = logging.getLogger(__name__)
_SHARE_OF_RUN = 0.06
_FEWEST_IMAGES, _ENOUGH_IMAGES, _MOST_IMAGES = 5, 12, 100
"""Training images make up the number, if there are not enough validation images."""
_FEWEST_OBJECTS = 30
_MOST_LOSS = 1.0
"""In points, for all passes together, with one standard error added."""
_MOST_LOST_RECALL = 0.02
"""At the model's threshold, which stays as it is."""
_MEMORISED = 10
"""Training images that score so many points above the validation images are no evidence."""
_LARGEST_SHARE = 0.995


def trial_steps(plan: Plan, validation: Validation, state: TrainerState) -> float:
    """Estimate how many training steps' worth of time the trial takes."""
    return validation.steps_an_image * _affordable(plan, validation, state)


def _affordable(plan: Plan, validation: Validation, state: TrainerState) -> int:
    """How many images or windows the trial has time for; 0 if there is to be none."""
    # A promised miss rate is about the faintest defects, which an average doesn't show.
    if plan.settings.max_miss_rate or not validation.portions:
        return 0
    if not any(_savings(plan, plan.card.architecture, 0).values()):
        return 0
    steps = _SHARE_OF_RUN * min(validation.budget.expected_steps(state), 1e9)
    wanted = min(max(len(validation.portions), _ENOUGH_IMAGES), _MOST_IMAGES)
    count = min(int(steps / validation.steps_an_image), wanted)
    return count if count >= _FEWEST_IMAGES else 0


def _savings(
    plan: Plan, architecture: Architecture, largest: float
) -> dict[str, Architecture | None]:
    """List the configs with one pass fewer. Things in photographs may come at any size, and levels
    that the user set stay."""
    is_open = plan.card.preprocessing.image_size or plan.asked.get("image_levels")
    return architecture.with_fewer_passes(math.inf if is_open else largest)


def try_fewer_passes(
    model: Path,
    plan: Plan,
    training: Dataset,
    validation: Validation,
    state: TrainerState,
    is_stopped: Callable[[], bool],
) -> None:
    """Rewrite the model's card without the passes that add nothing."""
    if not (count := _affordable(plan, validation, state)):
        return
    held_out = validation.portions[:count]
    others = (portion for portion in portions_of(training, plan.card) if portion.classes)
    filling = list(islice(others, max(min(count, _ENOUGH_IMAGES) - len(held_out), 0)))
    full, largest = plan.card.architecture, _largest_object(plan, training)
    if not any(_savings(plan, full, largest).values()):
        return
    trial = _Trial(model, validation, [(validation.dataset, held_out)], is_stopped)
    if not (before := trial.review(full)):
        return
    more = replace(trial, parts=[(training, filling)]).review(full)
    if more and _score(more) < _score(before) + _MEMORISED:
        trial.parts.append((training, filling))
        before.merge(more)
    if len(before.names) < _FEWEST_IMAGES or before.objects() < _FEWEST_OBJECTS:
        return

    chosen, card = full, load_card(model)
    for name in _savings(plan, full, largest):
        if not (fewer := _savings(plan, chosen, largest)[name]):
            continue
        if not (after := trial.review(fewer)) or after.names != before.names:
            return
        is_needless = adds_nothing(before, after, card.min_score)
        chosen = fewer if is_needless else chosen
        logger.info(
            "Prediction %s %s: %s is %.1f without, against %.1f, on %d labelled images.",
            *("leaves out" if is_needless else "keeps", name, before.scores().headline),
            *(_score(after), _score(before), len(before.names)),
        )
    if (chosen := replace(chosen, sam=card.architecture.sam)) != card.architecture:
        update_card(model, architecture=chosen)


def adds_nothing(before: Review, after: Review, threshold: float) -> bool:
    """Whether the loss from one review to another of the same images is surely small."""
    count = len(before.names)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 200)
    first, second = (each.scorer.resampled(draws.astype(np.float32)) for each in (before, after))
    error = float(np.nanstd(first - second)) * math.sqrt(count / (count - 1))
    lost = (before.recall(threshold) or 0) - (after.recall(threshold) or 0)
    return _score(before) - _score(after) + error <= _MOST_LOSS and lost <= _MOST_LOST_RECALL


@dataclass
class _Trial:
    """Scores a stored model's weights, under any config that has the same layers."""

    model: Path
    validation: Validation
    parts: list[tuple[Dataset, list[Portion]]]
    is_stopped: Callable[[], bool]

    def review(self, architecture: Architecture) -> Review | None:
        """Score all the portions. None if there are none, or if the run was stopped."""
        card, stored = load_model(self.model, quick=True)
        with for_loading():
            network = build_network(architecture, len(card.classes))
        network.load_state_dict(stored.state_dict())
        card, dataset = replace(card, architecture=architecture), self.validation.dataset
        predictor = Predictor(card, network, self.validation.dist.device)
        review = review_of(scorer_for(card, dataset), dataset.classes, pictures=False)
        samples = (sample for part in self.parts for sample in samples_of(*part))
        total = sum(len(portions) for _, portions in self.parts)
        for sample in events.track(samples, "Trying fewer passes", total):
            if self.is_stopped():
                return None
            score_samples(predictor, [sample], review, as_trained=True)
        return review if review.names else None


def _score(review: Review) -> float:
    scores = review.scores()
    return scores.overall.get(scores.headline, 0.0)


def _largest_object(plan: Plan, dataset: Dataset) -> float:
    """The longer side of the largest labelled objects, bar a stray few, in scaled pixels."""
    steps, sizes = plan.card.preprocessing, dataset.sizes
    factors = steps.scale * (steps.nominal_sizes(sizes, dataset.pixel_metres) / sizes).max(1)
    sides = (dataset.boxes[:, 2:] - dataset.boxes[:, :2]).max(1, initial=0)
    sides = sides * factors[dataset.object_images()]
    return float(np.quantile(sides, _LARGEST_SHARE)) if len(sides) else math.inf
