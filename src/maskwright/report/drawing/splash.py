"""The colour splash: a grey picture, with colour only where something was found."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.labels.instances import Instances, masks_of
from maskwright.core.labels.tasks import background_of


def splash_instances(
    image: NDArray[np.uint8], instances: Instances, classes: Sequence[str], **_: Any
) -> Image.Image:
    """Turn the image grey outside the objects' masks, or outside boxes that have none."""
    found = np.zeros(image.shape[:2], bool)
    for box, mask in zip(instances.boxes, masks_of(instances), strict=True):
        if mask is None:
            x0, y0, x1, y1 = box.round().clip(0).astype(int)
            found[y0:y1, x0:x1] = True
        else:
            bitmap = mask.bitmap().within(0, 0, *image.shape[1::-1])
            found[bitmap.region] |= bitmap.pixels
    return _grey_within(image, ~found)


def splash_label_map(
    image: NDArray[np.uint8], label_map: NDArray[np.integer[Any]], classes: Sequence[str], **_: Any
) -> Image.Image:
    """Turn the image grey wherever the label map has the background class."""
    return _grey_within(image, label_map == background_of(classes))


def _grey_within(image: NDArray[np.uint8], where: NDArray[np.bool_]) -> Image.Image:
    picture = Image.fromarray(image)
    picture.paste(picture.convert("L"), mask=Image.fromarray(where))
    return picture
