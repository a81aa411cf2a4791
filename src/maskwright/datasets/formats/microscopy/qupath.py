"""QuPath's GeoJSON: a file an image, with a feature for each object, in pixels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import numpy as np

from maskwright.core.wording import counted
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders, label_files
from maskwright.datasets.files.images.probing import image_size
from maskwright.datasets.files.parsing import parse_json, read_json_bytes
from maskwright.datasets.formats.microscopy.qupath_regions import (
    PathObject,
    boxes_of,
    find_regions,
    outside_of,
)
from maskwright.datasets.formats.per_image import Position, each_image, each_plane
from maskwright.datasets.records.draft import IGNORE, Draft
from maskwright.datasets.records.fields import Fields
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import with_holes
from maskwright.datasets.records.values import MALFORMED, class_name, classes_in_names, explain

SUFFIXES = (".json", ".geojson")
STREAMED_BYTES = 4 << 20
_MARKS = re.compile(r"(?i)annotations?|detections?|objects?|cells|labels?|qupath")
_CONTAINERS = ("root", "tmaCore", "tma_core", "PathRootObject", "TMACoreObject")
_DETECTIONS = ("cell", "detection", "tile", "PathCellObject", "PathDetectionObject")
_OBJECT_TYPES = (*_CONTAINERS, *_DETECTIONS, "annotation")
_CLASS_KEYS = ("classification", "class", "class_name", "label", "category")
_LazyFeatures = list[dict[str, msgspec.Raw]]

# By RFC 7946, and QuPath's QuPathTypeAdapters.java and ROITypeAdapters.java.
_GEOMETRY = Fields(
    "a geometry", "type coordinates geometries plane", "bbox isEllipse", is_object=True
)
_FEATURE = Fields(
    "a feature",
    used="type id properties nucleusGeometry coordinates geometries plane",
    harmless="bbox",
    parts={"geometry": _GEOMETRY},
    is_object=True,
)
_COLLECTION = Fields("the file", "type features crs", "bbox name")
_USED_PROPERTIES = ("objectType", "object_type", "name", "childObjects", "children", "metadata")
_HARMLESS_PROPERTIES = ("id", "color", "colorRGB", "isLocked", "isMissing", "measurements")


def sniff(text: str, path: str) -> bool:
    is_geojson = path.lower().endswith(".geojson")
    return is_geojson or bool(re.search(r'"type"\s*:\s*"Feature(?:Collection)?"', text))


def find(folder: Folder) -> list[str]:
    return folder.files_in("qupath", ".geojson") + label_files(folder, "qupath", ".json")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "feature"
    match = partial(ImageFinders(folder).loosely_beside, marks=_MARKS)
    for stack, objects in each_image(folder, files, draft, partial(_parse, draft=draft), match):
        if not any(each.label for each in objects):
            labels = classes_in_names([each.name for each in objects])
            objects = [o._replace(label=label) for o, label in zip(objects, labels, strict=True)]
            if any(labels):
                draft.note_once("no object has a class, so their names give the classes", files[0])
        planes = each_plane(draft, stack, objects, lambda each: each.position, needs_series=True)
        for image, own in planes:
            _add_all(draft, image, own)


def _add_all(draft: Draft, image: int, objects: list[PathObject]) -> None:
    """Add an image's objects, and ignore regions for what lies outside those that frame them."""
    regions = find_regions(objects)
    for at, each in enumerate(objects):
        with draft.reading_object(image, each.number):
            if each.fault:
                raise ValueError(each.fault)
            if not each.rings:
                draft.report_on(image, Problem.NOT_A_REGION, item=each.number)
            elif at not in regions:
                if is_starred := each.label.endswith("*") and each.label[0] != "*":
                    detail = f"{each.label} ends in a star, so it is ignored, as in QuPath"
                    draft.note_once(detail, draft.entries[image].source)
                label = draft.label(IGNORE if is_starred else each.label)
                rings = [ring.tolist() for ring in each.rings]
                draft.add(image, label, each.number, rings=rings, kind=each.kind)
    if regions and draft.entries[image].used and (size := image_size(draft.entries[image].name)):
        detail = f"{counted(len(regions), 'annotation')} around other objects: what lies outside "
        draft.report_on(image, Problem.INTERPRETATION, detail + "is ignored")
        for x0, y0, x1, y1 in outside_of(list(regions.values()), size):
            if (x1 - x0) * (y1 - y0) > 1:  # or validation would report a stray click
                draft.add(image, draft.label(IGNORE), "outside", (x0, y0, x1, y1))


def _parse(file: str, draft: Draft) -> list[PathObject]:
    numbered = enumerate(_features(file, draft), 1)
    objects = [each for at, feature in numbered for each in _objects(feature, at, file, draft)]
    boxes = boxes_of(objects)
    if (sides := (boxes[:, 2:] - boxes[:, :2])[np.isfinite(boxes).all(1)]).size and sides.max() < 1:
        raise ValueError("its objects are all under one unit wide, so they are not in pixels")
    return objects


def _features(file: str, draft: Draft) -> Iterator[Any]:
    """Yield a file's features. A slide's million cells are parsed one at a time."""
    data = read_json_bytes(file)
    lazy = _lazily_parsed(data, file) if len(data) > STREAMED_BYTES else None
    document = lazy or parse_json(data, file)
    if isinstance(document, dict):
        if document.get("crs"):
            raise ValueError(
                'it is in map coordinates ("crs"). Convert them to the image\'s pixels'
            )
        if is_collection := document["type"] == "FeatureCollection":
            draft.fields.check(_COLLECTION, document, file)
        document = document["features"] if is_collection else [document]
    if not isinstance(document, list):
        raise ValueError("its features are not a list")
    return (_parsed(feature, file) if lazy else feature for feature in document)


def _lazily_parsed(data: bytes, file: str) -> Any:
    """Parse a document but for its features' values. Returns None if it is unusual or damaged."""
    with suppress(ValueError, LookupError, RecursionError):
        top = msgspec.json.decode(data, type=dict[str, msgspec.Raw] | _LazyFeatures)
        if isinstance(top, list):
            return top
        features = msgspec.json.decode(top.pop("features"), type=_LazyFeatures)
        return _parsed(top, file) | {"features": features}
    return None


def _parsed(record: dict[str, msgspec.Raw], file: str) -> dict[str, Any]:
    return {key: parse_json(bytes(raw), file) for key, raw in record.items()}


def _objects(feature: Any, number: int, file: str, draft: Draft) -> Iterator[PathObject]:
    """Yield the feature's object, and those nested in it."""
    try:
        draft.fields.check(_FEATURE, feature, file)
        properties = dict(feature.get("properties") or {})
        if properties.get("type") in _OBJECT_TYPES:
            properties.setdefault("objectType", properties.pop("type"))
        role = properties.get("objectType") or properties.get("object_type") or feature.get("id")
        if role not in _CONTAINERS:
            geometry = _geometry_of(feature, file, draft)
            plane = geometry.get("plane") or {}
            label, kind = _class_and_kind(properties, file, draft)
            yield PathObject(
                number,
                label,
                class_name(properties.get("name") or ""),
                kind,
                role in _DETECTIONS,
                Position(int(plane.get("z", 0)), int(plane.get("t", 0))),
                tuple(np.array(with_holes(polygon)) for polygon in _polygons(geometry)),
            )
        for child in properties.get("childObjects") or properties.get("children") or ():
            yield from _objects(child, number, file, draft)
    except MALFORMED as error:
        yield PathObject(number, fault=explain(error))


def _geometry_of(feature: dict[str, Any], file: str, draft: Draft) -> dict[str, Any]:
    """A feature's geometry or, with `--cells-as nuclei`, that of its nucleus if it has one."""
    nucleus, cells_as = feature.get("nucleusGeometry"), draft.options.cells_as
    if nucleus and not cells_as:
        detail = "cells are read, and not their nuclei (nucleusGeometry). QuPath may have made "
        detail += "each cell by growing its nucleus. Choose with --cells-as nuclei or cells"
        draft.note_once(detail, file, Problem.UNSURE_INTERPRETATION)
    return nucleus if nucleus and cells_as == "nuclei" else feature.get("geometry", feature)


def _class_and_kind(properties: dict[str, Any], file: str, draft: Draft) -> tuple[str, int]:
    key = next((key for key in _CLASS_KEYS if properties.get(key) is not None), "")
    attributes = properties | dict(properties.get("metadata") or {})
    own, known = properties.get(key, ""), (key, *_USED_PROPERTIES, *_HARMLESS_PROPERTIES)
    value, kind = draft.fields.read_attributes(attributes, file, own, known)
    if isinstance(value, dict):
        value = value.get("name") or value.get("names") or ""
    return class_name(": ".join(value) if isinstance(value, list) else value), kind


def _polygons(geometry: dict[str, Any]) -> list[Any]:
    match geometry["type"]:
        case "Polygon":
            return [geometry["coordinates"]]
        case "MultiPolygon":
            return list(geometry["coordinates"])
        case "GeometryCollection":
            return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
        case "Point" | "MultiPoint" | "LineString" | "MultiLineString":
            return []
        case other:
            raise ValueError(f"its geometry, {other!r:.40}, is unknown")
