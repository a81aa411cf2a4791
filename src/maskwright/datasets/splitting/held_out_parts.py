"""A validation split for a handful of images: a strip of each, in place of whole images.

Both sides keep whole images, so that scale and context are the real ones. What belongs to the
other side is a don't-care region, or void in a label map, and is neither learnt nor scored.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import NO_CLASS, Kind
from maskwright.core.labels.sample import Computed, Sample
from maskwright.datasets.records.dataset import DatasetColumns, column
from maskwright.datasets.records.mask_store import MaskStore

D = TypeVar("D", bound=DatasetColumns)
Box = tuple[int, int, int, int]
Parts = Mapping[int, Box]
"""By an image's fingerprint, its held-out strip: x0, y0, x1, y1, along one of its edges."""


def choose_parts(
    dataset: DatasetColumns,
    share: float,
    candidates: NDArray[np.bool_],
    groups: NDArray[np.intp] | None = None,
) -> Parts:
    """Choose a strip of each image for validation, with about `share` of the labels.

    The strips hold as many classes as training can spare.

    Args:
        groups: (images,) numbers. Frames and copies in one group all get the same strip, since
            each shows much what the others do there.
    """
    left = dataset.class_counts()
    held, parts, objects = np.zeros_like(left), dict[int, Box](), 0
    for index in np.flatnonzero(candidates).tolist():
        sample, fingerprint = dataset[index], int(dataset.fingerprints[index])
        if fingerprint in parts:
            continue
        twins = [index]
        if groups is not None and not sample.origin.window:
            twins = np.flatnonzero(candidates & (groups == groups[index])).tolist()
        if sample.instances is None:
            strips = _label_map_strips(sample, share, len(left))
        else:
            objects += int((sample.instances.kinds == Kind.NORMAL).sum())
            strips = _object_strips(sample, share, round(share * objects) - held.sum(), len(left))
        ranked = [
            (-np.count_nonzero(held + amounts), abs(_area_share(box, sample) - share), box, amounts)
            for box, amounts in strips
            if not (amounts * (amounts * len(twins) >= left)).any()
        ]
        if ranked:
            _, _, box, amounts = min(ranked, key=lambda entry: entry[:2])
            for twin in twins:
                scale = np.tile(dataset.sizes[twin] / sample.size, 2)
                x0, y0, x1, y1 = (scale * box).round().astype(int).tolist()
                parts[int(dataset.fingerprints[twin])] = x0, y0, x1, y1
            held, left = held + amounts, left - amounts * len(twins)
    return parts if held.any() else {}


def split_by_parts(dataset: D, parts: Parts) -> tuple[D, D]:
    """Return a training set with these strips hidden, and a validation set with all else hidden."""
    held = dataset.select([int(fingerprint) in parts for fingerprint in dataset.fingerprints])
    hide = {"instances": _hide_objects, "label_map": _hide_pixels}[dataset.spec.targets]
    strips = [parts.get(fingerprint) for fingerprint in dataset.fingerprints.tolist()]
    rests = [
        _rest(parts[int(f)], size)
        for f, size in zip(held.fingerprints, held.sizes.tolist(), strict=True)
    ]
    return hide(dataset, strips), hide(held, rests)


def _strip(size: tuple[int, int], axis: int, cut: int, from_start: bool) -> Box:
    box = [0, 0, *size]
    box[axis + 2 * from_start] = cut
    return box[0], box[1], box[2], box[3]


def _rest(strip: Box, size: tuple[int, int]) -> Box:
    """Return the strip that is left of an image when this one is taken away."""
    edge = next(at for at, whole in enumerate((0, 0, *size)) if strip[at] != whole)
    return _strip(size, edge % 2, strip[edge], edge < 2)


def _area_share(box: Box, sample: Sample) -> float:
    return (box[2] - box[0]) * (box[3] - box[1]) / (sample.size[0] * sample.size[1])


def _even_strips(size: tuple[int, int], share: float) -> Iterator[Box]:
    for axis in (0, 1):
        if 0 < (depth := round(share * size[axis])) < size[axis]:
            yield _strip(size, axis, depth, True)
            yield _strip(size, axis, size[axis] - depth, False)


def _label_map_strips(
    sample: Sample, share: float, classes: int
) -> Iterator[tuple[Box, NDArray[np.int64]]]:
    """Yield a candidate strip along each edge, with its count of pixels by class."""
    labels = sample.read_label_map()
    for box in _even_strips(sample.size, share):
        yield box, _pixels_by_class(labels[box[1] : box[3], box[0] : box[2]], classes)


def _object_strips(
    sample: Sample, share: float, wanted: int, classes: int
) -> Iterator[tuple[Box, NDArray[np.int64]]]:
    """Yield a strip along each edge with `wanted` objects' centres, and their count by class."""
    assert sample.instances is not None
    objects = sample.instances[sample.instances.kinds == Kind.NORMAL]
    if not len(objects):
        yield from ((box, np.zeros(classes, np.int64)) for box in _even_strips(sample.size, share))
    if (wanted := min(wanted, len(objects) - 1)) <= 0:
        return
    for axis in (0, 1):
        centres = np.sort(objects.boxes[:, axis::2].mean(1))
        for from_start, at in ((True, wanted), (False, len(objects) - wanted)):
            cut = round(float(centres[at - 1 : at + 1].mean()))
            box = _strip(sample.size, axis, cut, from_start)
            if 0 < (inside := _is_centred_in(objects.boxes, box)).sum() < len(objects):
                yield box, np.bincount(objects.labels[inside], minlength=classes)


def _is_centred_in(boxes: NDArray[np.float32], region: Box) -> NDArray[np.bool_]:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return np.asarray(((centres >= region[:2]) & (centres < region[2:])).all(1))


def _hide_objects(dataset: D, regions: list[Box | None] | list[Box]) -> D:
    """Mark each image's region, and every object centred in it, as don't-care."""
    kinds, labels = dataset.kinds.copy(), dataset.labels.copy()
    for index, region in enumerate(regions):
        rows = np.arange(*dataset.offsets[index : index + 2])
        rows = rows[_is_centred_in(dataset.boxes[rows], region)] if region else rows[:0]
        kinds[rows], labels[rows] = Kind.DONT_CARE, NO_CLASS
    has_region = np.array([region is not None for region in regions], bool)
    ends = dataset.offsets[1:][has_region]
    return replace(
        dataset,
        offsets=dataset.offsets + np.r_[0, has_region.cumsum()],
        boxes=np.insert(dataset.boxes, ends, np.reshape([*filter(None, regions)], (-1, 4)), 0),
        labels=np.insert(labels, ends, NO_CLASS),
        kinds=np.insert(kinds, ends, Kind.DONT_CARE),
        keypoints=np.insert(dataset.keypoints, ends, 0, 0),
        _areas=np.insert(dataset._areas, ends, np.nan),
        _truncated=np.insert(dataset._truncated, ends, False),
        _mask_rows=np.insert(dataset._mask_rows, ends, len(dataset._masks)),
        _masks=MaskStore.joined([dataset._masks, MaskStore.of([None])]),
    )


def _hide_pixels(dataset: D, regions: list[Box | None] | list[Box]) -> D:
    """Make each image's region void in its label map."""
    label_maps, pixels = column(dataset._label_maps), dataset.class_pixels().copy()
    for index, region in enumerate(regions):
        if region:
            label_maps[index] = Computed(_voided, dataset[index], region)
            pixels[index] = _pixels_by_class(label_maps[index].read(), len(dataset.classes))
    return replace(dataset, _label_maps=label_maps, _class_pixels=pixels)


def _pixels_by_class(labels: NDArray[Any], classes: int) -> NDArray[np.int64]:
    return np.bincount(labels[labels >= 0], minlength=classes)


def _voided(sample: Sample, region: Box) -> NDArray[np.int16]:
    """Read a sample's label map, and make a region of it void."""
    labels, (x0, y0, x1, y1) = sample.read_label_map().copy(), region
    labels[y0:y1, x0:x1] = NO_CLASS
    return labels
