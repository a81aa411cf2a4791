"""The columns of a validated dataset, with indexing, selection and merging."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import ImageFile, Origin
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.core.labels.keypoints import UNLABELLED, Skeleton
from maskwright.core.labels.sample import Computed, Sample, Stored
from maskwright.core.labels.tasks import TASKS, Task, TaskSpec, covering_task
from maskwright.datasets.records.mask_store import MaskStore, offsets_of

SPLITS = ("train", "val", "test")
_IMAGE_COLUMNS = (
    *("names", "sizes", "channel_counts", "stated_origins"),
    *("fingerprints", "file_fingerprints", "perceptual_hashes"),
    *("_split_codes", "_images", "_label_maps", "_class_pixels"),
)
_OBJECT_COLUMNS = ("boxes", "labels", "kinds", "keypoints", "_areas", "_truncated", "_mask_rows")


def renumbered(source: NDArray[Any] | Stored, table: NDArray[np.int16]) -> NDArray[np.int16]:
    """Send a label map's class indices through a lookup table; void (-1) takes its last entry."""
    return table[source if isinstance(source, np.ndarray) else source.read()]


@dataclass(frozen=True, eq=False, repr=False)
class DatasetColumns(Sequence[Sample]):
    """Images and their labels as parallel arrays. Pixels stay in their files until they are read.

    Attributes:
        classes: the class names. Labels are positions in this list.
        class_ids: the number that the dataset itself gives each class.
        task: what the labels hold.
        names: (images,) each image's path.
        sizes: (images, 2) upright width and height.
        fingerprints: (images,) a hash of each image file's content.
        file_fingerprints: (images,) the same, but that of its stack or slide for a plane or window.
        perceptual_hashes: (images, 32) bytes that change little in a near copy of the picture.
        stated_origins: (images,) what was read of each origin. `origin` completes it.
        channel_counts: (images,) all equal, or a mix of 1 and 3.
        offsets: (images + 1,) image i has the objects from offsets[i] to offsets[i + 1].
        boxes: (objects, 4) x0, y0, x1, y1.
        labels: (objects,) NO_CLASS for a don't-care region.
        kinds: (objects,) values of `Kind`.
        skeleton: names the keypoints, or None if there are none. Where classes have different
            points it holds them all, and an object leaves those of other classes unlabelled.
        keypoints: (objects, K, 3) x, y and visibility. K is 0 without a skeleton.
    """

    classes: tuple[str, ...]
    class_ids: tuple[int, ...]
    task: Task
    names: NDArray[np.object_]
    sizes: NDArray[np.int64]
    fingerprints: NDArray[np.uint64]
    file_fingerprints: NDArray[np.uint64]
    perceptual_hashes: NDArray[np.uint8]
    stated_origins: NDArray[np.object_]
    channel_counts: NDArray[np.int64]
    offsets: NDArray[np.int64]
    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]
    kinds: NDArray[np.uint8]
    skeleton: Skeleton | None
    keypoints: NDArray[np.float32]
    _areas: NDArray[np.float32]
    _truncated: NDArray[np.bool_]
    _split_codes: NDArray[np.int64]
    _images: NDArray[np.object_]
    _label_maps: NDArray[np.object_]
    _class_pixels: NDArray[np.int64]
    _mask_rows: NDArray[np.int64]
    _masks: MaskStore
    _channels: tuple[int, ...] | None

    @property
    def spec(self) -> TaskSpec:
        return TASKS[self.task]

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} images, {self.task}, classes {list(self.classes)})"

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Sample | Self:
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        index = range(len(self))[operator.index(index)]
        name, image = self.names[index], self._images[index]
        if image is None:
            image = ImageFile(Path(name), self._channels)
        (width, height), origin = self.sizes[index].tolist(), self.origin(index)
        if (label_map := self._label_maps[index]) is not None:
            return Sample(image, None, label_map, name, (width, height), origin)
        rows = slice(*self.offsets[index : index + 2])
        masks = None
        if self.spec.has_masks:
            masks = [self._masks[row] for row in self._mask_rows[rows].tolist()]
        instances = Instances(
            self.boxes[rows].copy(),
            self.labels[rows].copy(),
            masks=masks,
            kinds=self.kinds[rows].copy(),
            areas=None if np.isnan(self._areas[rows]).all() else self._areas[rows].copy(),
            truncated=self._truncated[rows].copy() if self._truncated[rows].any() else None,
            keypoints=self.keypoints[rows].copy() if self.skeleton else None,
        )
        return Sample(image, instances, None, name, (width, height), origin, self.skeleton)

    def origin(self, index: int) -> Origin:
        """Return where an image came from, as `self[index].origin` does, but more quickly."""
        origin: Origin = self.stated_origins[index]
        if origin.file is None and self._images[index] is None:
            origin = replace(origin, file=Path(self.names[index]))
        if origin.labels == "partly":
            return origin
        kinds = self.kinds[self.offsets[:-1][index] : self.offsets[1:][index]]
        is_labelled = (kinds != Kind.DONT_CARE).any() or self._class_pixels[index].any()
        return replace(origin, labels="labelled" if is_labelled else "empty")

    @property
    def pixel_metres(self) -> NDArray[np.float64]:
        """(images, 2) the width and height of a pixel in metres; NaN where none is stated."""
        sizes = (origin.pixel_size for origin in self.stated_origins)
        unknown = (np.nan, np.nan)
        return np.array([size.metres if size else unknown for size in sizes]).reshape(-1, 2)

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits that have images, of "train", "val" and "test". No split counts as "train"."""
        return tuple(SPLITS[code] for code in np.unique(self._split_codes))

    def require_split(self, name: str) -> None:
        if name not in self.splits:
            raise MaskwrightError(f"The data has no {name} split, only: {', '.join(self.splits)}.")

    def split(self, name: str) -> Self:
        self.require_split(name)
        return self.select(self.in_split(name))

    def in_split(self, name: str) -> NDArray[np.bool_]:
        return self._split_codes == SPLITS.index(name)

    def select(self, indices: ArrayLike) -> Self:
        """Return a dataset of the images that positions or a boolean array pick."""
        picked = np.asarray(indices)
        images = np.arange(len(self))[picked if picked.dtype == bool else picked.astype(np.int64)]
        counts = np.diff(self.offsets)[images]
        offsets = offsets_of(counts)
        rows = np.repeat(self.offsets[images] - offsets[:-1], counts) + np.arange(offsets[-1])
        columns = {name: getattr(self, name)[images] for name in _IMAGE_COLUMNS}
        columns |= {name: getattr(self, name)[rows] for name in _OBJECT_COLUMNS}
        return replace(self, offsets=offsets, **columns)

    def among(self, fingerprints: Iterable[int]) -> NDArray[np.bool_]:
        """(images,) whether each image has one of these fingerprints."""
        return np.isin(self.fingerprints, np.fromiter(fingerprints, np.uint64))

    def blank_planes(self) -> NDArray[np.bool_]:
        """(images,) whether each is an empty plane of one flat colour, as any stack may have."""
        is_plane = np.array([origin.plane is not None for origin in self.stated_origins], bool)
        return is_plane & ~self.perceptual_hashes.any(1) & (np.diff(self.offsets) == 0)

    def class_pixels(self) -> NDArray[np.int64]:
        """(images, classes) the area of each class in each label map; (images, 0) for objects."""
        return self._class_pixels

    def mask_areas(self) -> NDArray[np.float64]:
        """(objects,) the area of each mask, without filling outlines; 0 for a bare box."""
        areas = self._masks.outline_areas()
        for row in self._masks.others:
            mask = self._masks[row]
            areas[row] = 0 if mask is None else mask.bitmap().area
        return areas[self._mask_rows]

    @property
    def channels(self) -> tuple[int, ...] | None:
        """The channels that were picked from the image files, or None for all."""
        return self._channels

    def class_counts(self) -> NDArray[np.int64]:
        """(classes,) the number of objects of each class or, in label maps, of pixels."""
        return self.object_counts() if self.spec.has_instances else self._class_pixels.sum(0)

    def object_counts(self) -> NDArray[np.int64]:
        """(classes,) the number of objects of each class; all 0 for label maps."""
        return np.bincount(self.labels[self.labels != NO_CLASS], minlength=len(self.classes))

    def object_images(self) -> NDArray[np.intp]:
        """(objects,) the position of the image that each object is in."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def has_masks(self) -> NDArray[np.bool_]:
        """(objects,) whether each object has a mask, and not only a box."""
        return self._masks.present()[self._mask_rows]

    def class_presence(self) -> NDArray[np.bool_]:
        """(images, classes) whether an image has anything of a class to learn from."""
        if not self.spec.has_instances:
            return self._class_pixels > 0
        presence = np.zeros((len(self), len(self.classes)), bool)
        normal = self.kinds == Kind.NORMAL
        presence[self.object_images()[normal], self.labels[normal]] = True
        return presence

    def keypoint_counts(self) -> NDArray[np.int64]:
        """(classes, K) how often each point is labelled on the normal objects of each class."""
        counts = np.zeros((len(self.classes), self.keypoints.shape[1]), np.int64)
        normal = self.kinds == Kind.NORMAL
        np.add.at(counts, self.labels[normal], self.keypoints[normal, :, 2] != UNLABELLED)
        return counts

    def with_skeleton(self, skeleton: Skeleton) -> Self:
        """Arrange the keypoints by name to follow this skeleton, and drop those that it lacks."""
        if skeleton == self.skeleton:
            return self
        names = self.skeleton.names if self.skeleton else ()
        return replace(self, skeleton=skeleton, keypoints=skeleton.arranged(self.keypoints, names))

    def with_classes(self, names: Sequence[str]) -> Self:
        """Renumber the classes to follow this list, with those that it lacks at the end."""
        classes = tuple(dict.fromkeys([*names, *self.classes]))
        if classes == self.classes:
            return self
        positions = {name: position for position, name in enumerate(classes)}
        table = np.array([*(positions[name] for name in self.classes), NO_CLASS])
        own_ids = dict(zip(self.classes, self.class_ids, strict=True))
        changed = replace(
            self, classes=classes, class_ids=numbered(classes, own_ids), labels=table[self.labels]
        )
        if self.spec.has_instances:
            return changed
        pixels = np.zeros((len(self), len(classes)), np.int64)
        pixels[:, table[:-1]] = self._class_pixels
        short_table = table.astype(np.int16)
        label_maps = column(
            Computed(renumbered, labels, short_table) for labels in self._label_maps
        )
        return replace(changed, _class_pixels=pixels, _label_maps=label_maps)


def merged(datasets: Sequence[DatasetColumns]) -> DatasetColumns:
    """Concatenate datasets into one, with their classes and keypoints matched by name."""
    if len(datasets) == 1:
        return datasets[0]
    own_ids: dict[str, int] = {}
    for dataset in datasets:
        for name, number in zip(dataset.classes, dataset.class_ids, strict=True):
            own_ids.setdefault(name, number)
    parts = [dataset.with_classes(list(own_ids)) for dataset in datasets]
    if skeletons := [part.skeleton for part in parts if part.skeleton]:
        parts = [part.with_skeleton(Skeleton.union(skeletons)) for part in parts]
    first_rows = offsets_of(np.array([len(part._masks) for part in parts]))
    parts = [replace(p, _mask_rows=p._mask_rows + first_rows[at]) for at, p in enumerate(parts)]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in (*_IMAGE_COLUMNS, *_OBJECT_COLUMNS)
    }
    return replace(
        parts[0],
        class_ids=numbered(parts[0].classes, own_ids),
        task=covering_task([part.spec for part in parts]).name,
        offsets=offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
        _masks=MaskStore.joined([part._masks for part in parts]),
        **columns,
    )


def column(values: Iterable[object]) -> NDArray[np.object_]:
    return np.fromiter(values, object)


def numbered(classes: Sequence[str], own_ids: dict[str, int]) -> tuple[int, ...]:
    """Give each class an id: its own, or the next free one if it has none or that is taken."""
    ids: dict[int, None] = {}
    highest = max(own_ids.values(), default=0)
    for name in classes:
        if (number := own_ids.get(name)) is None or number in ids:
            number = highest = highest + 1
        ids[number] = None
    return tuple(ids)
