"""`--format imagej`: a RoiSet for each input, as the ROI Manager of ImageJ and Fiji opens it."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
import shapely
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

from maskwright.core.images import ImageError, ImageReader, open_image
from maskwright.datasets.records.geometry import reoriented
from maskwright.inference.writers.result import Job, Result, Write
from maskwright.inference.writers.vectors.outlines import Outline, file_for_each, outlines_of
from maskwright.report.drawing.colours import class_colour

_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4
"""The steps of a composite ROI's path, numbered as in Java's PathIterator."""
_LARGEST_WHOLE_NUMBER = 32_767
"""A polygon's corners have 16 bits, which old versions read as signed. A path's are floats."""


def roi_sets(job: Job) -> AbstractContextManager[Write]:
    return file_for_each(job, "imagej", ".zip", _roi_set)


@contextmanager
def _roi_set(path: Path, first: Result) -> Iterator[Write]:
    is_hyperstack = first.kind == "stack" and _is_hyperstack(first)
    orientation = _orientation_of(first)

    def write(result: Result) -> None:
        # ImageJ shows pixels as they are stored, whatever their orientation tag says.
        as_stored = partial(reoriented, orientation=orientation, size=result.size, back=True)
        for outline in outlines_of(result):
            roi = _roi(outline._replace(shape=shapely.transform(outline.shape, as_stored)))
            if result.frame:
                roi.name += f" (frame {result.frame.number})"
                _place(roi, result, result.frame.number, is_hyperstack)
            # A bare name would be stamped with the time, and equal results would differ.
            archive.writestr(ZipInfo(f"{roi.name}.roi"), roi.tobytes(), ZIP_DEFLATED)

    with ZipFile(path, "w") as archive:
        yield write


def _orientation_of(result: Result) -> int:
    """The EXIF orientation that was undone when the result's image was read."""
    if result.kind != "video":
        with suppress(ImageError), ImageReader(result.source.path) as reader:
            return reader.orientation
    return 1


def _is_hyperstack(result: Result) -> bool:
    """Whether ImageJ opens the result's file as a hyperstack, whose planes go by C, Z and T."""
    with open_image(result.source.path) as stack:
        has_channels = stack.count > 1 and not stack.is_rgb and stack.palette is None
    return len(result.axes) > 1 or has_channels


def _place(roi: ImagejRoi, result: Result, frame: int, is_hyperstack: bool) -> None:
    if not is_hyperstack:
        roi.position = frame + 1
    else:
        t, z = result.time_and_slice
        roi.t_position, roi.z_position = t + 1, z + 1


def _roi(outline: Outline) -> ImagejRoi:
    """Convert an outline to a named ROI: a polygon, or a composite for holes and several parts."""
    rings = [
        np.array(ring.coords)[:-1] for ring in shapely.get_rings(shapely.get_parts(outline.shape))
    ]
    corners = np.concatenate(rings)
    if len(rings) == 1 and corners.max() <= _LARGEST_WHOLE_NUMBER:
        roi = ImagejRoi.frompoints(corners if (corners % 1).any() else corners.astype(int))
        roi.roitype, roi.options = ROI_TYPE.POLYGON, roi.options & ROI_OPTIONS.SUB_PIXEL_RESOLUTION
    else:
        path = np.concatenate([_path(ring) for ring in rings]).astype(np.float32)
        roi = ImagejRoi(roitype=ROI_TYPE.RECT, multi_coordinates=path, shape_roi_size=len(path))
        roi.left, roi.top, roi.right, roi.bottom = map(round, outline.shape.bounds)
    name = " ".join(outline.class_name.split())
    # The name is also that of a file in the archive.
    roi.name = f"{outline.number} " + re.sub(r'[\\/:*?"<>|\U00010000-\U0010ffff]', "_", name)[:80]
    roi.stroke_color = bytes([255, *class_colour(outline.label)])
    roi.props = "".join(
        f"{key}: {v}\n" for key, v in {"class": name, **outline.measurements}.items()
    )
    # roifile counts characters where ImageJ counts UTF-16 units, which would cut off the end.
    roi.props += "\n" * (len(roi.props.encode("utf-16-le")) // 2 - len(roi.props))
    return roi


def _path(ring: Any) -> Any:
    steps = np.column_stack([[_MOVE_TO, *[_LINE_TO] * (len(ring) - 1)], ring])
    return np.append(steps, _CLOSE)
