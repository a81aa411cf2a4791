"""Judging a model at the threshold in force, and choosing and storing one for its verdicts."""

from collections.abc import Mapping, Sequence
from typing import Any

from maskwright.core import events
from maskwright.core.results.verdicts import VerdictRule
from maskwright.core.wording import counted, some
from maskwright.datasets import Dataset
from maskwright.evaluation.review import Review, review_of
from maskwright.evaluation.scoring import Known, score_samples, scorer_for
from maskwright.evaluation.spread import spread_images
from maskwright.inference.predictor import Predictor
from maskwright.metrics import Scores
from maskwright.metrics.pass_fail import Rate
from maskwright.models.frame_check import FrameLimits, statistics_of
from maskwright.models.model_file import ModelCard

_MOST_FRAMES = 200


def judge(
    predictor: Predictor,
    dataset: Dataset,
    groups: Mapping[str, int],
    *,
    threshold: float,
    max_miss_rate: float | None = None,
    metric: str | None = None,
    pictures: bool = True,
    known: Known | None = None,
    suspects: Sequence[float] = (),
) -> tuple[Review, Scores]:
    """Score a model at `threshold` or, given `max_miss_rate`, at the threshold that meets it.

    Args:
        groups: by image name, a number that related images share.
        known: predictions that were made already.
        suspects: the scores of further images, which have no label but look defective.
    """
    card, chooses = predictor.card, max_miss_rate is not None
    known = {} if known is None and chooses else known

    def review_at(threshold: float, pictures: bool) -> Review:
        scorer = scorer_for(card, dataset, metric)
        review = review_of(scorer, dataset.classes, threshold, pictures=pictures)
        samples = events.track(dataset, "Scoring", len(dataset))
        score_samples(predictor, samples, review, faint=chooses or bool(card.verdict), known=known)
        review.image_scores.suspects += suspects
        return review

    # Pictures and errors depend on the threshold, so it takes a pass of its own to choose it.
    if chooses and (chosen := review_at(threshold, False).image_scores.pass_fail(0, max_miss_rate)):
        threshold = chosen.threshold
    review = review_at(threshold, pictures)
    claim = card.verdict.max_miss_rate if card.verdict and threshold == card.min_score else None
    scores = review.with_interval(review.scores(), groups)
    scores = review.at_threshold(scores, threshold, max_miss_rate, claim)
    if scores.pass_fail and review.warned and (chooses or card.verdict):
        scores.pass_fail.cautions.append(
            f"The rates go by scores alone, but the verdict is `check` for "
            f"{counted(len(review.warned), 'image')} with a warning: {some(review.warned, 3)}."
        )
    return review, scores


def excess_false_alarms(card: ModelCard, sound: Sequence[float]) -> str:
    """Say if sound images with these scores fail clearly more often than the model's threshold was
    chosen for, and what to do. Empty if they don't."""
    stated = card.verdict and card.verdict.false_alarm_rate
    if not (stated and sound):
        return ""
    if Rate.of(sum(score >= card.min_score for score in sound), len(sound)).low <= 100 * stated:
        return ""
    return (
        f"More of these sound images fail than the {stated:.1%} that the threshold was chosen for. "
        "Look at them with --report. If they are sound, add them to the images and train again."
    )


def with_verdict(
    card: ModelCard, threshold: float, max_miss_rate: float | None, chosen_on: Dataset
) -> dict[str, Any]:
    """The fields to change in a card, so that the model gives verdicts at this threshold."""
    fingerprints = [] if max_miss_rate is None else sorted({*chosen_on.fingerprints.tolist()})
    return {
        "min_score": threshold,
        "verdict": VerdictRule(max_miss_rate=max_miss_rate, chosen_on=fingerprints),
        "frame_limits": card.frame_limits or frame_limits_of(card, [chosen_on]),
    }


def frame_limits_of(card: ModelCard, datasets: Sequence[Dataset]) -> FrameLimits:
    """Measure how dark, flat and blurred an even spread of the images is, and set limits."""
    images = spread_images(card.preprocessing, datasets, _MOST_FRAMES)
    return FrameLimits.around([statistics_of(each.pixels, card.preprocessing) for each in images])
