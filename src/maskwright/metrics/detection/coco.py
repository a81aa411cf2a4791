"""COCO's average precision (AP, mAP) and average recall (AR), for boxes, masks and keypoints."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count
from operator import itemgetter
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from faster_coco_eval.core import mask as coco_mask
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances, Kind, masks_of
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.masks import Bitmap, Mask, as_run_lengths
from maskwright.metrics.bootstrap import Weights, mean_of_defined, resampled_ap
from maskwright.metrics.detection.ignore_regions import ignored_box_shares, ignored_mask_shares
from maskwright.metrics.keypoints import oks, oks_sigmas
from maskwright.metrics.scorer import (
    ObjectScorer,
    Scores,
    confidences,
    filled,
    is_dont_care,
    is_sought,
    percent,
)

Annotation = dict[str, Any]

_USUAL_CAP, _KEYPOINT_CAP, _RECALL_POINTS = 100, 20, 101
_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_SIZES = ("small", "medium", "large")
# COCO has no flag for a difficult object, but ignores one whose area is in none of its ranges.
_IGNORED_AREA = -1.0
_LARGEST_AREA = 1e10


@dataclass(frozen=True)
class _Image:
    """One image's ground truth and detections as COCO annotations, by their shape."""

    size: dict[str, int]
    sought_labels: list[int]
    truth: dict[str, list[Annotation]]
    found: dict[str, list[Annotation]]


class _Evaluation(COCOeval_faster):  # type: ignore[misc]
    """COCO's evaluation, in which the ignore regions of an image count as one crowd."""

    def __init__(self, images: list[_Image], shape: str, labels: list[int]) -> None:
        truth, found = (
            [each.truth[shape] for each in images],
            [each.found[shape] for each in images],
        )
        super().__init__(
            _index(images, truth, labels),
            _index(images, found, labels),
            "segm" if shape == "mask" else "bbox",
            print_function=lambda *_: None,
        )
        self._has_keypoints = shape == "keypoint"
        self._by_own_rule = {
            number: (_by_class(own), _by_class(found[number]))
            for number, own in enumerate(truth)
            if self._has_keypoints or any("dont_care" in annotation for annotation in own)
        }

    def computeIoU(self, imgId: int, catId: int) -> Any:
        ious = super().computeIoU(imgId, catId)
        if len(ious) and imgId in self._by_own_rule:
            truth, found = self._by_own_rule[imgId]
            if self._has_keypoints:
                ious = _similarities(truth[catId], found[catId][: len(ious)])
            _join_ignore_regions(ious, truth[catId], found[catId])
        return ious


class CocoScorer(ObjectScorer[_Image]):
    """Computes COCO's AP and AR for boxes, masks and keypoints, with faster-coco-eval."""

    def __init__(
        self, classes: Sequence[str], *, with_masks: bool, skeleton: Skeleton | None = None
    ) -> None:
        super().__init__(classes)
        self.with_masks, self.skeleton = with_masks, skeleton
        self._shapes = ["box", *["mask"] * with_masks, *["keypoint"] * bool(skeleton)]

    def record(self, truth: Instances, found: Instances, width: int, height: int) -> _Image:
        true_runs = [
            None if mask is None else as_run_lengths(mask, height, width)
            for mask in masks_of(truth)
        ]
        true_shapes, found_shapes = {"box": _boxes(truth)}, {"box": _boxes(found)}
        for shape, runs in zip(true_shapes["box"], true_runs, strict=True):
            if runs is not None:
                shape["area"] = runs.area
        if self.with_masks:
            # An object with only a box counts as a crowd, so masks found inside it are ignored.
            true_shapes["mask"] = [
                _mask(runs or filled(box), width, height) | {"iscrowd": int(runs is None)}
                for runs, box in zip(true_runs, truth.boxes, strict=True)
            ]
            nothing = Bitmap(np.zeros((0, 0), bool))
            found_shapes["mask"] = [_mask(m or nothing, width, height) for m in masks_of(found)]
        ignored = {"box": ignored_box_shares(found, truth)}
        if self.with_masks:
            masks, regions = (
                found_shapes["mask"],
                compress(true_shapes["mask"], is_dont_care(truth)),
            )
            runs_of = itemgetter("segmentation")
            ignored["mask"] = ignored_mask_shares([*map(runs_of, masks)], [*map(runs_of, regions)])
        for name, shares in ignored.items():
            for row in np.flatnonzero(shares):
                found_shapes[name][row]["ignored_share"] = float(shares[row])
        image = _Image(
            {"width": width, "height": height},
            truth.labels[is_sought(truth)].tolist(),
            {name: list(_as_truth(shapes, truth, found)) for name, shapes in true_shapes.items()},
            {name: list(_as_detections(shapes, found)) for name, shapes in found_shapes.items()},
        )
        if self.skeleton:
            sigmas = oks_sigmas(self.skeleton)
            true_poses = _poses(true_shapes["box"], truth, sigmas)
            image.truth["keypoint"] = list(_as_truth(true_poses, truth, found))
            found_poses = _poses(found_shapes["box"], found, sigmas)
            image.found["keypoint"] = list(_as_detections(found_poses, found))
            for annotation in image.truth["keypoint"]:
                if not annotation["points"][:, 2].any():
                    annotation["area"] = _IGNORED_AREA
        return image

    def scores(self) -> Scores:
        objects = Counter(label for image in self.records for label in image.sought_labels)
        labels = sorted(objects)
        overall: dict[str, float] = {}
        by_class: dict[str, dict[str, float]] = {
            self.classes[label]: {"objects": objects[label]} for label in labels
        }
        for shape in self._shapes if labels else ():
            precision, recall = self._evaluate(shape, labels, self._cap(shape))
            overall |= _means(
                shape, _main_tables(precision, recall) | _detail_tables(precision, recall)
            )
            for column, figures in enumerate(by_class.values()):
                figures |= _means(
                    shape, _main_tables(precision[:, :, [column]], recall[:, [column]])
                )
        headline = f"{self._headline_shape()}_ap"
        return Scores("coco", headline, overall, by_class, len(self.records), self._cap("box"))

    def resampled(self, weights: Weights) -> NDArray[np.float64]:
        """Compute the headline AP for each bootstrap resample, given as a row of image weights.

        faster-coco-eval keeps no matches by image, so detections are matched again here.
        """
        cap = self._cap(shape := self._headline_shape())
        objects: dict[int, NDArray[Any]] = defaultdict(lambda: np.zeros(len(self.records)))
        matches = defaultdict(list)
        for number, image in enumerate(self.records):
            truth, found = _by_class(image.truth[shape]), _by_class(image.found[shape])
            for label, annotations in truth.items():
                objects[label][number] = sum(map(_is_counted, annotations))
            for label, detections in found.items():
                scores = np.array([detection["score"] for detection in detections[:cap]])
                outcomes = _matched(truth[label], detections[:cap])
                matches[label].append((np.full(len(scores), number), scores, *outcomes))
        shares = []
        blank = np.zeros(0, np.intp), np.zeros(0), *np.zeros((2, 0, len(_IOU_THRESHOLDS)), bool)
        for label, counts in objects.items():
            columns = zip(blank, *matches[label], strict=True)
            images, scores, hits, ignored = map(np.concatenate, columns)
            order = np.argsort(-scores, kind="stable")
            for at in range(len(_IOU_THRESHOLDS)):
                own = order[~ignored[order, at]]
                ranked = images[own], hits[own, at]
                shares.append(resampled_ap(weights, counts, *ranked, _RECALL_POINTS))
        return mean_of_defined(np.transpose(shares))

    def _headline_shape(self) -> str:
        """The last of boxes, masks and keypoints that any true object has."""
        labelled = (
            shape
            for shape in reversed(self._shapes)
            if any(_is_counted(a) for image in self.records for a in image.truth[shape])
        )
        return next(labelled, "box")

    def _cap(self, shape: str) -> int:
        most = max((len(image.sought_labels) for image in self.records), default=0)
        is_usual_pose = shape == "keypoint" and most <= _KEYPOINT_CAP
        return _KEYPOINT_CAP if is_usual_pose else _detection_cap(most)

    def _evaluate(
        self, shape: str, labels: list[int], cap: int
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Run COCO's evaluation on one shape, and return its precision and recall tables.

        Precision is by (IoU, recall, class, size, cap), and recall by (IoU, class, size, cap).
        """
        run = _Evaluation(self.records, shape, labels)
        run.params.maxDets = [1, 10, cap]
        run.evaluate()
        run.accumulate()
        return run.eval["precision"], run.eval["recall"]


def _index(images: list[_Image], by_image: list[list[Annotation]], labels: list[int]) -> COCO:
    """Build a COCO dataset object from each image's annotations."""
    ids = count(1)
    return COCO(
        {
            "images": [{"id": n, **image.size} for n, image in enumerate(images)],
            "categories": [{"id": label} for label in labels],
            "annotations": [
                annotation | {"id": next(ids), "image_id": n}
                for n, annotations in enumerate(by_image)
                for annotation in annotations
            ],
        }
    )


def _join_ignore_regions(
    ious: NDArray[np.float64], truth: list[Annotation], found: list[Annotation]
) -> None:
    """Set each detection's overlap with the first ignore region to its share in all of them."""
    column = next((at for at, annotation in enumerate(truth) if "dont_care" in annotation), None)
    if column is not None:
        ious[:, column] = [detection.get("ignored_share", 0) for detection in found[: len(ious)]]


def _boxes(instances: Instances) -> list[Annotation]:
    return [
        {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
        for x0, y0, x1, y1 in instances.boxes.tolist()
    ]


def _mask(mask: Mask, width: int, height: int) -> Annotation:
    runs = as_run_lengths(mask, height, width)
    return {"segmentation": runs.to_coco(), "area": runs.area}


def _poses(boxes: list[Annotation], objects: Instances, sigmas: NDArray[Any]) -> list[Annotation]:
    """Add to the annotations of objects' boxes what OKS needs: their points, and their scale."""
    points = objects.keypoints
    points = np.zeros((len(objects), len(sigmas), 3), np.float32) if points is None else points
    stated = np.zeros(len(objects)) if objects.areas is None else objects.areas
    return [
        box | {"points": own, "sigmas": sigmas, "scale": area if area > 0 else box["area"]}
        for box, own, area in zip(boxes, points, stated.tolist(), strict=True)
    ]


def _similarities(truth: list[Annotation], found: list[Annotation]) -> NDArray[np.float64]:
    """Compute the OKS of each detection with each true object."""
    points = np.array([detection["points"] for detection in found])
    return np.column_stack(
        [oks(points, a["points"], a["bbox"], a["scale"], a["sigmas"]) for a in truth]
    )


def _as_truth(shapes: list[Annotation], truth: Instances, found: Instances) -> Iterator[Annotation]:
    """Yield COCO annotations for the ground truth, with crowds and ignored objects marked."""
    found_labels = np.unique(found.labels).tolist()
    for row, (shape, kind, dont_care) in enumerate(
        zip(shapes, truth.kinds.tolist(), is_dont_care(truth), strict=True)
    ):
        annotation = {"category_id": int(truth.labels[row]), "iscrowd": 0} | shape
        if truth.areas is not None and 0 < truth.areas[row] < _LARGEST_AREA:
            annotation["area"] = float(truth.areas[row])
        if dont_care:
            annotation |= {"iscrowd": 1, "dont_care": 1}
            yield from (annotation | {"category_id": n} for n in found_labels)
        elif kind == Kind.CROWD:
            yield annotation | {"iscrowd": 1}
        elif kind == Kind.DIFFICULT:
            yield annotation | {"area": _IGNORED_AREA}
        else:
            yield annotation


def _as_detections(shapes: list[Annotation], found: Instances) -> Iterator[Annotation]:
    for shape, label, score in zip(
        shapes, found.labels.tolist(), confidences(found).tolist(), strict=True
    ):
        yield shape | {"category_id": label, "score": score}


def _by_class(annotations: list[Annotation]) -> defaultdict[int, list[Annotation]]:
    by_class = defaultdict(list)
    for annotation in annotations:
        by_class[annotation["category_id"]].append(annotation)
    return by_class


def _is_counted(annotation: Annotation) -> bool:
    return not annotation["iscrowd"] and annotation["area"] != _IGNORED_AREA


def _matched(truth: list[Annotation], found: list[Annotation]) -> NDArray[np.bool_]:
    """Match one class's detections in one image to the ground truth, by COCO's rule.

    Returns (2, detections, IoU thresholds): the true positives, and the ignored detections.
    """
    outcomes = np.zeros((2, len(found), len(_IOU_THRESHOLDS)), bool)
    if not truth:
        return outcomes
    key = "bbox" if "bbox" in truth[0] else "segmentation"
    is_crowd, is_counted = np.array([(a["iscrowd"], _is_counted(a)) for a in truth], bool).T
    shapes = ([annotation[key] for annotation in side] for side in (found, truth))
    if "points" in truth[0]:
        ious = _similarities(truth, found)
    else:
        ious = coco_mask.iou(*shapes, is_crowd.astype(int).tolist())
    _join_ignore_regions(ious, truth, found)
    is_free = np.ones((len(_IOU_THRESHOLDS), len(truth)), bool)
    for row in np.flatnonzero(ious.max(1) >= _IOU_THRESHOLDS[0]):
        # Prefer an object that counts to an ignored one, even if that overlaps more.
        priorities = (ious[row] + is_counted) * (is_free & (ious[row] >= _IOU_THRESHOLDS[:, None]))
        best, is_matched = priorities.argmax(1), priorities.any(1)
        outcomes[:, row] = is_matched & is_counted[best], is_matched & ~is_counted[best]
        is_free[is_matched, best[is_matched]] = is_crowd[best[is_matched]]
    return outcomes


def _detection_cap(most_objects: int) -> int:
    """Choose COCO's `maxDets`, given the number of objects in the most crowded image.

    It is 100 if that holds them, or else the first of 500, 1000, 2000... that holds twice as many.
    """
    if most_objects <= _USUAL_CAP:
        return _USUAL_CAP
    round_numbers = (digit * 10**power for power in count(2) for digit in (1, 2, 5))
    return next(cap for cap in round_numbers if cap >= 2 * most_objects)


def _main_tables(precision: NDArray[Any], recall: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {
        "ap": precision[..., 0, -1],
        "ap50": precision[0, ..., 0, -1],
        "ap75": precision[5, ..., 0, -1],
        "ar": recall[..., 0, -1],
    }


def _detail_tables(precision: NDArray[Any], recall: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {
        **{f"ap_{size}": precision[..., n, -1] for n, size in enumerate(_SIZES, 1)},
        "ar1": recall[..., 0, 0],
        "ar10": recall[..., 0, 1],
        **{f"ar_{size}": recall[..., n, -1] for n, size in enumerate(_SIZES, 1)},
    }


def _means(shape: str, tables: dict[str, NDArray[Any]]) -> dict[str, float]:
    """Average each table into a named percentage, skipping COCO's -1 for "no ground truth"."""
    return {
        f"{shape}_{name}": percent(table[table >= 0])
        for name, table in tables.items()
        if (table >= 0).any()
    }
