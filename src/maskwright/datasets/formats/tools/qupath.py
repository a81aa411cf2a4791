"""QuPath's GeoJSON: a file an image, with a feature for each object, in pixels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders, label_files
from maskwright.datasets.files.parsing import parse_json, read_json_bytes
from maskwright.datasets.files.probing import image_size
from maskwright.datasets.formats.per_image import Position, each_image, each_plane
from maskwright.datasets.records.draft import IGNORE, Draft
from maskwright.datasets.records.findings import Problem, counted
from maskwright.datasets.records.geometry import boxes_outside, with_holes
from maskwright.datasets.records.values import MALFORMED, class_name, classes_in_names, explain

SUFFIXES = (".json", ".geojson")
STREAMED_BYTES = 4 << 20
_MARKS = re.compile(r"(?i)annotations?|detections?|objects?|cells|labels?|qupath")
_CONTAINERS = ("root", "tmaCore", "tma_core", "PathRootObject", "TMACoreObject")
_MOST_REGIONS = 256
_FIRST_PLANE = Position()


class _Object(NamedTuple):
    """A feature. It has flat `rings`, or else a `fault`, or else is a point or a line."""

    number: int
    label: str = ""
    name: str = ""
    is_detection: bool = False
    position: Position = _FIRST_PLANE
    rings: tuple[NDArray[np.float64], ...] = ()
    fault: str = ""


class _LazyFeature(msgspec.Struct):
    """A GeoJSON feature whose parts are not yet parsed."""

    geometry: msgspec.Raw
    properties: msgspec.Raw


class _LazyCollection(msgspec.Struct):
    """A GeoJSON FeatureCollection, to be parsed a feature at a time."""

    features: list[_LazyFeature]
    crs: None = None


def sniff(text: str, path: str) -> bool:
    is_geojson = path.lower().endswith(".geojson")
    return is_geojson or bool(re.search(r'"type"\s*:\s*"Feature(?:Collection)?"', text))


def find(folder: Folder) -> list[str]:
    return folder.files_in("qupath", ".geojson") + label_files(folder, "qupath", ".json")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "feature"
    finders = ImageFinders(folder)
    documents = each_image(
        folder, files, draft, _parse, lambda f: finders.loosely_beside(f, _MARKS)
    )
    for stack, objects in documents:
        if not any(each.label for each in objects):
            labels = classes_in_names([each.name for each in objects])
            objects = [o._replace(label=label) for o, label in zip(objects, labels, strict=True)]
            if any(labels):
                draft.note_once("no object has a class, so their names give the classes", files[0])
        for image, own in each_plane(draft, stack, objects, lambda each: each.position):
            _add_all(draft, image, own)


def _add_all(draft: Draft, image: int, objects: list[_Object]) -> None:
    regions = _regions(objects)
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
                draft.add(image, label, each.number, rings=[ring.tolist() for ring in each.rings])
    if regions and draft.entries[image].used and (size := image_size(draft.entries[image].name)):
        detail = f"{counted(len(regions), 'annotation')} around other objects: what lies outside "
        draft.report_on(image, Problem.INTERPRETATION, detail + "is ignored")
        for x0, y0, x1, y1 in boxes_outside(np.round(list(regions.values())).tolist(), size):
            if (x1 - x0) * (y1 - y0) > 1:  # or validation would report a stray click
                draft.add(image, draft.label(IGNORE), "outside", (x0, y0, x1, y1))


def _parse(file: str) -> list[_Object]:
    numbered = enumerate(_features(file), 1)
    objects = [each for number, feature in numbered for each in _objects(feature, number)]
    boxes = _boxes(objects)
    if (sides := (boxes[:, 2:] - boxes[:, :2])[np.isfinite(boxes).all(1)]).size and sides.max() < 1:
        raise ValueError("its objects are all under one unit wide, so they are not in pixels")
    return objects


def _features(file: str) -> Iterator[Any]:
    """A slide's million cells are parsed one at a time."""
    data, lazy = read_json_bytes(file), None
    if len(data) > STREAMED_BYTES:
        with suppress(ValueError, RecursionError):  # The ordinary parser says what is wrong.
            lazy = msgspec.json.decode(data, type=_LazyCollection | list[_LazyFeature])
    if lazy is not None:
        for feature in lazy if isinstance(lazy, list) else lazy.features:
            parts = msgspec.structs.asdict(feature).items()
            yield {key: parse_json(bytes(raw), file) for key, raw in parts}
        return
    document = parse_json(data, file)
    if isinstance(document, dict):
        if document.get("crs"):
            raise ValueError(
                'it is in map coordinates ("crs"). Convert them to the image\'s pixels'
            )
        document = document["features"] if document["type"] == "FeatureCollection" else [document]
    if not isinstance(document, list):
        raise ValueError("its features are not a list")
    yield from document


def _objects(feature: Any, number: int) -> Iterator[_Object]:
    """The feature, and those nested in it."""
    try:
        properties = feature.get("properties") or {}
        geometry = feature.get("geometry", feature)
        kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
        if kind not in _CONTAINERS:
            plane = geometry.get("plane") or {}
            yield _Object(
                number,
                _class_of(properties),
                class_name(properties.get("name") or ""),
                kind in ("cell", "detection", "tile", "PathCellObject", "PathDetectionObject"),
                Position(int(plane.get("z", 0)), int(plane.get("t", 0))),
                tuple(np.array(with_holes(polygon)) for polygon in _polygons(geometry)),
            )
        for child in properties.get("childObjects") or ():
            yield from _objects(child, number)
    except MALFORMED as error:
        yield _Object(number, fault=explain(error))


def _class_of(properties: dict[str, Any]) -> str:
    keys = ("classification", "class", "class_name", "label", "category")
    value = next((properties[key] for key in keys if properties.get(key) is not None), "")
    if isinstance(value, dict):
        value = value.get("name") or value.get("names") or ""
    return class_name(": ".join(value) if isinstance(value, list) else value)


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


def _boxes(objects: list[_Object]) -> NDArray[np.float64]:
    """(objects, 4), with NaN for one that has no outline."""
    boxes = np.full((len(objects), 4), np.nan)
    for box, each in zip(boxes, objects, strict=True):
        if each.rings:
            corners = np.concatenate(each.rings).reshape(-1, 2)
            box[:2], box[2:] = corners.min(0), corners.max(0)
    return boxes


def _regions(objects: list[_Object]) -> dict[int, NDArray[np.float64]]:
    """The boxes of the annotations that only say where objects were detected or drawn."""
    boxes = _boxes(objects)
    centres, areas = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).prod(1)
    detected = np.array([each.is_detection for each in objects], bool)
    classed = np.array([bool(each.label) for each in objects], bool)
    regions = {}
    for at in np.argsort(-areas)[:_MOST_REGIONS].tolist():
        label, box = objects[at].label, boxes[at]
        if detected[at] or not np.isfinite(box).all() or label == "Ignore*":
            continue
        inside = ((box[:2] < centres) & (centres < box[2:])).all(1) & (areas < areas[at] / 4)
        if inside.any():
            outlines = [ring.reshape(-1, 2) for ring in objects[at].rings if len(ring) >= 8]
            inside[inside] = _within(outlines, centres[inside])
        # A few objects may lie inside another, as nuclei do in a cell.
        is_frame = not label and (inside.sum() > 4 or (inside & (classed | detected)).any())
        if label == "Region*" or is_frame or (inside & detected).sum() > 4:
            regions[at] = box
    return regions


def _within(outlines: list[NDArray[np.float64]], points: NDArray[np.float64]) -> NDArray[np.bool_]:
    import shapely

    return shapely.contains_xy(shapely.MultiPolygon(list(map(shapely.Polygon, outlines))), points)
