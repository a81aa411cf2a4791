"""Whole-dataset validation: channels, rare classes, and leakage between splits."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from maskwright.core.grouping import group_by
from maskwright.core.labels.instances import Kind
from maskwright.core.wording import counted, some
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.records.findings import Finding, Problem
from maskwright.datasets.splitting.perceptual_hash import near_copies
from maskwright.datasets.validation.swapped_sides import swapped_sides

_SPECK_AREA_PX = 6


def survey(dataset: DatasetColumns) -> Iterator[Finding]:
    """Find the problems that only show in the dataset as a whole, and in no single file."""
    yield from _mixed_channels(dataset)
    yield from _channel_names(dataset)
    yield from _doubtful_classes(dataset)
    yield from _classes_missing_from_splits(dataset)
    yield from _leaks(dataset)
    yield from _doubtful_keypoints(dataset)
    yield from swapped_sides(dataset)
    yield from _nothing_to_learn(dataset)
    yield from _implausible_objects(dataset)
    if dataset.spec.has_masks:
        bare = np.flatnonzero(~dataset.has_masks() & (dataset.kinds == Kind.NORMAL))
        images = np.searchsorted(dataset.offsets, bare, side="right") - 1
        for image, count in zip(*np.unique(images, return_counts=True), strict=True):
            detail = counted(count, "object")
            yield Finding(Problem.SOME_WITHOUT_MASKS, dataset.names[image], detail)


def _nothing_to_learn(dataset: DatasetColumns) -> Iterator[Finding]:
    split = dataset.splits[0]  # The one that is trained on.
    present = dataset.class_presence()[dataset.in_split(split)].any(0)
    where = f"in {split}" if len(dataset.splits) > 1 else "in the data"
    if present.sum() <= dataset.spec.classes_when_empty:
        name = dataset.classes[present.argmax()] if present.any() else "void"
        detail = dataset.spec.nothing_to_learn.format(where=where, name=name)
        yield Finding(Problem.NOTHING_TO_LEARN, detail=detail)


def _implausible_objects(dataset: DatasetColumns) -> Iterator[Finding]:
    """Warn of signs of a misread file: many crowds, specks, one-off classes or huge objects."""
    is_normal, totals = dataset.kinds == Kind.NORMAL, dataset.object_counts()
    learnt = np.bincount(dataset.labels[is_normal], minlength=len(totals))
    for label in np.flatnonzero((learnt < 0.6 * totals) & ((learnt == 0) | (totals >= 10))):
        name, marked = dataset.classes[label], totals[label] - learnt[label]
        detail = f"{marked:,} of {totals[label]:,} of the class {name}"
        yield Finding(Problem.MOSTLY_CROWDS, detail=detail, brief=name)
    if np.count_nonzero(totals) >= 10 and totals.sum() < 1.2 * np.count_nonzero(totals):
        yield Finding(Problem.CLASS_FOR_EACH_OBJECT, detail=some(dataset.classes, 6))

    images = dataset.object_images()[is_normal]
    sides = (dataset.boxes[:, 2:] - dataset.boxes[:, :2])[is_normal]
    counts = np.bincount(images, minlength=len(dataset))
    specks = np.bincount(images[sides.prod(1) <= _SPECK_AREA_PX], minlength=len(dataset))
    for image in np.flatnonzero((specks >= 10) & (specks > counts / 3)):
        detail = f"{specks[image]:,} of {counts[image]:,}"
        yield Finding(Problem.TINY_OBJECTS, dataset.names[image], detail)
    spanned = np.unique(images[(sides >= dataset.sizes[images] - 1).all(1) & (counts[images] > 1)])
    if len(spanned) > max(len(dataset) / 2, 1):
        detail = f"with {counted(len(spanned) - 1, 'more image')}"
        yield Finding(Problem.WHOLE_IMAGE_OBJECTS, dataset.names[spanned[0]], detail)


def _doubtful_keypoints(dataset: DatasetColumns) -> Iterator[Finding]:
    names = dataset.skeleton.names if dataset.skeleton else ()
    yield from _similar_names(names, Problem.SIMILAR_KEYPOINTS)
    for name, count in zip(names, dataset.keypoint_counts().sum(0), strict=True):
        if not count:
            yield Finding(Problem.UNUSED_KEYPOINT, detail=name, brief=name)


def _mixed_channels(dataset: DatasetColumns) -> Iterator[Finding]:
    counts, images = np.unique(dataset.channel_counts, return_counts=True)
    if len(counts) > 1 and counts.tolist() != [1, 3]:
        usual = counts[images.argmax()]
        example = dataset.names[dataset.channel_counts == usual][0]
        for image in np.flatnonzero(dataset.channel_counts != usual):
            detail = f"it has {dataset.channel_counts[image]}, but {example} has {usual}"
            yield Finding(Problem.MIXED_CHANNELS, dataset.names[image], detail)


def _channel_names(dataset: DatasetColumns) -> Iterator[Finding]:
    """List the channels' names, and report files that have the same ones in another order."""
    files: dict[tuple[str, ...], str] = {}
    for name, origin in zip(dataset.names, dataset.stated_origins, strict=True):
        if origin.channel_names:
            files.setdefault(origin.channel_names, str(origin.file or name))
    for at, (names, file) in enumerate(files.items()):
        first = next(iter(files))
        detail = some(f"{number} is {name}" for number, name in enumerate(names))
        if not at:
            yield Finding(Problem.CHANNEL_NAMES, file, detail)
        elif sorted(names) == sorted(first):
            yield Finding(Problem.CHANNEL_ORDER, file, f"{detail}, unlike in {files[first]}")


def _doubtful_classes(dataset: DatasetColumns) -> Iterator[Finding]:
    presence, objects = dataset.class_presence(), dataset.object_counts()
    counts, noun = (objects, "object") if objects.any() else (presence.sum(0), "image")
    rare = np.flatnonzero((counts > 0) & (counts < 10) & (counts * 10 <= counts.max()))
    for label in sorted(rare, key=lambda label: counts[label]):
        name = dataset.classes[label]
        detail = f"{name} has {counted(counts[label], noun)} in all"
        example = "".join(dataset.names[presence[:, label]][:1])
        yield Finding(Problem.RARE_CLASS, example, detail, brief=f"{name} ({counts[label]})")
    yield from _similar_names(dataset.classes, Problem.SIMILAR_CLASSES)


def _similar_names(all_names: tuple[str, ...], problem: Problem) -> Iterator[Finding]:
    def letters_of(name: str) -> str:
        return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())

    for names in group_by(all_names, letters_of).values():
        if len(names) > 1:
            yield Finding(problem, detail=" and ".join(map(repr, names)))


def _classes_missing_from_splits(dataset: DatasetColumns) -> Iterator[Finding]:
    anywhere = dataset.class_counts() > 0
    for split in dataset.splits if len(dataset.splits) > 1 else ():
        missing = np.flatnonzero(anywhere & (dataset.split(split).class_counts() == 0))
        problem = Problem.NOT_IN_TRAINING if split == "train" else Problem.NOT_IN_SPLIT
        for name in (dataset.classes[label] for label in missing):
            brief = name if split == "train" else f"{name} ({split})"
            yield Finding(problem, detail=f"{split} has no {name}", brief=brief)


def _leaks(dataset: DatasetColumns) -> Iterator[Finding]:
    in_training = dataset.in_split("train")
    training, held = np.flatnonzero(in_training), np.flatnonzero(~in_training)
    if not len(training) or not len(held):
        return
    copies = dict(zip(dataset.fingerprints[training].tolist(), training, strict=True))
    rows, others = near_copies(dataset.perceptual_hashes[held], dataset.perceptual_hashes[training])
    likenesses = dict(zip(held[rows].tolist(), training[others].tolist(), strict=True))
    for image, fingerprint in zip(held.tolist(), dataset.fingerprints[held].tolist(), strict=True):
        if fingerprint in copies:
            detail = f"it is {dataset.names[copies[fingerprint]]}"
        elif image in likenesses:
            detail = f"it looks just like {dataset.names[likenesses[image]]}"
        else:
            continue
        yield Finding(Problem.LEAKED_IMAGE, dataset.names[image], detail)
