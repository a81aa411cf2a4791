"""The last stage of an `accurate` run: SAM joins the model if its masks beat the model's own.

SAM has not seen the labels, so the training images can judge it too. There the model's own masks
have the advantage, which errs on the side of the quicker model.
"""

import copy
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median
from typing import cast

from maskwright.core import events
from maskwright.core.labels.sample import Sample
from maskwright.datasets import Dataset
from maskwright.evaluation.review import review_of
from maskwright.evaluation.scoring import score_samples, scorer_for
from maskwright.inference.predictor import Predictor
from maskwright.models.hub import DownloadError
from maskwright.models.model_file import load_card, load_model, save_model
from maskwright.models.prompted import Sam, pretrained_sam
from maskwright.planning.budget import MOST_SECONDS_AN_IMAGE
from maskwright.training.engine.windows import portions_of, samples_of
from maskwright.training.run.finetuning import own_model
from maskwright.training.run.trainer import Trainer

logger = logging.getLogger(__name__)
_FEWEST_IMAGES, _MOST_IMAGES = 5, 12
"""The fewest are tried even past the end of the budget, unless SAM has clearly lost by then."""
_CLEAR_LOSS = 3
"""In points of mask AP, on three images or more."""
_LEAST_GAIN, _ENOUGH_OBJECTS = 1.0, 10
"""In points of mask AP. On fewer objects, the gain must be greater in proportion."""
_SAM_BYTES = 700_000_000


class _Candidate:
    """One side of SAM's trial: a predictor, with its scores and times so far."""

    def __init__(self, predictor: Predictor, dataset: Dataset) -> None:
        self.predictor, self.seconds = predictor, list[float]()
        self.validation, self.training = (
            review_of(scorer_for(predictor.card, dataset), dataset.classes, pictures=pictures)
            for pictures in (True, False)
        )

    def add(self, sample: Sample, validates: bool) -> bool:
        """Predict on a sample and score it. Returns whether that could be done."""
        began, review = time.monotonic(), self.validation if validates else self.training
        failures = score_samples(self.predictor, [sample], review, as_trained=True)
        self.seconds.append(time.monotonic() - began)
        return not failures

    def pooled_score(self) -> float:
        """The headline score on all its images so far."""
        pooled = copy.deepcopy(self.training.scorer)
        pooled.merge(self.validation.scorer)
        scores = pooled.scores()
        return scores.overall.get(scores.headline, 0.0)


def try_sam(trainer: Trainer, is_stopped: Callable[[], bool]) -> str:
    """Judge SAM, and rewrite the model file if it wins. Returns a sentence for the last line."""
    card, network = load_model(trainer.folder.model)
    if card.architecture.sam or trainer.state.sam_trial_step == trainer.state.step:
        return ""  # a finished run that was resumed
    trainer.loader.forget()
    if not trainer.memory.has_room_for(_SAM_BYTES):
        logger.warning("SAM's masks were not tried: they need 0.7 GB more memory than is free.")
        return ""
    try:
        network.sam = sam = _sam_of(own_model(trainer.plan.settings))
    except DownloadError as error:
        logger.warning("%s The model keeps its own masks.", error)
        return ""
    outlining = replace(card, architecture=replace(card.architecture, sam=sam.config))
    own, sams = (
        _Candidate(Predictor(each, network, trainer.dist.device), trainer.loader.dataset)
        for each in (card, outlining)
    )
    count = validated = objects = 0

    def is_too_slow() -> bool:
        """Whether SAM takes longer an image than the plan allows. Never, if `accurate` was asked
        for."""
        is_asked_for = trainer.plan.asked.get("preset") == "accurate"
        return not is_asked_for and median(sams.seconds) > MOST_SECONDS_AN_IMAGE

    for sample, validates in events.track(_samples(trainer), "Trying SAM's masks", _MOST_IMAGES):
        each = sum(own.seconds + sams.seconds) / max(count, 1)
        left = trainer.budget.seconds - (time.monotonic() - trainer.started)
        if count >= _FEWEST_IMAGES and left < each:
            break
        if count >= 3 and (sams.pooled_score() < own.pooled_score() - _CLEAR_LOSS or is_too_slow()):
            break
        if not own.add(sample, validates):
            continue
        if is_stopped() or not sams.add(sample, validates):
            logger.warning("SAM's trial was cut short, so the model keeps its own masks.")
            return ""
        count, validated = count + 1, validated + validates
        objects += len(sample.instances or ())
    if not objects:
        return ""

    before, after = own.pooled_score(), sams.pooled_score()
    cost = (sum(sams.seconds) - sum(own.seconds)) / count
    result = f"mask AP {after:.1f} against {before:.1f} with its own, on {count} labelled images"
    needed = _LEAST_GAIN * max(_ENOUGH_OBJECTS / objects, 1)
    if is_too_slow() or after < before + needed:
        if is_too_slow():
            slow = f"{median(sams.seconds):.0f} seconds an image"
            result += f", but took {slow} (--preset accurate allows that)"
        elif after >= before:
            result += f". They are slower, so they must gain at least {needed:.1f} points"
        trainer.note_sam_trial()
        logger.info("The model does without SAM's masks, which gave %s.", result)
        return ""
    save_model(trainer.folder.model, replace(outlining, sam_gain=round(after - before, 1)), network)
    if trainer.reporter and validated == trainer.state.validation_images > 0:
        review = sams.validation
        judged = review, review.with_interval(review.scores(), trainer.validation.groups)
        trainer.reporter.describe(trainer.state.best_step, judged, card.min_score)
        trainer.reporter.write(trainer.state, "Training has ended")
    return (
        f"SAM now draws its masks: {result}, for {cost:.1f} s more an image (--quick saves that)."
    )


def _sam_of(init: Path | None) -> Sam:
    """Load SAM from the model of `--init` if that has one, or else from the published weights."""
    if init and init.exists() and load_card(init).architecture.sam:
        return cast(Sam, load_model(init)[1].sam)
    return pretrained_sam()


def _samples(trainer: Trainer) -> Iterator[tuple[Sample, bool]]:
    """Yield the trial's samples, validation ones first, each with whether it is from the validation
    set."""
    validation, training = trainer.validation, trainer.loader.dataset
    first = validation.portions[: min(trainer.state.validation_images, _MOST_IMAGES)]
    others = (portion for portion in portions_of(training, trainer.plan.card) if portion.classes)
    yield from ((sample, True) for sample in samples_of(validation.dataset, first))
    for sample in samples_of(training, list(islice(others, _MOST_IMAGES - len(first)))):
        yield sample, False
