"""COCO JSON: one file for many images, with polygons or run lengths."""

import io
import json
import math
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import replacing
from maskwright.core.images import MAX_PIXELS
from maskwright.core.instances import NO_CLASS, Instances, Kind
from maskwright.core.masks import Polygons, RunLengths, as_run_lengths
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder, dataset_files
from maskwright.datasets.files.paths import name_of
from maskwright.datasets.files.roles import without_trainval
from maskwright.datasets.formats.challenges.coco_panoptic import MASK_KEY, annotations_of
from maskwright.datasets.formats.challenges.coco_streaming import Annotations, read_document
from maskwright.datasets.formats.writer import ModelMask, Writer, short, short_points
from maskwright.datasets.records.draft import IGNORE, NO_BOX, UNNAMED, Draft
from maskwright.datasets.records.fields import FLAG_KEYS, KEYPOINTS, Fields
from maskwright.datasets.records.findings import Problem, some
from maskwright.datasets.records.geometry import enclosing_box, outlines, rectangle, rotated
from maskwright.datasets.records.values import MALFORMED, explain, is_set, number

Json = dict[Any, Any]
SUFFIXES = (".json",)
_KEY = re.compile(r'"(images|annotations|categories|file_name|image_id|category_id)"\s*:')
_OTHER_TASKS = re.compile("captions|person_keypoints|stuff|panoptic|image_info")
_CVAT_LICENSES = [{"name": "", "id": 0, "url": ""}]
_KIND_KEYS = frozenset({*FLAG_KEYS, "attributes"} - {"iscrowd"})
_XYXY_ABS, _XYWH_ABS = 0, 1
"""The values of detectron2's `bbox_mode` for boxes in pixels."""

# Besides cocodataset.org's own: CVAT, Roboflow, Label Studio, COCO Annotator, LVIS and `predict`.
_ANNOTATION = Fields(
    "an annotation",
    used="id image_id category_id bbox bbox_mode segmentation area iscrowd rotation "
    + " ".join([*_KIND_KEYS, MASK_KEY]),
    harmless="score track_id num_keypoints isbbox color creator width height model_labelled "
    "predicted_iou supercategory tags",
    unread={"keypoints": KEYPOINTS},
    is_object=True,
)
_IMAGE = Fields(
    "an image",
    used="id file_name filename coco_url width height",
    harmless="license flickr_url date_captured url path extra dataset_id category_ids annotated "
    "annotating num_annotations milliseconds events regenerate_thumbnail neg_category_ids frame "
    "seconds time_point slice warning",
    unread={"not_exhaustive_category_ids": "Objects of those classes may pass for background"},
)
_CATEGORY = Fields(
    "a category",
    used="id name supercategory isthing",
    harmless="color keypoints keypoint_colors skeleton creator synset synonyms def image_count "
    "instance_count frequency",
)
_FILE = Fields(
    "the file",
    used="annotations licenses",
    harmless="info type",
    parts={"images": _IMAGE, "categories": _CATEGORY},
)


def sniff(text: str, path: str) -> bool:
    return text[:1] == "{" and len({*_KEY.findall(text)}) > 1 and '"shape_attributes"' not in text


def find(folder: Folder) -> list[str]:
    files = dataset_files(folder, "coco")
    files = [file for file in files if not _OTHER_TASKS.match(name_of(file))] or files
    return without_trainval(files, folder.split_of_list)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "annotation"
    passed_over = {}
    for file in files:
        with draft.reading_file(file):
            if reason := _read_file(folder, file, draft):
                passed_over[file] = reason
    if len(passed_over) == len(files):
        raise MaskwrightError(f"{files[0]}: {passed_over[files[0]]}.")
    for file, reason in passed_over.items():
        draft.report(Problem.FILE_PASSED_OVER, file, reason)


def _read_file(folder: Folder, file: str, draft: Draft) -> str | None:
    """Read one COCO file into the draft. Returns why it is of no use, or None if it was read."""
    document = read_document(file)
    if not isinstance(document, dict) or not document.get("images"):
        return "it lists no images"
    if "annotations" not in document:
        return 'it has no "annotations"'
    for key in ("images", "annotations", "categories"):
        if not isinstance(document.get(key, []), list | Annotations):
            raise ValueError(f'"{key}" is not a list')
    names = [_file_name(image) for image in document["images"]]
    split = folder.split_of_list(file)
    matches = ImageFinder(folder, file, split).all_named(names)
    if not any(matches):
        return f"none of its images ({some(names, 3)}) is in {folder.root}. Put them there"

    draft.fields.check(_FILE, document, file)
    images: dict[Any, int] = {}
    added: dict[tuple[str, Any], int] = {}
    for record, name, match in zip(document["images"], names, matches, strict=True):
        path, key = match[0] if len(match) == 1 else name, _key(record["id"])
        # Two ids for one file stay apart, for validation to see whether their labels agree.
        if (image := added.get((path, key))) is None:
            image = draft.add_match(match, name, file, split or folder.split_of(path))
            draft.declare_size(image, record.get("width"), record.get("height"))
            added[path, key] = image
        if (first := images.setdefault(key, image)) != image:
            detail = f"image id {record['id']} is {draft.entries[first].name} and {name}"
            draft.report(Problem.REPEATED_ID, file, detail)

    labels, anns = _categories(document, file, draft), document["annotations"]
    first_ann = next(iter(anns), None)
    if is_panoptic := isinstance(first_ann, dict) and "segments_info" in first_ann:
        by_id = images | {record["id"]: images[_key(record["id"])] for record in document["images"]}
        anns = list(annotations_of(anns, document["categories"], by_id, folder, file, draft))
    is_cvat = not is_panoptic and document.get("licenses") == _CVAT_LICENSES
    annotated = _read_annotations(anns, images, labels, file, draft, is_cvat)
    annotated_paths = {draft.entries[image].name for image in annotated}
    for image in added.values():
        entry = draft.entries[image]
        if is_panoptic and not entry.painted:
            draft.mark_unlabelled(image, "skip")  # It has no PNG.
            entry.skipped |= entry.used and draft.options.masks_as == "classes"
        elif entry.name not in annotated_paths and not is_panoptic:
            draft.mark_unlabelled(image, "empty")
    _refuse_corner_boxes(anns, images, draft)
    return None


def _file_name(image: Json) -> str:
    name = image.get("file_name") or image.get("filename") or image.get("coco_url")
    if not isinstance(name, str):
        raise ValueError(f'image {image.get("id")!s:.40} has no "file_name"')
    return name


def _key(identifier: Any) -> Any:
    """Normalise an id, so that "7", 7 and 7.0 are the same key."""
    is_number = isinstance(identifier, str) and re.fullmatch(r"0|[1-9][0-9]{0,17}", identifier)
    return int(identifier) if is_number else identifier


def _categories(document: Json, file: str, draft: Draft) -> dict[Any, int]:
    categories = document.get("categories")
    if not categories:
        anns = document["annotations"]
        keys = {_key(ann.get("category_id")) for ann in anns if isinstance(ann, dict)}
        categories = [{"id": key, "name": UNNAMED if len(keys) == 1 else str(key)} for key in keys]
    labels: dict[Any, int] = {}
    # Roboflow lists an unused parent category first, and it may share a class's name.
    parents = {str(category.get("supercategory")) for category in categories[1:]}
    has_parent = bool(categories) and categories[0].get("supercategory") == "none"
    if has_parent and categories[0]["name"] in parents:
        categories = [*categories[1:], categories[0]]
    for category in categories:
        key = _key(category["id"])
        if category.get("name") is None:
            raise ValueError(f"category {key!s:.40} has no name")
        label = draft.label(category["name"], key if isinstance(key, int) else None, file)
        if labels.setdefault(key, label) != label:
            draft.report(Problem.REPEATED_ID, file, f"category id {key} has two names")
    return labels


def _read_annotations(
    anns: Iterable[Any],
    images: dict[Any, int],
    labels: dict[Any, int],
    file: str,
    draft: Draft,
    is_cvat: bool,
) -> set[int]:
    """Add the annotations to the draft, and return the images that have any."""
    annotated, has_categories = set(), None not in labels
    settled = draft.fields.settled_keys(_ANNOTATION)
    has_class_attribute = bool(draft.options.class_attribute)
    for position, ann in enumerate(anns, 1):
        image, item = None, position
        try:
            item = ann.get("id", position)
            if (image := images.get(ann["image_id"])) is None:
                image = images.get(_key(ann["image_id"]))
            if image is None:
                raise ValueError(f"no image has its image_id, {ann['image_id']!r:.40}")
            annotated.add(image)
            category = ann["category_id"] if has_categories else ann.get("category_id")
            if not ann.keys() <= settled:
                draft.fields.check(_ANNOTATION, ann, file)
            name, kind = None, 0
            if has_class_attribute or ann.get("iscrowd") or not _KIND_KEYS.isdisjoint(ann):
                name, kind = _class_and_kind(ann, file, draft, is_cvat)
            if kind and kind == Kind.DONT_CARE:
                label = draft.label(IGNORE)
            elif name is not None:
                label = draft.label(name)
            elif category in labels or (category := _key(category)) in labels:
                label = labels[category]
            else:
                detail = f"category_id {category!r:.40} is not among {some(labels)}"
                draft.report_on(image, Problem.UNKNOWN_CLASS, detail, item)
                continue
            _add(draft, image, label, item, ann, kind)
        except MALFORMED as error:
            draft.unreadable_objects += 1
            name = "" if image is None else draft.entries[image].name
            draft.report(Problem.DAMAGED_OBJECT, file, explain(error), name, item)
    return annotated


def _class_and_kind(ann: Json, file: str, draft: Draft, is_cvat: bool) -> tuple[Any, Kind]:
    """An annotation's class by `--class-attribute`, or else None; and its kind."""
    attributes, name = _attributes(ann), draft.fields.class_in(ann, None)
    name, kind = draft.fields.read_attributes(attributes, file, name, ["rotation"])
    flags = {key: ann[key] for key in FLAG_KEYS if key in ann}
    # CVAT sets `iscrowd` on whatever it writes as run lengths. It gives all shapes `occluded`.
    is_painted = isinstance(ann.get("segmentation"), dict) and (is_cvat or "occluded" in attributes)
    if is_painted and kind != Kind.CROWD and is_set(flags.pop("iscrowd", False)):
        draft.note_once("CVAT marks all painted masks iscrowd; each is one object", file)
    return name, max(kind, draft.fields.read_attributes(flags, file, name)[1])


def _attributes(ann: Json) -> Json:
    """The attributes that the annotation's author defined."""
    attributes = ann.get("attributes", {})
    return attributes if isinstance(attributes, dict) else {"attributes": attributes}


def _add(draft: Draft, image: int, label: int, item: object, ann: Json, kind: int) -> None:
    shape, area = ann.get("segmentation"), ann.get("area")
    area = area if isinstance(area, (float, int)) and 0 < area <= MAX_PIXELS else math.nan
    if not shape or shape == [[]]:
        if MASK_KEY in ann:
            draft.add(image, label, item, raster=ann[MASK_KEY], kind=kind)
            return
        upright: Sequence[float] = _box(ann["bbox"], ann.get("bbox_mode", _XYWH_ABS))
        # CVAT stores the box as it was before it was turned about its centre.
        if degrees := number(_attributes(ann).get("rotation") or ann.get("rotation") or 0):
            upright = enclosing_box(rotated(rectangle(upright), math.radians(degrees)))
        draft.add(image, label, item, upright, kind=kind, area=area)
        return
    try:
        box = _box(ann["bbox"], ann.get("bbox_mode", _XYWH_ABS))
    except MALFORMED:
        box = NO_BOX  # The mask has one.
    try:
        if isinstance(shape, dict):
            draft.add(image, label, item, box, (), _run_lengths(shape), kind, area)
        else:
            draft.add(image, label, item, box, _rings(shape), None, kind, area)
    except MALFORMED as error:
        # The box of a sliver is no object.
        if not box[2] - box[0] >= 4 <= box[3] - box[1]:
            raise
        draft.add(image, label, item, box, kind=kind)
        draft.report_on(image, Problem.UNUSABLE_MASK, explain(error), item)


def _box(bbox: Any, mode: Any) -> tuple[float, float, float, float]:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"its bbox, {bbox!r:.60}, is not [x, y, width, height]")
    if mode != _XYWH_ABS:
        if mode != _XYXY_ABS:
            raise ValueError(f"its bbox_mode, {mode!r:.40}, is neither 0 (corners) nor 1 (a size)")
        x0, y0, x1, y1 = map(number, bbox)
        return x0, y0, x1, y1
    try:
        x, y, width, height = bbox
        return x, y, 0.0 + x + width, 0.0 + y + height
    except TypeError:
        return _box([number(value) for value in bbox], mode)


def _run_lengths(code: Json) -> RunLengths:
    runs = RunLengths.from_coco(code)
    if not (runs.height > 0 and 0 < runs.height * runs.width <= MAX_PIXELS):
        raise ValueError(f"its mask's size, {runs.width} x {runs.height}, is past the limits")
    return RunLengths(runs.counts.astype(np.int32), runs.height, runs.width)


def _rings(shape: list[Any]) -> Sequence[Sequence[Any]]:
    """Convert a segmentation to flat rings, also from one bare ring or from [x, y] pairs."""
    first = shape[0]
    if not isinstance(first, list):
        return [list(shape)]
    if first and isinstance(first[0], list):
        return [list(chain.from_iterable(ring)) for ring in shape]
    if len(first) == 2 and all(len(ring) == 2 for ring in shape):
        return [list(chain.from_iterable(shape))]
    return shape


def _refuse_corner_boxes(anns: Iterable[Any], images: dict[Any, int], draft: Draft) -> None:
    """Refuse a file whose boxes look like two corners, and not a corner and a size.

    They do if all of them work as corners, and many overflow their image as sizes.
    """
    overflowing, count = [], 0
    for ann in anns:
        count += 1
        try:
            image = images[_key(ann["image_id"])]
            x, y, third, fourth = map(number, ann["bbox"])
        except MALFORMED:
            continue
        width, height = draft.entries[image].declared or (math.inf, math.inf)
        if "bbox_mode" in ann:
            return
        if ann.get("segmentation") or not (x < third <= width + 1 and y < fourth <= height + 1):
            return
        if x + third > width + 2 or y + fourth > height + 2:
            overflowing.append((image, ann))
    if len(overflowing) >= max(count / 5, 2):
        for image, ann in overflowing:
            draft.report_on(image, Problem.CORNER_BOXES, f"bbox {ann['bbox']}", ann.get("id"))


class _Spool:
    """Holds the records of a JSON list in a temporary file, and numbers them from 1."""

    def __init__(self, folder: Path) -> None:
        self.file = tempfile.TemporaryFile("w+", encoding="ascii", dir=folder)  # noqa: SIM115
        self.count = 0

    def extend(self, records: Sequence[Json]) -> None:
        lines = (
            ("," if at > 1 else "") + "\n" + json.dumps({"id": at} | record)
            for at, record in enumerate(records, self.count + 1)
        )
        self.file.seek(0, io.SEEK_END)
        self.file.write("".join(lines))
        self.count += len(records)

    def copy_to(self, target: IO[str]) -> None:
        self.file.seek(0)
        shutil.copyfileobj(self.file, target)


class CocoWriter(Writer):
    """Writes the COCO file `path` atomically, with memory that does not grow with the images.

    Outlines stay polygons; other masks, and all that have scores, become run lengths.
    """

    labels_at, images_at, names_folder = "{split}.json", "images/{split}", True

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._images, self._annotations = _Spool(self.path.parent), _Spool(self.path.parent)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        with self._images.file, self._annotations.file:
            if kind is None:
                self.save()

    def save(self) -> None:
        """Write the file with the images so far. More can be added afterwards."""
        categories = [
            {"id": int(number), "name": name}
            for number, name in zip(self.class_ids, self.classes, strict=True)
        ]
        with replacing(self.path) as scratch, scratch.open("w", encoding="ascii") as file:
            file.write(f'{{"info": {{}}, "categories": {json.dumps(categories)}, "images": [')
            self._images.copy_to(file)
            file.write('\n], "annotations": [')
            self._annotations.copy_to(file)
            file.write("\n]}\n")

    def add(
        self, file_name: str, size: tuple[int, int], instances: Instances, **facts: object
    ) -> None:
        """Add an image and its objects. `facts` are further fields of the image's record."""
        width, height = map(int, size)
        self._images.extend([{"file_name": file_name, "width": width, "height": height} | facts])
        self.add_more(size, instances)

    def add_more(
        self, size: tuple[int, int], instances: Instances, **fields: Sequence[object]
    ) -> None:
        """Add further objects to the last image. `fields` have a value for each object."""
        anns = [
            {"image_id": self._images.count}
            | self._annotation(instances, row, int(size[0]), int(size[1]))
            | {name: values[row] for name, values in fields.items()}
            for row in range(len(instances))
        ]
        self._annotations.extend(anns)

    def _annotation(self, instances: Instances, row: int, width: int, height: int) -> Json:
        x0, y0, x1, y1 = instances.boxes[row].tolist()
        label, kind = instances.labels[row], instances.kinds[row]
        ann: Json = {
            # A region to ignore borrows a category, so that it adds none.
            "category_id": int(self.class_ids[0 if label == NO_CLASS else label]),
            "bbox": [short(value) for value in (x0, y0, x1 - x0, y1 - y0)],
            "area": short((x1 - x0) * (y1 - y0)),
            "iscrowd": int(kind in (Kind.CROWD, Kind.DONT_CARE)),
        }
        if kind in (Kind.DIFFICULT, Kind.DONT_CARE):
            ann["difficult" if kind == Kind.DIFFICULT else "dont_care"] = 1
        if instances.scores is not None:
            ann["score"] = round(float(instances.scores[row]), 5)
        if instances.masks is not None and (mask := instances.masks[row]) is not None:
            runs = as_run_lengths(mask, height, width)
            ann["area"] = runs.area
            is_drawn = isinstance(mask, Polygons) and instances.scores is None
            # COCO's run lengths have 32 bits, which a whole slide can outgrow.
            if (is_drawn and not ann["iscrowd"]) or width * height >= 1 << 32:
                rings = outlines(mask)
                ann["segmentation"] = [short_points(ring).ravel().tolist() for ring in rings]
            else:
                ann["segmentation"] = runs.to_coco()
            if isinstance(mask, ModelMask):
                ann |= {"model_labelled": mask.model, "predicted_iou": round(mask.predicted_iou, 3)}
        return ann
