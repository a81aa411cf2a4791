"""COCO JSON: one file for many images, with polygons, run lengths or keypoints."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import MAX_PIXELS
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.masks import RunLengths
from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder, dataset_files
from maskwright.datasets.files.paths import name_of
from maskwright.datasets.files.roles import without_trainval
from maskwright.datasets.formats.challenges.coco_keypoints import pose_of, skeleton_of
from maskwright.datasets.formats.challenges.coco_panoptic import MASK_KEY, annotations_of
from maskwright.datasets.formats.challenges.coco_streaming import Annotations, read_document
from maskwright.datasets.records.draft import IGNORE, NO_BOX, UNNAMED, Draft
from maskwright.datasets.records.fields import FLAG_KEYS, Fields
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import enclosing_box, rectangle, rotated
from maskwright.datasets.records.poses import Pose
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
    used="id image_id category_id bbox bbox_mode segmentation keypoints area iscrowd rotation "
    + " ".join([*_KIND_KEYS, MASK_KEY]),
    harmless="score track_id num_keypoints isbbox color creator width height model_labelled "
    "predicted_iou supercategory tags",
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
    used="id name supercategory isthing keypoints skeleton flip_idx",
    harmless="color keypoint_colors creator synset synonyms def image_count "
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
    skeletons = {_key(each["id"]): skeleton_of(each) for each in document.get("categories") or ()}
    annotated = _read_annotations(anns, images, labels, skeletons, file, draft, is_cvat)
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
    skeletons: dict[Any, Skeleton | None],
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
            points = ann.get("keypoints")
            pose = pose_of(points, skeletons.get(_key(category))) if points else None
            _add(draft, image, label, item, ann, kind, pose)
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


def _add(
    draft: Draft, image: int, label: int, item: object, ann: Json, kind: int, pose: Pose | None
) -> None:
    shape, area = ann.get("segmentation"), ann.get("area")
    area = area if isinstance(area, (float, int)) and 0 < area <= MAX_PIXELS else math.nan
    if not shape or shape == [[]]:
        if MASK_KEY in ann:
            draft.add(image, label, item, raster=ann[MASK_KEY], kind=kind)
            return
        if pose and not ann.get("bbox"):
            draft.add(image, label, item, kind=kind, area=area, pose=pose)
            return
        upright: Sequence[float] = _box(ann["bbox"], ann.get("bbox_mode", _XYWH_ABS))
        # CVAT stores the box as it was before it was turned about its centre.
        if degrees := number(_attributes(ann).get("rotation") or ann.get("rotation") or 0):
            upright = enclosing_box(rotated(rectangle(upright), math.radians(degrees)))
        draft.add(image, label, item, upright, kind=kind, area=area, pose=pose)
        return
    try:
        box = _box(ann["bbox"], ann.get("bbox_mode", _XYWH_ABS))
    except MALFORMED:
        box = NO_BOX  # The mask has one.
    try:
        if isinstance(shape, dict):
            draft.add(image, label, item, box, (), _run_lengths(shape), kind, area, pose=pose)
        else:
            draft.add(image, label, item, box, _rings(shape), None, kind, area, pose=pose)
    except MALFORMED as error:
        # The box of a sliver is no object.
        if not (box[2] - box[0] >= 4 and box[3] - box[1] >= 4):
            raise
        draft.add(image, label, item, box, kind=kind, pose=pose)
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
