"""The region proposal network (RPN)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright import ops
from maskwright.families.rcnn.config import RPNConfig
from maskwright.families.rcnn.proposals.anchors import Anchors
from maskwright.families.rcnn.proposals.matcher import BACKGROUND_IOU, FOREGROUND_IOU, match
from maskwright.families.rcnn.sampling import Draws, balanced_sample, picked
from maskwright.models import boxes
from maskwright.models.batch import Batch
from maskwright.models.network import convolutions, initialised
from maskwright.ops.dense import LANES, linear
from maskwright.ops.exporting import highest


class Proposals(NamedTuple):
    """One image's proposals, best first. Any without area are zeros, and last."""

    boxes: Tensor
    """(P, 4)."""
    late: Tensor
    """(P,): whether limits of half the size would have left it out."""


class RegionProposalNetwork(nn.Module):
    """The RPN: an objectness score and box deltas for every anchor, and proposals from those.

    It scores every anchor without gradients, and only the sampled ones with. The loss touches a
    few hundred anchors, so running the head again on their 3x3 patches gives the same gradient as
    a backward pass over the whole pyramid, for almost nothing.
    """

    anchor_type, anchor_offset = Anchors, 0.5

    def __init__(self, config: RPNConfig, channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.config, self.strides = config, list(strides)
        if len(config.anchor_sizes) > len(strides):
            self.strides.append(2 * strides[-1])
        shapes = len(config.anchor_sizes[0]) * len(config.anchor_ratios)
        width = config.width or min(channels, 512)
        self.earlier = convolutions(channels, channels, config.convolutions - 1)
        self.hidden = nn.Conv2d(channels, width, 3, padding=1)
        self.scores = nn.Conv2d(width, shapes, 1)
        self.deltas = nn.Conv2d(width, 4 * shapes, 1)
        for layer in (self.hidden, self.scores, self.deltas):
            initialised(layer, std=0.01)

    def prepare(self, features: Sequence[Tensor]) -> tuple[list[Tensor], Anchors]:
        """Run the head's earlier convolutions on each level, and return those maps with their
        anchors."""
        levels = [*features, F.max_pool2d(features[-1], 1, 2)][: len(self.strides)]
        maps = [self.earlier(level) for level in levels]
        return maps, self.anchors_over(maps)

    def anchors_over(self, maps: Sequence[Tensor]) -> Anchors:
        return self.anchor_type(self.config, maps, self.strides, self.anchor_offset)

    @torch.no_grad()
    def propose(self, maps: Sequence[Tensor], anchors: Anchors, batch: Batch) -> Tensor:
        """Propose (B, P, 4) boxes to train on. An image that has fewer gets zeros."""
        limit, bounds = self.config.training_proposals, boxes.bounds_in(batch)
        found, scores, groups, _ = self.candidates(self.score(maps), anchors, bounds, limit)
        kept = ops.best_boxes_of_batch(found, scores, groups, self.config.nms_iou, limit)
        return picked(found, kept).where(kept[..., None] >= 0, 0.0)

    def score(self, maps: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Run the head on every level. Returns each level's (B, A) objectness logits and (B, A, 4)
        deltas."""
        scored = []
        shapes, bias = self.scores.out_channels, torch.cat([self.scores.bias, self.deltas.bias])  # type: ignore[list-item]
        weight = torch.cat([self.scores.weight, self.deltas.weight]).flatten(1)
        if weight.is_cpu:  # Our kernel, which is four times as quick here, takes whole panels.
            spare = -5 * shapes % LANES
            weight, bias = F.pad(weight, (0, 0, 0, spare)), F.pad(bias, (0, spare))
        for level in maps:
            hidden = self.at_anchor_cells(self.hidden(level).relu_())
            # So few outputs cost less than reading the map does, so one pass gives them all.
            both = linear(hidden.permute(0, 2, 3, 1), weight, bias)
            scores = both[..., :shapes].flatten(1).float()
            deltas = both[..., shapes : 5 * shapes].reshape(len(level), -1, 4)
            scored.append((scores, deltas))
        return scored

    def at_anchor_cells(self, level: Tensor) -> Tensor:
        """Select the cells of a (B, C, h, w) map that have anchors. By default, all have."""
        return level

    def select(
        self, scored: Sequence[tuple[Tensor, Tensor]], anchors: Anchors, bounds: Tensor, limit: int
    ) -> list[Proposals]:
        """Keep up to `limit` of each image's candidates, by NMS."""
        found, scores, groups, late = self.candidates(scored, anchors, bounds, limit)
        proposals = []
        # Image by image, since a GPU's work for this grows with the square of the boxes.
        for n in range(len(bounds)):
            kept = ops.best_boxes(found[n], scores[n], groups[n], self.config.nms_iou, limit)
            either = late[n][kept] | _in_later_half(kept, limit)
            proposals.append(Proposals(found[n][kept], either))
        return proposals

    def candidates(
        self, scored: Sequence[tuple[Tensor, Tensor]], anchors: Anchors, bounds: Tensor, limit: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Decode enough of the best anchors for `limit` proposals, and clip them to (B, 4) bounds.

        (B, K) each: the boxes, their scores, their groups for NMS, and whether they are `late`.
        """
        config = self.config
        if config.pre_nms:
            pre_nms = limit * config.pre_nms // config.proposals
        else:
            pre_nms = limit if len(scored) > 1 else 6 * limit
        candidates = []
        for (scores, deltas), start in zip(scored, anchors.starts, strict=False):
            scores, places = highest(scores, pre_nms)
            deltas = deltas.gather(1, places[..., None].expand(-1, -1, 4))
            candidates.append((scores, deltas, places + start, _in_later_half(scores, pre_nms)))
        scores, deltas, numbers, late = (torch.cat(c, 1) for c in zip(*candidates, strict=True))

        found = boxes.clip_to(boxes.decode(deltas, anchors.boxes(numbers)), bounds[:, None])
        usable = boxes.has_area(found)
        found, scores = found.where(usable[..., None], 0.0), scores.where(usable, -torch.inf)
        return found, scores, anchors.locate(numbers)[0] if scored[1:] else 0 * numbers, late

    def losses(
        self, maps: Sequence[Tensor], anchors: Anchors, batch: Batch, draws: Draws
    ) -> dict[str, Tensor]:
        """The RPN's objectness loss and box regression loss."""
        assert batch.truth
        numbers, real, foreground, objects = self._sample(anchors, batch, draws)
        sampled = anchors.boxes(numbers)
        wanted = picked(batch.truth.boxes, objects).where(foreground[..., None], sampled)
        targets = boxes.encode(wanted, sampled)
        scores, deltas = self._at_anchors(maps, anchors, numbers)
        class_loss = F.binary_cross_entropy_with_logits(
            scores, foreground.float(), reduction="none"
        )
        box_loss = F.smooth_l1_loss(deltas, targets, beta=1 / 9, reduction="none").sum(-1)
        return {
            "proposal_score": (class_loss * real).sum() / self.config.anchors_sampled,
            "proposal_box": (box_loss * foreground).sum() / self.config.anchors_sampled,
        }

    def _sample(
        self, anchors: Anchors, batch: Batch, draws: Draws
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Assign targets to anchors, and sample them.

        (B, K) each: anchor numbers; which are real picks; which are foreground; and of what.
        """
        truth = batch.truth_on_host or batch.truth
        assert truth and batch.truth
        overlap, objects, is_best = match(anchors, truth.boxes)
        foreground = is_best | (overlap >= FOREGROUND_IOU)
        background = ~is_best & (overlap < BACKGROUND_IOU)
        if truth.ignored_regions.numel():
            counted = anchors.cover(batch.truth.ignored_regions) <= 0.5
            foreground, background = foreground & counted, background & counted
        if truth.hard_boxes.numel():
            hard = match(anchors, truth.hard_boxes)
            foreground &= ~hard.is_best & (hard.overlap < FOREGROUND_IOU)
            background &= ~hard.is_best & (hard.overlap < BACKGROUND_IOU)
        keys = draws.uniform(overlap, [anchors.count] * len(overlap))
        numbers, real = balanced_sample(
            foreground, background, keys, self.config.anchors_sampled, 0.5
        )
        return numbers, real, foreground.gather(1, numbers) & real, objects.gather(1, numbers)

    def _at_anchors(
        self, maps: Sequence[Tensor], anchors: Anchors, numbers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the head, with gradients, only at (B, K) anchors. Returns their scores and (B, K, 4)
        deltas."""
        levels, cells, shapes = anchors.locate(numbers.flatten())
        # RoIAlign over three whole cells, one sample each, is a gather from all levels at once.
        windows = torch.cat([cells - 1, cells + 2], 1) * anchors.strides[levels, None]
        rois = boxes.as_rois(windows.float().view(len(numbers), -1, 4))
        scales = [1 / stride for stride in self.strides]
        patches = ops.pyramid_roi_align(maps, rois, levels, 3, scales, 1, True)
        # It repeats the map's edge, where the convolution pads with zeros.
        taps = cells[..., None] + torch.arange(-1, 2, device=cells.device)
        inside = (taps >= 0) & (taps < anchors.grids[levels, :, None])
        on_map = inside[:, 1, :, None] & inside[:, 0, None]
        patches = patches.permute(0, 2, 3, 1) * on_map[..., None]

        hidden = _at_one_place(self.hidden, patches).relu()
        rows = torch.arange(len(hidden), device=hidden.device)
        scores = _at_one_place(self.scores, hidden)[rows, shapes]
        deltas = _at_one_place(self.deltas, hidden).unflatten(1, (-1, 4))[rows, shapes]
        return scores.float().view_as(numbers), deltas.float().view(*numbers.shape, 4)


def _in_later_half(ranked: Tensor, limit: int) -> Tensor:
    return 2 * torch.ones_like(ranked, dtype=torch.int64).cumsum(-1) > limit


def _at_one_place(convolution: nn.Conv2d, patches: Tensor) -> Tensor:
    """Apply a convolution to channels-last patches of its kernel's size, for one output each."""
    weight = convolution.weight.permute(0, 2, 3, 1).flatten(1)
    return F.linear(patches.flatten(1), weight, convolution.bias)
