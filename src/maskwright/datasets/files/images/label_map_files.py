"""Writing label maps as the `label-maps` format holds them."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.labels.instances import NO_CLASS


def as_stored(labels: NDArray[Any], classes: int) -> NDArray[Any]:
    """A label map in the smallest type that holds its classes, with void as the highest value."""
    kind = np.min_scalar_type(classes)
    return np.where(labels == NO_CLASS, np.iinfo(kind).max, labels.astype(kind))


def write_label_map(path: Path, labels: NDArray[Any], classes: int) -> None:
    """Write a label map as a PNG, and make its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(as_stored(labels, classes)).save(path)
