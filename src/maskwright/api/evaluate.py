"""The `evaluate` verb: scoring a model on a dataset."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from maskwright.api.sources import Gathered, Source, dataset_from, gathered, paths_in
from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.read_options import ReadOptions
from maskwright.core.tasks import TASKS
from maskwright.datasets import Dataset
from maskwright.evaluation.review import review_of
from maskwright.evaluation.scoring import RANKING_MIN_SCORE, score_samples, scorer_for
from maskwright.inference.predictor import Predictor
from maskwright.metrics import Scores
from maskwright.models.model_file import ModelCard, load_model
from maskwright.report import model_page
from maskwright.report.page import require_page_name
from maskwright.runtime.devices import choose_device

logger = logging.getLogger(__name__)


def evaluate(
    model: Location,
    data: Source,
    *,
    split: str | None = None,
    metric: str | None = None,
    report: Location | None = None,
    device: str | None = None,
    **reading: Any,
) -> Scores:
    """Score a model, overall and by class, in percent.

    Args:
        model: a run folder or a model file.
        data: a dataset's folder or annotation file, or samples. Classes are matched by name.
        split: train, val, test or all. Default: test, else val, else all.
        metric: coco, voc07, voc12 or dsb, for objects.
        report: an HTML file to write, with curves, the worst images and labels to check.
        device: default: the fastest here.
        reading: the options of `read_dataset`.
    """
    if report is not None:
        require_page_name(Path(report))
    card, network = load_model(Path(model))
    given = {name: value for name, value in reading.items() if value is not None}
    source = gathered(data)
    whole = dataset_from(source, ReadOptions.of(_as_in_training(card, source) | given))
    split = split or next((name for name in ("test", "val") if name in whole.splits), "all")
    dataset = _matched(whole if split == "all" else whole.split(split), card)
    logger.info("Scoring %d images (split: %s).", len(dataset), split)
    cautions = _overlap_with_training(dataset, card)
    for caution in cautions:
        logger.warning("%s", caution)

    scorer = scorer_for(card, dataset, metric)
    review = None if report is None else review_of(scorer, dataset.classes, card.min_score)
    predictor = Predictor(card, network, choose_device(device))
    # The Data Science Bowl's score counts every detection, however unsure.
    min_score = card.min_score if metric == "dsb" and not review else RANKING_MIN_SCORE
    samples = events.track(dataset, "Scoring", len(dataset))
    score_samples(predictor, samples, review or scorer, min_score)
    scores = scorer.scores()
    if not scores.images:
        raise MaskwrightError("None of the images could be scored, for the reasons above.")
    if review and report is not None:
        images = ", ".join(map(str, paths_in(source))) or "images held in memory"
        about = f"The model {model}, a {card.architecture.model}, on {images} (split: {split})."
        title = f"Evaluation report: {Path(model).resolve().name}"
        findings = review.findings(scores, card.min_score)
        model_page.write(Path(report), title, about, findings, cautions=cautions)
        logger.info("Wrote %s", report)
    return scores


def _overlap_with_training(dataset: Dataset, card: ModelCard) -> list[str]:
    seen = dataset.names[np.isin(dataset.fingerprints, np.array(card.trained_on, np.uint64))]
    return [
        f"The model was trained on {len(seen)} of these {len(dataset)} images, such as {name}, "
        "so the scores are higher than on new images."
        for name in seen[:1]
    ]


def _as_in_training(card: ModelCard, data: Gathered) -> dict[str, Any]:
    """The defaults for reading: whatever gave the training set its classes and channels."""
    if not paths_in(data):
        return {} if isinstance(data, Dataset) else {"classes": card.classes}
    return {name: v for name, v in card.reading.items() if name not in ("format", "unlabelled")}


def _matched(dataset: Dataset, card: ModelCard) -> Dataset:
    """The dataset with its labels numbered as the model's."""
    predicted, held = TASKS[card.task], TASKS[dataset.task]
    if predicted.targets != held.targets:
        raise MaskwrightError(
            f"The model predicts {predicted.noun}, but the data holds {held.noun}. "
            "If its mask images were misread, set --masks-as."
        )
    present = [name for name, n in zip(dataset.classes, dataset.class_counts(), strict=True) if n]
    unknown = [name for name in present if name not in card.classes]
    if unknown and unknown == present:
        raise MaskwrightError(
            f"The model's classes ({', '.join(card.classes)}) and the data's "
            f"({', '.join(present)}) have no name in common. Rename the data's, as in "
            f'--class-map "{present[0]}={card.classes[0]}".'
        )
    if unknown:
        logger.warning(
            "The model doesn't know %s, which score 0. --class-map renames or drops them.",
            ", ".join(unknown),
        )
    return dataset.with_classes(card.classes)
