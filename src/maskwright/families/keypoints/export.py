"""A Keypoint R-CNN is exported with the limits of any other R-CNN."""

from maskwright.families.rcnn.export import limits_of

__all__ = ["limits_of"]
