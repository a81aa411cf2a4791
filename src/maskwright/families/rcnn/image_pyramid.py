"""Multi-scale testing: one detector on an image at several sizes, and perhaps on its mirror image.

Each level proposes the objects that it sees at a good size. Then all levels read every box, and
their answers are averaged, weighted by how good that size is. So there is only one NMS, and no
seam between the sizes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.families.rcnn.config import Config
from maskwright.families.rcnn.crowding import BoxSearch, Candidates, is_spent
from maskwright.families.rcnn.heads.roi_heads import RoIHeads
from maskwright.families.rcnn.proposals.rpn import RegionProposalNetwork
from maskwright.models import boxes
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.batch import SMALLEST_CANVAS
from maskwright.models.network import Detections
from maskwright.ops.dense import resized_images
from maskwright.ops.exporting import remembering, under_way

_BEST_SIZE = 56
"""The square root of the area, in a level's pixels, at which an object is seen best."""
_LEAST_WEIGHT = 0.2
"""A level has no say on a box that weighs less there than this share of its best level."""
_FAINT_SCORE = 0.025
"""A box that scores less at first is not read again."""
_HOPEFUL_SHARE = 0.4
"""Nor, once the limits have grown, is one that scores less than this share of the threshold."""


@dataclass(frozen=True)
class Level:
    """One level of an image pyramid: the (1, C, H, W) image at one size, with its feature maps."""

    image: Tensor
    maps: Sequence[Tensor]
    shrink: int = 1
    hflip: bool = False
    classes: Sequence[int] = ()
    """The class that each class has on this level, if any changes."""

    def seen(self, found: Tensor) -> Tensor:
        """Map (K, 4) boxes from the full-size image to this level's pixels."""
        return self._hflipped(found / self.shrink)

    def restored(self, found: Tensor) -> Tensor:
        """Map (K, 4) boxes from this level's pixels back to the full-size image."""
        return self._hflipped(found) * self.shrink

    def labels(self, labels: Tensor) -> Tensor:
        """Map (K,) classes of the real image to those that this level shows, which a flip may
        swap."""
        return labels.new_tensor(self.classes)[labels] if self.classes else labels

    def _hflipped(self, found: Tensor) -> Tensor:
        if not self.hflip:
            return found
        x0, y0, x1, y1 = found.unbind(1)
        width = self.image.shape[3]
        return torch.stack([width - x1, y0, width - x0, y1], 1)


def levels_of(image: Tensor, config: Config, network: BackboneNetwork) -> list[Level]:
    """Run the backbone and neck on a (1, C, H, W) canvas at its own size, at half of it, and so on.

    DINOv2 sees the canvas once for all sizes, and once more for all their mirror images.
    """
    assert config.image_pyramid
    encoded: dict[bool, Tensor] = {}
    levels, flips = [], (False, True)[: 1 + config.image_pyramid.hflip]
    if network.dinov2:
        shown = _shrunk(image, round(1 / config.training_zoom[1]))
        encoded = {flip: _flipped(network.dinov2(_flipped(shown, flip)), flip) for flip in flips}
    for shrink, flip in product([2**n for n in range(config.image_levels)], flips):
        small, features = _shrunk(image, shrink), None
        shown = small if shrink == 1 else _padded(small)
        if network.dinov2:
            rows, columns = network.dinov2.grid(small.shape[2:])
            whole = network.dinov2.grid(shown.shape[2:])
            features = F.interpolate(encoded[flip], (rows, columns), mode="bilinear")
            features = F.pad(features, (0, whole[1] - columns, 0, whole[0] - rows), "replicate")
            features = _flipped(features, flip)
        shown, classes = _flipped(shown, flip), config.flipped_classes * flip
        levels.append(Level(shown, network.pyramid(shown, features), shrink, flip, classes))
    return levels


def level_weights(levels: Sequence[Level], found: Tensor) -> Tensor:
    """Weigh each level by how well it suits the size of each of (K, 4) boxes, as (L, K). A box's
    weights add up to 1."""
    octaves = boxes.areas(found).clamp(min=1).log2() / 2
    distances = torch.stack([octaves - math.log2(v.shrink * _BEST_SIZE) for v in levels]).square()
    weights = ((distances.amin(0) - distances) / 2).exp()
    weights = weights * (weights >= _LEAST_WEIGHT)
    return weights / weights.sum(0)


def averaged(
    levels: Sequence[Level], found: Tensor, read: Callable[[Level, Tensor], Tensor]
) -> Tensor:
    """Average the levels' answers for (K, 4) boxes, weighted by how well each level suits each box.

    `read(level, rows)` gives one level's answers for those rows.
    """
    total: Any = 0
    for level, weights in zip(levels, level_weights(levels, found), strict=True):
        has_say = weights > 0
        answers = read(level, has_say.nonzero()[:, 0])
        # Row 0 stands in for the boxes that this level doesn't read.
        answers = torch.cat([answers.new_zeros(1, *answers.shape[1:]), answers])
        spread = answers[has_say.long().cumsum(0) * has_say]
        total = total + spread * weights.view(-1, *[1] * (spread.ndim - 1))
    return total


class PyramidSearch(BoxSearch):
    """A `BoxSearch` that pools the boxes of all levels of an image pyramid. `bounds` is the image's
    (1, 4) box."""

    def __init__(
        self,
        rpn: RegionProposalNetwork,
        roi_heads: RoIHeads,
        levels: Sequence[Level],
        bounds: Tensor,
    ) -> None:
        self.rpn, self.roi_heads, self.levels, self.bounds = rpn, roi_heads, levels, bounds
        self.searches = [
            BoxSearch(rpn, roi_heads, level.maps, level.seen(bounds), level.seen(bounds))
            for level in levels
        ]
        # An attempt with wider limits meets most regions of the last one again.
        self.remembers = bounds.is_cpu and not under_way()
        self._readers = {id(v): remembering(partial(_read, roi_heads, v, bounds)) for v in levels}

    def candidates(self, proposals: int, min_score: float, counted: float) -> Candidates:
        parts, spent, faint = [], [], _FAINT_SCORE
        if self.remembers and proposals > self.rpn.config.proposals:
            faint = max(faint, _HOPEFUL_SHARE * min_score)
        for number, (level, search) in enumerate(zip(self.levels, self.searches, strict=True)):
            regions, late = search.proposals(proposals)
            read = self._read(level, regions)
            best = read[:, 4:].amax(1)
            spent.append(is_spent((best >= counted) & late, late))
            suits = level_weights(self.levels, read[:, :4])[number] > 0
            suits = suits & ((best >= faint) | (best >= min_score))
            rows = (suits & boxes.has_area(read[:, :4])).nonzero()[:, 0]
            parts.append((read[rows], late[rows]))
        first, late = (torch.cat(column) for column in zip(*parts, strict=True))
        found = first[:, :4]
        second = averaged(self.levels, found, lambda v, rows: self._read(v, v.seen(found[rows])))
        found, scores = second[:, :4], (first[:, 4:] + second[:, 4:]) / 2
        rows, labels = ((scores >= min_score) & boxes.has_area(found)[:, None]).nonzero().unbind(1)
        detections = Detections(found[rows], scores[rows, labels], labels, None)
        return Candidates(detections, late[rows], torch.stack(spent).any())

    def _read(self, level: Level, regions: Tensor) -> Tensor:
        """Run the box head on a level's regions. Returns (K, 4 + classes): refined boxes in the
        full image, and scores."""
        return self._readers[id(level)](regions)


def _read(roi_heads: RoIHeads, level: Level, bounds: Tensor, regions: Tensor) -> Tensor:
    found, scores = roi_heads.refined(level.maps, regions)
    scores = scores[:, level.classes] if level.classes else scores
    found = boxes.clip_to(level.restored(found), bounds).nan_to_num()
    return torch.cat([found, scores], 1)


def _shrunk(image: Tensor, factor: int) -> Tensor:
    """Average squares of 2, 4 or more pixels. On a CPU, `avg_pool2d` takes thrice as long."""
    for _ in range(factor.bit_length() - 1):
        image = resized_images(image, factor=0.5)
    return image


def _flipped(maps: Tensor, hflip: bool) -> Tensor:
    return maps.flip(3) if hflip else maps


def _padded(image: Tensor) -> Tensor:
    below, beside = (SMALLEST_CANVAS - 1 - (side - 1) % SMALLEST_CANVAS for side in image.shape[2:])
    return F.pad(image, (0, beside, 0, below))
