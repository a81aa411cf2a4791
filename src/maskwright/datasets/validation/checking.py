"""Runs the validation passes over a draft, in order, and builds the dataset."""

from dataclasses import replace

import numpy as np

from maskwright.core.labels.instances import NO_CLASS, Kind
from maskwright.core.labels.sample import Computed
from maskwright.core.labels.tasks import LABEL_MAPS, task_of_objects
from maskwright.datasets.files.images.probing import ImageInfo
from maskwright.datasets.records.dataset import SPLITS, DatasetColumns, column, numbered, renumbered
from maskwright.datasets.records.draft import Draft, ObjectTable
from maskwright.datasets.records.findings import Outcome, Problem
from maskwright.datasets.records.mask_store import offsets_of
from maskwright.datasets.splitting.perceptual_hash import HASH_BYTES, hashes_from
from maskwright.datasets.validation.classes import final_classes, rename_classes
from maskwright.datasets.validation.images import check_images, sizes_of
from maskwright.datasets.validation.keypoints import check_keypoints
from maskwright.datasets.validation.objects import check_objects, drop_duplicates


def check_draft(draft: Draft, root: str, deadline: float) -> tuple[DatasetColumns, int]:
    """Validate and repair a draft. Returns the dataset, and how many images were decoded."""
    # Damaged files hold NaN and infinity, which are found and reported like any other fault.
    with np.errstate(all="ignore"):
        table = draft.table()
        new_names = rename_classes(table)
        infos = check_images(table, root, deadline)
        table.kept &= ~table.of_images([entry.skipped for entry in draft.entries])
        wanted = np.count_nonzero(table.kept) + draft.unreadable_objects
        table.kept &= table.of_images([entry.used for entry in draft.entries])
        check_keypoints(table, sizes_of(infos))
        check_objects(table, sizes_of(infos))
        _refuse_large_loss(draft, root, int(wanted), int(np.count_nonzero(table.kept)))
        drop_duplicates(table)
    used = [at for at, entry in enumerate(draft.entries) if entry.used]
    decoded = sum(bool(infos[at].perceptual_hash) for at in used)
    return _dataset(table, new_names, used, infos), decoded


def _refuse_large_loss(draft: Draft, root: str, objects: int, kept_objects: int) -> None:
    if any(finding.problem.outcome is Outcome.REFUSED for finding in draft.findings):
        return  # That refusal is the cause, and names the cure.
    classless = sum(finding.problem is Problem.NO_CLASS for finding in draft.findings)
    images = sum(not entry.skipped for entry in draft.entries)
    losses = (
        ("objects", min(objects - kept_objects + classless, objects), objects),
        ("images", sum(entry.lost for entry in draft.entries), images),
    )
    for noun, lost, total in losses:
        # In a handful of images one fault is a large share, and yet no sign of a misreading.
        if lost == total > 0 or (lost > total / 2 and lost > 2) or lost > max(total / 4, 20):
            draft.report(Problem.TOO_MUCH_LOST, root, f"{lost:,} of {total:,} {noun}")
            return


def _dataset(
    table: ObjectTable, new_names: list[str], used: list[int], infos: list[ImageInfo]
) -> DatasetColumns:
    draft = table.draft
    entries, infos = [draft.entries[at] for at in used], [infos[at] for at in used]
    rows = np.flatnonzero(table.kept)
    rows = rows[np.argsort(table.images[rows], kind="stable")]
    cared_for = rows[table.kinds[rows] != Kind.DONT_CARE]
    painted = {label for entry in entries for label in entry.class_pixels or ()}
    classes = final_classes(draft, new_names, painted | set(np.unique(table.labels[cared_for])))

    posed = table.kept & (table.kinds != Kind.DONT_CARE) & table.keypoints[..., 2].any(1)
    has_masks = bool(table.masks.present()[cared_for].any())
    task = task_of_objects(masks=has_masks, keypoints=bool(posed.any()))
    label_maps = column(None for _ in entries)
    class_pixels = np.zeros((len(entries), 0), np.int64)
    if any(entry.label_map is not None for entry in entries):
        task, short_table = LABEL_MAPS, classes.positions.astype(np.int16)
        sources = (entry.label_map for entry in entries if entry.label_map is not None)
        label_maps = column(Computed(renumbered, source, short_table) for source in sources)
        class_pixels = np.zeros((len(entries), len(classes.names) + 1), np.int64)
        for at, entry in enumerate(entries):
            for label, pixels in (entry.class_pixels or {}).items():
                class_pixels[at, classes.positions[label]] += pixels
        class_pixels = class_pixels[:, :-1]

    kinds = table.kinds[rows]
    skeleton, keypoints = draft.poses.skeleton(posed), table.keypoints[rows, :0]
    if skeleton and table.skeleton:
        keypoints = skeleton.arranged(table.keypoints[rows], table.skeleton.names)
    files = [image.stack_fingerprint or image.fingerprint for image in infos]
    hashes = "".join(image.perceptual_hash or "00" * HASH_BYTES for image in infos)
    return DatasetColumns(
        classes=classes.names,
        class_ids=numbered(classes.names, classes.ids),
        task=task.name,
        names=column(entry.name for entry in entries),
        sizes=sizes_of(infos),
        fingerprints=np.array([image.fingerprint for image in infos], np.uint64),
        file_fingerprints=np.array(files, np.uint64),
        perceptual_hashes=hashes_from(bytes.fromhex(hashes)),
        channel_counts=np.array([image.channels for image in infos], np.int64),
        offsets=offsets_of(np.bincount(table.images[rows], minlength=len(draft.entries))[used]),
        boxes=table.boxes[rows],
        labels=np.where(kinds == Kind.DONT_CARE, NO_CLASS, classes.positions[table.labels[rows]]),
        kinds=kinds,
        skeleton=skeleton,
        keypoints=keypoints,
        _areas=table.areas[rows],
        _truncated=np.isin(rows, draft.truncated),
        _split_codes=np.array([SPLITS.index(e.split or "train") for e in entries], np.int64),
        _images=column(entry.pixels for entry in entries),
        stated_origins=column(
            replace(image.origin, labels="partly") if entry.is_partly_labelled else image.origin
            for entry, image in zip(entries, infos, strict=True)
        ),
        _label_maps=label_maps,
        _class_pixels=class_pixels,
        _mask_rows=rows,
        _masks=table.masks,
        _channels=draft.options.channel_numbers,
    )
