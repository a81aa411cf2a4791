"""Groups of like images, which share what a search has found.

Images of one size, pixel type and pixel size form a group. What the search finds for a group is
the first guess for its later images. Each of those is still judged by the network's response to
it, which costs nothing, and is searched on its own if that response is poor.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from maskwright.core.labels.tasks import TASKS
from maskwright.inference.adaptation.picture import Picture
from maskwright.inference.adaptation.scale import ScaleOptions
from maskwright.inference.adaptation.search import CREDIBLE, FAMILIAR, SURE, Outcome, is_same_zoom
from maskwright.inference.adjustment import Adjustment, Summary, Zoom
from maskwright.inference.brightness.exposure import Exposure
from maskwright.inference.brightness.meter import ExposureMeter
from maskwright.models.appearance import Fault
from maskwright.models.model_file import ModelCard

SLIDE = "slide "
"""How the key of a slide's group begins."""
_SEARCHES, _IMAGES_FOR_A_SEARCH = 3, 50
"""A group may have so many searches that change nothing, and one more for every so many images."""
_USUAL_SHARE = 0.9
"""Of its group's confidence, what an image may fall to before it is searched on its own."""
_OTHER_GRAIN, _NEAR_ZOOM = 1.3, 1.25


class Case(NamedTuple):
    """An image to adapt to, with the scales and the exposure that its size and levels suggest."""

    picture: Picture
    scales: ScaleOptions
    meter: ExposureMeter

    @property
    def group(self) -> str:
        """The key that like images share. Each slide is a group of its own."""
        picture, stated = self.picture, self.picture.origin.pixel_size
        if picture.is_slide:
            return f"{SLIDE}{picture.name}"
        peak = max(self.meter.levels.peak, 1e-9)
        brightness = round(math.log2(peak)) if self.meter.is_in_doubt else None
        size = round(8 * math.log2(max(picture.size)))
        return str((size, self.meter.tones.dtype, stated and stated.metres, brightness))

    @property
    def grain(self) -> float:
        """The image's noise as a share of its contrast, which shows whether it was resampled."""
        levels = self.meter.levels
        return levels.noise / max(levels.bright - levels.dark, 1e-9)

    @property
    def is_open(self) -> bool:
        """Whether the image's size or levels leave more than one plausible scale or exposure."""
        return len(self.scales.likely) > 1 or self.meter.is_in_doubt or self.picture.is_slide


@dataclass
class Group:
    """The scale and exposure that searches have found for a group of like images."""

    zoom: Zoom | None = None
    exposure: Exposure | None = None
    is_settled: bool = False
    confidence: float = 0.0
    """That of the search which gave the zoom."""
    grain: float = 0.0
    """That of the image which gave the zoom."""
    last_zoom: Zoom | None = None
    """What the last search that changed anything found, perhaps for its image alone."""
    images: int = 0
    fruitless_searches: dict[str, int] = field(default_factory=dict)
    """By what seemed to be wrong with the image, so that blurred ones don't use up all."""

    def guess(self, case: Case) -> Adjustment:
        """Choose the zoom and exposure to try first on an image of this group."""
        zoom = self.zoom if self.zoom and not case.scales.reason else case.scales.likely[0]
        # A likely zoom follows from the image's exact size, which varies a little within a group.
        zoom = next((each for each in case.scales.likely if is_same_zoom(each, zoom)), zoom)
        exposure = self.exposure if case.meter.is_in_doubt else None
        return Adjustment(zoom, exposure or case.meter.correction)

    def may_search(self, fault: Fault | None = None) -> bool:
        fruitless = self.fruitless_searches.get(str(fault), 0)
        return fruitless < _SEARCHES + self.images // _IMAGES_FOR_A_SEARCH

    def doubts(self, case: Case, response: Summary, card: ModelCard) -> bool:
        """Whether the network's response to the first guess is so poor that a search might do
        better."""
        if case.meter.levels.is_blank:
            return False
        zoom = self.guess(case).zoom
        has_rivals = case.is_open or zoom not in case.scales.likely
        if departure := response.departure:
            is_hopeful = departure.may_be_rescaled or case.meter.correction is not None
            is_hopeful &= self.may_search(departure.likeliest)
            return departure.worst > FAMILIAR and (has_rivals or is_hopeful)
        is_detector = TASKS[card.task].has_instances
        if not has_rivals:
            if card.architecture.image_levels > 2 and not case.meter.correction:
                return False  # It has looked at the scales that a search would try.
            # A weak model is unsure of every image, so one search that finds nothing is enough.
            is_untried = not self.last_zoom and (not self.images or response.objects >= 1)
            is_pending = (self.last_zoom or zoom) != zoom and self.may_search()
            return is_detector and (is_untried or is_pending) and response.confidence < SURE
        if not self.is_settled:
            # A few survivors may be sure at a wrong scale, but an image pyramid loses few.
            is_robust = card.architecture.image_levels > 1 and not case.meter.is_in_doubt
            return self.may_search() and not (is_robust and response.confidence >= CREDIBLE)
        is_other_kind = not 1 / _OTHER_GRAIN < case.grain / max(self.grain, 1e-9) < _OTHER_GRAIN
        is_less_sure = response.confidence < _USUAL_SHARE * self.confidence
        has_something = response.objects >= 1 or self.may_search()
        return (is_other_kind and len(case.scales.likely) > 1) or (is_less_sure and has_something)

    def learn(self, case: Case, outcome: Outcome, fault: Fault | None) -> None:
        """Update the group's guess from a search's outcome.

        An unexpected zoom has to win twice, so that one odd image doesn't mislead its group.
        """
        best, zoom = outcome.best, outcome.best.adjustment.zoom
        fruitless = self.fruitless_searches.get(str(fault), 0)
        self.fruitless_searches[str(fault)] = fruitless + (best is outcome.first)
        is_expected = not self.is_settled and zoom in case.scales.likely
        is_repeated = self.last_zoom and 1 / _NEAR_ZOOM < self.last_zoom[0] / zoom[0] < _NEAR_ZOOM
        if is_expected or is_repeated:
            self.zoom, self.exposure = zoom, best.adjustment.exposure
            self.is_settled |= outcome.is_clear
            self.confidence, self.grain = best.confidence, case.grain
        if best is not outcome.first or not self.last_zoom:
            self.last_zoom = zoom
