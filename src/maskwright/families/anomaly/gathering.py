"""Encoding the training images once, and keeping a bounded sample of their patches."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances, masks_of
from maskwright.core.labels.tasks import FEWEST_SOUND
from maskwright.core.preprocessing import Preprocessing
from maskwright.datasets import Dataset
from maskwright.families.anomaly.config import LevelConfig
from maskwright.families.anomaly.encoder import PatchEncoder
from maskwright.families.anomaly.head import SOUND, UNKNOWN
from maskwright.metrics.scorer import filled, is_sought
from maskwright.planning.plan import Recipe

logger = logging.getLogger(__name__)
_ODD_PATCHES, _FEWEST_PATCHES = 24, 64
"""Of an image, so many of the most unusual patches are always kept; and so many in all."""
_SKETCH, _SKETCHED_AN_IMAGE = 512, 32
_ENOUGH_DEFECTIVE = 60
"""With fewer defective images than this, their reflections are encoded too."""


class Shot(NamedTuple):
    """A training image, and the axes along which it is reflected."""

    image: int
    flips: tuple[int, ...] = ()


@dataclass(frozen=True)
class Patches:
    """A sample of one level's patches, as columns."""

    features: Tensor
    images: Tensor
    labels: Tensor
    """A class, `SOUND` or `UNKNOWN`."""
    odds: Tensor
    """How often to draw a defective patch, so that a small defect counts beside a large one."""
    is_drawn: Tensor
    """It belongs to the random sample of its image's sound patches."""


def shots_of(dataset: Dataset, recipe: Recipe) -> list[Shot]:
    """Order the images at random, sound and defective by turns, so that time can end anywhere."""
    order = np.random.default_rng(recipe.seed).permutation(len(dataset))
    sound = [Shot(at) for at in order[np.diff(dataset.offsets)[order] == 0].tolist()]
    defective = order[dataset.class_presence()[order].any(1)].tolist()
    flips = [(1,)] * recipe.hflip + [(0,)] * recipe.vflip + [(0, 1)] * (recipe.hflip & recipe.vflip)
    mirrored = [Shot(at, axes) for axes in flips for at in defective]
    shots = [*map(Shot, defective), *mirrored[: max(_ENOUGH_DEFECTIVE - len(defective), 0)]]
    return [shot for shot in chain(*zip_longest(sound, shots)) if shot]


class Gatherer:
    """Encodes images at one level, and keeps up to `capacity` of their patches.

    Args:
        shots: how many are expected.
        side: the longest side to encode, in patches. A larger image gives a crop.
    """

    def __init__(
        self, encoder: PatchEncoder, level: LevelConfig, capacity: int, shots: int, side: float
    ) -> None:
        self._encoder, self._level, self._side = encoder, level, side
        self._quota, self._capacity = max(capacity // shots, _FEWEST_PATCHES), capacity
        self._features = torch.empty(capacity, sum(encoder.widths(level)), dtype=torch.bfloat16)
        self._columns: list[tuple[Tensor, ...]] = []
        self._sketch, self._count = self._features[:0].float(), 0

    @property
    def is_full(self) -> bool:
        return self._count + _FEWEST_PATCHES > self._capacity

    def patches(self) -> Patches:
        return Patches(
            self._features[: self._count], *map(torch.cat, zip(*self._columns, strict=True))
        )

    def add(
        self,
        shot: Shot,
        pixels: Pixels,
        scaled: Size,
        truth: Instances,
        steps: Preprocessing,
        generator: torch.Generator,
    ) -> None:
        """Encode an image, which the network sees at the size `scaled`, and keep some patches."""
        window = self._window(pixels, scaled, truth, generator)
        extent = np.subtract(window[2:], window[:2]) * scaled / pixels.shape[1::-1]
        width, height = np.maximum(extent.round(), 1).astype(int).tolist()
        shown = torch.from_numpy(steps.network_input(pixels, (width, height), window))
        device = next(self._encoder.parameters()).device
        image = shown.flip(shot.flips).permute(2, 0, 1)[None].to(device)
        grid = self._encoder(image, self._level).flip(shot.flips).cpu()
        features, (labels, odds) = grid.flatten(0, 1), _targets(truth, window, grid.shape[:2])

        order = torch.randperm(len(features), generator=generator)
        sound = order[labels[order] == SOUND]
        if len(self._sketch) < _SKETCH:
            self._sketch = torch.cat([self._sketch, features[sound[-_SKETCHED_AN_IMAGE:]]])
        is_odd = torch.zeros(len(features), dtype=torch.bool)
        if len(sound):
            gaps = self._sketch.square().sum(1) - 2 * features[sound] @ self._sketch.T
            gaps = gaps.amin(1) + features[sound].square().sum(1)
            is_odd[sound[gaps.topk(min(_ODD_PATCHES, len(sound) // 4 + 1)).indices]] = True
        room = min(self._quota, self._capacity - self._count)
        defective = order[labels[order] >= 0][: room // 2]
        is_drawn = torch.zeros_like(is_odd)
        is_drawn[sound[: room - len(defective) - int(is_odd.sum())]] = True
        kept = torch.cat([defective, sound[(is_odd | is_drawn)[sound]]])
        self._features[self._count : self._count + len(kept)] = features[kept]
        self._count += len(kept)
        odds = odds * (labels >= 0).sum() / max(len(defective), 1)
        self._columns.append(
            (torch.full_like(kept, shot.image), labels[kept], odds[kept], is_drawn[kept])
        )

    def _window(
        self, pixels: Pixels, scaled: Size, truth: Instances, generator: torch.Generator
    ) -> tuple[int, int, int, int]:
        """Choose the part of an image to encode: all of it, or a crop that shows any defect."""
        size = np.array(pixels.shape[1::-1])
        reach = self._side * self._encoder.patch / self._level.zoom * size / scaled
        extent = np.minimum(reach, size).astype(int)
        place, pick = (
            torch.rand(2, generator=generator).numpy(),
            torch.rand((), generator=generator),
        )
        # Past the edges too, so that they are shown as often as the middle.
        corner = place * (size + extent / 2) - 0.75 * extent
        if len(boxes := truth.boxes[is_sought(truth)]):
            corner = boxes[int(pick * len(boxes))].reshape(2, 2).mean(0) - extent * (
                0.2 + 0.6 * place
            )
        corner = corner.clip(0, size - extent).astype(int)
        x0, y0, x1, y1 = np.r_[corner, corner + extent].tolist()
        return x0, y0, x1, y1


def gather(
    gatherers: list[Gatherer],
    dataset: Dataset,
    shots: list[Shot],
    steps: Preprocessing,
    generator: torch.Generator,
    has_time: Callable[[], bool],
) -> list[Patches]:
    """Encode the shots at every level, until they, the time or the room run out."""
    sizes = steps.nominal_sizes(dataset.sizes, dataset.pixel_metres).tolist()
    sound = 0
    for shot, pixels, truth in _decoded(dataset, shots, steps):
        for gatherer in gatherers:
            gatherer.add(shot, pixels, steps.scaled(sizes[shot.image]), truth, steps, generator)
        sound += not len(truth)
        if any(each.is_full for each in gatherers) or (not has_time() and sound >= FEWEST_SOUND):
            break
    if not sound:
        raise MaskwrightError("No image of a sound part could be read, for the reasons above.")
    return [gatherer.patches() for gatherer in gatherers]


def _decoded(
    dataset: Dataset, shots: list[Shot], steps: Preprocessing
) -> Iterator[tuple[Shot, Pixels, Instances]]:
    for shot in events.track(shots, "Learning from the images", len(shots)):
        sample = dataset[shot.image]
        try:
            pixels = steps.fit_channels(sample.read_image(), sample.name)
        except MaskwrightError as error:
            logger.warning("%s It is not learnt from.", error)
        else:
            yield shot, pixels, sample.instances or Instances()


def _targets(
    truth: Instances, window: tuple[int, int, int, int], grid: torch.Size
) -> tuple[Tensor, Tensor]:
    """Label the patches of a window, and say how often to draw each defective one.

    A patch shows a defect if it has at least half as much of it as the patch that has most.
    """
    labels, odds = torch.full((math.prod(grid),), SOUND), torch.zeros(math.prod(grid))
    x0, y0, x1, y1 = window
    for box, mask, label, is_learnt in zip(
        truth.boxes, masks_of(truth), truth.labels.tolist(), is_sought(truth), strict=True
    ):
        whole = mask.bitmap() if mask is not None else None
        part = (whole if whole and whole.area else filled(box)).within(*window)
        if not part.area:
            continue
        canvas = torch.zeros(1, y1 - y0, x1 - x0)
        height, width = part.pixels.shape
        top, left = part.y - y0, part.x - x0
        canvas[0, top : top + height, left : left + width] = torch.tensor(part.pixels)
        cover = F.adaptive_avg_pool2d(canvas, (grid[0], grid[1])).flatten()
        labels[(cover > 0) & (labels == SOUND)] = UNKNOWN
        if is_learnt:
            shows = cover >= cover.max() / 2
            labels[shows], odds[shows] = label, float(shows.sum()) ** -0.5
    return labels, odds
