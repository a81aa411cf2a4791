"""Splits that are given as lists of stems, as VOC and KITTI have them."""

import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

from maskwright.core.images import IMAGE_SUFFIXES
from maskwright.core.wording import counted, some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.parsing import read_lines
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of, suffix_of
from maskwright.datasets.files.roles import split_named
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem

_LIST_NAMES = ("train", "val", "valid", "validation", "test", "trainval")
_SKIPPED_AS_ACTIONS = (
    "skipped: ImageSets/Action is for a task that marks only people. To use one, add it to a list"
)


def apply_image_sets(
    folder: Folder, draft: Draft, kinds: tuple[str, ...], only_people: Container[str] = ()
) -> None:
    """Take splits from the nearest `ImageSets/<kind>/train.txt` and its like, as in VOC.

    Args:
        only_people: the annotation files that mark nothing else. Those of VOC's action task
            leave the other classes unmarked, and would teach them as background.
    """
    lists = [f"ImageSets/{kind}{name}.txt" for kind in kinds for name in _LIST_NAMES]
    nearest: dict[str, str | None] = {}
    entries_by_lists = defaultdict(list)
    for entry in draft.entries:
        if (home := parent_of(entry.source)) not in nearest:
            nearest[home] = folder.nearby(entry.source, lists)
        if found := nearest[home]:
            entries_by_lists[parent_of(found)].append(entry)
    for directory, entries in entries_by_lists.items():
        stems = {folded(stem_of(entry.source)) for entry in entries}
        splits = _read_image_sets(directory, stems, draft)
        has_actions = Path(directory).with_name("Action").is_dir()
        unlisted, half_labelled = [], []
        for entry in entries:
            if split := splits.get(folded(stem_of(entry.source))):
                entry.split = split
            elif has_actions and entry.source in only_people:
                entry.skipped = True
                half_labelled.append(stem_of(entry.source))
            elif entry.split is None:
                unlisted.append(stem_of(entry.source))
        for names, fate in ((unlisted, "trained on"), (half_labelled, _SKIPPED_AS_ACTIONS)):
            if names:
                detail = f"{counted(len(names), 'image')} in no list ({some(names, 3)})"
                draft.report(Problem.INTERPRETATION, directory, f"{detail} will be {fate}")


def _read_image_sets(directory: str, stems: set[str], draft: Draft) -> dict[str, str]:
    splits: dict[str, str] = {}
    for name in _LIST_NAMES:
        if not Path(file := f"{directory}/{name}.txt").is_file():
            continue
        split = split_named(name) or "train"
        # KITTI's unlabelled test images are numbered from 0 again, in a folder of their own.
        if split == "test" and _has_hidden_tests(Path(directory).parent):
            continue
        with draft.reading_file(file):
            for _, line in read_lines(file):
                listed = _stem(line, stems)
                first = splits.setdefault(folded(listed), split)
                if first == "train" and split != "train":
                    detail = f"{listed} is in train.txt too, and is used for training only"
                    draft.report(Problem.LEAKED_IMAGE, file, detail)
    return splits


def _has_hidden_tests(top: Path) -> bool:
    return (top / "testing").is_dir() and not any(top.glob("testing/label*"))


def _stem(line: str, stems: set[str]) -> str:
    """Extract an image's stem from a line of a list, which may be a path or end in VOC's flag."""
    if folded(line) in stems:
        return line
    name = name_of(re.sub(r"\s+(-1|0|1)$", "", line).strip('"').replace("\\", "/"))
    return stem_of(name) if suffix_of(name) in (*IMAGE_SUFFIXES, ".xml") else name


def apply_valid_list(folder: Folder, draft: Draft) -> None:
    """Put the images in fastai's `valid.txt` in the val split, unless there are splits already."""
    if any(entry.split for entry in draft.entries) or not draft.entries:
        return
    if file := folder.nearby(draft.entries[0].source, ["valid.txt"]):
        stems = {folded(stem_of(entry.name)) for entry in draft.entries}
        with draft.reading_file(file):
            listed = {folded(_stem(line, stems)) for _, line in read_lines(file)}
            for entry in draft.entries:
                entry.split = "val" if folded(stem_of(entry.name)) in listed else None
