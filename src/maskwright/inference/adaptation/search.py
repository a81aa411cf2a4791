"""Letting the network choose an image's scale and exposure, by trying them on a few views."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice, product
from typing import NamedTuple

from maskwright.core.labels.tasks import TASKS
from maskwright.inference.adaptation.picture import Picture
from maskwright.inference.adaptation.scale import SAME_SIZE, ScaleOptions, leniency_for
from maskwright.inference.adjustment import Adjustment, Response, Summary, Zoom
from maskwright.inference.brightness.exposure import Exposure
from maskwright.inference.predictor import Predictor

_VIEW_SIDE = 448
_FEWEST_VIEWS, _MOST_VIEWS, _ENOUGH_OBJECTS = 2, 4, 6
_FARTHEST = 4.5
"""The search ends at this factor from a likely scale, and never enlarges by more."""
_SMALLEST_SIDE = 48
_DEPARTURE_WEIGHT = 0.1
SURE = 0.8
"""The confidence that leaves no reason to look further."""
_TYPICAL, FAMILIAR = 0.7, 0.9
"""The departure of most images of the right kind, and of nearly all."""
_MARGIN = 0.03
"""How much better than a likelier choice another must be."""
CREDIBLE, _WIDE_MARGIN = 0.55, 0.07
"""The confidence and the lead that a scale needs which nothing else speaks for."""


class Trial(NamedTuple):
    """The network's response to one adjustment. `departure` is 0 if the model can't tell it."""

    adjustment: Adjustment
    confidence: float
    departure: float
    merit: float


class Outcome(NamedTuple):
    """The result of a search for an image's scale and exposure.

    Args:
        best: the winner.
        first: the trial of the first guess.
        is_clear: the evidence for the winner's scale is good.
    """

    best: Trial
    first: Trial
    is_clear: bool


class Search:
    """Tries scales and exposures on a few views of one image, to find those that suit the
    network."""

    def __init__(self, predictor: Predictor, picture: Picture, scales: ScaleOptions) -> None:
        self._predictor, self._picture, self._scales = predictor, picture, scales
        self._card = predictor.card
        self._is_detector = TASKS[self._card.task].has_instances
        self._trials: dict[Adjustment, Trial] = {}

    def best(
        self, first: Adjustment, exposures: Sequence[Exposure | None], *, widely: bool
    ) -> Outcome:
        """Search for the best adjustment. The first guess wins unless another is clearly better.

        Args:
            exposures: those to try besides the first.
            widely: also try scales that the image's size doesn't suggest.
        """
        zooms = [first.zoom]
        zooms += [zoom for zoom in self._scales.likely if not is_same_zoom(zoom, first.zoom)]
        pairs = product(zooms, dict.fromkeys([first.exposure, *exposures]))
        start, *others = (self._tried(Adjustment(*pair)) for pair in pairs)
        best = _best_of(others, start)
        best = best if best.merit > start.merit + _lead_needed(best) else start
        if widely and not self._scales.reason and not self._is_good(best):
            found = self._swept(best)
            if found.merit > best.merit + _wide_lead_over(best) and self._is_credible(found, best):
                best = self._best_near(found, 2**0.25)
        zoom, bar = best.adjustment.zoom, best.merit - _lead_needed(best)
        leads = all(
            t.merit < bar or is_same_zoom(t.adjustment.zoom, zoom) for t in (start, *others)
        )
        return Outcome(best, start, leads or (self._is_detector and best.confidence >= CREDIBLE))

    def show(self, adjustment: Adjustment, response: Response) -> None:
        """Run the network on a few tiles at this zoom and exposure, and add its faint scores and
        feature statistics to `response`."""
        card = self._card
        # No object reaches a score of 1, so no time goes into masks.
        min_score = 1 if self._is_detector else card.min_score
        scaled = adjustment.scaled(card.preprocessing, self._picture.size)
        side = min(max(_VIEW_SIDE, 2 * card.tile_overlap), card.tile)
        for count, view in enumerate(islice(self._picture.views(scaled, side), _MOST_VIEWS), 1):
            self._predictor.on_tile(*view, min_score, adjustment.exposure, response)
            if count >= _FEWEST_VIEWS and response.objects >= _ENOUGH_OBJECTS:
                break

    def _is_good(self, trial: Trial) -> bool:
        """Whether a trial is so good that no other scale needs to be tried."""
        if trial.departure:
            # Higher scores alone show nothing then: shrinking an image hides its hardest objects.
            return trial.departure < (FAMILIAR if trial.confidence >= CREDIBLE else _TYPICAL)
        if self._card.architecture.image_levels > 1:  # An image pyramid sees many scales itself.
            return trial.confidence >= CREDIBLE
        return trial.confidence >= SURE and len(self._scales.likely) == 1

    def _swept(self, start: Trial) -> Trial:
        """Try zooms up to two octaves either side of a trial, refine by half an octave, and return
        the best."""
        octaves = self._zoomed(start, 2, 1 / 2)
        # Far from the right scale the network finds nothing, so there is no slope to follow.
        if start.confidence < CREDIBLE or _best_of(octaves, start) is not start:
            octaves += self._zoomed(start, 4, 1 / 4)
        return self._best_near(_best_of(octaves, start), 2**0.5)

    def _best_near(self, middle: Trial, step: float) -> Trial:
        return _best_of(self._zoomed(middle, step, 1 / step), middle, _MARGIN / 2)

    def _zoomed(self, trial: Trial, *steps: float) -> list[Trial]:
        """Try a trial's zoom times each of these factors, and return the trials that are within
        reach."""
        (across, down), trials = trial.adjustment.zoom, []
        for step in steps:
            adjustment = Adjustment((across * step, down * step), trial.adjustment.exposure)
            scale = self._scales.scale_at(adjustment.zoom)
            distance = min(abs(math.log(across * step / zoom[0])) for zoom in self._scales.likely)
            side = max(adjustment.scaled(self._card.preprocessing, self._picture.size))
            if distance < math.log(_FARTHEST) and scale > 1 / _FARTHEST and side >= _SMALLEST_SIDE:
                trials.append(self._tried(adjustment))
        return trials

    def _is_credible(self, found: Trial, likely: Trial) -> bool:
        """Whether there is enough evidence to prefer an unexpected scale to the likely one.

        Some scale always flatters a blurred or foreign image, so being the best is not enough.
        """
        looks_right = found.departure < 1 and likely.departure > max(
            FAMILIAR, 1.2 * found.departure
        )
        if not self._is_detector:
            return looks_right
        # With no appearance to go by, a stretch and a zoom together make objects of mere noise.
        needed = SURE if found.adjustment.exposure and not found.departure else CREDIBLE
        is_sure = found.confidence >= needed and found.departure <= max(likely.departure, 1)
        # The scores of a few objects vary by chance, so they must only not contradict the look.
        is_as_sure = found.confidence >= max(0.8 * likely.confidence, CREDIBLE / 2)
        return (looks_right and is_as_sure) or (is_sure and found.confidence >= likely.confidence)

    def _tried(self, adjustment: Adjustment) -> Trial:
        if adjustment not in self._trials:
            key, shown = (
                ("trial", adjustment, self._scales.likely),
                partial(self._summary, adjustment),
            )
            response = self._picture.memo.get(key, Summary, shown)
            worst, merit = 0.0, response.confidence
            if departure := response.departure:
                worst = departure.worst
                merit -= _DEPARTURE_WEIGHT * (math.log(max(worst, 0.5)) + departure.in_scale)
            self._trials[adjustment] = Trial(adjustment, response.confidence, worst, merit)
        return self._trials[adjustment]

    def _summary(self, adjustment: Adjustment) -> Summary:
        self.show(adjustment, response := Response())
        leniency = leniency_for(self._card, self._picture.size, self._scales, adjustment)
        return response.summary(self._card.appearance, leniency)


def _lead_needed(trial: Trial) -> float:
    """The margin in merit by which a trial must beat a likelier one. It is wider when the evidence
    is weak."""
    return _MARGIN * (1 / 3 if trial.confidence >= CREDIBLE or trial.departure else 5)


def _wide_lead_over(likely: Trial) -> float:
    """The margin in merit by which an unexpected scale must beat the likely one.

    Confidence ends at 1, so against a very sure trial it is enough to halve the doubt.
    """
    return min(_WIDE_MARGIN, max((1 - likely.confidence) / 2, _MARGIN))


def _best_of(trials: Sequence[Trial], incumbent: Trial, margin: float = 0) -> Trial:
    best = max(trials, key=lambda trial: trial.merit, default=incumbent)
    return best if best.merit > incumbent.merit + margin else incumbent


def is_same_zoom(one: Zoom, other: Zoom) -> bool:
    return abs(math.log(one[0] / other[0])) < math.log(SAME_SIZE)
