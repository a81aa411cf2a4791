"""Operators for detection and segmentation, each with its gradient, on any device."""

from maskwright.ops.align import pyramid_roi_align as pyramid_roi_align
from maskwright.ops.align import roi_align
from maskwright.ops.backends import reference_only as reference_only
from maskwright.ops.suppression import batched_nms, nms
from maskwright.ops.suppression import best_boxes as best_boxes

__all__ = ["batched_nms", "nms", "roi_align"]
