"""ImageJ's ROIs: a zip from the ROI Manager for each image, or loose `.roi` files."""

import logging
import re
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import MAX_TEXT_BYTES, read_bytes
from maskwright.datasets.files.paths import name_of, parent_of, suffix_of
from maskwright.datasets.formats.per_image import Position, each_image, each_plane
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import bridged, ellipse
from maskwright.datasets.records.values import classes_in_names

if TYPE_CHECKING:
    from roifile import ImagejRoi

_MARKS = re.compile(r"(?i)(?:_cp)?[-_ .]?(?<![a-z])roi[-_ ]?(?:set|s)?(?![a-z])|roiset")
_ZIP_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)
_MOVE, _CLOSE = 0, 4
_CURVE_STEPS = np.linspace(0, 1, 9)[1:, None]

logging.getLogger("roifile").addHandler(logging.NullHandler())


def find(folder: Folder) -> list[str]:
    finders = ImageFinders(folder)

    def is_roi_set(file: str) -> bool:
        try:
            with zipfile.ZipFile(file) as archive:
                if names := archive.namelist():
                    return any(suffix_of(name) == ".roi" for name in names)
        except _ZIP_ERRORS:
            pass
        return bool(finders.loosely_beside(file, _MARKS))  # It is empty, or damaged.

    return [*filter(is_roi_set, folder.files(".zip")), *folder.files(".roi")]


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "ROI"
    finders = ImageFinders(folder)
    members, matches = defaultdict(list), {}
    owners: dict[str, str] = {}
    for file in files:
        source, match = file, finders.loosely_beside(file, _MARKS)
        if suffix_of(file) == ".roi":
            # `a-2.roi` and `a/0012-0034.roi` are each one of several ROIs of image a.
            for name in (re.sub(r"[-_ ]\d+(?=\.roi$)", "", file), f"{parent_of(file)}.roi"):
                match = match or finders.loosely_beside(name, _MARKS)
            source = owners.setdefault(str(match), file) if match else file
        members[source].append(file)
        matches[source] = match

    def parse(source: str) -> list["ImagejRoi"]:
        return _rois([content for file in members[source] for content in _contents(file)])

    sets = list(each_image(folder, list(members), draft, parse, matches.__getitem__))
    labels = iter(_classes([roi for _, rois in sets for roi in rois], files[0], draft))
    for stack, rois in sets:
        objects = [(roi.name or at, next(labels), roi) for at, roi in enumerate(rois, 1)]
        for image, own in each_plane(draft, stack, objects, lambda each: _position(each[2])):
            for item, label, roi in own:
                with draft.reading_object(image, item):
                    _add(draft, image, label, item, roi)


def _contents(file: str) -> Iterator[bytes]:
    if suffix_of(file) == ".roi":
        yield read_bytes(file)
        return
    try:
        with zipfile.ZipFile(file) as archive:
            entries = [e for e in archive.infolist() if suffix_of(e.filename) == ".roi"]
            if sum(entry.file_size for entry in entries) > MAX_TEXT_BYTES:
                raise ValueError(f"unpacked, it is past the limit of {MAX_TEXT_BYTES >> 20} MB")
            for entry in entries:
                if not name_of(entry.filename).startswith("._"):  # macOS adds those.
                    with archive.open(entry) as stream:
                        yield stream.read(entry.file_size)
    except _ZIP_ERRORS as error:
        raise ValueError(f"it can't be unpacked ({error})") from None


def _rois(contents: list[bytes]) -> list["ImagejRoi"]:
    from roifile import ImagejRoi

    try:
        return [ImagejRoi.frombytes(content) for content in contents]
    except struct.error:
        raise ValueError("one of its ROIs is cut off") from None


def _position(roi: "ImagejRoi") -> Position | None:
    """ImageJ counts from 1, and shows an ROI with no position on every plane."""
    if roi.z_position or roi.t_position:
        return Position(max(roi.z_position - 1, 0), max(roi.t_position - 1, 0))
    return Position(plane=roi.position - 1) if roi.position > 0 else None


def _classes(rois: list["ImagejRoi"], file: str, draft: Draft) -> list[str]:
    """ImageJ has no classes, so people use a property, the names or the groups for them."""
    stated = [re.search(r"(?mi)^class(?:ification)?: ?(.*)", roi.props) for roi in rois]
    if any(stated):
        return [found[1] if found else "" for found in stated]
    if any(classes := classes_in_names([roi.name for roi in rois])):
        draft.note_once("the ROIs' names give the classes; --class-map changes them", file)
    elif len({roi.group for roi in rois}) > 1:
        draft.note_once("the ROIs' groups are the classes; --class-map names them", file)
        return [f"group {roi.group}" for roi in rois]
    return classes


def _add(draft: Draft, image: int, name: str, item: object, roi: "ImagejRoi") -> None:
    kind, box = roi.roitype.name, [float(roi.left), roi.top, roi.right, roi.bottom]
    if roi.subpixelrect:
        box = [roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd]
    if roi.subtype.name in ("TEXT", "IMAGE"):
        draft.report_on(image, Problem.NOT_A_REGION, "a caption", item)
    elif roi.multi_coordinates is not None:
        ring = bridged(_subpaths(roi.multi_coordinates.tolist()))
        draft.add(image, draft.label(name), item, rings=[ring.ravel().tolist()])
    elif kind == "RECT":
        draft.add_rectangle(image, draft.label(name), item, box)
    elif kind == "OVAL":
        x0, y0, x1, y1 = box
        oval = ellipse((x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) / 2, (y1 - y0) / 2)
        draft.add(image, draft.label(name), item, rings=[oval])
    elif kind in ("POLYGON", "FREEHAND", "TRACED"):
        draft.add(image, draft.label(name), item, rings=[np.ravel(roi.coordinates()).tolist()])
    else:
        draft.report_on(image, Problem.NOT_A_REGION, f"a {kind.lower()}", item)


def _subpaths(path: list[float]) -> list[Any]:
    """The rings of a composite ROI. roifile can't follow the curves that an oval leaves in one."""
    rings: list[list[Any]] = []
    at = 0
    while at < len(path):
        if (step := path[at]) not in range(_CLOSE + 1):
            raise ValueError("its outline is damaged")
        count = 0 if step == _CLOSE else max(int(step), 1)
        points = np.reshape(path[at + 1 : at + 1 + 2 * count], (count, 2))
        at += 1 + 2 * count
        if step == _MOVE:
            rings.append([])
        if count > 1:  # De Casteljau's method, on a quadratic or a cubic Bezier curve.
            controls = np.array([rings[-1][-1], *points])[:, None]
            while len(controls) > 1:
                controls = controls[:-1] + (controls[1:] - controls[:-1]) * _CURVE_STEPS
            points = controls[0]
        rings[-1].extend(points)
    return [np.array(ring) for ring in rings]
