"""Label Studio's JSON and JSON-MIN: a task for each image, with shapes in percent of its size."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import IMAGE_SUFFIXES
from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder, dataset_files
from maskwright.datasets.files.images.probing import image_size
from maskwright.datasets.files.parsing import read_json
from maskwright.datasets.files.paths import name_of, suffix_of
from maskwright.datasets.formats.tools.label_studio_regions import (
    GEOMETRY_KEYS,
    SHAPE_KEYS,
    Json,
    Region,
    add_region,
    regions_in,
    shorten_taxonomies,
)
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.fields import Fields, plain_key
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.values import is_set

SUFFIXES = (".json",)
_ANNOTATION = Fields(
    "an annotation",
    used="result was_cancelled ground_truth updated_at task",
    harmless="id unique_id import_id project completed_by updated_by last_created_by created_at "
    "completed_at draft_created_at created_ago created_username lead_time result_count prediction "
    "parent_prediction parent_annotation last_action bulk_created history state",
    unread={"reviews": "Rejected annotations are used like the others"},
)
_TASK = Fields(
    "a task",
    used="id data",
    harmless="inner_id import_id project file_upload meta drafts predictions created_at updated_at "
    "updated_by total_annotations cancelled_annotations total_predictions is_labeled overlap "
    "comment_count unresolved_comment_count last_comment_updated_at comment_authors comments "
    "agreement allow_skip state",
    parts={"annotations": _ANNOTATION, "completions": _ANNOTATION},
)
_ROW = Fields(
    "a task", "id annotation_id updated_at", "annotator created_at lead_time agreement state"
)


class _Image(NamedTuple):
    """One of a task's images: its key in the task's data, its place in a list there, its name."""

    key: str
    item_index: int
    name: str
    match: tuple[str, ...]


class _Task(NamedTuple):
    """A task's images, each with its regions, and the number of its submitted annotations."""

    regions: dict[_Image, list[Region]]
    annotation_count: int


def sniff(text: str, path: str) -> bool:
    marks = r'"(?:original_width|from_name|was_cancelled|file_upload|annotation_id)"\s*:'
    return bool(re.search(marks, text))


def find(folder: Folder) -> list[str]:
    return dataset_files(folder, "label-studio")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "region"
    tasks: list[tuple[str, _Task]] = []
    for file in files:
        with draft.reading_file(file):
            finder = ImageFinder(folder, file, folder.split_of_list(file))
            tasks += [(file, _read_task(t, file, finder, draft)) for t in _full_tasks(file, draft)]
    labelled = [(image, own) for _, task in tasks for image, own in task.regions.items() if own]
    shorten_taxonomies([region for _, regions in labelled for region in regions])
    # A second image that nobody ever drew on is only there to be looked at.
    drawn_on = {image.key for image, _ in labelled}
    for file, task in tasks:
        for image, regions in task.regions.items():
            if image.key in drawn_on or len(task.regions) == 1:
                split = folder.split_of_list(file) or folder.split_of_match(image.match)
                entry = draft.add_match(image.match, image.name, file, split)
                _add_regions(draft, entry, regions, task.annotation_count)


def _full_tasks(file: str, draft: Draft) -> list[Json]:
    """Read a file's tasks, and convert those of JSON-MIN or cloud storage to the full form."""
    document, tasks = read_json(file), {}
    for position, record in enumerate(document if isinstance(document, list) else [document]):
        if "task" in record and "result" in record:  # Cloud storage gets annotations.
            record = record["task"] | {"annotations": [record]}
        if "data" in record:
            draft.fields.check(_TASK, record, file)
            tasks[position, ""] = record
            continue
        # JSON-MIN has a row for each annotation of a task.
        data = {key: value for key, value in record.items() if _image_names(key, value)}
        shapes = {key: value for key, value in record.items() if _is_list_of_shapes(value)}
        rest = {key: value for key, value in record.items() if key not in data | shapes}
        draft.fields.check(_ROW, rest, file)
        task = {"id": record.get("id"), "data": data, "annotations": []}
        task = tasks.setdefault((record.get("id", position), repr(data)), task)
        if shapes or record.get("annotation_id"):
            task["annotations"].append(rest | {"result": _results_of(shapes)})
    return list(tasks.values())


def _is_list_of_shapes(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(key in first for key in SHAPE_KEYS)


def _results_of(shapes: dict[str, list[Json]]) -> list[Json]:
    """Convert JSON-MIN's shapes to results, with one id for those that have the same geometry."""
    ids: dict[tuple[str, int], int] = {}
    results = []
    for control, values in shapes.items():
        seen: Counter[str] = Counter()
        for value in values:
            seen[geometry := repr([value.get(key) for key in GEOMETRY_KEYS])] += 1
            number = ids.setdefault((geometry, seen[geometry]), len(ids) + 1)
            results.append({"id": number, "from_name": control, "value": value})
    return results


def _image_names(key: str, value: Any) -> list[str]:
    """The images that one field of a task's data names."""
    texts = [t for t in (value if isinstance(value, list) else [value]) if isinstance(t, str)]
    names = [t for t in texts if suffix_of(t.rpartition("?d=")[2].split("?")[0]) in IMAGE_SUFFIXES]
    return names or [text[:200] for text in texts if key == "image"]


def _match(finder: ImageFinder, name: str) -> list[str]:
    """Find a task's image. An upload gains a hash before its name, and _ for its spaces."""
    original = re.sub("^[0-9a-f]{8}-", "", name_of(unquote(name)))
    return finder.named(name) or finder.named(original) or finder.named(original.replace("_", " "))


def _read_task(task: Json, file: str, finder: ImageFinder, draft: Draft) -> _Task:
    """Match a task's images, and give them the regions of its ground truth or latest annotation."""
    images: dict[object, _Image] = {}
    for key, value in task["data"].items():
        for index, name in enumerate(_image_names(key, value)):
            match = tuple(_match(finder, name))
            images.setdefault(match or name_of(name), _Image(key, index, name, match))
    if not images:
        raise ValueError(f"task {task.get('id')!s:.40} does not name one image")
    regions: dict[_Image, list[Region]] = {image: [] for image in images.values()}
    submitted = task.get("annotations") or task.get("completions") or []
    if done := [each for each in submitted if not is_set(each.get("was_cancelled"))]:
        chosen = max(
            done[::-1], key=lambda a: (is_set(a.get("ground_truth")), str(a.get("updated_at")))
        )
        for region in regions_in(chosen["result"], file, draft):
            regions[_image_of(region, list(regions), file)].append(region)
    return _Task(regions, len(done))


def _image_of(region: Region, images: list[_Image], file: str) -> _Image:
    """Find which of a task's images a region is on, or refuse the file.

    `to_name` is the name of an <Image> tag, which need not be the image's key in the task's data.
    """
    stated = region.fields

    def bare(name: Any) -> str:
        return re.sub("image|img", "", plain_key(str(name)))

    def has_its_size(image: _Image) -> bool:
        size = stated.get("original_width"), stated.get("original_height")
        return bool(image.match) and (None in size or image_size(image.match[0]) == size)

    tests: tuple[Callable[[_Image], bool], ...] = (
        lambda image: f"${image.key}" == stated.get("source"),
        lambda image: image.key == stated.get("to_name"),
        lambda image: bare(image.key) == bare(stated.get("to_name")),
        lambda image: image.item_index == stated.get("item_index"),
        has_its_size,
    )
    for test in tests:
        if len(images) > 1:
            images = list(filter(test, images)) or images
    if len(images) > 1:
        raise MaskwrightError(
            f"{file}: region {region.item:.40} may be on any of "
            f"{some(f'{image.name} ({image.key})' for image in images)}. Export the full JSON, and "
            "give each region that image's key as its to_name."
        )
    return images[0]


def _add_regions(draft: Draft, image: int, regions: list[Region], annotation_count: int) -> None:
    entry = draft.entries[image]
    if not annotation_count:
        draft.mark_unlabelled(image, "skip")
    elif annotation_count > 1:
        detail = (
            f"it has {annotation_count} annotations; the ground truth or else the latest is used"
        )
        draft.report_on(image, Problem.UNSURE_INTERPRETATION, detail)
    for region in regions:
        stated = region.fields
        draft.declare_size(image, stated.get("original_width"), stated.get("original_height"))
    # Regions that were uploaded, and never edited, state no size. A lost image is reported.
    if regions and (size := entry.declared or image_size(entry.name)):
        for region in regions:
            with draft.reading_object(image, region.item):
                add_region(draft, image, region, size)
