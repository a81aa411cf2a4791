"""How an image is shown to the network, and how the network responds to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.resampling import Size
from maskwright.core.preprocessing import Preprocessing
from maskwright.inference.brightness.exposure import Exposure
from maskwright.models.appearance import Appearance, Departure, Descriptors, descriptors_of
from maskwright.models.observation import Observation

Zoom = tuple[float, float]
"""Factors on width and height, on top of the model's own rule for scaling an image."""


@dataclass(frozen=True)
class Adjustment:
    """The zoom and the exposure that an image is given, besides the model's own preprocessing."""

    zoom: Zoom = (1.0, 1.0)
    exposure: Exposure | None = None

    def scaled(self, steps: Preprocessing, size: Size) -> Size:
        """The size at which the network sees an image of this size."""
        return steps.scaled(size, self.zoom[0])[0], steps.scaled(size, self.zoom[1])[1]


UNADJUSTED = Adjustment()


@dataclass
class Response:
    """The scores and descriptors from an image's passes, by which its adjustment is judged."""

    guesses: list[NDArray[np.float32]] = field(default_factory=list)
    """A detector's scores, down to the faint ones; or those of a grid of a label map's pixels."""
    certainties: list[float] = field(default_factory=list)
    """For each tile of a scene's label map, the mean probability of the likeliest classes."""
    descriptors: list[Descriptors] = field(default_factory=list)
    is_limited: bool = False
    """A limit on proposals or detections may have kept objects out."""
    skipped_tiles: int = 0
    """How many were left out as blank."""

    def add(self, seen: Observation, size: Size, shrink: int = 1) -> None:
        """Add the by-products of a pass over an image of this size."""
        if seen.maps:
            self.descriptors.append(descriptors_of(seen.maps, size, shrink=shrink))
        if seen.guesses is not None:
            self.guesses.append(seen.guesses.cpu().numpy())

    def extend(self, other: "Response") -> None:
        """Add all that another response has gathered."""
        self.guesses += other.guesses
        self.certainties += other.certainties
        self.descriptors += other.descriptors
        self.is_limited |= other.is_limited
        self.skipped_tiles += other.skipped_tiles

    @property
    def _scores(self) -> NDArray[np.float64]:
        return np.sort(np.concatenate([[], *self.guesses]))

    @property
    def objects(self) -> float:
        """A soft count of the objects that a detector found: the sum of the squared scores."""
        return float((self._scores**2).sum())

    @property
    def confidence(self) -> float:
        """How sure the network is, from 0 to 1: high for many sure objects, and low for few, unsure
        ones or none.

        It doesn't grow with the count, which a scale that splits objects in two would raise.
        """
        if self.certainties:
            return float(np.mean(sorted(self.certainties)))
        return float((self._scores**3).sum() / (self.objects + 0.5))

    def summary(self, appearance: Appearance | None, leniency: float) -> "Summary":
        """Reduce the response to the few numbers that choices are made by."""
        departure = None
        if appearance and self.descriptors:
            departure = appearance.departure(np.concatenate(self.descriptors), leniency)
        return Summary(
            self.objects, self.confidence, self.is_limited, departure, self.skipped_tiles
        )


class Summary(NamedTuple):
    """A `Response`'s figures, and how unlike the training images the image looked, if the model can
    tell."""

    objects: float
    confidence: float
    is_limited: bool
    departure: Departure | None
    skipped_tiles: int = 0
