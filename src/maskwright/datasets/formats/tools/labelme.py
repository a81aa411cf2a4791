"""LabelMe: a JSON file an image, which may hold the image too."""

import base64
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from maskwright.core import images
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind, masks_of
from maskwright.core.labels.masks import Bitmap, Polygons
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.images.probing import EmbeddedImage
from maskwright.datasets.files.parsing import read_json
from maskwright.datasets.files.paths import name_of, stem_of
from maskwright.datasets.formats.layers import filled, visible_part
from maskwright.datasets.formats.tools.labelme_points import (
    Parts,
    keypoints_by_group,
    point_shapes,
    pose_of,
)
from maskwright.datasets.formats.writer import BOXES_AMONG_MASKS, ModelMask, Writer, short_points
from maskwright.datasets.records.contours import flat_outlines, outlines
from maskwright.datasets.records.draft import BACKGROUND_NAMES, IGNORE, Draft, ImageRecord
from maskwright.datasets.records.fields import Fields
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import ellipse, rectangle
from maskwright.datasets.records.poses import Pose
from maskwright.datasets.records.values import MALFORMED, class_name, explain, number

Json = dict[str, Any]
SUFFIXES = (".json",)
_FLAGS = {Kind.DIFFICULT: "difficult", Kind.CROWD: "iscrowd"}
_NO_REGIONS = ("point", "points", "line", "linestrip")
# AnyLabeling and X-AnyLabeling save the same format, with a few more keys.
_SHAPE = Fields(
    "a shape",
    used="label points group_id shape_type mask flags attributes difficult iscrowd",
    harmless="description text score line_color fill_color direction kie_linking visible locked",
    is_object=True,
)
_FILE = Fields(
    "the file",
    used="imagePath imageData imageWidth imageHeight flags",
    harmless="version lineColor fillColor description text checked",
    parts={"shapes": _SHAPE},
)
_IMAGE_FLAGS = Fields("the image")


@dataclass(frozen=True)
class _ImageData(EmbeddedImage):
    """The base64 image inside a LabelMe file."""

    name: str
    channels: Sequence[int] | None

    def content(self) -> bytes:
        return base64.b64decode(read_json(self.name)["imageData"])


def sniff(text: str, path: str) -> bool:
    return bool(re.search(r'"(?:shapes|imagePath|imageData)"\s*:', text))


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun, draft.poses.has_no_list = "shape", True
    finders = ImageFinders(folder)
    for file in files:
        try:
            document = read_json(file)
            if not isinstance(shapes := document["shapes"], list):
                raise ValueError('"shapes" is not a list')
        except MALFORMED as error:
            draft.add_damaged(file, explain(error), finders.beside(file))
            continue
        name, split = str(document.get("imagePath") or ""), folder.split_of(file)
        match = finders.beside(file, name)
        if len(match) != 1 and document.get("imageData"):
            pixels = _ImageData(file, draft.options.channel_numbers)
            image = draft.add_image(ImageRecord(file, file, split, pixels=pixels))
        else:
            image = draft.add_match(match, name or stem_of(file), file, split)
        draft.declare_size(image, document.get("imageWidth"), document.get("imageHeight"))
        draft.fields.check(_FILE, document, file)
        draft.fields.check(_IMAGE_FLAGS, _ticked(document.get("flags")), file)
        holes = _holes(shapes, draft)
        groups = keypoints_by_group(shapes)
        for parts in _objects(shapes, {at for points in groups.values() for at, _ in points}):
            try:
                is_region = any(_type(shape) not in _NO_REGIONS for _, shape in parts)
                points = groups.pop(str(parts[0][1].get("group_id")), None) if is_region else None
                _add(draft, image, parts, holes, _pose(draft, image, points) if points else None)
            except (*MALFORMED, images.ImageError) as error:
                cause = getattr(error, "cause", None)
                draft.reject(image, parts[0][0], ValueError(cause) if cause else error)
        for points in groups.values():
            if pose := _pose(draft, image, points):
                draft.add(image, draft.label(""), points[0][0], pose=pose)


def _pose(draft: Draft, image: int, points: Parts) -> Pose | None:
    try:
        return pose_of(points)
    except MALFORMED as error:
        draft.report_on(image, Problem.DAMAGED_KEYPOINTS, explain(error), points[0][0])
        return None


def _objects(shapes: list[Any], keypoints: set[int]) -> list[Parts]:
    """Number the shapes, and group those that share a label and a `group_id` into one object.

    The shapes at the positions in `keypoints` are left out.
    """
    groups = defaultdict(list)
    for position, shape in enumerate(shapes, 1):
        if position in keypoints:
            continue
        group = shape.get("group_id") if isinstance(shape, dict) else None
        key = position if group is None else (str(shape.get("label")).strip(), str(group))
        groups[key].append((position, shape))
    return list(groups.values())


def _holes(shapes: list[Any], draft: Draft) -> dict[int, Bitmap]:
    """Rasterize the background shapes, by position. Each is a hole in the shapes before it."""
    holes, renamings = {}, draft.options.renamings
    for position, shape in enumerate(shapes, 1):
        with suppress(*MALFORMED, images.ImageError):  # It is reported with the other shapes.
            name = class_name(shape["label"])
            if renamings.get(name, name) in BACKGROUND_NAMES and (hole := filled(_rings(shape))):
                holes[position] = hole
    has_outlines = any(isinstance(shape, dict) and _type(shape) != "rectangle" for shape in shapes)
    return holes if has_outlines else {}  # A box has no holes.


def _add(
    draft: Draft, image: int, parts: Parts, holes: dict[int, Bitmap], pose: Pose | None
) -> None:
    rings: list[list[float]] = []
    rectangles = []
    for position, shape in parts:
        own = _rings(shape)
        if _type(shape) in _NO_REGIONS:
            is_loose = _type(shape) == "point" and shape.get("group_id") is None
            cure = ", which would be a keypoint if it had its object's group id" * is_loose
            draft.report_on(image, Problem.NOT_A_REGION, f"a {_type(shape)}{cure}", position)
        elif position not in holes and (cut := _cut(own, position, holes)):
            draft.report_on(image, Problem.HOLE_CUT, item=position)
            own = cut
        elif _type(shape) == "rectangle":
            rectangles += own
        rings += own
    if not rings:
        if any(_type(shape) == "mask" for _, shape in parts):
            raise ValueError("its mask is blank")
        return
    position, shape = parts[0]
    attributes = {flag: shape[flag] for flag in _FLAGS.values() if flag in shape}
    attributes |= _ticked(shape.get("flags")) | (shape.get("attributes") or {})
    name = draft.fields.class_in(shape, shape.get("label") or "")
    name, kind = draft.fields.read_attributes(attributes, draft.entries[image].source, name)
    label = draft.label(name)
    if rectangles and len(rings) == 1:
        x0, y0, _, _, x1, y1, _, _ = rings[0]
        draft.add_rectangle(image, label, position, (x0, y0, x1, y1), kind, pose)
    else:
        draft.add(image, label, position, rings=rings, kind=kind, pose=pose)


def _ticked(flags: Any) -> Json:
    """The flags that are set. LabelMe saves every flag of a project with every shape."""
    return {key: on for key, on in flags.items() if on} if isinstance(flags, dict) else {}


def _type(shape: Json) -> Any:
    return shape.get("shape_type") or "polygon"


def _rings(shape: Json) -> list[list[float]]:
    points = [(number(x), number(y)) for x, y in shape["points"]]
    match _type(shape):
        case "polygon" | "rotation" | "oriented_rectangle" | "quadrilateral":
            return [[value for point in points for value in point]]
        case "rectangle":
            corners = np.array(points).reshape(-1, 2)
            return [rectangle([*corners.min(0, initial=np.inf), *corners.max(0, initial=-np.inf)])]
        case "circle":
            radius = math.dist(points[0], points[1])
            return [ellipse(*points[0], radius, radius)]
        case "mask":
            return flat_outlines(_bitmap(shape["mask"], points))
        case other if other in _NO_REGIONS:
            return []
        case other:
            raise ValueError(f"its shape_type, {other!r:.40}, is unknown")


def _cut(rings: list[list[float]], position: int, holes: dict[int, Bitmap]) -> list[list[float]]:
    """The outlines of what later holes leave of a shape, or none if no hole touches it."""
    later = [hole for at, hole in holes.items() if at > position]
    left = visible_part(filled(rings), later) if later else None
    return flat_outlines(left) if left else []


def _bitmap(text: str, points: list[tuple[float, float]]) -> Bitmap:
    with images.naming("its mask"):
        pixels = images.decode(io.BytesIO(base64.b64decode(text)))
    x, y = (int(min(values)) for values in zip(*points, strict=True))
    return Bitmap(pixels.max(2) > 0, x, y)


class LabelMeWriter(Writer):
    """Writes a JSON file an image in the folder `path`, where the images belong too."""

    holds_keypoints = True

    def add(
        self, file_name: str, size: tuple[int, int], instances: Instances, preview: bytes = b""
    ) -> None:
        """Write an image's JSON file. LabelMe shows `preview`, a JPEG or PNG, as the image."""
        shapes, keypoints = [], self.labelled_points(instances)
        for row, mask in enumerate(masks_of(instances)):
            label, kind = instances.labels[row], Kind(instances.kinds[row])
            rings = [] if mask is None else outlines(mask)
            if instances.masks is not None and not rings and label != NO_CLASS:
                self.losses[BOXES_AMONG_MASKS] += 1
            if mask is not None and not isinstance(mask, Polygons):
                self.losses["pixel masks become outlines of the same pixels"] += 1
            points = []
            if self.skeleton and keypoints is not None:
                points = point_shapes(keypoints[row].tolist(), self.skeleton, row)
            for ring in rings or [instances.boxes[row].reshape(2, 2)]:
                shape: Json = {
                    "label": IGNORE if label == NO_CLASS else self.classes[label],
                    "points": short_points(ring).tolist(),
                    "group_id": row if len(rings) > 1 or points else None,
                    "shape_type": "polygon" if rings else "rectangle",
                    "flags": {_FLAGS[kind]: True} if kind in _FLAGS else {},
                }
                if isinstance(mask, ModelMask):
                    shape["description"] = f"model-labelled by {mask.model}"
                if instances.scores is not None:
                    shape["score"] = round(float(instances.scores[row]), 5)
                shapes.append(shape)
            shapes += points
        document: Json = {
            "version": "5.0.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": name_of(file_name),
            "imageData": base64.b64encode(preview).decode() or None,
            "imageHeight": int(size[1]),
            "imageWidth": int(size[0]),
        }
        self.file_for(file_name, ".json").write_text(json.dumps(document) + "\n", encoding="ascii")
