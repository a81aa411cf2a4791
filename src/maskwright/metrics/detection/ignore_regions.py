"""How much of each detection lies in an image's ignore regions, taken together.

A reader gives an ignored area of any shape as many tiles, and a detection may lie across several.
Crowds are no part of this: COCO's rule tests each of them alone.
"""

from typing import Any

import numpy as np
import shapely
from faster_coco_eval.core import mask as coco_mask
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances
from maskwright.metrics.scorer import is_dont_care


def ignored_box_shares(found: Instances, truth: Instances) -> NDArray[np.float64]:
    """Return the share of each detection's box that the ignore regions' boxes cover."""
    shares, regions = np.zeros(len(found)), truth.boxes[is_dont_care(truth)].astype(np.float64)
    for row, box in enumerate(found.boxes.astype(np.float64) if len(regions) else ()):
        parts = regions.clip(np.tile(box[:2], 2), np.tile(box[2:], 2))
        if len(parts := parts[(parts[:, 2:] > parts[:, :2]).all(1)]):
            shares[row] = shapely.union_all(shapely.box(*parts.T)).area / (box[2:] - box[:2]).prod()
    return shares


def ignored_mask_shares(found: list[Any], regions: list[Any]) -> NDArray[np.float64]:
    """Return the share of each mask that the regions cover. All are COCO's run lengths."""
    if not (found and regions):
        return np.zeros(len(found))
    return coco_mask.iou(found, [coco_mask.merge(regions)], [1])[:, 0]
