"""Label Studio's JSON and JSON-MIN: a task for each image, with shapes in percent of its size."""

import base64
import math
import re
from collections import defaultdict
from typing import Any
from urllib.parse import unquote

import numpy as np

from maskwright.core.images import IMAGE_SUFFIXES
from maskwright.core.masks import Bitmap
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder, dataset_files
from maskwright.datasets.files.parsing import read_json
from maskwright.datasets.files.paths import name_of, suffix_of
from maskwright.datasets.formats.rasters import from_png, from_runs
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem, some
from maskwright.datasets.records.geometry import ellipse, enclosing_box, rectangle, rotated
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.values import is_set, number

Json = dict[str, Any]
SUFFIXES = (".json",)
_GEOMETRY_KEYS = frozenset({"x", "points", "rle", "imageDataURL", "vertices"})


def sniff(text: str, path: str) -> bool:
    marks = r'"(?:original_width|from_name|was_cancelled|file_upload|annotation_id)"\s*:'
    return bool(re.search(marks, text))


def find(folder: Folder) -> list[str]:
    return dataset_files(folder, "label-studio")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "region"
    for file in files:
        with draft.reading_file(file):
            split, document = folder.split_of_list(file), read_json(file)
            finder = ImageFinder(folder, file, split)
            for task in document if isinstance(document, list) else [document]:
                if "task" in task and "result" in task:  # Cloud storage gets annotations.
                    task = task["task"] | {"annotations": [task]}
                name = _image_name(task)
                match = _match(finder, name)
                own_split = split or folder.split_of_match(match)
                _read_task(draft, draft.add_match(match, name, file, own_split), task)


def _image_name(task: Json) -> str:
    data = task.get("data", task)
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    for text in texts:
        if suffix_of(text.rpartition("?d=")[2].partition("?")[0]) in IMAGE_SUFFIXES:
            return text
    if isinstance(data.get("image"), str):
        return str(data["image"])[:200]
    raise ValueError(f"task {task.get('id')!s:.40} does not name one image")


def _match(finder: ImageFinder, name: str) -> list[str]:
    """An upload gains a hash before its name, and underscores for its spaces."""
    original = re.sub("^[0-9a-f]{8}-", "", name_of(unquote(name)))
    return finder.named(name) or finder.named(original) or finder.named(original.replace("_", " "))


def _read_task(draft: Draft, image: int, task: Json) -> None:
    if (results := _results(draft, image, task)) is None:
        draft.mark_unlabelled(image, "skip")
        return
    # A shape and its class may be two results that share an id.
    regions: dict[object, Json] = defaultdict(dict)
    for position, result in enumerate(results, 1):
        fields = result | (result.get("value") or {})
        regions[str(result.get("id") or position)] |= fields
    for item, region in regions.items():
        if not _GEOMETRY_KEYS.isdisjoint(region):
            with draft.reading_object(image, item):
                _add(draft, image, item, region)


def _results(draft: Draft, image: int, task: Json) -> list[Json] | None:
    """None for a task that nobody has submitted."""
    if "data" not in task:  # JSON-MIN has a list of shapes for each tool.
        lists = [value for value in task.values() if isinstance(value, list)]
        shapes = [shape for shapes in lists for shape in shapes if isinstance(shape, dict)]
        return shapes if shapes or task.get("annotation_id") else None
    submitted = task.get("annotations") or task.get("completions") or []
    if not (done := [each for each in submitted if not is_set(each.get("was_cancelled"))]):
        return None
    if len(done) > 1:
        detail = f"it has {len(done)} annotations; the ground truth or else the latest is used"
        draft.report_on(image, Problem.UNSURE_INTERPRETATION, detail)
    chosen = max(
        done[::-1], key=lambda a: (is_set(a.get("ground_truth")), str(a.get("updated_at")))
    )
    return list(chosen["result"])


def _add(draft: Draft, image: int, item: object, region: Json) -> None:
    keys = [key for key in region if key.endswith("labels") and region[key]] or ["choices"]
    if len(names := {name for key in keys for name in _listed(region.get(key, []))}) > 1:
        raise ValueError(f"it has several classes: {some(sorted(names))}")
    if "x" in region and "height" not in region and "radiusX" not in region:
        draft.report_on(image, Problem.NOT_A_REGION, "a keypoint", item)
        return
    label = draft.label(next(iter(names), ""))
    width, height = number(region["original_width"]), number(region["original_height"])
    draft.declare_size(image, width, height)
    radians = math.radians(number(region.get("rotation") or 0))

    def pixels(*percents: Any) -> list[float]:
        return [number(value) * (width, height)[at % 2] / 100 for at, value in enumerate(percents)]

    if "rle" in region:
        bitmap = _brush(region["rle"], int(width), int(height))
        draft.add(image, label, item, raster=PackedBitmap.of(bitmap))
    elif "imageDataURL" in region:
        bitmap = from_png(base64.b64decode(region["imageDataURL"].rpartition(",")[2]))
        draft.add(image, label, item, raster=PackedBitmap.of(bitmap))
    elif "points" in region:
        corners = [value for x, y in region["points"] for value in (x, y)]
        draft.add(image, label, item, rings=[pixels(*corners)])
    elif "radiusX" in region:
        x, y, rx, ry = pixels(region["x"], region["y"], region["radiusX"], region["radiusY"])
        draft.add(image, label, item, rings=[ellipse(x, y, rx, ry, radians)])
    else:
        x, y, across, down = pixels(region["x"], region["y"], region["width"], region["height"])
        corners = rotated(rectangle((x, y, x + across, y + down)), radians, about=complex(x, y))
        draft.add(image, label, item, enclosing_box(corners))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _brush(code: list[int], width: int, height: int) -> Bitmap:
    """A brush region: bit-packed runs over the values of an RGBA picture, whose alpha is the mask.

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
