"""Label Studio's regions: one from the results that share an id, with its class and its shape."""

import base64
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from maskwright.core.labels.masks import Bitmap
from maskwright.core.wording import some
from maskwright.datasets.formats.rasters import from_png, from_runs
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.fields import Fields, names_a_class
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import ellipse, enclosing_box, rectangle, rotated
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.values import is_set, number

Json = dict[str, Any]
SHAPE_KEYS = ("x", "points", "rle", "imageDataURL", "vertices")
"""A result with any of these is a shape."""
GEOMETRY_KEYS = (*SHAPE_KEYS, "y", "width", "height", "radiusX", "radiusY", "rotation", "closed")
_ANSWER_KEYS = ("taxonomy", "choices", "text", "number", "rating", "datetime")
_CLASS_ANSWERS = ("labels", "taxonomy", "choices")
"""The kinds of answer that give a region's class, the likeliest first."""

_RESULT = Fields(
    "a region",
    used="id from_name to_name source item_index value original_width original_height "
    + " ".join(GEOMETRY_KEYS),
    # Regions are stored as if the image had not been turned on the screen.
    harmless="type origin readonly hidden locked score parentID image_rotation format",
    is_object=True,
)
_IMAGE_ANSWERS = Fields("an image")


@dataclass
class Region:
    """A shape, with the answers about it.

    Attributes:
        item: its id, or else its position.
        fields: the keys of its results and of their values, but for the answers.
        answers: by the name of the control that asked, the kind of answer and its values.
    """

    item: str
    fields: Json = field(default_factory=dict)
    answers: dict[str, tuple[str, list[Any]]] = field(default_factory=dict)


def regions_in(results: Iterable[Json], file: str, draft: Draft) -> list[Region]:
    """Join the results that share an id, as a shape and its class do. Note those with no shape."""
    regions: dict[str, Region] = {}
    for position, result in enumerate(results, 1):
        item = str(result.get("id") or position)
        region = regions.setdefault(item, Region(item))
        for key, value in (result | (result.get("value") or {})).items():
            if key.endswith("labels") or key in _ANSWER_KEYS:
                kind = key if key in _ANSWER_KEYS else "labels"
                if values := value if isinstance(value, list) else [value]:
                    region.answers[str(result.get("from_name") or key)] = kind, values
            else:
                region.fields[key] = value
    shapes = []
    for region in regions.values():
        if any(key in region.fields for key in SHAPE_KEYS):
            draft.fields.check(_RESULT, region.fields, file)
            shapes.append(region)
        else:
            answers = {name: values for name, (_, values) in region.answers.items()}
            rest = {
                region.fields.get("type", "result"): region.fields.get("value") or region.fields
            }
            draft.fields.check(_IMAGE_ANSWERS, answers or rest, file)
    return shapes


def shorten_taxonomies(regions: list[Region]) -> None:
    """Replace each path through a taxonomy by its last word, or by all if that is ambiguous."""
    answers = (answer for region in regions for answer in region.answers.values())
    taxonomies = [values for kind, values in answers if kind == "taxonomy"]
    paths = defaultdict(set)
    for values in taxonomies:
        values[:] = [tuple(map(str, np.ravel(path))) or ("",) for path in values]
        for path in values:
            paths[path[-1]].add(path)
    for values in taxonomies:
        values[:] = [path[-1] if len(paths[path[-1]]) == 1 else ": ".join(path) for path in values]


def add_region(draft: Draft, image: int, region: Region, size: tuple[float, float]) -> None:
    """Add a region of an image with this width and height, of which its shape is in percent."""
    shape, item, (width, height) = region.fields, region.item, size
    if "x" in shape and "height" not in shape and "radiusX" not in shape:
        draft.report_on(image, Problem.NOT_A_REGION, "a keypoint", item)
        return
    if "vertices" in shape and not is_set(shape.get("closed")):
        draft.report_on(image, Problem.NOT_A_REGION, "an open path", item)
        return
    name, kind = _class_and_kind(region, draft.entries[image].source, draft)
    label, radians = draft.label(name), math.radians(number(shape.get("rotation") or 0))

    def pixels(*percents: Any) -> list[float]:
        return [number(value) * size[at % 2] / 100 for at, value in enumerate(percents)]

    if "rle" in shape:
        bitmap = _brush(shape["rle"], int(width), int(height))
        draft.add(image, label, item, raster=PackedBitmap.of(bitmap), kind=kind)
    elif "imageDataURL" in shape:
        bitmap = from_png(base64.b64decode(shape["imageDataURL"].rpartition(",")[2]))
        draft.add(image, label, item, raster=PackedBitmap.of(bitmap), kind=kind)
    elif "vertices" in shape:
        raise ValueError("it is a vector path, which is not read. Draw it as a polygon")
    elif "points" in shape:
        corners = [value for x, y in shape["points"] for value in (x, y)]
        draft.add(image, label, item, rings=[pixels(*corners)], kind=kind)
    elif "radiusX" in shape:
        x, y, rx, ry = pixels(shape["x"], shape["y"], shape["radiusX"], shape["radiusY"])
        draft.add(image, label, item, rings=[ellipse(x, y, rx, ry, radians)], kind=kind)
    else:
        x, y, across, down = pixels(shape["x"], shape["y"], shape["width"], shape["height"])
        corners = rotated(rectangle((x, y, x + across, y + down)), radians, about=complex(x, y))
        draft.add(image, label, item, enclosing_box(corners), kind=kind)


def _class_and_kind(region: Region, file: str, draft: Draft) -> tuple[Any, int]:
    """Return a region's class, from its label, taxonomy or choice in that order, and its kind."""
    answers = {control: values for control, (_, values) in region.answers.items()}
    controls: list[str] = []
    for wanted in _CLASS_ANSWERS:
        controls = controls or [
            control
            for control, (kind, _) in region.answers.items()
            if kind == wanted and (kind == "labels" or not draft.fields.is_ignored(control))
        ]
        if wanted != "labels":
            controls = list(filter(names_a_class, controls)) or controls
    own = [name for control in controls for name in answers[control]]
    names = draft.fields.class_in(answers, own)
    if len(distinct := {*map(str, names)}) > 1:
        cure = f". --class-attribute picks one of {some(controls)}" * (len(controls) > 1)
        raise ValueError(f"it has several classes: {some(sorted(distinct))}{cure}")
    others = {key: values[0] for key, values in answers.items() if values is not names}
    used = controls if names is own else ()
    kind = draft.fields.read_attributes(others, file, None, used)[1]
    return draft.fields.class_in(region.fields, next(iter(names), "")), kind


def _brush(code: list[int], width: int, height: int) -> Bitmap:
    """Decode bit-packed runs over the values of an RGBA picture, whose alpha is the mask.

    The header has the number of values, their width in bits, and four widths for run lengths.
    A run has a flag, which of the four it uses, its length, and one value or, unflagged, all.
    """
    if not isinstance(code, list):
        raise ValueError("its runs are not a list")
    packed = np.frombuffer(bytes(int(number(byte)) for byte in code), np.uint8)
    bits, at = (np.unpackbits(packed) + ord("0")).tobytes(), 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise ValueError("its runs are cut off")
        return int(bits[at - count : at], 2)

    if (total := take(32)) != 4 * width * height:
        raise ValueError(f"its runs are not for {width} x {height} pixels")
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in range(4)]
    alphas, lengths, done = [], [], 0
    while done < total:
        repeats = take(1)
        length = take(length_bits[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            value = take(value_bits)
            if pixels := (done + step) // 4 - done // 4:
                alphas.append(value)
                lengths.append(pixels)
            done += step
    is_painted = np.array(alphas) > max(alphas, default=0) // 2
    changes = np.flatnonzero(np.diff(is_painted, prepend=False, append=False))
    counts = np.diff(np.cumsum([0, *lengths])[changes], prepend=0)
    return from_runs(counts.tolist(), width, height, by_rows=True)
