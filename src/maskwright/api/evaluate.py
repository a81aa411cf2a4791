"""The `evaluate` verb: scoring a model on a dataset."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from maskwright.api.evaluate_series import SeriesEvaluation
from maskwright.api.prediction.model import Model, predictor_of
from maskwright.api.sources import Gathered, Source, dataset_from, gathered, paths_in
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.labels.tasks import TASKS
from maskwright.core.options.checking import Share, checked
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.wording import counted
from maskwright.datasets import Dataset, in_windows
from maskwright.evaluation.class_matching import matched_to_model
from maskwright.evaluation.selection import (
    choose_split,
    require_both_kinds,
    select_images,
    without_threshold_images,
)
from maskwright.evaluation.verdicts import (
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
    card, chooses = predictor.card, max_miss_rate is not None
    gives_verdicts = save or chooses or bool(card.verdict)
    if save and TASKS[card.task].has_background and not card.has_background:
        raise MaskwrightError(f"No threshold can be stored, since {NO_BACKGROUND}.")
    given = {name: value for name, value in reading.items() if value is not None}
    source = gathered(data)
    if track or volume:
        if split or metric or report or chooses or save or len(paths_in(source)) != 1:
            raise MaskwrightError(
                "--track and --volume score one folder or file as a whole, without --split, "
                "--metric, --report, --max-miss-rate or --save."
            )
        options = PredictOptions(min_score=min_score, track=track, volume=volume, style="none")
        return SeriesEvaluation(predictor, options, ReadOptions.of(given)).scores(*paths_in(source))
    unlabelled = given.get("unlabelled", card.reading.get("unlabelled"))
    if gives_verdicts and not isinstance(source, Dataset):
        given["unlabelled"] = unlabelled  # sound parts seldom have a label file
    whole = dataset_from(source, ReadOptions.of(_as_in_training(card, source) | given))
    whole = in_windows(whole, unlabelled == "empty" or card.reads_slides_whole)
    keep_seen = split in ("train", "all") and not chooses
    split, wanted = choose_split(
        whole, split, gives_verdicts=gives_verdicts, chooses_threshold=chooses
    )
    cautions: list[str] = []
    if card.verdict and not (chooses or keep_seen):
        wanted, cautions = without_threshold_images(whole, wanted, card)
    selection = select_images(whole, wanted, card, keep_seen=keep_seen, are_parts=gives_verdicts)
    dataset = matched_to_model(selection.dataset, card)
    if selection.note:
        logger.info("%s", selection.note)
    if chooses:
        require_both_kinds(replace(selection, dataset=dataset), card)
    logger.info("Scoring %s (split: %s).", counted(len(dataset), "image"), split)
    cautions += [selection.caution] if selection.caution else []
    for caution in cautions:
        logger.warning("%s", caution)

    threshold = card.min_score if min_score is None else min_score
    review, scores = judge(
        predictor,
        dataset,
        selection.groups,
        threshold=threshold,
        max_miss_rate=max_miss_rate,
        metric=metric,
        pictures=report is not None,
    )
    if cautions and scores.pass_fail and not chooses:  # These images bear out no claim.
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
    is_in_force = threshold == card.min_score and not chooses
    if is_in_force and (excess := excess_false_alarms(card, review.image_scores.sound)):
        logger.warning("%s", excess)
    for caution in scores.pass_fail.cautions if scores.pass_fail else ():
        logger.log(logging.WARNING if chooses else logging.INFO, "%s", caution)
    if save and not isinstance(model, Model):
        if chooses and not scores.pass_fail:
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


def _as_in_training(card: ModelCard, data: Gathered) -> dict[str, Any]:
    """Return the reading options that the model was trained with, as the defaults for reading this
    data."""
    if not paths_in(data):
        return {} if isinstance(data, Dataset) else {"classes": card.classes}
    return {name: v for name, v in card.reading.items() if name not in ("format", "unlabelled")}
