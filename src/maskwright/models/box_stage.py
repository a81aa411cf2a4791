"""The second stage: which regions a box head learns from, its losses, and its detections."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright import ops
from maskwright.core.preprocessing import Size
from maskwright.models import boxes
from maskwright.models.architecture import BoxHeadShape
from maskwright.models.batch import Truth
from maskwright.models.box_heads import FullyConnectedHead, PositionSensitiveHead
from maskwright.models.network import Detections
from maskwright.models.sampling import balanced_sample
from maskwright.ops.exporting import in_pieces

FOREGROUND_IOU, FOREGROUND_SHARE = 0.5, 0.25
_REGIONS_AT_ONCE = 1024


@dataclass(frozen=True)
class Regions:
    """One image's candidate boxes and what each should become."""

    boxes: Tensor
    objects: Tensor
    """The nearest object's position in the truth."""
    targets: Tensor
    """That object's box."""
    labels: Tensor
    """That object's class."""
    foreground: Tensor
    counted: Tensor
    """False for a region that is neither foreground nor background."""

    def __getitem__(self, rows: Tensor) -> "Regions":
        return Regions(*(getattr(self, field.name)[rows] for field in fields(self)))


class BoxStage(nn.Module):
    def __init__(self, shape: BoxHeadShape, channels: int, strides: Sequence[int], classes: int):
        super().__init__()
        self.shape = shape
        head = PositionSensitiveHead if shape.position_sensitive else FullyConnectedHead
        self.head = head(shape, channels, strides, classes)

    @torch.no_grad()
    def choose_regions(
        self,
        maps: Sequence[Tensor],
        proposals: Sequence[Tensor],
        truths: Sequence[Truth],
        generators: Sequence[torch.Generator],
    ) -> list[Regions]:
        candidates = [
            self._label(*each) for each in zip(proposals, truths, generators, strict=True)
        ]
        if self.shape.ohem:
            return self._hardest(maps, candidates)
        return [self._at_random(*each) for each in zip(candidates, generators, strict=True)]

    def losses(self, maps: Sequence[Tensor], regions: Sequence[Regions]) -> dict[str, Tensor]:
        outputs = self.head(maps, boxes.as_rois([r.boxes for r in regions]))
        wrong, off = self._region_losses(regions, *outputs)
        count = self.shape.regions_sampled
        return {"class": wrong.sum() / count, "box": off.sum() / count}

    def detect(
        self, maps: Sequence[Tensor], proposals: Tensor, size: Size, min_score: float, limit: int
    ) -> Detections:
        """The objects among the proposals of a single image."""
        logits, deltas = self._in_pieces(maps, boxes.as_rois([proposals]))
        scores = logits.softmax(1)[:, 1:]
        rows, labels = (scores >= min_score).nonzero().unbind(1)
        found = boxes.decode(
            _of_class(deltas, rows, labels), proposals[rows], self.shape.box_weights
        )
        found = boxes.clip(found, size)
        usable = boxes.has_area(found).nonzero()[:, 0]
        found, scores, labels = found[usable], scores[rows, labels][usable], labels[usable]
        kept = ops.best_boxes(found, scores, labels, self.shape.nms_iou, limit)
        return Detections(found[kept], scores[kept], labels[kept], None)

    def _label(self, proposals: Tensor, truth: Truth, generator: torch.Generator) -> Regions:
        shaken = truth.boxes.repeat(self.shape.jittered_copies, 1)
        shake = 0.12 * torch.randn(shaken.shape, generator=generator, device=shaken.device)
        candidates = torch.cat([proposals, truth.boxes, boxes.decode(shake, shaken)])
        overlap, objects = boxes.best_matches(candidates, truth.boxes)
        counted = boxes.cover(candidates, truth.ignored_regions) <= 0.5
        counted &= boxes.best_matches(candidates, truth.hard_boxes)[0] < FOREGROUND_IOU
        foreground = counted & (overlap >= FOREGROUND_IOU)
        if not len(truth.boxes):
            return Regions(candidates, objects, candidates, objects, foreground, counted)
        targets, labels = truth.boxes[objects], truth.labels[objects]
        return Regions(candidates, objects, targets, labels, foreground, counted)

    def _at_random(self, regions: Regions, generator: torch.Generator) -> Regions:
        background = regions.counted & ~regions.foreground
        rows, real = balanced_sample(
            regions.foreground, background, self.shape.regions_sampled, FOREGROUND_SHARE, generator
        )
        return regions[rows[real]]

    def _hardest(self, maps: Sequence[Tensor], candidates: Sequence[Regions]) -> list[Regions]:
        """Online hard example mining: the highest losses, without near duplicates."""
        outputs = self._in_pieces(maps, boxes.as_rois([r.boxes for r in candidates]))
        wrong, off = self._region_losses(candidates, *outputs)
        losses = (wrong + off).split([len(r.boxes) for r in candidates])
        count = self.shape.regions_sampled
        return [
            r[ops.best_boxes(r.boxes, loss, r.counted.long(), 0.7, count)]
            for r, loss in zip(candidates, losses, strict=True)
        ]

    def _in_pieces(self, maps: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        """The head's outputs, in memory that doesn't grow with the number of regions."""
        logits, deltas = in_pieces(partial(self.head, maps), _REGIONS_AT_ONCE, rois)
        return logits, deltas

    def _region_losses(
        self, regions: Sequence[Regions], logits: Tensor, deltas: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The class loss and the box loss of each region."""
        every = Regions(
            *(torch.cat([getattr(r, f.name) for r in regions]) for f in fields(Regions))
        )
        rows = torch.arange(len(logits), device=logits.device)
        deltas, weights = _of_class(deltas, rows, every.labels), self.shape.box_weights
        wanted = boxes.encode(every.targets, every.boxes, weights)
        off = F.smooth_l1_loss(deltas, wanted, beta=1 / 9, reduction="none").sum(1)

        belief = every.foreground.float()
        if self.shape.score_by_overlap:
            overlap = boxes.iou(boxes.decode(deltas.detach(), every.boxes, weights), every.targets)
            belief *= ((overlap - 0.2) / 0.7).clamp(0, 1)
        surprise = -logits.log_softmax(1)
        wrong = belief * surprise[rows, every.labels + 1] + (1 - belief) * surprise[:, 0]
        return wrong * every.counted, off * every.foreground


def _of_class(deltas: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    return deltas[rows, labels.clamp(max=deltas.shape[1] - 1)]
