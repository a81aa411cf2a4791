"""Where torchvision's detectors compute otherwise than ours: anchors, RoIAlign and mask pasting."""

from dataclasses import dataclass

import torch
from torch import Tensor

from maskwright.families.rcnn.proposals.anchors import Anchors
from maskwright.interop.imported_rcnn import ImportedRCNN
from maskwright.interop.resizing import ShorterSideResizing
from maskwright.models.architecture import Toolkit
from maskwright.models.network import Detections


class _Anchors(Anchors):
    """torchvision's anchors: half sides are rounded to whole pixels, and they lie canvas // cells
    apart.

    On a map of odd size, that is less than its stride.
    """

    def adjust(self) -> None:
        self.sides = (self.sides / 2).round() * 2
        self.spacings = self.grids[0] * self.strides[0] // self.grids


class _Detections(Detections):
    def masks_to_paste(self, boxes: Tensor) -> tuple[Tensor | None, Tensor]:
        """Return the masks and their boxes as torchvision pastes them: padded by one cell, with
        corners on whole pixels."""
        masks, _ = super().masks_to_paste(boxes)
        if masks is None:
            return None, boxes
        side = masks.shape[-1]
        border = (boxes[:, 2:] - boxes[:, :2]) / side
        low, high = (boxes[:, :2] - border).trunc(), (boxes[:, 2:] + border).trunc() + 1
        border = (high - low) / (side + 2)
        return masks, torch.cat([low + border, high - border], 1)


class _RCNN(ImportedRCNN):
    detections = _Detections

    def adapt(self, toolkit: "Conventions") -> None:
        self.rpn.anchor_type, self.rpn.anchor_offset = _Anchors, 0
        for pooler in self.poolers():
            pooler.aligned, pooler.sampling_ratio = False, toolkit.sampling_ratio


@dataclass(frozen=True, kw_only=True)
class Conventions(Toolkit):
    """The settings in which a torchvision model differs from ours."""

    name: str = "torchvision"
    sampling_ratio: int = 2
    network = _RCNN
    preprocessing = ShorterSideResizing
