"""Where matterport's Mask R-CNN computes otherwise than ours.

Its boxes run from the centre of their first pixel to that of their last, and its layers pad and
sample as TensorFlow's do. A fine-tuned model keeps its backbone, anchors and pooler.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright import ops
from maskwright.core.images.resampling import Size
from maskwright.families.rcnn.heads.poolers import AlignPooler
from maskwright.families.rcnn.heads.roi_heads import RoIHeads
from maskwright.families.rcnn.image_pyramid import Level
from maskwright.families.rcnn.proposals.anchors import Anchors
from maskwright.families.rcnn.proposals.rpn import RegionProposalNetwork
from maskwright.interop.imported_rcnn import ImportedRCNN, UnroundedDetections, stride_in_1x1
from maskwright.interop.matterport.resizing import Resizing
from maskwright.models import boxes
from maskwright.models.architecture import Toolkit
from maskwright.models.batch import Batch
from maskwright.models.network import Detections
from maskwright.ops.arguments import constant, upload
from maskwright.ops.exporting import lengths

_CANVAS_MULTIPLE = 64


class _Anchors(Anchors):
    def adjust(self) -> None:
        self.sides = self.sides - 1


class _ExactRPN(RegionProposalNetwork):
    """An RPN with anchors on every `step`-th cell, which ranks all levels together."""

    step = 1

    def anchors_over(self, maps: Sequence[Tensor]) -> Anchors:
        cells, strides = [*map(self.at_anchor_cells, maps)], [self.step * s for s in self.strides]
        return _Anchors(self.config, cells, strides, 0)

    def at_anchor_cells(self, level: Tensor) -> Tensor:
        if self.step == 1:
            return level
        # TensorFlow's padding ends a strided convolution on the last cell.
        top, left = ((side - 1) % self.step for side in level.shape[2:])
        return level[:, :, top :: self.step, left :: self.step]

    def candidates(self, scored: Sequence[tuple[Tensor, Tensor]], *rest: Any) -> Any:
        """Rank and suppress the anchors of all levels together."""
        scores, deltas = (torch.cat(part, 1) for part in zip(*scored, strict=True))
        return super().candidates([(scores, deltas)], *rest)


class _CropAndResize(AlignPooler):
    """Pools regions as TensorFlow's `crop_and_resize` does: the first and last samples lie on the
    edges."""

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        levels, cells = self.in_cells(maps, rois)
        # That is RoIAlign with one sample a bin, of regions grown by half a bin.
        margins = (cells[:, 2:] - cells[:, :2]) / (2 * max(self.size - 1, 1))
        grown = torch.cat([rois[:, :1], cells[:, :2] - margins, cells[:, 2:] + margins], 1)
        return ops.pyramid_roi_align(maps, grown, levels, self.size, [1.0] * len(maps), 1, True)

    def in_cells(self, maps: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        """Assign each region to a level, and convert its corners to that level's cells."""
        levels = self.levels(rois)
        return levels, rois[:, 1:] * constant(self.scales, rois)[levels, None]


class _ExactCropAndResize(_CropAndResize):
    def in_cells(self, maps: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        """Assign each region to a level, and convert its corners to cells as matterport does.

        A map's outer cells lie on the canvas's outer pixels, whatever its stride.
        """
        grids = boxes.bounds_of([(m.shape[3], m.shape[2]) for m in maps], rois)[:, 2:].repeat(1, 2)
        canvas = grids[0] / self.scales[0]
        shares = (rois[:, 1:] - 0.5) / (canvas - 1)
        levels = self.levels(torch.cat([rois[:, :1], shares * canvas], 1))
        return levels, shares * (grids[levels] - 1) + 0.5


class _ExactRoIHeads(RoIHeads):
    def candidates(
        self, maps: Sequence[Tensor], proposals: Tensor, bounds: Tensor, min_score: float
    ) -> tuple[Detections, Tensor]:
        """Score and regress the proposals, keeping only each one's likeliest class unless that is
        the background."""
        logits, deltas = self.head_outputs(maps, boxes.as_rois(proposals[None]))
        scores = logits.softmax(1)[:, 1:]
        passed = (scores >= min_score) & (logits >= logits.amax(1, keepdim=True))[:, 1:]
        rows, labels = (passed & boxes.has_area(proposals)[:, None]).nonzero().unbind(1)
        found = boxes.decode(deltas[rows, labels], proposals[rows], self.config.box_weights)
        return Detections(boxes.clip_to(found, bounds), scores[rows, labels], labels, None), rows


class _Detections(UnroundedDetections):
    box_rounding = 1

    def boxes_in(self, shown: Tensor, original: Tensor) -> Tensor:
        centres = (self.boxes - 0.5) * ((original - 1) / (shown - 1).clamp(min=1)).repeat(2)
        return torch.cat([centres[:, :2], centres[:, 2:] + 1], 1).round()


class _RCNN(ImportedRCNN):
    """The fine-tuned network, which keeps matterport's anchors and pooler."""

    pooler_type = _CropAndResize

    def adapt(self, toolkit: "Conventions") -> None:
        for head in [part for part in self.modules() if hasattr(part, "pooler")]:
            size = cast(AlignPooler, head.pooler).size
            head.pooler = self.pooler_type(self.config.box_head, self.neck.strides, size)
        # The cells that a strided head has learnt on keep their anchors; others gain some.
        self.rpn.anchor_type, self.rpn.anchor_offset = _Anchors, 1 - toolkit.anchor_stride


class _ExactRCNN(_RCNN):
    """The network as imported, which detects just what the original does."""

    rpn_type, roi_heads_type, pooler_type = _ExactRPN, _ExactRoIHeads, _ExactCropAndResize

    def adapt(self, toolkit: "Conventions") -> None:
        super().adapt(toolkit)
        self.toolkit, cast(_ExactRPN, self.rpn).step = toolkit, toolkit.anchor_stride

    def predict(self, batch: Batch, min_score: float) -> list[Detections]:
        each = zip(batch.images[:, None], batch.sizes, strict=True)
        return [self._detect_letterboxed(image, size, min_score) for image, size in each]

    def _detect_letterboxed(self, image: Tensor, size: Size, min_score: float) -> Detections:
        """Detect with the image in the middle of a padded canvas, and not in its corner."""
        sides = lengths(size, torch.device("cpu")).long()
        canvas = (sides + _CANVAS_MULTIPLE - 1) // _CANVAS_MULTIPLE * _CANVAS_MULTIPLE
        canvas = canvas.clamp(min=self.toolkit.side)
        before = (canvas - sides) // 2
        numbers: Any = torch.cat([sides, before, canvas - sides - before]).unbind()
        width, height, left, top, right, bottom = numbers
        fill = constant(self.toolkit.fill, image)[:, None, None]
        padded = F.pad(image[:, :, :height, :width] - fill, (left, right, top, bottom)) + fill
        corners = torch.cat([0 * canvas + 0.5, canvas - 0.5, before + 0.5, before + sides - 0.5])
        whole, window = upload(corners, image.device).view(2, 1, 4).unbind()

        found = self.detect(Level(padded, self.forward_features(padded)), whole, window, min_score)
        assert found.masks is not None
        # A stretched mask never falls below its own least value, so such a one fills its box.
        masks = found.masks.maximum((found.masks.amin((1, 2), keepdim=True) >= 0.5).float())
        moved = found.boxes - (window[:, :2].repeat(1, 2) - 0.5)
        return _Detections(**vars(replace(found, boxes=moved, masks=masks)))


@dataclass(frozen=True, kw_only=True)
class Conventions(Toolkit):
    """The settings in which a matterport model differs from ours: its anchor stride and its
    padding."""

    name: str = "matterport"
    anchor_stride: int
    side: int = 0
    """The least width and height of the canvas."""
    fill: list[float] = field(default_factory=list)
    """The padding's standardised value, by channel."""
    preprocessing = Resizing

    def network(self, *arguments: Any) -> ImportedRCNN:
        return (_RCNN if self.is_fine_tuned else _ExactRCNN)(*arguments)

    def adapt_backbone(self, body: Any) -> None:
        body.maxpool = nn.MaxPool2d(3, 2, ceil_mode=True)  # pads only below and to the right
        stride_in_1x1(body)
