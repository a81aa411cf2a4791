"""Telling the images that show something from the empty ones."""

import numpy as np
from numpy.typing import NDArray

from maskwright.datasets import Dataset


def has_objects(dataset: Dataset) -> NDArray[np.bool_]:
    """Whether each image shows anything. A label map that is all one class doesn't."""
    shown, usual = dataset.class_presence().sum(1), dataset.spec.classes_when_empty
    return shown > (usual if shown.max() > usual else 0)
