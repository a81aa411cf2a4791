"""Finding likely mistakes in one image's imported labels. This runs in a worker."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.sample import Computed, Sample
from maskwright.datasets.formats.project.stored import ImageLabels
from maskwright.datasets.formats.project.truth import instances_of, label_map_of

if TYPE_CHECKING:
    from maskwright.inference.predictor import Predictor

_LEAST_SUSPICION, _SQUARE_REACH_PX = 0.5, 24


@dataclass(frozen=True)
class Suspect:
    """A place where the model is sure that the labels are wrong. Classes are given by id."""

    at: tuple[int, int]
    box: list[float]
    predicted: int
    labelled: int | None
    score: float | None


def suspects_in(
    predictor: "Predictor",
    pixels: Pixels,
    result: Instances | NDArray[Any],
    labels: ImageLabels,
    class_ids: list[int],
    background: int | None,
) -> list[Suspect]:
    """Return the places where a prediction contradicts the labels, less any that were dismissed."""
    from maskwright.evaluation.review import ObjectReview, review_of
    from maskwright.metrics import make_scorer

    card = predictor.card
    positions: dict[int | None, int] = {number: at for at, number in enumerate(class_ids)}
    if isinstance(result, Instances):
        sample = Sample(pixels, instances_of(labels, positions))
    else:
        sample = Sample(pixels, label_map=Computed(label_map_of, labels, positions, background))
    review = review_of(make_scorer(card.task, card.classes), card.classes, card.min_score)
    review.add(sample, result)
    # The report's bar for objects rests on the hits of a whole dataset; one image has too few.
    if isinstance(review, ObjectReview):
        found = review.gallery.suspects(max(card.min_score, _LEAST_SUSPICION))
    else:
        found = review.exhibits(card.min_score)["suspects"]
    ids = dict(zip(card.classes, class_ids, strict=True))
    lows, highs = np.reshape([mark.box for mark in labels.rejected], (-1, 2, 2)).swapaxes(0, 1)
    middles, reach = (lows + highs) / 2, np.maximum((highs - lows) / 8, 1.5)
    return [
        Suspect(
            at=tuple(each["at"]),
            box=_box_around(each["at"], result, labels.size),
            predicted=ids[each["predicted"]],
            labelled=ids.get(each["labelled"]),
            score=each["score"],
        )
        for each in found
        if not (abs(middles - each["at"]) <= reach).all(1).any()
    ]


def _box_around(at: list[int], result: Instances | NDArray[Any], size: Size) -> list[float]:
    """Return the box of the detection centred nearest a point, or in a label map a square."""
    if isinstance(result, Instances):
        middles = result.boxes.reshape(-1, 2, 2).mean(1)
        return result.boxes[abs(middles - at).sum(1).argmin()].tolist()
    reach = np.clip(np.minimum(at, np.subtract(size, at)), 1, _SQUARE_REACH_PX)
    return np.concatenate([at - reach, at + reach]).clip(0).tolist()
