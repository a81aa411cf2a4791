"""Interpreting what `measure` and `track` are given: predictions, label images or class maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label

from maskwright.api.prediction.predictions import PredictedLabelMap, Subject
from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import Instances, LabelImage
from maskwright.core.labels.masks import Bitmap, Mask
from maskwright.core.options.read_options import ReadOptions

_REGIONS_OF_A_CLASS = 1.2
"""An array with so many connected regions for each of its values is taken to hold classes."""


def subject_of(found: Any) -> Subject | None:
    """Return what a prediction knows of its image and its model. None for a user's own labels."""
    return getattr(found.objects if isinstance(found, LabelImage) else found, "_subject", None)


def class_names(found: Any, given: Sequence[str] | None, subject: Subject | None) -> Sequence[Any]:
    """Name the labels: as given, or as the model does, or by number. Too few names are refused."""
    highest = int(np.max(found.labels if isinstance(found, Instances) else found, initial=0))
    own = subject.classes if subject else range(highest + 1)
    if highest >= len(names := ReadOptions(classes=given).classes or own):
        raise MaskwrightError(f"There is a label {highest}, but only {len(names)} classes.")
    return names


def holds_objects(array: NDArray[Any], classes: Sequence[str] | None) -> bool:
    """Whether an array's values are the numbers of objects, and not classes."""
    if isinstance(array, LabelImage):
        return True
    if isinstance(array, PredictedLabelMap) or classes is not None or np.min(array, initial=0) < 0:
        return False
    # An object may be in a few pieces, but a class turns up again and again.
    values = np.count_nonzero(np.unique(array))
    return bool(0 < label(np.asarray(array), return_num=True)[1] < _REGIONS_OF_A_CLASS * values)


def numbered_objects(ids: NDArray[Any]) -> tuple[Instances, dict[Mask | None, int]]:
    """Split a label image into objects, and return them with each mask's number in that image."""
    numbers, masks = [], []
    source, values = getattr(ids, "objects", None), np.union1d(ids, 0)
    ranks = np.searchsorted(values, np.asarray(ids))
    for rank, (rows, columns) in enumerate(ndimage.find_objects(ranks), 1):
        numbers.append(int(values[rank]))
        masks.append(Bitmap(ranks[rows, columns] == rank, columns.start, rows.start))
    objects = Instances(masks=masks)
    if source is not None and max(numbers, default=0) <= len(source):
        known = source[np.array(numbers, int) - 1]
        objects.labels, objects.scores = known.labels, known.scores
    return objects, dict(zip(masks, numbers, strict=True))
