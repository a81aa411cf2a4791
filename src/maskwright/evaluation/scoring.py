"""Running a predictor over labelled samples."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.sample import Sample
from maskwright.core.labels.tasks import TASKS, shared_task
from maskwright.datasets import Dataset
from maskwright.evaluation.review import Review
from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.adaptation.wording import WarningLog
from maskwright.inference.predictor import Predictor
from maskwright.metrics import Scorer, make_scorer
from maskwright.models.model_file import ModelCard
from maskwright.runtime.blas import one_blas_thread

logger = logging.getLogger(__name__)
Known = dict[str, tuple[Instances, str]]
"""By an image's name, its objects down to the faintest, and its warning."""


def scorer_for(card: ModelCard, dataset: Dataset, metric: str | None = None) -> Scorer:
    """Make the scorer for a model on a dataset. It scores what both have."""
    task = shared_task(TASKS[card.task], dataset.spec)
    skeleton = card.skeleton if task.has_keypoints else None
    return make_scorer(task.name, dataset.classes, metric, skeleton)


@one_blas_thread()
def score_samples(
    predictor: Predictor,
    samples: Iterable[Sample],
    review: Review,
    *,
    faint: bool = False,
    as_trained: bool = False,
    known: Known | None = None,
) -> int:
    """Add each sample's prediction to the review. Returns how many could not be scored.

    Args:
        faint: score the images as `predict` does, down to their faintest detections.
        as_trained: the samples are from the training set, so their scale is not searched for.
        known: predictions that need not be made again. New ones of objects are added to it.
    """
    adapter, warnings = Adapter(predictor, as_trained=as_trained), WarningLog()
    failures, min_score = 0, review.lowest_score()
    if faint:
        min_score = predictor.handling.faintest_score(min_score)
    for stored in samples:
        try:
            # Decoded once, for the model, the scorer and the report's pictures alike.
            labels = None if stored.label_map is None else stored.read_label_map()
            sample = replace(stored, image=stored.read_image(), label_map=labels)
            found: Any
            if known and sample.name in known:
                (found, warning), highest = known[sample.name], None
            else:
                adapted = adapter.run(sample.read_image(), sample.origin, sample.name, min_score)
                (found, evidence), warning = adapted.answer, "" if as_trained else adapted.warning
                highest = evidence.highest_score
                warnings.add(sample.name, warning)
                if known is not None and isinstance(found, Instances):
                    known[sample.name] = found, warning
            review.add(sample, found, highest)
            review.warned += [sample.name] * bool(warning)
        except MaskwrightError as error:
            logger.warning("%s It is not scored.", error)
            failures += 1
    return failures
