"""Pascal VOC's average precision of boxes at IoU 0.5."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from faster_coco_eval.core import mask as coco_mask
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances, Kind
from maskwright.metrics.bootstrap import Weights, mean_of_defined, resampled_ap
from maskwright.metrics.detection.ignore_regions import ignored_box_shares
from maskwright.metrics.scorer import (
    ObjectScorer,
    Scores,
    confidences,
    is_dont_care,
    is_sought,
    percent,
    xywh,
)


class _Image(NamedTuple):
    """One image's true labels, and the label, score and outcome of each counted detection."""

    sought_labels: NDArray[np.int64]
    labels: NDArray[np.int64]
    scores: NDArray[np.float32]
    hits: NDArray[np.bool_]


class VocScorer(ObjectScorer[_Image]):
    """Computes VOC's mAP: over 11 recall points for `voc07`, and over all for `voc12`."""

    def __init__(self, classes: Sequence[str], metric: str) -> None:
        super().__init__(classes)
        self.metric = metric

    def record(self, truth: Instances, found: Instances, width: int, height: int) -> _Image:
        hits, ignored = np.zeros((2, len(found)), bool)
        if len(truth) and len(found):
            dont_care = is_dont_care(truth)
            regions = dont_care | (truth.kinds == Kind.CROWD)
            # With a region, the overlap is the share of the detection that lies inside it.
            overlaps = coco_mask.iou(xywh(found), xywh(truth), regions.astype(int).tolist())
            overlaps = overlaps * ((found.labels[:, None] == truth.labels) | dont_care)
            ious = overlaps * ~regions
            best, matched = ious.argmax(1), ious.max(1) > 0.5
            claims = np.flatnonzero(matched & is_sought(truth)[best])
            hits[claims[np.unique(best[claims], return_index=True)[1]]] = True
            in_region = (overlaps[:, regions] > 0.5).any(1)
            in_region |= ignored_box_shares(found, truth) > 0.5
            ignored = np.where(matched, truth.kinds[best] == Kind.DIFFICULT, in_region)
        return _Image(
            truth.labels[is_sought(truth)],
            found.labels[~ignored],
            confidences(found)[~ignored],
            hits[~ignored],
        )

    def scores(self) -> Scores:
        by_class: dict[str, dict[str, float]] = {}
        shares = []
        if self.records:
            sought, labels, scores, hits = map(np.concatenate, zip(*self.records, strict=True))
            order = np.argsort(-scores, kind="stable")
            labels, hits = labels[order], hits[order]
            for label, objects in zip(*np.unique(sought, return_counts=True), strict=True):
                shares.append(self._average_precision(hits[labels == label], objects))
                figures = {"objects": int(objects), "ap50": percent(shares[-1])}
                by_class[self.classes[label]] = figures
        overall = {"ap50": percent(shares)} if shares else {}
        return Scores(self.metric, "ap50", overall, by_class, len(self.records))

    def resampled(self, weights: Weights) -> NDArray[np.float64]:
        sought, labels, scores, hits = map(np.concatenate, zip(*self.records, strict=True))
        images = np.repeat(np.arange(len(self.records)), [len(r.labels) for r in self.records])
        owners = np.repeat(np.arange(len(self.records)), [len(r[0]) for r in self.records])
        order, points = np.argsort(-scores, kind="stable"), 11 if self.metric == "voc07" else None
        shares = []
        for label in np.unique(sought):
            objects = np.bincount(owners[sought == label], minlength=len(self.records))
            own = order[labels[order] == label]
            shares.append(resampled_ap(weights, objects, images[own], hits[own], points))
        return mean_of_defined(np.transpose(shares))

    def _average_precision(self, hits: NDArray[np.bool_], objects: int) -> float:
        """Compute one class's AP from which detections were right, in order of falling score."""
        so_far = hits.cumsum()
        precision = so_far / np.arange(1, len(hits) + 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        if self.metric == "voc12":
            return envelope[hits].sum() / objects
        # As in the original, 0.1 * 3 lies just above a recall of 3 / 10.
        reached = np.searchsorted(so_far / objects, 0.1 * np.arange(11))
        return np.append(envelope, 0)[reached].mean()
