"""Supervisely's projects: `ann/a.jpg.json` for `img/a.jpg`, with coordinates as pixel indices."""

import base64
import re
import zlib
from typing import Any

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders, label_files
from maskwright.datasets.files.parsing import MAX_TEXT_BYTES, read_json
from maskwright.datasets.files.paths import name_of, parent_of
from maskwright.datasets.formats.per_image import each_image
from maskwright.datasets.formats.rasters import from_png, moved
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import enclosing_box, rectangle, rotated, with_holes
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.values import number

SUFFIXES = (".json",)
_NO_REGIONS = ("point", "line", "polyline", "graph", "cuboid", "cuboid_2d")


def sniff(text: str, path: str) -> bool:
    is_empty = name_of(parent_of(path)) == "ann" and re.search(r'"objects"\s*:\s*\[\s*]', text)
    return '"classTitle"' in text or bool(is_empty)


def find(folder: Folder) -> list[str]:
    return label_files(folder, "supervisely", ".json")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    for image, (size, objects) in each_image(
        folder, files, draft, _parse, ImageFinders(folder).beside
    ):
        draft.declare_size(image, size.get("width"), size.get("height"))
        for position, figure in enumerate(objects, 1):
            with draft.reading_object(image, position):
                _add(draft, image, position, figure)


def _parse(file: str) -> tuple[dict[str, Any], list[Any]]:
    document = read_json(file)
    if not isinstance(document["objects"], list):
        raise ValueError('"objects" is not a list')
    return dict(document.get("size") or {}), document["objects"]


def _add(draft: Draft, image: int, position: int, figure: dict[str, Any]) -> None:
    shape = (figure.get("geometryType") or "").strip().lower() or _early_shape(figure)
    if shape in _NO_REGIONS:
        draft.report_on(image, Problem.NOT_A_REGION, f"a {shape}", position)
        return
    label = draft.label(figure["classTitle"])
    match shape:
        case "rectangle" | "oriented_bbox":
            points = figure["points"]
            corners = points["exterior"] if isinstance(points, dict) else points
            x0, y0, x1, y1 = enclosing_box([number(value) for xy in corners for value in xy])
            ring = rotated(rectangle((x0, y0, x1 + 1, y1 + 1)), number(figure.get("angle") or 0))
            draft.add(image, label, position, enclosing_box(ring))
        case "polygon" | "multipolygon":
            parts = figure["parts"] if shape == "multipolygon" else [figure["points"]]
            rings = [with_holes([part["exterior"], *part.get("interior", ())]) for part in parts]
            draft.add(image, label, position, rings=rings)
        case "bitmap" | "alpha_mask":
            x, y = map(number, figure["bitmap"]["origin"])
            bitmap = moved(from_png(_inflated(base64.b64decode(figure["bitmap"]["data"]))), x, y)
            draft.add(image, label, position, raster=PackedBitmap.of(bitmap))
        case other:
            raise ValueError(f"its geometryType, {other!r:.40}, is unknown")


def _early_shape(figure: dict[str, Any]) -> str:
    """Early exports name a shape only with its class, in `meta.json`."""
    if figure.get("bitmap"):
        return "bitmap"
    return {1: "point", 2: "rectangle"}.get(len(figure["points"]["exterior"]), "polygon")


def _inflated(content: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(content, MAX_TEXT_BYTES)
    except zlib.error:
        return content  # Some versions store the PNG as it is.
