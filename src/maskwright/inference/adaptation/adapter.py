"""`Adapter`: predicts on each image at the scale and exposure that suit it, and says which."""

import logging
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from maskwright.core.images import ImageReader, Origin
from maskwright.core.images.arrays import Pixels
from maskwright.core.images.pixel_size import parse_pixel_size
from maskwright.inference.adaptation.groups import SLIDE, Case, Group
from maskwright.inference.adaptation.picture import Picture
from maskwright.inference.adaptation.scale import leniency_for, scale_options
from maskwright.inference.adaptation.search import Outcome, Search
from maskwright.inference.adaptation.wording import exposure_note, scale_note, warning_of
from maskwright.inference.adjustment import Adjustment, Response, Summary
from maskwright.inference.brightness.exposure import Tones
from maskwright.inference.brightness.meter import ExposureMeter
from maskwright.inference.memo import NO_MEMO, Memo
from maskwright.inference.pixel_scores import PixelEvidence
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.source import Slide
from maskwright.inference.tiling.blank import skipped_note
from maskwright.inference.tiling.tiles import FEW_TILES

logger = logging.getLogger(__name__)
Answer = TypeVar("Answer")
Work = Callable[[Adjustment, Response], Answer]
"""Predicts on an image with an adjustment, and adds what the network noticed to the response."""

_MOST_NOTES, _MOST_SKIP_NOTES = 8, 3


@dataclass(frozen=True)
class Adapted(Generic[Answer]):
    """A prediction, with the scale and exposure that it was made at, and its warning.

    Args:
        scale: how many times as large as in training the objects were taken to be.
        warning: why it should not be trusted, in a few words; or empty.
    """

    answer: Answer
    adjustment: Adjustment
    scale: float
    warning: str


class Adapter:
    """Predicts on a series of images, each at the scale and exposure that suit the model best.

    Args:
        scale: as `--scale`.
        pixel_size: as `--pixel-size`, in place of what the images state.
        as_trained: the images are the training set's, so nothing is searched for or logged.

    Attributes:
        notes: what it has said of its choices.
        groups: what it has learnt of each group of like images, by `Case.group`.
        search_count: how many searches it has made.
    """

    def __init__(
        self,
        predictor: Predictor,
        scale: float | None = None,
        pixel_size: str | None = None,
        *,
        as_trained: bool = False,
    ) -> None:
        self.predictor, self._card, self._scale = predictor, predictor.card, scale
        self._origin_changes: dict[str, Any] = {}
        if pixel_size is not None:
            self._origin_changes["pixel_size"] = parse_pixel_size(pixel_size)
        self._is_quiet, is_anomaly_model = as_trained, self._card.architecture.is_anomaly_model
        self._may_search = not (as_trained or self._card.is_imported or is_anomaly_model)
        self.groups: dict[str, Group] = {}
        self.search_count = self._images_with_skips = 0
        self._said: set[Hashable] = set()
        self.notes: list[str] = []

    def run(
        self, pixels: Pixels, origin: Origin, name: str, min_score: float | None = None
    ) -> Adapted[tuple[Any, PixelEvidence]]:
        """Predict on an image at the best scale and exposure. The answer is the prediction and its
        `PixelEvidence`."""
        return self.begin(pixels, origin, name, partial(self._run, pixels, name, min_score))()

    def run_on_part(
        self, reader: ImageReader, frame: int, part: Pixels, min_score: float | None
    ) -> Adapted[tuple[Any, PixelEvidence]]:
        """Predict on a part of a slide or of a huge image, at the scale and exposure chosen for the
        whole."""
        seen = Slide(reader, reader.channels) if reader.is_slide else reader.read(plane=frame)
        whole = self.by_views(seen, reader.origin(frame), reader.name)
        steps = self._card.preprocessing
        ratio = steps.factor(reader.size) / steps.factor((part.shape[1], part.shape[0]))
        across, down = whole.adjustment.zoom
        adjustment = replace(whole.adjustment, zoom=(across * ratio, down * ratio))
        answer = self._run(part, reader.name, min_score, adjustment, Response())
        return Adapted(answer, adjustment, whole.scale, whole.warning)

    def groups_of_images(self) -> dict[str, Group]:
        """Return the groups but for those of slides, which are no guide to any other input."""
        return {key: group for key, group in self.groups.items() if not key.startswith(SLIDE)}

    def by_views(
        self, seen: Pixels | Slide, origin: Origin, name: str, memo: Memo = NO_MEMO
    ) -> Adapted[None]:
        """Choose a slide's scale and exposure from a few views of it, without predicting on it."""
        case = self._case(seen, origin, name, memo)

        def work(adjustment: Adjustment, response: Response) -> None:
            if self._card.appearance:
                Search(self.predictor, case.picture, case.scales).show(adjustment, response)

        return self._finish(case, work, {})

    def begin(
        self, pixels: Pixels, origin: Origin, name: str, work: Work[Answer], memo: Memo = NO_MEMO
    ) -> Callable[[], Adapted[Answer]]:
        """Start `work` on an image with the likeliest adjustment, on any thread, and return the
        call that finishes it.

        Make those calls in the images' order, from one thread. Each does the work again if the
        guess proves wrong, so the results don't depend on how far ahead this ran.
        The image's `memo` keeps the answers, and must be one for this `work`.
        """
        case, done = self._case(pixels, origin, name, memo), {}
        group = self.groups.get(case.group, Group())
        if not self._must_search_first(case, group):
            guess = group.guess(case)
            done[guess] = self._worked(case, work, guess)
        return partial(self._finish, case, work, done)

    def _run(
        self,
        pixels: Pixels,
        name: str,
        min_score: float | None,
        adjustment: Adjustment,
        response: Response,
    ) -> tuple[Any, PixelEvidence]:
        evidence = PixelEvidence(self._card, min_score, (pixels.shape[1], pixels.shape[0]))
        run = partial(self.predictor.run, adjustment=adjustment, response=response)
        return run(pixels, min_score, name, evidence), evidence

    def _worked(
        self, case: Case, work: Work[Answer], adjustment: Adjustment
    ) -> tuple[Answer, Summary]:
        """Do the work with an adjustment, unless the image's memo has its outcome."""

        def outcome() -> tuple[Answer, Summary]:
            answer = work(adjustment, response := Response())
            leniency = leniency_for(self._card, case.picture.size, case.scales, adjustment)
            return answer, response.summary(self._card.appearance, leniency)

        key = "answer", adjustment, case.scales.likely
        return case.picture.memo.get(key, tuple[Any, Summary], outcome)

    def _case(self, seen: Pixels | Slide, origin: Origin, name: str, memo: Memo) -> Case:
        origin = replace(origin, **self._origin_changes)
        picture = Picture(seen, origin, name, self.predictor.check, memo)
        tones = memo.get("tones", Tones, lambda: Tones.of(self._card.preprocessing, picture.sample))
        stated = picture.origin.pixel_size
        scales = scale_options(self._card, picture.size, stated, self._scale, picture.is_slide)
        return Case(picture, scales, ExposureMeter(self._card, tones))

    def _must_search_first(self, case: Case, group: Group) -> bool:
        """Whether to search before predicting, since the first guess is likely to be wrong or is
        costly to try."""
        if not self._may_search or group.is_settled or case.meter.levels.is_blank:
            return False
        is_large = len(self.predictor.tiles(case.picture.size)) > FEW_TILES
        is_resized = len(case.scales.likely) > 1 and bool(self._card.preprocessing.image_size)
        is_risky = case.picture.is_slide or is_resized or is_large
        return case.is_open and is_risky and group.may_search()

    def _finish(
        self, case: Case, work: Work[Answer], done: dict[Adjustment, tuple[Answer, Summary]]
    ) -> Adapted[Answer]:
        def result_with(adjustment: Adjustment) -> tuple[Answer, Summary]:
            if adjustment not in done:
                done[adjustment] = self._worked(case, work, adjustment)
            return done[adjustment]

        group = self.groups.setdefault(case.group, Group())
        adjustment, outcome, fault = group.guess(case), None, None
        if not (must_search := self._must_search_first(case, group)) and self._may_search:
            first = result_with(adjustment)[1]
            must_search = group.doubts(case, first, self._card)
            fault = first.departure.likeliest if first.departure else None
        if must_search:
            search = Search(self.predictor, case.picture, case.scales)
            is_exposed_oddly = case.meter.is_in_doubt or adjustment.exposure
            exposures = case.meter.alternatives() if is_exposed_oddly else []
            outcome = search.best(adjustment, exposures, widely=group.may_search(fault))
            group.learn(case, outcome, fault)
            self.search_count += 1
            adjustment = outcome.best.adjustment
        answer, response = result_with(adjustment)
        group.images += 1

        if response.is_limited:
            self.predictor.warn_of_limit(case.picture.name)
        scale = case.scales.scale_at(adjustment.zoom)
        if not self._is_quiet:
            self._tell(case, adjustment, outcome)
            self._tell_of_skipped(case.picture, adjustment, response.skipped_tiles)
        is_settled = group.is_settled or not group.last_zoom
        warning = warning_of(self._card, case, adjustment, response, is_settled)
        return Adapted(answer, adjustment, scale, warning)

    def _tell(self, case: Case, adjustment: Adjustment, outcome: Outcome | None) -> None:
        """Log the scale and the exposure that were chosen, the first time that each is."""
        name, exposure = case.picture.name, adjustment.exposure
        notes = {
            (case.group, round(4 * math.log2(adjustment.zoom[0]))): scale_note(
                name, case.scales, adjustment, outcome
            ),
            exposure and round(math.log2(exposure.gain)): exposure_note(name, exposure),
        }
        for topic, note in notes.items():
            if note and topic not in self._said and len(self.notes) < _MOST_NOTES:
                self._said.add(topic)
                is_last = len(self.notes) == _MOST_NOTES - 1
                self.notes.append(note + " Further such choices are not listed." * is_last)
                logger.info("%s", self.notes[-1])

    def _tell_of_skipped(self, picture: Picture, adjustment: Adjustment, skipped: int) -> None:
        """Log how many of an image's tiles were blank, for the first few images that have any."""
        self._images_with_skips += bool(skipped)
        if skipped and self._images_with_skips <= _MOST_SKIP_NOTES:
            count = len(self.predictor.tiles(picture.size, adjustment))
            is_last = self._images_with_skips == _MOST_SKIP_NOTES
            rest = " Further such images are not named here." if is_last else ""
            logger.info("%s%s", skipped_note(picture.name, skipped, count), rest)
