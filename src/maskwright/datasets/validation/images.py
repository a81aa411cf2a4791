"""Image validation: repeats, damage, and labels drawn at another size or EXIF rotation."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.grouping import group_by
from maskwright.core.images import ImageError, upright
from maskwright.core.labels.masks import Bitmap, RunLengths
from maskwright.core.labels.sample import Computed, Stored
from maskwright.datasets.files.images.probing import ImageInfo, probe
from maskwright.datasets.records.draft import ObjectTable, row_hashes
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.mask_store import PackedBitmap, extent

UNKNOWN = ImageInfo(1, 1, 0, 1, 0, "")
"""Stands for an image that is left out."""
_SLACK_PX = 2


def check_images(table: ObjectTable, root: str, deadline: float) -> list[ImageInfo]:
    """Probe every image, report damaged and repeated ones, and fit the labels to their sizes.

    Returns an `ImageInfo` for each entry of the draft.
    """
    draft = table.draft
    _use_each_image_once(table)
    used = [at for at, entry in enumerate(draft.entries) if entry.used]
    results = probe(
        [draft.entries[at] for at in used], root, draft.options.channel_numbers, deadline
    )
    infos = [UNKNOWN] * len(draft.entries)
    for at, result in zip(used, results, strict=True):
        if isinstance(result, ImageError):
            draft.entries[at].lost = True
            problem = Problem.DAMAGED_IMAGE if result.damaged else Problem.UNUSABLE_IMAGE
            draft.report(problem, result.name, result.cause)
        else:
            infos[at] = result
    if draft.in_fractions:
        _move(table, sizes_of(infos), np.zeros((len(infos), 2)), np.zeros(len(infos), bool))
    else:
        _reconcile_sizes(table, infos)
    return infos


def sizes_of(infos: Sequence[ImageInfo]) -> NDArray[np.int64]:
    return np.array([image[:2] for image in infos], np.int64).reshape(-1, 2)


def _use_each_image_once(table: ObjectTable) -> None:
    draft = table.draft
    files = (at for at, entry in enumerate(draft.entries) if entry.used and entry.pixels is None)
    by_name = group_by(files, lambda at: draft.entries[at].name)
    if not (repeats := [ats for ats in by_name.values() if len(ats) > 1]):
        return
    counts = np.bincount(table.images, minlength=len(draft.entries))
    contents = np.zeros(len(draft.entries), np.uint64)
    np.add.at(contents, table.images, row_hashes(table.labels, _extents(table)))
    places = np.nan_to_num(table.keypoints[..., :2] * (table.keypoints[..., 2:] > 0))
    if places.size:  # Two scorers may agree on an animal's extent, and not on the points within.
        np.add.at(contents, table.images, row_hashes(table.labels, places.reshape(len(places), -1)))
    for ats in repeats:
        first, *others = sorted(ats, key=lambda at: (not counts[at], not draft.entries[at].split))
        kept = draft.entries[first]
        for at in others:
            entry = draft.entries[at]
            if entry.split and kept.split and entry.split != kept.split:
                continue  # Reported later, as a picture in two splits.
            entry.skipped = True
            agrees = not counts[at] or contents[at] == contents[first]
            problem = Problem.REPEATED_ANNOTATION if agrees else Problem.CONFLICTING_FILES
            if not agrees and entry.source == kept.source:
                draft.report_on(at, Problem.REPEATED_NAME)
            else:
                draft.report_on(at, problem, f"also in {kept.source}")


def _extents(table: ObjectTable) -> NDArray[np.float32]:
    return np.where(table.masks.present()[:, None], table.masks.extents(), table.boxes)


def _reconcile_sizes(table: ObjectTable, infos: list[ImageInfo]) -> None:
    """Scale, turn or refuse labels that were drawn on another size or rotation of their image."""
    draft = table.draft
    doubtful = [
        at
        for at, (entry, image) in enumerate(zip(draft.entries, infos, strict=True))
        if entry.used and (entry.declared != image[:2] if entry.declared else image.orientation > 4)
    ]
    if not doubtful:
        return
    reach = np.zeros((len(infos), 2))
    np.fmax.at(reach, table.images, _extents(table)[:, 2:])
    for row, mask in table.masks.others.items():
        if isinstance(mask, RunLengths):
            reach[table.images[row]] = mask.width, mask.height

    def fits(at: int, size: Sequence[float]) -> bool:
        return bool((reach[at] <= np.multiply(size, 1.02) + _SLACK_PX).all())

    changes = _LabelTransforms(table, infos)
    by_scale = defaultdict(list)
    for at in doubtful:
        entry, size = draft.entries[at], infos[at][:2]
        stored = size[::-1] if infos[at].orientation > 4 else None
        if stored and stored != size and entry.declared in (None, stored):
            if fits(at, stored) and (entry.declared or not fits(at, size)):
                changes.turn(at)
            elif entry.declared:
                changes.report(at, Problem.WRONG_DECLARED_SIZE)
        elif entry.painted:
            entry.lost = True
            changes.report(at, Problem.WRONG_MASK_SIZE)
        elif entry.declared:
            by_scale[tuple(np.divide(size, entry.declared).round(2))].append(at)

    # Images that were resized together are judged together: one alone may fit by chance.
    for (across, down), ats in by_scale.items():
        fit_file = all(fits(at, infos[at][:2]) for at in ats)
        fit_declared = all(fits(at, draft.entries[at].declared or ()) for at in ats)
        same_shape = abs(across - down) <= 0.02 * across + 0.01
        for at in ats:
            if not reach[at].any() or not fit_declared:
                changes.report(at, Problem.WRONG_DECLARED_SIZE)
            elif not fit_file and same_shape:
                changes.scale(at)
            elif not fit_file or (same_shape and across > 1.02):
                changes.report(at, Problem.AMBIGUOUS_SIZE)
            else:
                changes.report(at, Problem.WRONG_DECLARED_SIZE)
    changes.apply()


def _turned(label_map: Stored, orientation: int) -> NDArray[Any]:
    """Read a label map with its image's EXIF orientation applied."""
    return np.ascontiguousarray(upright(label_map.read(), orientation))


class _LabelTransforms:
    """The rotation or scaling that each image's labels need, collected and then applied."""

    def __init__(self, table: ObjectTable, infos: list[ImageInfo]) -> None:
        self._table, self._infos = table, infos
        self._scales = np.ones((len(infos), 2))
        self._shifts = np.zeros((len(infos), 2))
        self._swaps = np.zeros(len(infos), bool)

    def report(self, at: int, problem: Problem) -> None:
        draft, image = self._table.draft, self._infos[at]
        width, height = draft.entries[at].declared or (image.height, image.width)
        detail = f"labelled as {width:g} x {height:g}, but it is {image.width} x {image.height}"
        draft.report_on(at, problem, detail)

    def scale(self, at: int) -> None:
        declared = self._table.draft.entries[at].declared
        assert declared
        self._scales[at] = np.divide(self._infos[at][:2], declared)
        self.report(at, Problem.RESIZED_IMAGE)

    def turn(self, at: int) -> None:
        image, entry = self._infos[at], self._table.draft.entries[at]
        mirrored = np.array([image.orientation in (6, 7), image.orientation in (7, 8)])
        self._swaps[at] = True
        self._scales[at], self._shifts[at] = 1 - 2 * mirrored, mirrored * image[:2]
        if entry.label_map is not None:
            entry.label_map = Computed(_turned, entry.label_map, image.orientation)
        self.report(at, Problem.TURNED_IMAGE)

    def apply(self) -> None:
        table = self._table
        moved = self._swaps | (self._scales != 1).any(1)
        if not moved.any():
            return
        table.areas *= np.abs(self._scales.prod(1))[table.images]
        _move(table, self._scales, self._shifts, self._swaps)
        for row, mask in table.masks.others.items():
            if mask is None or not moved[at := table.images[row]]:
                continue
            box = np.array([extent(mask)], np.float64)
            box = _moved(box, self._scales[[at]], self._shifts[[at]], self._swaps[[at]])
            x0, y0, x1, y1 = box[0].round().astype(int).tolist()
            pixels = upright(mask.bitmap().pixels, self._infos[at].orientation * self._swaps[at])
            if pixels.size:
                size = max(x1 - x0, 1), max(y1 - y0, 1)
                pixels = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST))
            table.masks.others[row] = PackedBitmap.of(Bitmap(pixels, x0, y0).trimmed())


def _move(
    table: ObjectTable, scales: NDArray[Any], shifts: NDArray[Any], swaps: NDArray[Any]
) -> None:
    """Transform each image's boxes, outlines and keypoints: swap x and y or not, scale, shift."""
    masks, images = table.masks, table.images
    table.boxes[:] = _moved(table.boxes, scales[images], shifts[images], swaps[images])
    places = table.keypoints[..., :2]
    places[swaps[images]] = places[swaps[images], :, ::-1]
    places[:] = places * scales[images, None] + shifts[images, None]
    owners = np.repeat(images, np.diff(masks.ring_offsets[masks.row_offsets]))
    masks.points[swaps[owners]] = masks.points[swaps[owners], ::-1]
    masks.points *= scales.astype(np.float32)[owners]
    masks.points += shifts.astype(np.float32)[owners]


def _moved(
    boxes: NDArray[Any], scales: NDArray[Any], shifts: NDArray[Any], swaps: NDArray[Any]
) -> NDArray[Any]:
    corners = boxes.reshape(-1, 2, 2)
    corners = np.where(swaps[:, None, None], corners[..., ::-1], corners)
    corners = corners * scales[:, None] + shifts[:, None]
    return np.where(scales[:, None] < 0, corners[:, ::-1], corners).reshape(-1, 4)
