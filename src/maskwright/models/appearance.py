"""What a model's training images looked like, and how far a new view departs from them.

A view's *descriptor* is the mean activity of each channel of the backbone at strides 8 and 16.
It comes free with every prediction. The model stores those of some training views, and for each
common fault (blur, inversion, another scale) a linear classifier that tells it from sound views.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.images.resampling import Size
from maskwright.models.batch import canvas_for

Fault = Literal["blurred", "inverted", "magnified", "shrunk"]
Descriptors = NDArray[np.float32]
"""(views, channels)."""
VIEW_SIDE = 320
"""In scaled pixels. A larger image is described by several views of about this size."""
STORED_UNIT = 100
"""Descriptors are stored as whole hundredths."""
_STRIDES, _MOST_CHANNELS = (8, 16), 256
_EXPLAINED = 0.5
FAMILIAR_SHARE = 1 / 3
"""An image is as familiar as this share of its views, since a wide field may have bare parts."""


class Departure(NamedTuple):
    """How far an image lies from the training images. Each figure reaches 1 at its limit."""

    distance: float
    faults: dict[Fault, float]
    likeliest: Fault | None
    """The fault that accounts for most of the departure, if one does."""

    @property
    def in_scale(self) -> float:
        """How unusual the objects' size looks: 0 for the usual size, and about 1.5 for twice or
        half of that."""
        return min(max(self.faults.get("magnified", 0), self.faults.get("shrunk", 0), 0), 2)

    @property
    def may_be_rescaled(self) -> bool:
        """Whether another scale might account for the departure."""
        return self.in_scale > 0.5 or not {"magnified", "shrunk"} <= self.faults.keys()

    @property
    def worst(self) -> float:
        return max([self.distance, *self.faults.values()])


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """Statistics of the training images, which the model stores to recognise images unlike them."""

    levels: list[list[float]]
    """The `Levels` of each sampled image, in brightness from 0 to 1."""
    colours: list[list[float]]
    """If all were in colour: the usual red, green and blue at even steps of grey from 0 to 1."""
    sides: list[float]
    """The least and the greatest longer side, in pixels of the training images' size."""
    exemplars: list[list[int]]
    """The descriptors of varied views."""
    radii: list[float]
    """For each exemplar, the distance within which a view is like it."""
    faults: dict[Fault, list[float]]
    """Weights and then a bias. They give about 0 for a sound view, and above 1 with the fault."""

    @cached_property
    def _exemplars(self) -> Descriptors:
        return np.array(self.exemplars, np.float32) / np.float32(STORED_UNIT)

    def departure(self, views: Descriptors, leniency: float = 1) -> Departure:
        """Measure how far an image's views lie from the training images, and which fault they
        suggest. `leniency` widens the limits for a small image."""

        def usual(values: NDArray[np.floating], limit: float = leniency) -> float:
            return float(np.quantile(values, FAMILIAR_SHARE)) / limit

        # A small image's border passes for shrinking. The other faults score no higher in it than
        # in a large one, so their limits only allow for more scatter.
        faults = {
            name: usual(views @ w[:-1] + w[-1], leniency if name == "shrunk" else leniency**0.25)
            for name, w in self.faults.items()
        }
        between = distances(views, self._exemplars)
        distance = usual(between.min(1))
        # How far the views lie along each fault that they show, in the units of the distance.
        lengths = {
            name: faults[name] / np.linalg.norm(w[:-1]) / math.sqrt(views.shape[1])
            for name, w in self.faults.items()
            if faults[name] > 1
        }
        likeliest = max(lengths, key=lengths.__getitem__, default=None)
        explains = likeliest and lengths[likeliest] > _EXPLAINED * distance
        return Departure(
            usual((between / self.radii).min(1)), faults, likeliest if explains else None
        )


def distances(some: Descriptors, others: Descriptors) -> NDArray[np.float32]:
    """The root-mean-square distance between every pair of descriptors, as (some, others)."""
    squares = (some**2).sum(1)[:, None] + (others**2).sum(1) - 2 * some @ others.T
    return np.sqrt(squares.clip(0) / some.shape[1])


def described_maps(maps: Sequence[Tensor], canvas_width: int) -> list[Tensor]:
    """Pick the (C, h, w) maps and the channels that descriptors are made from."""
    # Of maps with equal strides, as a transformer's are, the deepest.
    levels = (
        min(maps[::-1], key=lambda m: abs(math.log(canvas_width / int(m.shape[3]) / stride)))
        for stride in _STRIDES
    )
    return [level[0, :: math.ceil(int(level.shape[1]) / _MOST_CHANNELS)] for level in levels]


def descriptors_of(
    maps: Sequence[Tensor], size: Size, grid: tuple[int, int] | None = None, shrink: int = 1
) -> Descriptors:
    """Pool the backbone's maps into one descriptor for each view of an image.

    `grid` is the rows and columns of views; by default, they are about `VIEW_SIDE` across.
    The backbone saw the image's canvas `shrink` times smaller.
    """
    (width, height), parts = canvas_for([size]), []
    canvas = canvas_for([(width // shrink, height // shrink)])
    size = math.ceil(size[0] / shrink), math.ceil(size[1] / shrink)
    grid = grid or (max(round(size[1] / VIEW_SIDE), 1), max(round(size[0] / VIEW_SIDE), 1))
    for level in described_maps(maps, canvas[0]):
        _, height, width = level.shape
        rows, columns = (
            math.ceil(height * size[1] / canvas[1]),
            math.ceil(width * size[0] / canvas[0]),
        )
        shown = level[None, :, :rows, :columns]
        means = F.adaptive_avg_pool2d(shown.abs().float().cpu(), grid)[0].flatten(1).T.numpy()
        parts.append(np.sqrt(means / (means.mean(1, keepdims=True) + 1e-12)))
    return np.nan_to_num(np.concatenate(parts, 1))
