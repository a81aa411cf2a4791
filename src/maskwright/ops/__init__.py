"""Operators for detection and segmentation, each with its gradient, on any device."""

from maskwright.ops.align import pyramid_roi_align as pyramid_roi_align
from maskwright.ops.align import roi_align
from maskwright.ops.backends import reference_only as reference_only
from maskwright.ops.deformable import deform_conv2d
from maskwright.ops.dense.choices import kernel_choices as kernel_choices
from maskwright.ops.dense.choices import using_kernel_choices as using_kernel_choices
from maskwright.ops.pool import roi_pool
from maskwright.ops.position_sensitive import deform_roi_pool, position_sensitive_pool
from maskwright.ops.suppression import batched_nms, nms
from maskwright.ops.suppression import best_boxes as best_boxes
from maskwright.ops.suppression import best_boxes_of_batch as best_boxes_of_batch
from maskwright.ops.unpool import max_pool_with_argmax, max_unpool

__all__ = [
    "batched_nms",
    "deform_conv2d",
    "deform_roi_pool",
    "max_pool_with_argmax",
    "max_unpool",
    "nms",
    "position_sensitive_pool",
    "roi_align",
    "roi_pool",
]
