"""Scores for boxes, masks, keypoints and label maps, gathered an image at a time."""

from collections.abc import Sequence

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.tasks import TASKS, Task
from maskwright.metrics.detection.coco import CocoScorer
from maskwright.metrics.detection.dsb import DsbScorer
from maskwright.metrics.detection.voc import VocScorer
from maskwright.metrics.label_maps import LabelMapScorer
from maskwright.metrics.scorer import Scorer, Scores

__all__ = ["Scorer", "Scores", "make_scorer"]


def make_scorer(
    task: Task, classes: Sequence[str], metric: str | None = None, skeleton: Skeleton | None = None
) -> Scorer:
    """Create an empty scorer for a task and a metric.

    The default metric is "coco" for objects and "iou" for label maps. Only "coco" scores
    keypoints, and it needs their `skeleton`.
    """
    fitting = TASKS[task].metrics
    if metric is None:
        metric = fitting[0]
    if metric not in fitting:
        raise MaskwrightError(
            f"--metric {metric} cannot score {TASKS[task].noun}. "
            f"Leave it out, or choose from: {', '.join(fitting)}."
        )
    match metric:
        case "coco":
            return CocoScorer(classes, with_masks=TASKS[task].has_masks, skeleton=skeleton)
        case "dsb":
            return DsbScorer(classes)
        case "iou":
            return LabelMapScorer(classes)
        case _:
            return VocScorer(classes, metric)
