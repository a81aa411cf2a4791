"""The RoI heads' box branch: proposal sampling, the Fast R-CNN losses, NMS and Soft-NMS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright import ops
from maskwright.families.rcnn.config import BoxHeadConfig
from maskwright.families.rcnn.heads.box_heads import FullyConnectedHead, PositionSensitiveHead
from maskwright.families.rcnn.heads.soft_nms import soft_nms
from maskwright.families.rcnn.sampling import (
    Draws,
    balanced_sample,
    class_balanced_keys,
    picked,
)
from maskwright.models import boxes
from maskwright.models.batch import Batch, GroundTruth
from maskwright.models.network import Detections
from maskwright.ops.arguments import constant
from maskwright.ops.exporting import highest, in_pieces

FOREGROUND_IOU = 0.5
_REGIONS_AT_ONCE = 1024
_JITTER = 0.12 * 2**0.5
"""Times the inverse error function of a uniform draw, a normal one of deviation 0.12."""


@dataclass(frozen=True)
class Regions:
    """(B, K) training regions, each with its target class and box."""

    boxes: Tensor
    objects: Tensor
    """The nearest object's position in the truth."""
    targets: Tensor
    """That object's box; for the background, the region's own."""
    labels: Tensor
    """That object's class."""
    foreground: Tensor
    counted: Tensor
    """False for padding, and for a region that is neither foreground nor background."""

    def picked(self, rows: Tensor, real: Tensor) -> "Regions":
        chosen = Regions(*(picked(column, rows) for column in vars(self).values()))
        return replace(chosen, foreground=chosen.foreground & real, counted=chosen.counted & real)


class RoIHeads(nn.Module):
    """The second stage for boxes: a pooler and a box head. The mask head stands beside it."""

    def __init__(self, config: BoxHeadConfig, channels: int, strides: Sequence[int], classes: int):
        super().__init__()
        self.config, self.classes = config, classes
        head = PositionSensitiveHead if config.position_sensitive else FullyConnectedHead
        self.head = head(config, channels, strides, classes)

    @torch.no_grad()
    def select_training_samples(
        self, maps: Sequence[Tensor], proposals: Tensor, batch: Batch, draws: Draws
    ) -> Regions:
        """Label and sample the regions to train on, from (B, P, 4) proposals, the true boxes, and
        jittered copies of those."""
        truth, copies = batch.truth, 1 + self.config.jittered_copies
        assert truth
        on_host = batch.truth_on_host
        counts = (copies * boxes.has_area(on_host.boxes).sum(1)).tolist() if on_host else []
        own = truth.boxes.repeat_interleave(copies, 1)
        if copies > 1:
            jitter = _JITTER * (2 * draws.uniform(own, counts) - 1).clamp(-0.999).erfinv()
            jitter[:, ::copies] = 0
            own = boxes.decode(jitter, own)
        regions = self._label(torch.cat([proposals, own], 1), truth)
        if self.config.ohem:
            return self._hardest(maps, regions)
        keys = draws.uniform(regions.counted, [proposals.shape[1] + n for n in counts])
        foreground, background = regions.foreground, regions.counted & ~regions.foreground
        if self.config.class_balanced:
            keys = class_balanced_keys(keys, regions.labels, foreground, self.classes)
        count, share = self.config.regions_sampled, self.config.foreground_share
        rows, real = balanced_sample(foreground, background, keys, count, share)
        return regions.picked(rows, real)

    def losses(self, maps: Sequence[Tensor], regions: Regions) -> dict[str, Tensor]:
        """The Fast R-CNN losses: classification and box regression."""
        class_loss, box_loss = self._region_losses(
            regions, *self.head(maps, boxes.as_rois(regions.boxes))
        )
        count = self.config.regions_sampled
        return {"class": class_loss.sum() / count, "box": box_loss.sum() / count}

    def candidates(
        self, maps: Sequence[Tensor], proposals: Tensor, bounds: Tensor, min_score: float
    ) -> tuple[Detections, Tensor]:
        """Score and regress one image's (P, 4) proposals, and clip the boxes to (1, 4) bounds.

        Returns the boxes before NMS, and the row of each one's proposal.
        """
        config = self.config
        logits, deltas = self.head_outputs(maps, boxes.as_rois(proposals[None]))
        scores = logits.softmax(1)[:, 1:]
        if config.iterative_refinement:
            proposals = boxes.decode(deltas[:, 0], proposals, config.box_weights)
            proposals = boxes.clip_to(proposals, bounds).nan_to_num()
            logits, deltas = self.head_outputs(maps, boxes.as_rois(proposals[None]))
            scores = (scores + logits.softmax(1)[:, 1:]) / 2
        rows, labels = (scores >= min_score).nonzero().unbind(1)
        found = boxes.decode(_of_class(deltas, rows, labels), proposals[rows], config.box_weights)
        found = boxes.clip_to(found, bounds)
        usable = boxes.has_area(found).nonzero()[:, 0]
        return Detections(found, scores[rows, labels], labels, None).picked(usable), rows[usable]

    def refined(self, maps: Sequence[Tensor], regions: Tensor) -> tuple[Tensor, Tensor]:
        """Run the head on one image's (K, 4) regions. Returns the likeliest class's boxes, and (K,
        classes) scores."""
        logits, deltas = self.head_outputs(maps, boxes.as_rois(regions[None]))
        scores = logits.softmax(1)[:, 1:]
        rows = torch.arange(scores.shape[0], device=scores.device)
        deltas = _of_class(deltas, rows, scores.argmax(1))
        return boxes.decode(deltas, regions, self.config.box_weights), scores

    def suppressed(self, found: Detections, min_score: float, limit: int) -> Detections:
        """Apply NMS or Soft-NMS within each class, and keep the best `limit` candidates."""
        most = 3 * limit if self.config.soft_nms else limit
        found = found.picked(
            ops.best_boxes(found.boxes, found.scores, found.labels, self.config.nms_iou, most)
        )
        if not self.config.soft_nms:
            return found
        found = replace(found, scores=soft_nms(found.boxes, found.scores, found.labels))
        best, kept = highest(found.scores, limit)
        return found.picked(kept[(best >= min_score).nonzero()[:, 0]])

    def _label(self, candidates: Tensor, truth: GroundTruth) -> Regions:
        """Match (B, K, 4) proposals to the ground truth."""
        counted = boxes.has_area(candidates)
        # Padding goes through the head too, and must not turn a loss that counts for 0 into NaN.
        candidates = candidates.where(counted[..., None], constant([0, 0, 1, 1], candidates))
        if truth.ignored_regions.numel():
            counted &= boxes.cover(candidates, truth.ignored_regions) <= 0.5
        if truth.hard_boxes.numel():
            counted &= boxes.best_matches(candidates, truth.hard_boxes)[0] < FOREGROUND_IOU
        overlap, objects = boxes.best_matches(candidates, truth.boxes)
        foreground = counted & (overlap >= FOREGROUND_IOU)
        targets = picked(truth.boxes, objects).where(foreground[..., None], candidates)
        labels = truth.labels.gather(1, objects)
        return Regions(candidates, objects, targets, labels, foreground, counted)

    def _hardest(self, maps: Sequence[Tensor], regions: Regions) -> Regions:
        """Pick the regions with the highest losses, less near duplicates: online hard example
        mining."""
        outputs = self.head_outputs(maps, boxes.as_rois(regions.boxes))
        losses = torch.add(*self._region_losses(regions, *outputs)).view_as(regions.counted)
        most = min(self.config.regions_sampled, losses.shape[1])
        rows = ops.best_boxes_of_batch(regions.boxes, losses, regions.counted.long(), 0.7, most)
        return regions.picked(rows, rows >= 0)

    def head_outputs(self, maps: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        """Run the box head on the regions in chunks, and return its logits and deltas."""
        logits, deltas = in_pieces(partial(self.head, maps), _REGIONS_AT_ONCE, rois)
        return logits, deltas

    def _region_losses(
        self, regions: Regions, logits: Tensor, deltas: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The class loss and the box loss of each region."""
        every = Regions(*(column.flatten(0, 1) for column in vars(regions).values()))
        rows = torch.arange(len(logits), device=logits.device)
        deltas, weights = _of_class(deltas, rows, every.labels), self.config.box_weights
        wanted = boxes.encode(every.targets, every.boxes, weights)
        box_loss = F.smooth_l1_loss(deltas, wanted, beta=1 / 9, reduction="none").sum(1)

        soft_label = every.foreground.float()
        if self.config.score_by_overlap:
            overlap = boxes.iou(boxes.decode(deltas.detach(), every.boxes, weights), every.targets)
            soft_label *= ((overlap - 0.2) / 0.7).clamp(0, 1)
        nll = -logits.log_softmax(1)
        class_loss = soft_label * nll[rows, every.labels + 1] + (1 - soft_label) * nll[:, 0]
        return class_loss * every.counted, box_loss * every.foreground


def _of_class(deltas: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    return deltas[rows, labels.clamp(max=deltas.shape[1] - 1)]
