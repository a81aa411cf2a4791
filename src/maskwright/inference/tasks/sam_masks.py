"""Replacing a detector's masks by SAM's, prompted with its boxes. The scores stay."""

import math
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window
from maskwright.models.network import Detections
from maskwright.models.prompted import Sam, masks_from_boxes

_MASK_SIZE = 112
_LEAST_SCORE = 0.1
"""A fainter guess keeps the detector's mask: it isn't worth a pass of the encoder."""
_SIDE, _PASSES, _SLACK = 768, 2, 0.15
_LESSER_SIDE = 672
"""A whole number of the encoder's windows, so that none is padded."""


def with_sam_masks(
    sam: Sam, found: Detections, pixels: Pixels, window: Window, size: Size
) -> Detections:
    """Replace the detections' masks and boxes by SAM's, prompted with their boxes.

    They were found in a `window` on the pixels, which the network was shown at `size`.
    """
    assert found.masks is not None
    left, top = math.floor(window[0]), math.floor(window[1])
    part = pixels[top : math.ceil(window[3]), left : math.ceil(window[2])]
    offset = np.tile([window[0] - left, window[1] - top], 2)
    stretch = np.tile(np.subtract(window[2:], window[:2]) / size, 2)
    boxes = found.boxes.cpu().numpy().copy()
    masks = F.interpolate(found.masks[:, None].cpu(), _MASK_SIZE, mode="bilinear")[:, 0].numpy()
    rows = np.flatnonzero(found.scores.cpu().numpy() >= _LEAST_SCORE)
    prompts = boxes[rows] * stretch + offset
    outlines, ious = masks_from_boxes(
        sam, part, prompts, passes=_PASSES, side=_SIDE, lesser_side=_LESSER_SIDE, slack=_SLACK
    )
    for row, outline, iou in zip(rows, outlines, ious, strict=True):
        if iou > 0:  # or else SAM saw nothing there
            shades = Image.fromarray(outline.pixels * np.float32(1))
            masks[row] = shades.resize((_MASK_SIZE, _MASK_SIZE), Image.Resampling.BILINEAR)
            boxes[row] = (outline.box - offset) / stretch
    return replace(found, boxes=torch.from_numpy(boxes), masks=torch.from_numpy(masks))
