"""Running a predictor over labelled samples."""

import logging
from collections.abc import Iterable

from maskwright.core.errors import MaskwrightError
from maskwright.core.sample import Sample
from maskwright.inference.predictor import Predictor
from maskwright.metrics import Scorer

logger = logging.getLogger(__name__)

RANKING_MIN_SCORE = 0.05
"""Average precision ranks detections, so even unlikely ones can only add to it."""


def score_samples(
    predictor: Predictor, samples: Iterable[Sample], scorer: Scorer, min_score: float
) -> None:
    for sample in samples:
        try:
            scorer.add(sample, predictor.predict(sample.read_image(), min_score))
        except MaskwrightError as error:
            logger.warning("%s It is not scored.", error)
