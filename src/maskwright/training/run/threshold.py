"""`train --max-miss-rate`: choosing the threshold on the held-out images, and storing it."""

import logging

from maskwright.evaluation.verdicts import judge, with_verdict
from maskwright.inference.predictor import Predictor
from maskwright.metrics.pass_fail import PassFail
from maskwright.models.model_file import ModelCard, load_model, update_card
from maskwright.models.network import Network
from maskwright.training.run.trainer import Trainer

logger = logging.getLogger(__name__)


def store_threshold(trainer: Trainer, loaded: tuple[ModelCard, Network] | None) -> str:
    """Give the saved model its threshold, redraw the report at it, and say what it does.

    `loaded` is that model, if it is in memory already.
    """
    model, dataset = trainer.folder.model, trainer.validation.dataset
    rate = trainer.plan.settings.max_miss_rate
    predictor = Predictor(*(loaded or load_model(model)), trainer.dist.device)
    card, groups = predictor.card, trainer.validation.image_groups
    review, scores = judge(predictor, dataset, groups, threshold=card.min_score, max_miss_rate=rate)
    if not (rates := scores.pass_fail):
        logger.warning("No threshold is stored, since too few held-out images could be scored.")
        return ""
    update_card(model, **with_verdict(card, rates.threshold, rate, dataset))
    trainer.state.threshold_objects, trainer.state.best_recall = 0, review.recall(rates.threshold)
    if trainer.reporter:
        step = card.validated_step or trainer.state.step
        trainer.reporter.describe(step, (review, scores), rates.threshold, gives_verdicts=True)
        trainer.reporter.write(trainer.state, "Training has ended")
    return rates_in_words(rates)


def rates_in_words(rates: PassFail) -> str:
    """Log a threshold's cautions, and return what it does on the held-out images."""
    for caution in rates.cautions:
        logger.info("%s", caution)
    return (
        f"At its threshold of {rates.threshold:g} it misses {rates.missed} held-out defective "
        f"images, and fails {rates.false_alarms} sound ones. {rates.claim_in_words()}"
    ).strip()
