"""Running a predictor over labelled samples."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from maskwright.core.errors import MaskwrightError
from maskwright.core.sample import Sample
from maskwright.core.tasks import TASKS
from maskwright.datasets import Dataset
from maskwright.inference.predictor import Predictor
from maskwright.metrics import Scorer, make_scorer
from maskwright.models.model_file import ModelCard

logger = logging.getLogger(__name__)

RANKING_MIN_SCORE = 0.05
"""Average precision ranks detections, so even unlikely ones can only add to it."""


def scorer_for(card: ModelCard, dataset: Dataset, metric: str | None = None) -> Scorer:
    """Masks are scored only if the model and the data both have them."""
    task = card.task if card.task in TASKS[dataset.task].trains else dataset.task
    return make_scorer(task, dataset.classes, metric)


def score_samples(
    predictor: Predictor,
    samples: Iterable[Sample],
    scorer: Scorer,
    min_score: float = RANKING_MIN_SCORE,
) -> int:
    """Add each sample's prediction to the scorer. Returns how many could not be scored."""
    failures = 0
    for stored in samples:
        try:
            # Decoded once, for the model, the scorer and the report's pictures alike.
            labels = None if stored.label_map is None else stored.read_label_map()
            sample = replace(stored, image=stored.read_image(), label_map=labels)
            scorer.add(sample, predictor.run(sample.read_image(), min_score, sample.name))
        except MaskwrightError as error:
            logger.warning("%s It is not scored.", error)
            failures += 1
    return failures
