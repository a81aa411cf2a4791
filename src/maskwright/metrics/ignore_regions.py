"""How much of each detection lies in an image's ignore regions, taken together.

A reader gives an ignored area of any shape as many tiles, and a detection may lie across several.
Crowds are no part of this: COCO's rule tests each of them alone.
"""

from typing import Any

import numpy as np
from faster_coco_eval.core import mask as coco_mask
from numpy.typing import NDArray

from maskwright.core.instances import Instances
from maskwright.metrics.scorer import is_dont_care


def ignored_box_shares(found: Instances, truth: Instances) -> NDArray[np.float64]:
    """Return the share of each detection's box that the ignore regions' boxes cover."""
    shares, regions = np.zeros(len(found)), truth.boxes[is_dont_care(truth)].astype(np.float64)
    for row, box in enumerate(found.boxes.astype(np.float64) if len(regions) else ()):
        parts = regions.clip(np.tile(box[:2], 2), np.tile(box[2:], 2))
        if len(parts := parts[(parts[:, 2:] > parts[:, :2]).all(1)]):
            shares[row] = _union_area(parts) / (box[2:] - box[:2]).prod()
    return shares


def ignored_mask_shares(found: list[Any], regions: list[Any]) -> NDArray[np.float64]:
    """Return the share of each mask that the regions cover. All are COCO's run lengths."""
    if not (found and regions):
        return np.zeros(len(found))
    return coco_mask.iou(found, [coco_mask.merge(regions)], [1])[:, 0]


def _union_area(boxes: NDArray[np.float64]) -> float:
    """Measure the area that some boxes cover, counting their overlaps once."""
    xs, ys = np.unique(boxes[:, ::2]), np.unique(boxes[:, 1::2])
    covered = np.zeros((len(ys) - 1, len(xs) - 1), bool)
    for (x0, x1), (y0, y1) in zip(
        xs.searchsorted(boxes[:, ::2]), ys.searchsorted(boxes[:, 1::2]), strict=True
    ):
        covered[y0:y1, x0:x1] = True
    return float(np.diff(ys) @ covered @ np.diff(xs))
