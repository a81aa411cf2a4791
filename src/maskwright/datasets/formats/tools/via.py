"""VGG Image Annotator 1 and 2: exports as JSON or CSV, and projects."""

import math
import re
from contextlib import suppress
from typing import Any

from maskwright.core.errors import MaskwrightError
from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder, dataset_files
from maskwright.datasets.files.parsing import parse_json, read_json, read_table
from maskwright.datasets.files.paths import parent_of, suffix_of
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.fields import Fields, is_kind_flag
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import ellipse
from maskwright.datasets.records.values import MALFORMED, is_set, number

Json = dict[str, Any]
Records = list[tuple[str, list[Any]]]
"""Each image's name and regions."""
SUFFIXES = (".json", ".csv")
_CLASS_FIELDS = ("class", "classes", "class_name", "classname", "label", "labels", "category")
_SHAPE_KEYS = {
    "rect": "x y width height",
    "circle": "cx cy r",
    "ellipse": "cx cy rx ry theta",
    "polygon": "all_points_x all_points_y",
    "polyline": "all_points_x all_points_y",
}
_SHAPES = {
    name: Fields("a shape", f"name {keys}", is_object=True) for name, keys in _SHAPE_KEYS.items()
}
_REGION = Fields("a region", "shape_attributes region_attributes", is_object=True)
_IMAGE = Fields(
    "an image",
    used="filename regions",
    harmless="size fileref base64_img_data",
    parts={"file_attributes": Fields("an image")},
)
_PROJECT = Fields(
    "the project",
    used="_via_img_metadata _via_attributes",
    harmless="_via_settings _via_data_format_version _via_image_id_list",
)
_ROW = Fields(
    "a row",
    used="filename file_attributes region_shape_attributes region_attributes",
    harmless="file_size region_count region_id",
    is_object=True,
)


def sniff(text: str, path: str) -> bool:
    has_keys = '"regions"' in text and '"filename"' in text
    return has_keys or bool(re.search('(?i)"_via_img_metadata"|shape.attributes', text))


def find(folder: Folder) -> list[str]:
    files = dataset_files(folder, "via")
    homes = {parent_of(file) for file in files}
    return files + [file for file in folder.files_in("via", ".csv") if parent_of(file) not in homes]


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "region"
    documents: dict[str, Records] = {}
    attributes: dict[str, Any] = {}
    for file in files:
        with draft.reading_file(file):
            if suffix_of(file) == ".csv":
                documents[file] = _from_csv(file, draft)
            else:
                documents[file], attributes[file] = _from_json(file, draft)
    field = _class_field(documents, draft)
    for file, records in documents.items():
        split = folder.split_of_list(file)
        matches = ImageFinder(folder, file, split).all_named([name for name, _ in records])
        for (name, regions), match in zip(records, matches, strict=True):
            image = draft.add_match(match, name, file, split or folder.split_of_match(match))
            if not regions:
                draft.mark_unlabelled(image, "empty")
            for position, region in enumerate(regions, 1):
                with draft.reading_object(image, position):
                    _add(draft, image, position, region, field)
        with suppress(*MALFORMED):  # Only a project has them, and only for some attributes.
            _offer_descriptions(attributes[file]["region"][field]["options"], file, draft)


def _from_json(file: str, draft: Draft) -> tuple[Records, Any]:
    """Read an export or a project. Also returns a project's definitions of its attributes."""
    document, attributes = read_json(file), None
    if isinstance(document, dict):
        attributes = document.get("_via_attributes")
        if "_via_img_metadata" in document:
            draft.fields.check(_PROJECT, document, file)
        document = document.get("_via_img_metadata", document).values()
    records = []
    for record in document:
        name, regions = record["filename"], record["regions"] or []
        if not isinstance(name, str) or not isinstance(regions, dict | list):
            raise ValueError(f"the filename or the regions of {name!r:.60} are of the wrong kind")
        draft.fields.check(_IMAGE, record, file)
        records.append((name, list(regions.values() if isinstance(regions, dict) else regions)))
    return records, attributes


def _from_csv(file: str, draft: Draft) -> Records:
    keys = ("region_shape_attributes", "region_attributes")
    records: dict[str, list[Any]] = {}
    for line, row in read_table(file, keys):
        try:
            shape, attributes = (parse_json((row[key] or "{}").encode(), file) for key in keys)
        except ValueError as error:
            raise ValueError(f"line {line} is not as VIA writes it ({error})") from None
        draft.fields.check(_ROW, row, file)
        with suppress(ValueError):
            about_image = parse_json(row.get("file_attributes", "").encode(), file)
            draft.fields.check(_IMAGE, {"file_attributes": about_image}, file)
        region = {"shape_attributes": shape, "region_attributes": attributes}
        records.setdefault(row["filename"], []).extend([region] if shape else [])
    return list(records.items())


def _class_field(documents: dict[str, Records], draft: Draft) -> str | None:
    """Choose the region attribute that holds the class; None if no attribute is filled in."""
    examples: dict[str, tuple[str, Any]] = {}
    for file, records in documents.items():
        for region in (region for _, regions in records for region in regions):
            attributes = region.get("region_attributes") if isinstance(region, dict) else None
            for key, value in attributes.items() if isinstance(attributes, dict) else ():
                if value not in ("", None, {}) and not _is_flag_or_ignored(key, draft):
                    examples.setdefault(key, (file, value))
    chosen = draft.options.class_attribute
    fields = some(f"{key} (such as {value!s:.30})" for key, (_, value) in examples.items())
    file = next((file for file, _ in examples.values()), next(iter(documents), ""))
    if chosen and chosen not in examples and documents:
        raise MaskwrightError(
            f"{file}: no region has the attribute {chosen}. Those filled in are: "
            f"{fields or 'none'}. Correct --class-attribute."
        )
    if chosen or len(examples) <= 1:
        return chosen or next(iter(examples), None)
    if len(likely := [key for key in examples if key.lower() in _CLASS_FIELDS]) != 1:
        raise MaskwrightError(
            f"{file}: regions have several attributes: {fields}. Say which is the class with "
            "--class-attribute."
        )
    draft.report(Problem.INTERPRETATION, file, f"the class is the attribute {likely[0]}")
    return likely[0]


def _is_flag_or_ignored(key: str, draft: Draft) -> bool:
    is_chosen = key == draft.options.class_attribute
    return not is_chosen and (is_kind_flag(key) or draft.fields.is_ignored(key))


def _offer_descriptions(options: Json, file: str, draft: Draft) -> None:
    """Warn of classes that are only option numbers, with the `--class-map` that names them.

    It is not applied unasked, since an export of the same labels lacks the descriptions.
    """
    # Plain words need no quoting in any shell.
    words = {key: "_".join(re.findall(r"[\w-]+", text)) for key, text in options.items()}
    numbers = {name for name in draft.classes if name.isdecimal()} - draft.options.renamings.keys()
    if rules := [
        f"{n}={word}" for n, word in words.items() if n in numbers and word not in ("", n)
    ]:
        draft.report(Problem.NUMBERS_FOR_NAMES, file, f"--class-map {','.join(rules)}")


def _add(draft: Draft, image: int, position: int, region: Json, field: str | None) -> None:
    file, attributes = draft.entries[image].source, region.get("region_attributes") or {}
    draft.fields.check(_REGION, region, file)
    name, kind = draft.fields.read_attributes(attributes, file, attributes.get(field), [field])
    if isinstance(name, dict):
        if len(ticked := [option for option, state in name.items() if is_set(state)]) > 1:
            raise ValueError(f"it has several classes ticked: {some(ticked)}")
        name = "".join(ticked)
    shape = region["shape_attributes"]
    if shape["name"] in _SHAPES:
        draft.fields.check(_SHAPES[shape["name"]], shape, file)

    def values(*keys: str) -> list[float]:
        return [number(shape[key]) for key in keys]

    def label() -> int:
        return draft.label("" if name is None else name)

    match shape["name"]:
        case "rect":
            x, y, width, height = values("x", "y", "width", "height")
            draft.add_rectangle(image, label(), position, (x, y, x + width, y + height), kind)
            return
        case "circle":
            ring = ellipse(*values("cx", "cy", "r", "r"))
        case "ellipse":
            x, y, rx, ry = values("cx", "cy", "rx", "ry")
            ring = ellipse(x, y, rx, ry, number(shape.get("theta") or 0))
        case "polygon" | "polyline":
            xs, ys = (list(map(number, shape[f"all_points_{axis}"])) for axis in "xy")
            if len(xs) != len(ys):
                raise ValueError(f"it has {len(xs)} x values and {len(ys)} y values")
            ring = [value for corner in zip(xs, ys, strict=True) for value in corner]
            if shape["name"] == "polyline" and not _closes(xs, ys):
                draft.report_on(image, Problem.NOT_A_REGION, "an open polyline", position)
                return
        case "point":
            draft.report_on(image, Problem.NOT_A_REGION, "a point", position)
            return
        case other:
            raise ValueError(f"its shape, {other!r:.40}, is unknown")
    draft.add(image, label(), position, rings=[ring], kind=kind)


def _closes(xs: list[float], ys: list[float]) -> bool:
    """Whether a polyline ends near where it began, and so was meant as an outline."""
    span = math.hypot(max(xs) - min(xs), max(ys) - min(ys))
    return len(xs) > 3 and math.hypot(xs[0] - xs[-1], ys[0] - ys[-1]) <= span / 4
