"""Where detectron2's detectors compute otherwise than ours, as far as their config decides it."""

from dataclasses import dataclass
from typing import Any

from maskwright.interop.imported_rcnn import ImportedRCNN, UnroundedDetections, stride_in_1x1
from maskwright.interop.resizing import ShorterSideResizing
from maskwright.models.architecture import Toolkit


class Resizing(ShorterSideResizing):
    """detectron2's resizing: torchvision's rule for the size, but with halves rounded up and
    Pillow's filter."""

    rounding, antialias, is_kept_in_fine_tuning = 0.5, True, True


class _RCNN(ImportedRCNN):
    detections = UnroundedDetections

    def adapt(self, toolkit: "Conventions") -> None:
        self.rpn.anchor_offset = toolkit.anchor_offset
        for pooler in self.poolers():
            pooler.aligned, pooler.sampling_ratio = toolkit.aligned, toolkit.sampling_ratio


@dataclass(frozen=True, kw_only=True)
class Conventions(Toolkit):
    """The settings in which a detectron2 model differs from ours. The fields are named as in its
    config."""

    name: str = "detectron2"
    stride_in_1x1: bool
    anchor_offset: float
    aligned: bool
    sampling_ratio: int
    network = _RCNN
    preprocessing = Resizing

    def adapt_backbone(self, body: Any) -> None:
        if self.stride_in_1x1:
            stride_in_1x1(body)
