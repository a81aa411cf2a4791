"""Keypoint validation: faulty points become unlabelled, and bare points get a box."""

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.keypoints import HIDDEN, UNLABELLED, VISIBLE, as_labels, boxes_around
from maskwright.core.wording import some
from maskwright.datasets.records.draft import ObjectTable
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.validation.objects import EDGE_SLACK_PX


def check_keypoints(table: ObjectTable, image_sizes: NDArray[np.int64]) -> None:
    """Unlabel points that are no numbers or off the image, and box objects that have only points.

    Afterwards every visibility is 0, 1 or 2, and an unlabelled point is at 0, 0.
    """
    if not table.keypoints.size:
        return
    limits = image_sizes[table.images].astype(np.float32)
    places, states = table.keypoints[..., :2], table.keypoints[..., 2]
    are_scored = ((states > 0) & (states < 1)).any(1)  # A model's output, given as labels.
    table.keypoints[are_scored] = as_labels(table.keypoints[are_scored])
    states[:] = np.where(states == HIDDEN, HIDDEN, np.where(states > 0, VISIBLE, UNLABELLED))
    states[np.isnan(places).any(2)] = UNLABELLED
    labelled = (states != UNLABELLED) & table.kept[:, None]
    if not table.draft.in_fractions and labelled.sum() > 1 and (abs(places[labelled]) <= 1).all():
        table.report(Problem.FRACTION_COORDINATES, labelled.any(1) & places.any((1, 2)))
    is_off = labelled & (abs(places - places.clip(0, limits[:, None])) > EDGE_SLACK_PX).any(2)
    _report_off_image(table, is_off, int(labelled.sum()))
    table.keypoints[is_off | ~labelled] = 0

    bare = table.has_only_points
    table.kept &= ~bare | states.any(1)
    table.boxes[bare] = boxes_around(table.keypoints[bare]).clip(0, np.tile(limits[bare], 2))


def _report_off_image(table: ObjectTable, is_off: NDArray[np.bool_], labelled: int) -> None:
    assert table.skeleton
    is_most = is_off.sum() >= max(labelled / 4, 5)
    problem = Problem.MOSTLY_OFF_IMAGE if is_most else Problem.POINT_OFF_IMAGE
    for row in np.flatnonzero(is_off.any(1)).tolist():
        points = zip(table.skeleton.names, table.keypoints[row].tolist(), is_off[row], strict=True)
        detail = some((f"{name} at ({x:g}, {y:g})" for name, (x, y, _), off in points if off), 4)
        table.draft.report_on(table.images[row], problem, detail, table.items[row])
