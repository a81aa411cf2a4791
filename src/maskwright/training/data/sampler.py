"""Which images each step sees, and at what size: a pure function of the seed and the step."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.resampling import Size
from maskwright.datasets import Dataset
from maskwright.models.batch import canvas_for
from maskwright.planning.plan import Plan
from maskwright.planning.statistics.presence import has_objects

LARGEST_ZOOM = 1.25
_RARE_BELOW = 0.1
"""A class in a smaller share of the images is repeated."""
_SLOT, _STEP, _FULL_IMAGES, _EMPTY_IMAGES = range(4)


@dataclass(frozen=True)
class Draw:
    """One slot of a batch: which image, its scale jitter, and the seed of its augmentation."""

    index: int
    seed: int
    scaled: Size
    """Width and height of the whole image, after scaling and scale jitter."""
    crop_size: Size
    """Width and height of the crop, in scaled pixels."""
    transposed: bool

    @property
    def shown(self) -> Size:
        return self.crop_size[::-1] if self.transposed else self.crop_size


class BatchSampler:
    """Chooses the images of any step, with repeat factor sampling and a fixed share of empty
    images."""

    def __init__(self, dataset: Dataset, plan: Plan) -> None:
        self.recipe, self.scaling = plan.recipe, plan.card.preprocessing
        self._least_zoom, self._zoom = plan.card.architecture.training_zoom
        nominal = self.scaling.nominal_sizes(dataset.sizes, dataset.pixel_metres)
        self.sizes = [(width, height) for width, height in nominal.tolist()]
        full, repeats = has_objects(dataset), rare_class_repeats(dataset.class_presence())
        scaled = np.array([self.scaling.scaled(size, self._zoom) for size in self.sizes])
        if crop := self.recipe.crop:  # a large image has more to show
            repeats *= np.sqrt(np.maximum(scaled.prod(1) / crop**2, 1))
        self._largest = np.minimum(scaled, crop) if crop else scaled
        upright = self._largest[:, 1] > self._largest[:, 0]
        self._full, self._empty = (
            _Stream(repeats * members, upright, self.recipe.batch_size, (self.recipe.seed, stream))
            for members, stream in ((full, _FULL_IMAGES), (~full, _EMPTY_IMAGES))
        )

    def of_step(self, step: int) -> list[Draw]:
        """Draw the whole batch of a step, for all devices. Steps count from 0."""
        first = step * self.recipe.batch_size
        return [self._draw(step, slot) for slot in range(first, first + self.recipe.batch_size)]

    def largest_canvas(self) -> Size:
        sizes = self._largest
        if self.recipe.batch_size == 1:
            sizes = sizes[[sizes.prod(1).argmax()]]
        elif self.recipe.transpose and self.recipe.crop:  # each crop turns on its own
            sizes = np.concatenate([sizes, sizes[:, ::-1]])
        return canvas_for(sizes.tolist())

    def typical_pixels(self) -> float:
        return float(self._largest.prod(1).mean())

    def _draw(self, step: int, slot: int) -> Draw:
        recipe = self.recipe
        # Empty images come at even intervals, so no batch has more than its share, rounded up.
        empties = math.floor(slot * recipe.empty_share)
        is_empty = math.floor((slot + 1) * recipe.empty_share) > empties
        index = self._empty[empties] if is_empty else self._full[slot - empties]

        own = np.random.default_rng([recipe.seed, _SLOT, slot])
        # Whole images zoom and turn together, so that little of the canvas is padding.
        shared = own if recipe.crop else np.random.default_rng([recipe.seed, _STEP, step])
        return self._drawn(index, own, shared)

    def donor(self, rng: np.random.Generator) -> Draw:
        """Draw a random image that has objects, for copy-paste to take them from."""
        return self._drawn(self._full.any(rng), rng, rng)

    def _drawn(self, index: int, own: np.random.Generator, shared: np.random.Generator) -> Draw:
        recipe, halvings = self.recipe, round(math.log2(self._zoom / self._least_zoom))
        if recipe.jitter:  # large-scale jitter, over the sizes of the image's levels
            zoom = LARGEST_ZOOM ** shared.uniform(-1 - halvings / math.log2(LARGEST_ZOOM), 1)
        else:
            zoom = 0.5 ** int(shared.integers(halvings + 1)) if halvings else 1.0
        scaled = self.scaling.scaled(self.sizes[index], self._zoom * zoom)
        if recipe.stretch > 1:
            wider = recipe.stretch ** shared.uniform(-0.5, 0.5)
            scaled = max(round(scaled[0] * wider), 1), max(round(scaled[1] / wider), 1)
        width, height = np.minimum(scaled, self._largest[index]).tolist()
        transposed = recipe.transpose and shared.random() < 0.5
        return Draw(index, int(own.integers(1 << 62)), scaled, (width, height), transposed)


def rare_class_repeats(presence: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each image's repeat factor, by the rarest class in it (Gupta et al., 2019)."""
    shares = np.maximum(presence.sum(0), 1) / max(presence.any(1).sum(), 1)
    images, classes = np.nonzero(presence)
    repeats = np.ones(len(presence))
    np.maximum.at(repeats, images, np.sqrt(_RARE_BELOW / shares)[classes])
    return repeats


class _Stream:
    """An endless sequence of shuffled passes, in which each image comes as often as its weight."""

    def __init__(
        self,
        weights: NDArray[np.float64],
        upright: NDArray[np.bool_],
        batch: int,
        key: tuple[int, int],
    ) -> None:
        self.ends, self.upright, self.batch, self.key = weights.cumsum(), upright, batch, key
        self.length = round(self.ends[-1])
        self._pass = lru_cache(maxsize=2)(self._shuffled)

    def __getitem__(self, position: int) -> int:
        number, place = divmod(position, self.length)
        return int(self._pass(number)[place])

    def any(self, rng: np.random.Generator) -> int:
        return int(np.searchsorted(self.ends, rng.random() * self.ends[-1], side="right"))

    def _shuffled(self, number: int) -> NDArray[np.int64]:
        rng = np.random.default_rng([*self.key, number])
        marks = (np.arange(self.length) + rng.random()) * self.ends[-1] / self.length
        order = rng.permutation(np.searchsorted(self.ends, marks, side="right"))
        # Within each run of a few batches, portraits go with portraits.
        runs = np.arange(self.length) // (8 * self.batch)
        return order[np.lexsort((self.upright[order] ^ (runs % 2 == 1), runs))]
