"""Renumbering a dataset's classes and keypoints as a model's, by their names."""

import logging
from dataclasses import replace

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import TASKS
from maskwright.core.wording import some
from maskwright.datasets import Dataset
from maskwright.models.model_file import ModelCard

logger = logging.getLogger(__name__)


def matched_to_model(dataset: Dataset, card: ModelCard) -> Dataset:
    """Renumber the dataset's labels as the model's classes, or refuse data that doesn't fit the
    model."""
    predicted, held = TASKS[card.task], dataset.spec
    if predicted.targets != held.targets:
        raise MaskwrightError(
            f"The model predicts {predicted.noun}, but the data holds {held.noun}. "
            "If its mask images were misread, set --masks-as."
        )
    present = [name for name, n in zip(dataset.classes, dataset.class_counts(), strict=True) if n]
    unknown = [name for name in present if name not in card.classes]
    if card.architecture.has_catch_all_class:
        if unknown and len(card.classes) > 1:
            logger.info(
                "The model wasn't taught %s, so such defects are scored as its class %s. If it "
                "knows them by another name, add --class-map DATA_NAME=MODEL_NAME.",
                some(unknown),
                card.classes[-1],
            )
        return as_model_classes(dataset, card)
    if unknown and unknown == present:
        raise MaskwrightError(
            f"The model's classes ({', '.join(card.classes)}) and the data's "
            f"({', '.join(present)}) have no name in common. Rename the data's with --class-map "
            "DATA_NAME=MODEL_NAME. Or, if the model was imported, import it with --classes."
        )
    if unknown:
        logger.warning(
            "The model doesn't know %s, which score 0. --class-map renames or drops them.",
            ", ".join(unknown),
        )
    return _with_points_of(dataset.with_classes(card.classes), card)


def as_model_classes(dataset: Dataset, card: ModelCard) -> Dataset:
    """Renumber the labels as the model's classes. Those of any other kind go to its catch-all
    class, if it has one."""
    matched, count = dataset.with_classes(card.classes), len(card.classes)
    if not card.architecture.has_catch_all_class:
        return matched
    classes, ids = matched.classes[:count], matched.class_ids[:count]
    return replace(
        matched, classes=classes, class_ids=ids, labels=matched.labels.clip(max=count - 1)
    )


def _with_points_of(dataset: Dataset, card: ModelCard) -> Dataset:
    """Arrange the dataset's keypoints by name as the model's, or refuse if they share no name."""
    if not (card.skeleton and dataset.skeleton):
        return dataset
    ours, theirs = card.skeleton.names, dataset.skeleton.names
    if not set(ours) & set(theirs):
        raise MaskwrightError(
            f"The model's keypoints ({some(ours)}) and the data's ({some(theirs)}) have no name in "
            "common. Rename the data's. Or, if the model was imported, import it with --keypoints."
        )
    if unknown := [name for name in theirs if name not in ours]:
        logger.warning(
            "The model doesn't know the keypoints %s, so they aren't scored.", some(unknown)
        )
    return dataset.with_skeleton(card.skeleton)
