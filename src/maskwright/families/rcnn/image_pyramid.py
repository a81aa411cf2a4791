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
from maskwright.ops.arguments import constant
from maskwright.ops.dense import resized_images
from maskwright.ops.exporting import may_take_shortcuts, remembering

_BEST_SIZE = 56
"""The square root of the area, in a level's pixels, at which an object is seen best."""
_LEAST_WEIGHT = 0.2
"""A level has no say on a box that weighs less there than this share of its best level."""
_FAINT_SCORE = 0.025
"""A box that scores less at first is not read again."""
_MANY_PROPOSALS = 600
"""From so many on, a CPU leaves out the readings that the next three limits describe."""
_HOPEFUL_SCORE = 0.15
"""A box that scores less at first keeps that answer."""
_GROWTH = 1.3
"""A coarse level reads no proposal that would be too small for it even if it grew this much."""
_TAKEN_IOU, _TAKEN_IOU_AMONG_CLASSES = 0.4, 0.7
"""A proposal is not read if it overlaps this much with an object of the last attempt. An object of
one class may lie within one of another."""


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
        return constant(self.classes, labels)[labels] if self.classes else labels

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
    flips = (False, True)[: 1 + config.image_pyramid.hflip]
    # A GPU's time goes into launching kernels, so there the mirror image shares a batch.
    batches = [flips] if _is_launch_bound(image) else [(flip,) for flip in flips]
    encoded, levels = {}, []
    if network.dinov2:
        shown = _shrunk(image, round(1 / config.training_zoom[1]))
        encoded = {each: _flipped(network.dinov2(_flipped(shown, each)), each) for each in batches}
    for shrink, each in product([2**n for n in range(config.image_levels)], batches):
        small, features = _shrunk(image, shrink), None
        shown = small if shrink == 1 else _padded(small)
        if network.dinov2:
            rows, columns = network.dinov2.grid(small.shape[2:])
            whole = network.dinov2.grid(shown.shape[2:])
            features = F.interpolate(encoded[each], (rows, columns), mode="bilinear")
            features = F.pad(features, (0, whole[1] - columns, 0, whole[0] - rows), "replicate")
            features = _flipped(features, each)
        maps = network.pyramid(shown := _flipped(shown, each), features)
        for n, flip in enumerate(each):
            first, *own = (batch[n : n + 1] if each[1:] else batch for batch in (shown, *maps))
            levels.append(Level(first, own, shrink, flip, config.flipped_classes * flip))
    return levels


def level_weights(levels: Sequence[Level], found: Tensor, least: float = _LEAST_WEIGHT) -> Tensor:
    """Weigh each level by how well it suits the size of each of (K, 4) boxes, as (L, K). A box's
    weights add up to 1."""
    octaves = boxes.areas(found).clamp(min=1).log2() / 2
    distances = torch.stack([octaves - math.log2(v.shrink * _BEST_SIZE) for v in levels]).square()
    weights = ((distances.amin(0) - distances) / 2).exp()
    weights = weights * (weights >= least)
    return weights / weights.sum(0)


def averaged(
    levels: Sequence[Level],
    found: Tensor,
    read: Callable[[Level, Tensor], Tensor],
    *,
    best_only: bool = False,
) -> Tensor:
    """Average the levels' answers for (K, 4) boxes, weighted by how well each level suits each box.

    `read(level, rows)` gives one level's answers for those rows. With `best_only`, a box is read
    only at the size that suits it best.
    """
    total: Any = 0
    least = 1 if best_only else _LEAST_WEIGHT
    for level, weights in zip(levels, level_weights(levels, found, least), strict=True):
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
        self.objects = bounds[:0]
        self._earlier: Detections | None = None
        self.remembers = may_take_shortcuts(bounds)
        self._readers = {id(v): remembering(partial(_read, roi_heads, v, bounds)) for v in levels}

    def candidates(self, proposals: int, min_score: float, counted: float) -> Candidates:
        parts, spent = [], []
        is_sparing = self.remembers and proposals >= _MANY_PROPOSALS
        for number, (level, search) in enumerate(zip(self.levels, self.searches, strict=True)):
            regions, all_late = search.proposals(proposals)
            late, late_hits = all_late, all_late[:0]
            if is_sparing:
                is_taken, is_small = self._needless(number, level.restored(regions))
                rows = (~is_taken & ~is_small).nonzero()[:, 0]
                regions, late, late_hits = regions[rows], late[rows], late[is_taken]
            read = self._read(level, regions)
            best = read[:, 4:].amax(1)
            spent.append(is_spent(torch.cat([late_hits, (best >= counted) & late]), all_late))
            suits = level_weights(self.levels, read[:, :4])[number] > 0
            suits = suits & ((best >= _FAINT_SCORE) | (best >= min_score))
            rows = (suits & boxes.has_area(read[:, :4])).nonzero()[:, 0]
            parts.append((read[rows], late[rows]))
        first, late = (torch.cat(column) for column in zip(*parts, strict=True))
        if is_sparing:
            rows = (first[:, 4:].amax(1) >= _HOPEFUL_SCORE).nonzero()[:, 0]
            second = first.index_put((rows,), self._read_again(first[rows, :4]))
        else:
            second = self._read_again(first[:, :4])
        found, scores = second[:, :4], (first[:, 4:] + second[:, 4:]) / 2
        rows, labels = ((scores >= min_score) & boxes.has_area(found)[:, None]).nonzero().unbind(1)
        detections = Detections(found[rows], scores[rows, labels], labels, None)
        late = late[rows]
        if is_sparing and self._earlier:  # They stand for the proposals that were not read.
            kept = self._earlier.where(self._earlier.scores >= min_score)
            detections = Detections(
                torch.cat([kept.boxes, detections.boxes]),
                torch.cat([kept.scores, detections.scores]),
                torch.cat([kept.labels, detections.labels]),
                None,
            )
            late = F.pad(late, (len(kept.scores), 0))
        self._earlier = detections
        return Candidates(detections, late, torch.stack(spent).any())

    def _needless(self, number: int, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Mark those of a level's (P, 4) proposals, in the full image, that lie on
        objects found already; and those that are too small for it."""
        is_taken = is_small = torch.zeros_like(regions[:, 0], dtype=torch.bool)
        if len(self.objects):
            most = _TAKEN_IOU if self.roi_heads.classes == 1 else _TAKEN_IOU_AMONG_CLASSES
            is_taken = boxes.best_matches(regions[None], self.objects[None])[0][0] > most
        if (shrink := self.levels[number].shrink) > 1:
            has_no_say = level_weights(self.levels, _GROWTH * regions)[number] == 0
            is_small = has_no_say & (boxes.areas(regions) < (shrink * _BEST_SIZE) ** 2)
        return is_taken, is_small

    def _read_again(self, found: Tensor) -> Tensor:
        """Run the box head on (K, 4) boxes at every level that suits them, and average."""
        return averaged(self.levels, found, lambda v, rows: self._read(v, v.seen(found[rows])))

    def _read(self, level: Level, regions: Tensor) -> Tensor:
        """Run the box head on a level's regions. Returns (K, 4 + classes): refined boxes in the
        full image, and scores."""
        return self._readers[id(level)](regions)


def _read(roi_heads: RoIHeads, level: Level, bounds: Tensor, regions: Tensor) -> Tensor:
    found, scores = roi_heads.refined(level.maps, regions)
    if level.classes:
        scores = scores[:, level.labels(torch.arange(len(level.classes), device=scores.device))]
    found = boxes.clip_to(level.restored(found), bounds).nan_to_num()
    return torch.cat([found, scores], 1)


def _shrunk(image: Tensor, factor: int) -> Tensor:
    """Average squares of 2, 4 or more pixels. On a CPU, `avg_pool2d` takes thrice as long."""
    for _ in range(factor.bit_length() - 1):
        image = resized_images(image, factor=0.5)
    return image


def _is_launch_bound(image: Tensor) -> bool:
    return not image.is_cpu


def _flipped(maps: Tensor, hflips: Sequence[bool]) -> Tensor:
    """Make a batch with an image for each flag, flipped if that is set. `maps` holds one image for
    all, or one for each."""
    if not hflips[1:]:
        return maps.flip(3) if hflips[0] else maps
    images = maps.expand(len(hflips), -1, -1, -1).split(1)
    parts = [_flipped(image, [flip]) for image, flip in zip(images, hflips, strict=True)]
    return torch.cat(parts).contiguous(memory_format=torch.channels_last)


def _padded(image: Tensor) -> Tensor:
    below, beside = (SMALLEST_CANVAS - 1 - (side - 1) % SMALLEST_CANVAS for side in image.shape[2:])
    return F.pad(image, (0, beside, 0, below))
