"""ImageJ's ROIs: a zip from the ROI Manager for each image, or loose `.roi` files."""

import logging
import re
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from maskwright.core.labels.instances import Kind
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import MAX_TEXT_BYTES, read_bytes
from maskwright.datasets.files.paths import name_of, parent_of, suffix_of
from maskwright.datasets.formats.microscopy.imagej_shapes import is_plain_rectangle, rings_of
from maskwright.datasets.formats.per_image import Position, each_image, each_plane, view_of
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.fields import Fields
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import enclosing_box, reoriented
from maskwright.datasets.records.values import classes_in_names

if TYPE_CHECKING:
    from roifile import ImagejRoi

_MARKS = re.compile(r"(?i)(?:_cp)?[-_ .]?(?<![a-z])roi[-_ ]?(?:set|s)?(?![a-z])|roiset")
_ZIP_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)
_NAME_WITH_PLANE = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}")
"""The ROI Manager names an ROI by its plane, row and column, and finds its plane by that."""
_NUMBER = re.compile(r"[-+.\de]+")

# As roifile names what ij/io/RoiDecoder.java reads. An ellipse or a turned rectangle has its
# outline stored too, so its axis (x1 to y2) and its aspect ratio add nothing.
_ROI = Fields(
    "an ROI",
    used="roitype subtype options name props group top left bottom right xd yd widthd heightd "
    "rounded_rect_arc_size position z_position t_position integer_coordinates "
    "subpixel_coordinates multi_coordinates",
    harmless="byteorder version n_coordinates shape_roi_size c_position x1 y1 x2 y2 stroke_width "
    "float_stroke_width stroke_color fill_color arrow_style_or_aspect_ratio arrow_head_size "
    "overlay_label_color overlay_font_size image_opacity image_size image_data text text_name "
    "text_size text_style text_justification text_angle counters counter_positions",
    is_object=True,
)
_OPTION_BITS = 14
"""ImageJ's options. All but the spline and sub-pixel ones say only how an ROI is displayed."""
_SUBTYPES = ("UNDEFINED", "ELLIPSE", "ROTATED_RECT")
_NEWER = "That value is not known from ImageJ 1.54"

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
        view = view_of(draft.entries[stack])
        for image, own in each_plane(draft, stack, objects, lambda each: _position(each[2])):
            for item, label, roi in own:
                with draft.reading_object(image, item):
                    _add(draft, image, label, item, roi, view)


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
    """An ROI's place in a stack, from 0; or None if ImageJ shows it on every plane."""
    if roi.z_position or roi.t_position:
        return Position(max(roi.z_position - 1, 0), max(roi.t_position - 1, 0))
    named = _NAME_WITH_PLANE.fullmatch(roi.name)
    position = roi.position if roi.position > 0 else int(named[1]) if named else 0
    return Position(plane=position - 1) if position else None


def _properties(roi: "ImagejRoi") -> dict[str, str]:
    """The keys and values that a macro or a script gave an ROI."""
    pairs = (line.partition(":") for line in roi.props.split("\n"))
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip()}


def _classes(rois: list["ImagejRoi"], file: str, draft: Draft) -> list[str]:
    """Find each ROI's class: in a property, or else in its name, or else in its group."""
    stated = [re.search(r"(?mi)^class(?:ification)?: ?(.*)", roi.props) for roi in rois]
    groups = [f"group {roi.group}" for roi in rois]
    if draft.fields.class_in({"group": True}, False):
        return groups
    if any(stated):
        classes = [found[1] if found else "" for found in stated]
    elif any(classes := classes_in_names([roi.name for roi in rois])):
        draft.note_once("the ROIs' names give the classes; --class-map changes them", file)
    elif len({*groups}) > 1:
        draft.note_once("the ROIs' groups are the classes; --class-map names them", file)
        return groups
    if len({*zip(groups, classes, strict=True)}) > len({*classes}):
        draft.fields.pass_over("an ROI", "group", max(roi.group for roi in rois), file)
    return classes


def _account_for(roi: "ImagejRoi", name: str, file: str, draft: Draft) -> tuple[str, Kind]:
    """Note what is not read of an ROI, and return its class and kind by its properties."""
    fields, properties = draft.fields, _properties(roi)
    stated = {key: v for key, v in vars(roi).items() if not isinstance(v, int | float) or v}
    fields.check(_ROI, stated, file)
    if roi.options >> _OPTION_BITS:
        fields.pass_over("an ROI", "options", int(roi.options), file, _NEWER, refuse=True)
    if roi.subtype.name not in _SUBTYPES:
        fields.pass_over("an ROI", "subtype", roi.subtype.value, file, _NEWER, refuse=True)
    # `predict` stores each object's measurements with its class.
    is_measured = {"class", "area"} <= properties.keys()
    used = [
        key
        for key, value in properties.items()
        if key.lower() in ("class", "classification") or (is_measured and _NUMBER.fullmatch(value))
    ]
    return fields.read_attributes(properties, file, name, used)


def _add(
    draft: Draft, image: int, name: str, item: object, roi: "ImagejRoi", view: tuple[int, Any]
) -> None:
    """Add an ROI. ImageJ shows pixels as they are stored, so `view` turns it as the image is."""
    if not (rings := [reoriented(ring, *view).ravel().tolist() for ring in rings_of(roi)]):
        what = "caption" if roi.subtype.name in ("TEXT", "IMAGE") else roi.roitype.name.lower()
        draft.report_on(image, Problem.NOT_A_REGION, f"a {what}", item)
        return
    name, kind = _account_for(roi, name, draft.entries[image].source, draft)
    if is_plain_rectangle(roi):
        draft.add_rectangle(image, draft.label(name), item, enclosing_box(rings[0]), kind)
    else:
        draft.add(image, draft.label(name), item, rings=rings, kind=kind)
