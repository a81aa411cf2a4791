"""The last line of a run: its score, and whether to trust the model."""

import logging
import math
from dataclasses import dataclass

from maskwright.core import events
from maskwright.core.wording import some
from maskwright.metrics.outcomes import FEW_OBJECTS
from maskwright.planning.statistics.presence import has_objects
from maskwright.training.engine.budget import TrainerState
from maskwright.training.run.trainer import Trainer

logger = logging.getLogger(__name__)
_FEWEST_STEPS, _ENOUGH_STEPS, _ENOUGH_PASSES = 200, 1000, 3
_GOOD_SCORE, _USELESS_SCORE, _LOW_RECALL = 60, 5, 0.1


@dataclass(frozen=True)
class EpochSteps:
    """How many steps one epoch takes: to show every training image, and to show all their area."""

    steps_for_images: float
    steps_for_area: float


def sum_up(trainer: Trainer, addition: str = "") -> None:
    """Log the run's last lines: its score, and a warning if the model isn't to be trusted yet."""
    state, folder = trainer.state, trainer.folder
    if trainer.reporter and trainer.reporter.has_written:
        logger.info("Open %s in a browser to see how it does.", folder.report)
    if 0 < state.threshold_objects < FEW_OBJECTS:
        logger.info(
            "The threshold rests on only %d validation objects. Check it with `eval` on more.",
            state.threshold_objects,
        )
    summary = f"Done at step {state.step}. The model is {folder.model}{_score(trainer)}."
    doubts = [_lost_images(trainer), shortfall(state, _epoch(trainer))]
    summary = " ".join(filter(None, [summary, _point_errors(trainer), addition, *doubts]))
    advice = "" if any(doubts) else f"\n{folder.how_to_predict()}"
    logger.log(logging.WARNING if any(doubts) else logging.INFO, "%s", summary + advice)
    events.send(events.RunEnded(state.step, state.best_score, summary))


def _score(trainer: Trainer) -> str:
    state, validation = trainer.state, trainer.validation
    if state.best_score is None:
        return ", with no validation score"
    score = f", from step {state.best_step}: validation {state.score_name} {state.best_score:.1f}"
    count = state.best_images or state.validation_images
    if state.best_interval or count == 1:
        score += f" ({state.best_interval or 'from one image, so only a rough idea'})"
    if trainer.plan.card.held_out_parts:
        score += " on held-out parts of the training images (expect less on new ones)"
    judged = {label for p in validation.portions[:count] for label in p.classes}
    learnt = trainer.loader.dataset.class_presence().sum(0)
    unjudged = [c for n, c in enumerate(trainer.plan.card.classes) if learnt[n] and n not in judged]
    return score + (f", which says nothing of {some(unjudged)}" if unjudged else "")


def _point_errors(trainer: Trainer) -> str:
    """Say how far keypoints lie from their labels. On large objects, the AP is 100 long before
    they are precise."""
    findings = trainer.reporter and trainer.reporter.kept["findings"]
    errors = findings["scores"].get("point_errors") if findings else None
    if not errors or "median" not in errors:
        return ""
    return (
        f"Half of the points lie within {errors['median']:.1f} pixels of their labels, and nine in "
        f"ten within {errors['p90']:.1f}."
    )


def _lost_images(trainer: Trainer) -> str:
    state, validation = trainer.state, trainer.validation
    if not validation.unreadable:
        return ""
    lost = f"{validation.unreadable} of {state.validation_images} validation {validation.unit}"
    if state.validated_step == state.step:
        return f"{lost} could no longer be read, and are not in the score."
    return f"{lost} could no longer be read. To score the last weights, restore them and --resume."


def _epoch(trainer: Trainer) -> EpochSteps:
    dataset, plan = trainer.loader.dataset, trainer.plan
    # Empty images are drawn less often on purpose, so a pass is over those with something in them.
    sizes = trainer.loader.images.nominal_sizes[has_objects(dataset)].tolist()
    zoom = plan.card.architecture.training_zoom[1]
    area = sum(math.prod(plan.card.preprocessing.scaled(size, zoom)) for size in sizes)
    views = plan.recipe.batch_size * (1 - plan.recipe.empty_share)
    return EpochSteps(len(sizes) / views, area / trainer.loader.sampler.typical_pixels() / views)


def shortfall(state: TrainerState, epoch: EpochSteps) -> str:
    """Say why the model isn't to be trusted yet, and what to do. Empty if there is no reason."""
    fault = _fault(state, epoch)
    wanted = max(_ENOUGH_STEPS, _ENOUGH_PASSES * epoch.steps_for_images, epoch.steps_for_area)
    seconds = state.seconds + 1.15 * max(wanted - state.step, state.step) * state.step_seconds
    minutes = math.ceil(seconds / 60)
    longer = f"repeat the command with any budget replaced by --resume --minutes {minutes}"
    if fault and state.step >= wanted:
        return (
            f"{fault}. Look at the labels and the scale in the report; if they are right, {longer}."
        )
    return fault and f"{fault}. Give it more time: {longer}."


def _fault(state: TrainerState, epoch: EpochSteps) -> str:
    if state.best_recall == 0:
        return "It finds nothing in the validation images"
    if state.best_recall is not None and state.best_recall < _LOW_RECALL:
        return f"It finds only {state.best_recall:.1%} of what the validation images hold"
    if state.best_score is not None and state.best_score < _USELESS_SCORE:
        return "It gets next to nothing right"
    if state.step < epoch.steps_for_images - 1:
        return f"It saw only {_share(state.step, epoch.steps_for_images)} of the training images"
    if (state.best_score or 0) >= _GOOD_SCORE:
        return ""
    if state.step < _FEWEST_STEPS:
        return f"It saw too little: a model needs {_FEWEST_STEPS} steps or more"
    if state.step < epoch.steps_for_area:
        return f"It saw only {_share(state.step, epoch.steps_for_area)} of the images' area"
    return ""


def _share(part: float, whole: float) -> str:
    return f"{math.floor(100 * part / whole)}%" if part >= whole / 100 else "under 1%"
