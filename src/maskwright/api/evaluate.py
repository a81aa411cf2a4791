"""The `evaluate` verb: scoring a model on a dataset."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from maskwright.api.evaluate_series import SeriesEvaluation
from maskwright.api.prediction.model import Model, predictor_of
from maskwright.api.sources import Gathered, Source, dataset_from, gathered, paths_in
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.labels.tasks import TASKS, background_of
from maskwright.core.options.checking import Share, checked
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.wording import some
from maskwright.datasets import Dataset, in_windows
from maskwright.datasets.splitting.relations import Flags
from maskwright.evaluation.selection import Selection, select_images
from maskwright.evaluation.verdicts import (
    as_model_classes,
    excess_false_alarms,
    judge,
    with_verdict,
)
from maskwright.inference.options import PredictOptions
from maskwright.inference.pixel_scores import NO_BACKGROUND
from maskwright.metrics import Scores
from maskwright.metrics.pass_fail import ImageScores, Rate, defects_for_claim
from maskwright.models.model_file import ModelCard, update_card
from maskwright.report.pages import model_page
from maskwright.report.pages.page import require_page_name

logger = logging.getLogger(__name__)


def evaluate(
    model: Location | Model,
    data: Source,
    *,
    split: str | None = None,
    metric: str | None = None,
    report: Location | None = None,
    device: str | None = None,
    min_score: float | None = None,
    max_miss_rate: float | None = None,
    save: bool = False,
    quick: bool = False,
    track: bool = False,
    volume: bool = False,
    **reading: Any,
) -> Scores:
    """Score a model, overall and by class, in percent.

    The images that it was trained on are left out, with their copies, planes and close frames.

    Args:
        model: a run folder, a model file, or what `load` returned.
        data: a dataset's folder or annotation file, or samples. Classes are matched by name.
        split: train, val, test or all. Default: test, else val, else all; for verdicts, every
            image that it wasn't trained on. With train or all, those that it was are scored too.
        metric: coco, voc07, voc12 or dsb, for objects.
        report: an HTML file to write, with curves, the worst images and labels to check.
        device: default: the fastest here.
        min_score: the threshold for counts, areas, and pass or fail. Default: the model's own.
        max_miss_rate: find the threshold at which at most this share of the defective images
            pass, as `pass_fail.threshold`.
        save: store that threshold, or `min_score`, in the model's file. It then gives verdicts.
        quick: score it as it predicts with `quick`. For a loaded model, give that to `load`.
        track: score the tracks of a film against the Cell Tracking Challenge's truth, which lies
            beside it or in the folder `masks`.
        volume: score the bodies of a volume against the label stack `masks`.
        reading: the options of `read_dataset`.
    """
    if report is not None:
        require_page_name(Path(report))
    min_score = checked("min_score", min_score, Share | None)
    max_miss_rate = checked("max_miss_rate", max_miss_rate, Share | None)
    if None not in (min_score, max_miss_rate):
        raise MaskwrightError("--min-score and --max-miss-rate both set the threshold; give one.")
    if save and min_score is None and max_miss_rate is None:
        raise MaskwrightError("--save stores a threshold. Add --max-miss-rate or --min-score.")
    if save and isinstance(model, Model):
        raise MaskwrightError("save=True changes a model's file. Give its path, not the model.")
    predictor = predictor_of(model, device, quick)
    card = predictor.card
    gives_verdicts = save or max_miss_rate is not None or bool(card.verdict)
    if save and TASKS[card.task].has_background and not card.has_background:
        raise MaskwrightError(f"No threshold can be stored, since {NO_BACKGROUND}.")
    given = {name: value for name, value in reading.items() if value is not None}
    source = gathered(data)
    if track or volume:
        if (
            save
            or (split, metric, report, max_miss_rate) != (None,) * 4
            or len(paths_in(source)) != 1
        ):
            raise MaskwrightError(
                "--track and --volume score one folder or file as a whole, without --split, "
                "--metric, --report, --max-miss-rate or --save."
            )
        options = PredictOptions(min_score=min_score, track=track, volume=volume)
        return SeriesEvaluation(predictor, options, ReadOptions.of(given)).scores(*paths_in(source))
    unlabelled = given.get("unlabelled", card.reading.get("unlabelled"))
    if gives_verdicts and not isinstance(source, Dataset):
        given["unlabelled"] = unlabelled  # sound parts seldom have a label file
    whole = dataset_from(source, ReadOptions.of(_as_in_training(card, source) | given))
    whole = in_windows(whole, unlabelled == "empty" or card.reads_slides_whole)
    keep_seen = split in ("train", "all") and max_miss_rate is None
    split, wanted = _wanted(whole, split, gives_verdicts, max_miss_rate is not None)
    cautions: list[str] = []
    if card.verdict and max_miss_rate is None and not keep_seen:
        wanted, cautions = _less_those_that_chose(whole, wanted, card)
    selection = select_images(whole, wanted, card, keep_seen=keep_seen, are_parts=gives_verdicts)
    dataset = _matched(selection.dataset, card)
    if selection.note:
        logger.info("%s", selection.note)
    if max_miss_rate is not None:
        _require_fit_for_a_threshold(replace(selection, dataset=dataset), card)
    logger.info("Scoring %d images (split: %s).", len(dataset), split)
    cautions += [selection.caution] if selection.caution else []
    for caution in cautions:
        logger.warning("%s", caution)

    threshold = card.min_score if min_score is None else min_score
    review, scores = judge(
        *(predictor, dataset, selection.groups),
        threshold=threshold,
        max_miss_rate=max_miss_rate,
        metric=metric,
        pictures=report is not None,
    )
    if cautions and scores.pass_fail and max_miss_rate is None:  # These images bear out no claim.
        rates = scores.pass_fail
        needed = defects_for_claim(rates.claim, 0, 0) if rates.claim else None
        scores = replace(scores, pass_fail=replace(rates, defects_needed=needed))
    scores = replace(
        scores, left_out=selection.left_out, seen=selection.seen, gives_verdicts=gives_verdicts
    )
    threshold = threshold if scores.threshold is None else scores.threshold
    if not scores.images:
        raise MaskwrightError("None of the images could be scored, for the reasons above.")
    if gives_verdicts and not scores.pass_fail:
        _log_one_rate(review.image_scores, threshold)
    is_in_force = threshold == card.min_score and max_miss_rate is None
    if is_in_force and (excess := excess_false_alarms(card, review.image_scores.sound)):
        logger.warning("%s", excess)
    for caution in scores.pass_fail.cautions if scores.pass_fail else ():
        logger.log(logging.INFO if max_miss_rate is None else logging.WARNING, "%s", caution)
    if save and not isinstance(model, Model):
        if max_miss_rate is not None and not scores.pass_fail:
            raise MaskwrightError("Too few images could be scored to choose a threshold.")
        update_card(Path(model), **with_verdict(card, threshold, max_miss_rate, dataset))
        logger.info("Stored the threshold of %g in %s, which now gives verdicts.", threshold, model)
    if report is not None:
        images = ", ".join(map(str, paths_in(source))) or "images held in memory"
        name = "in memory" if isinstance(model, Model) else str(model)
        about = f"The model {name} ({card.architecture.model}) on {images} (split: {split})."
        about = f"{about} {selection.note}".strip()
        title = f"Evaluation report: {Path(name).resolve().name}"
        findings = review.findings(scores, threshold, gives_verdicts)
        model_page.write(Path(report), title, about, findings, cautions=cautions)
        logger.info("Wrote %s", report)
    return scores


def _log_one_rate(scores: ImageScores, threshold: float) -> None:
    """Say how many images fail, where all are sound or all are defective."""
    for kind, own in (("sound", scores.sound), ("defective", scores.defective)):
        if own:
            failed = Rate.of(sum(score >= threshold for score in own), len(own))
            logger.info("At the threshold of %g, %s %s images fail.", threshold, failed, kind)


def _wanted(
    whole: Dataset, split: str | None, gives_verdicts: bool, chooses: bool
) -> tuple[str, Flags]:
    """Choose the split to score, and return its name and its images.

    Defects are scarce, so verdicts are judged on all splits, of which `select_images` keeps what
    the model hasn't seen. A test split is left for checking a threshold, and not used to choose it.
    """
    if not split and gives_verdicts:
        is_test = whole.in_split("test")
        if chooses and is_test.any() and not is_test.all():
            return "all but test", ~is_test
        split = "all"
    split = split or next((name for name in ("test", "val") if name in whole.splits), "all")
    if split == "all":
        return split, np.ones(len(whole), bool)
    whole.require_split(split)
    return split, whole.in_split(split)


def _less_those_that_chose(
    whole: Dataset, wanted: Flags, card: ModelCard
) -> tuple[Flags, list[str]]:
    """Leave out the images that the threshold was chosen on, or caution if there are no others."""
    assert card.verdict
    chose = wanted & whole.among(card.verdict.chosen_on)
    if not chose.any():
        return wanted, []
    others, is_defective = wanted & ~chose & ~whole.among(card.trained_on), whole.class_presence()
    is_defective = np.asarray(is_defective.sum(1) > whole.spec.classes_when_empty)
    if all((others & kind).any() for kind in (is_defective, ~is_defective) if (chose & kind).any()):
        logger.info("Leaving out the %d images that the threshold was chosen on.", chose.sum())
        return wanted & ~chose, []
    return wanted, [
        f"The threshold was chosen on {chose.sum()} of these images, so they can't check it. "
        "Run `eval` on new parts, both sound and defective."
    ]


def _require_fit_for_a_threshold(selection: Selection, card: ModelCard) -> None:
    """Refuse `--max-miss-rate` unless there are unseen images both with and without defects.

    Training images won't do, since their defects score higher than new ones will.
    """
    new = selection.dataset[:0] if selection.seen else selection.dataset
    shown = new.class_presence()
    if new.spec.has_background:
        if not card.has_background:
            raise MaskwrightError(f"--max-miss-rate can't be met, since {NO_BACKGROUND}.")
        shown = np.delete(shown, background_of(new.classes), 1)
    if not 0 < (defective := np.count_nonzero(shown.any(1))) < len(new):
        raise MaskwrightError(
            "--max-miss-rate needs labelled images that the model wasn't trained on, with defects "
            f"and without. These have {defective} and {len(new) - defective}. If the sound ones "
            "have no annotation, add --unlabelled empty."
        )


def _as_in_training(card: ModelCard, data: Gathered) -> dict[str, Any]:
    """Return the reading options that the model was trained with, as the defaults for reading this
    data."""
    if not paths_in(data):
        return {} if isinstance(data, Dataset) else {"classes": card.classes}
    return {name: v for name, v in card.reading.items() if name not in ("format", "unlabelled")}


def _matched(dataset: Dataset, card: ModelCard) -> Dataset:
    """Renumber the dataset's labels as the model's classes, or refuse data that doesn't fit the
    model."""
    predicted, held = TASKS[card.task], dataset.spec
    if predicted.targets != held.targets:
        raise MaskwrightError(
            f"The model predicts {predicted.noun}, but the data holds {held.noun}. "
            "If its mask images were misread, set --masks-as."
        )
    if card.architecture.has_catch_all_class:
        return as_model_classes(dataset, card)
    present = [name for name, n in zip(dataset.classes, dataset.class_counts(), strict=True) if n]
    unknown = [name for name in present if name not in card.classes]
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
