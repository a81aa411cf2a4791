"""The `measure` verb: the columns of objects.csv, for a prediction that is held in memory."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.images import ImageReader, from_array, from_pil
from maskwright.core.instances import Instances, masks_of
from maskwright.core.masks import RunLengths
from maskwright.measurement.measurer import Measurer
from maskwright.measurement.pixel_size import (
    Area,
    PixelSize,
    UnusableScaleError,
    parse_pixel_size,
    stated_pixel_size,
)

logger = logging.getLogger(__name__)


def measure(
    found: Instances | NDArray[Any],
    image: Location | Image.Image | NDArray[Any],
    pixel_size: str | None = None,
    *,
    classes: Sequence[str] | None = None,
    min_area: float | str | None = None,
    exclude_edges: bool = False,
) -> dict[str, NDArray[Any]]:
    """The columns of objects.csv, or of regions.csv for a label map, as arrays by name.

    `pandas.DataFrame` takes them as they are. NaN stands for an empty cell.

    Args:
        found: what a model's `predict` returned for the image, or labels of your own.
        image: a file, a PIL image, or an array of height x width (x channels).
        pixel_size: as "0.25um" or "0.25x0.5um". Default: what the file states; "none" is none.
        classes: names for the column `class`, which else holds positions in the model's list.
        min_area: smaller objects are left out. In pixels, or as "12.5um2".
        exclude_edges: leave out objects that touch the edge of the image.
    """
    size = None if pixel_size is None else parse_pixel_size(pixel_size)
    if isinstance(image, str | os.PathLike):
        name, pixels = str(image), _read(Path(image))
        size = _stated(Path(image)) if pixel_size is None else size
    else:
        name = "The image"
        pixels = from_pil(image) if isinstance(image, Image.Image) else from_array(image)
    labels = found.labels if isinstance(found, Instances) else np.asarray(found)
    _require_fit(found if isinstance(found, Instances) else labels, pixels.shape[:2], name)
    names = range(int(labels.max(initial=0)) + 1) if classes is None else classes
    if labels.max(initial=-1) >= len(names):
        raise MaskwrightError(f"There is a label {labels.max()}, but only {len(names)} classes.")
    least_area = Area.parse(min_area or 0).in_pixels(size, name)
    measurer = Measurer(pixels, names, size, least_area, exclude_edges)
    _, table = measurer.objects(found) if isinstance(found, Instances) else measurer.regions(labels)
    return table.columns


def _read(path: Path) -> NDArray[Any]:
    with ImageReader(path) as reader:
        if reader.axes:
            raise MaskwrightError(
                f"{path} is a stack of {reader.frames} frames. Give one frame as an array, or "
                'measure them all with predict(..., format="csv").'
            )
        return reader.plane(0)[1]


def _stated(path: Path) -> PixelSize | None:
    try:
        size = stated_pixel_size(path)
    except UnusableScaleError as error:
        logger.warning("%s %s, so it is measured in pixels. See pixel_size=.", path, error)
        return None
    if size:
        logger.info("The pixel size of %s is %s.", path, size)
    return size


def _require_fit(found: Any, shape: tuple[int, ...], name: str) -> None:
    """Results of another image would be measured on the wrong pixels, and nothing would show."""
    if isinstance(found, Instances):
        shapes = {(m.height, m.width) for m in masks_of(found) if isinstance(m, RunLengths)}
    elif found.dtype.kind in "iu":
        shapes = {found.shape}
    else:
        raise MaskwrightError(
            "Give the Instances or the label map that a model's predict returned."
        )
    for other in shapes - {shape}:
        raise MaskwrightError(
            f"{name} has the height and width {shape}, but the results are for {other}. Give the "
            "image that they were found in, with its channels last."
        )
