"""The `measure` verb: the columns of objects.csv, for a prediction that is held in memory."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.api.prediction.given_labels import (
    class_names,
    holds_objects,
    numbered_objects,
    subject_of,
)
from maskwright.api.prediction.predictions import Subject
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.images import ImageReader, from_array, from_pil
from maskwright.core.images.pixel_size import PixelSize, parse_pixel_size
from maskwright.core.labels.instances import Instances, masks_of
from maskwright.core.labels.masks import RunLengths
from maskwright.inference.sources.source import Slide
from maskwright.measurement.area import Area
from maskwright.measurement.blocks import Raster
from maskwright.measurement.measurer import Measurer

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
    """Measure a prediction's objects or regions, and return the columns of objects.csv or
    regions.csv as arrays.

    `pandas.DataFrame` takes them as they are. NaN stands for an empty cell.

    Args:
        found: what a model's `predict` returned for the image, its `to_label_image()`, or
            labels of your own. An array of your own holds classes if `classes` is given, or if its
            values recur in many separate regions; otherwise it holds a number for each object.
        image: a file, a PIL image, or an array of height x width (x channels).
        pixel_size: as "0.25um" or "0.25x0.5um". Default: what the file states; "none" is none.
        classes: names for the labels. Default: the model's, or else the labels' numbers.
        min_area: smaller objects are left out. In pixels, or as "12.5um2".
        exclude_edges: leave out objects that touch the edge of the image.
    """
    size = None if pixel_size is None else parse_pixel_size(pixel_size)
    subject = subject_of(found)
    with ExitStack() as stack:
        if isinstance(image, str | os.PathLike):
            reader = stack.enter_context(ImageReader(Path(image)))
            name, pixels = str(image), _raster(reader)
            size = _stated(reader) if pixel_size is None else size
        else:
            name, pixels = "The image", _array(image, subject)
        _require_fit(
            found if isinstance(found, Instances) else np.asarray(found), subject, pixels, name
        )
        numbers = None
        if not isinstance(found, Instances) and holds_objects(found, classes):
            found, numbers = numbered_objects(found)
        names = class_names(found, classes, subject)
        least_area = Area.parse(min_area or 0).in_pixels(size, name)
        skeleton = subject.skeleton if subject else None
        measurer = Measurer(pixels, names, size, least_area, exclude_edges, skeleton)
        if not isinstance(found, Instances):
            return measurer.regions(np.asarray(found))[1].columns
        kept, table = measurer.objects(found)
    if numbers is None:
        return table.columns
    return table.columns | {"object": np.array([numbers[mask] for mask in masks_of(kept)], int)}


def _raster(reader: ImageReader) -> Raster:
    if reader.axes:
        raise MaskwrightError(
            f"{reader.name} is a stack of {reader.plane_count} planes. Give one as an array, or "
            'measure them all with predict(..., format="csv").'
        )
    return Slide(reader) if reader.is_slide else reader.read_plane(0)[1]


def _array(image: Any, subject: Subject | None) -> NDArray[Any]:
    if isinstance(image, Image.Image):
        return from_pil(image)
    is_channels_first = subject is not None and np.shape(image)[1:] == subject.size[::-1]
    return from_array(image, len(image) if is_channels_first else None)


def _stated(reader: ImageReader) -> PixelSize | None:
    origin = reader.origin()
    if problem := origin.scale_problem:
        logger.warning("%s %s, so it is measured in pixels. See pixel_size=.", reader.name, problem)
    elif origin.pixel_size:
        logger.info("The pixel size of %s is %s.", reader.name, origin.pixel_size)
    return origin.pixel_size


def _require_fit(found: Any, subject: Subject | None, pixels: Raster, name: str) -> None:
    """Refuse results that are for an image of another size, which would be measured on the wrong
    pixels."""
    if isinstance(found, Instances):
        shapes = {(m.height, m.width) for m in masks_of(found) if isinstance(m, RunLengths)}
    elif found.dtype.kind in "iu":
        shapes = {found.shape}
    else:
        raise MaskwrightError(
            "Give the Instances or the label map that a model's predict returned."
        )
    shape = pixels.shape[:2]
    for other in (shapes | {subject.size[::-1]} if subject else shapes) - {shape}:
        raise MaskwrightError(
            f"{name} has the height and width {shape}, but the results are for {other}. Give the "
            "image that they were found in, with its channels last."
        )
