"""Label maps: a class for each pixel, read from one mask image or painted from several masks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.sample import Computed
from maskwright.core.wording import some
from maskwright.datasets.files.images.probing import image_size
from maskwright.datasets.files.paths import parent_of
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.mask_images import Reading
from maskwright.datasets.formats.masks.mask_set import BACKGROUND, MaskSet
from maskwright.datasets.records.draft import IGNORE, Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.mask_store import PackedBitmap


@dataclass(frozen=True, eq=False)
class _LabelMapFile:
    """A label map that stays in its file; `values` and `labels` map pixels to classes."""

    path: str
    reading: Reading
    values: NDArray[np.int64]
    labels: NDArray[np.int16]

    def read(self) -> NDArray[np.int16]:
        pixels = mask_images.read_values(self.path, self.reading)
        if pixels.dtype == np.uint8:
            return self._labelled(np.arange(256))[pixels]
        return self._labelled(pixels)

    def _labelled(self, pixels: NDArray[np.integer]) -> NDArray[np.int16]:
        """Map pixel values to labels. A value that was not there at the check becomes void."""
        places = np.searchsorted(self.values, pixels).clip(max=len(self.values) - 1)
        return np.where(self.values[places] == pixels, self.labels[places], np.int16(-1))


def read(masks: MaskSet, images: list[int], draft: Draft, blanks: Sequence[int] = ()) -> None:
    """Give each of the draft's `images` its mask as a label map, and the `blanks` one of all 0."""
    labels = dict(sorted(masks.classes(draft).items()))
    values, positions = np.array(list(labels), np.int64), np.array(list(labels.values()), np.int16)
    for image, file in zip(images, masks.files, strict=True):
        entry = draft.entries[image]
        entry.label_map = _LabelMapFile(file.path, masks.reading, values, positions)
        if mask_images.accept(draft, image, file):
            entry.class_pixels = Counter()
            for value, area in file.areas.items():
                entry.class_pixels[labels[value]] += area
    for image in blanks:
        size = image_size(draft.entries[image].name) or (1, 1)
        paint(draft, image, size, [], background=labels.get(0))
    if assumed := masks.void - {draft.options.ignore_label}:
        detail = f"{some(sorted(assumed))} is void; --ignore-label names the void value"
        draft.report(Problem.INTERPRETATION, parent_of(masks.files[0].path), detail)


def _painted(
    size: tuple[int, int], background: int, layers: list[tuple[int, PackedBitmap]]
) -> NDArray[np.int16]:
    """Paint a label map of this (width, height). Later layers lie on top."""
    labels = np.full(size[::-1], background, np.int16)
    for label, mask in layers:
        bitmap = mask.bitmap()
        labels[bitmap.region][bitmap.pixels] = label
    return labels


def paint(
    draft: Draft,
    image: int,
    size: tuple[int, int],
    layers: list[tuple[int, PackedBitmap]],
    is_void: bool = False,
    background: int | None = None,
) -> None:
    """Give an image the label map of these (label, mask) layers. The smaller of two lies on top.

    Args:
        is_void: what no layer covers is void, and not the class `background`.
        background: the label of what no layer covers, if the data has its own.
    """
    entry = draft.entries[image]
    layers = sorted(layers, key=lambda layer: -layer[1].bitmap().area)
    if background is None:
        background = draft.label(IGNORE) if is_void else draft.label(BACKGROUND, 0)
    entry.label_map = label_map = Computed(_painted, size, background, layers)
    areas = np.bincount(label_map.read().ravel()).tolist()
    entry.class_pixels = {label: area for label, area in enumerate(areas) if area}
    entry.declared, entry.painted = size, True
