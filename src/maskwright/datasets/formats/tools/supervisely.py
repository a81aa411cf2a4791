"""Supervisely's projects: `ann/a.jpg.json` for `img/a.jpg`, with coordinates as pixel indices."""

import base64
import re
import zlib
from collections import defaultdict
from contextlib import suppress
from typing import Any

from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import MAX_TEXT_BYTES, read_json
from maskwright.datasets.files.paths import name_of, parent_of
from maskwright.datasets.formats.per_image import each_image
from maskwright.datasets.formats.rasters import from_png, moved
from maskwright.datasets.records.contours import flat_outlines
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.fields import Fields
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import enclosing_box, rectangle, rotated, through_pixels
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.values import MALFORMED, number

Json = dict[str, Any]
SUFFIXES = (".json",)
_NO_REGIONS = ("point", "line", "polyline", "graph", "cuboid", "cuboid_2d")
_BOXES = ("rectangle", "oriented_bbox")
_POINTS = Fields("an outline", "exterior interior", is_object=True)
_FIGURE = Fields(
    "an object",
    used="classTitle geometryType angle instance tags",
    harmless="id key classId objectId description labelerLogin createdAt updatedAt nnCreated "
    "nnUpdated smartToolInput shape priority trackId nodes vertices faces",
    parts={
        "points": _POINTS,
        "parts": _POINTS,
        "bitmap": Fields("a bitmap", "origin data", is_object=True),
    },
    is_object=True,
)
_FILE = Fields("the file", "size tags", "description imageId imageName", parts={"objects": _FIGURE})
_IMAGE_TAGS = Fields("the image")


def sniff(text: str, path: str) -> bool:
    is_empty = name_of(parent_of(path)) == "ann" and re.search(r'"objects"\s*:\s*\[\s*]', text)
    return '"classTitle"' in text or bool(is_empty)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    for image, document in each_image(folder, files, draft, _parse, ImageFinders(folder).beside):
        file, size = draft.entries[image].source, document["size"]
        draft.declare_size(image, size.get("width"), size.get("height"))
        draft.fields.check(_FILE, document, file)
        with suppress(*MALFORMED):
            draft.fields.check(_IMAGE_TAGS, _tags(document), file)
        objects = defaultdict(list)
        for position, figure in enumerate(document["objects"], 1):
            with draft.reading_object(image, position):
                if (shape := _shape_of(figure)) in _NO_REGIONS:
                    what = "keypoints" if shape == "graph" else f"a {shape}"
                    draft.report_on(image, Problem.NOT_A_REGION, what, position)
                    continue
                # Figures that are bound together share an instance, and are one object.
                key = str(figure.get("instance") or position), str(figure["classTitle"])
                objects[key].append((position, figure))
        for parts in objects.values():
            with draft.reading_object(image, parts[0][0]):
                _add(draft, image, parts[0][0], [figure for _, figure in parts])


def _parse(file: str) -> Json:
    document = read_json(file)
    if not isinstance(document["objects"], list):
        raise ValueError('"objects" is not a list')
    return document | {"size": dict(document.get("size") or {})}


def _tags(record: Json) -> Json:
    """The value of each tag by its name; True for one that has none."""
    tags = ({"name": tag} if isinstance(tag, str) else tag for tag in record.get("tags") or ())
    return {str(tag["name"]): True if tag.get("value") is None else tag["value"] for tag in tags}


def _shape_of(figure: Json) -> str:
    """Return a figure's geometry type: as stated or, in early exports, as its fields show."""
    if stated := (figure.get("geometryType") or "").strip().lower():
        return stated
    if figure.get("bitmap"):
        return "bitmap"
    return {1: "point", 2: "rectangle"}.get(len(figure["points"]["exterior"]), "polygon")


def _add(draft: Draft, image: int, position: int, figures: list[Json]) -> None:
    """Add one object: the union of the figures' masks or, if they have none, of their boxes."""
    tags = {key: value for figure in figures for key, value in _tags(figure).items()}
    name = draft.fields.class_in(figures[0], figures[0]["classTitle"])
    name, kind = draft.fields.read_attributes(tags, draft.entries[image].source, name)
    masks = [mask for each in figures if _shape_of(each) not in _BOXES for mask in _masks(each)]
    if not masks:
        corners = [value for figure in figures for value in _corners(figure)]
        draft.add(image, draft.label(name), position, enclosing_box(corners), kind=kind)
    elif len(masks) == 1:
        draft.add(image, draft.label(name), position, raster=PackedBitmap.of(masks[0]), kind=kind)
    else:
        rings = [ring for mask in masks for ring in flat_outlines(mask)]
        draft.add(image, draft.label(name), position, rings=rings, kind=kind)


def _corners(box: Json) -> list[float]:
    """The four corners of a rectangle or a tilted box, around its outermost pixels."""
    points = box["points"]["exterior"] if isinstance(box["points"], dict) else box["points"]
    x0, y0, x1, y1 = enclosing_box([number(value) for xy in points for value in xy])
    return rotated(rectangle((x0, y0, x1 + 1, y1 + 1)), number(box.get("angle") or 0))


def _masks(figure: Json) -> list[Bitmap]:
    """The pixels of each part of a polygon or a bitmap."""
    match shape := _shape_of(figure):
        case "polygon" | "multipolygon":
            parts = figure["parts"] if shape == "multipolygon" else [figure["points"]]
            return [through_pixels(part["exterior"], part.get("interior") or ()) for part in parts]
        case "bitmap" | "alpha_mask":
            x, y = map(number, figure["bitmap"]["origin"])
            return [moved(from_png(_inflated(base64.b64decode(figure["bitmap"]["data"]))), x, y)]
        case other:
            raise ValueError(f"its geometryType, {other!r:.40}, is unknown")


def _inflated(content: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(content, MAX_TEXT_BYTES)
    except zlib.error:
        return content  # Some versions store the PNG as it is.
