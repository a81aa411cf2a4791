"""Matching one image's detections to its ground truth, valid at every score threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as coco_mask
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances, Kind
from maskwright.metrics.detection.ignore_regions import ignored_box_shares
from maskwright.metrics.scorer import confidences, is_dont_care, is_sought, xywh

NOBODY = -1
_MATCHING_IOU, _TOUCHING_IOU = 0.5, 0.1
_PAIRS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Matching:
    """How one image's detections match its ground truth, greedily by score.

    A hit is a true positive, and a false alarm is a false positive.

    Args:
        found_at: for each true object, the score of the detection that found it, or -1.
        hits: for each detection, whether it found an object.
        matched: for each detection, the row of that object, or NOBODY.
        false_alarms: for each detection, whether it is wrong. One that is neither a hit nor a
            false alarm lies on a crowd or an ignored object.
        mistaken_for: for each false alarm, the row of a true object of another class that it
            covers, or NOBODY.
        astray: for each detection, whether it is a false alarm that touches no true object.
    """

    found_at: NDArray[np.float32]
    hits: NDArray[np.bool_]
    matched: NDArray[np.int64]
    false_alarms: NDArray[np.bool_]
    mistaken_for: NDArray[np.int64]
    astray: NDArray[np.bool_]


def match(truth: Instances, found: Instances) -> Matching:
    """Match an image's detections to its ground truth by COCO's rule, at box IoU 0.5.

    `found` must be sorted by score, the highest first.
    """
    dont_care, sought = is_dont_care(truth), is_sought(truth)
    rows, columns, overlaps = _overlapping_pairs(
        found, truth, dont_care | (truth.kinds == Kind.CROWD)
    )
    close, alike = overlaps >= _MATCHING_IOU, found.labels[rows] == truth.labels[columns]

    scores = confidences(found)
    found_at, matched = np.full(len(truth), -1, np.float32), np.full(len(found), NOBODY)
    claims = close & alike & sought[columns]
    for row, column in zip(rows[claims].tolist(), columns[claims].tolist(), strict=True):
        if matched[row] == NOBODY and found_at[column] < 0:
            matched[row], found_at[column] = column, scores[row]

    hits = matched != NOBODY
    false_alarms = ~hits & (ignored_box_shares(found, truth) < _MATCHING_IOU)
    false_alarms[rows[close & ~sought[columns] & (alike | dont_care[columns])]] = False
    mistaken_for = np.full(len(found), NOBODY)
    rivals = close & ~alike & sought[columns] & false_alarms[rows]
    confused, closest = np.unique(rows[rivals], return_index=True)
    mistaken_for[confused] = columns[rivals][closest]
    astray = false_alarms.copy()
    astray[rows] = False
    return Matching(found_at, hits, matched, false_alarms, mistaken_for, astray)


def _overlapping_pairs(
    found: Instances, truth: Instances, regions: NDArray[np.bool_]
) -> tuple[NDArray[Any], ...]:
    """Find the pairs of a detection and a true object whose boxes overlap by 0.1 or more.

    Returns their detection rows, object rows and overlaps, sorted by detection and then by falling
    overlap. The overlap is the IoU or, for `regions`, the share of the detection that lies inside.
    """
    if not len(found) or not len(truth):
        return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
    boxes, true_boxes, flags = xywh(found), xywh(truth), regions.astype(int).tolist()
    parts, at_once = [], _PAIRS_AT_ONCE // len(truth) + 1
    for first in range(0, len(found), at_once):
        table = coco_mask.iou(boxes[first : first + at_once], true_boxes, flags)
        rows, columns = np.nonzero(table >= _TOUCHING_IOU)
        parts.append((rows + first, columns, table[rows, columns]))
    rows, columns, overlaps = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((-overlaps, rows))
    return rows[order], columns[order], overlaps[order]
