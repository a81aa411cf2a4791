"""Instance masks: images in which each object has a value of its own, and 0 is background."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.overlaps import flattened
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.mask_images import InstanceMasks, value_name
from maskwright.datasets.formats.masks.mask_set import MaskSet
from maskwright.datasets.formats.writer import Writer
from maskwright.datasets.records.draft import IGNORE, Draft
from maskwright.datasets.records.mask_store import PackedBitmap


def read(
    masks: MaskSet,
    images: list[int],
    draft: Draft,
    by_components: bool,
    classes: tuple[MaskSet, list[int | None]] | None,
) -> None:
    """Add an object for each id of each mask.

    Args:
        by_components: the values are classes, and each connected region is an object.
        classes: label maps that give the objects' classes, and the one for each mask.
    """
    cuts = _cut(masks, "components" if by_components else "ids")
    labels = {}
    if by_components and (masks.names or not masks.is_binary):
        labels = masks.classes(draft, has_background=False)
    regions: list[InstanceMasks | None] = [None] * len(cuts)
    if classes:
        labels, class_cuts = classes[0].classes(draft), _cut(classes[0], "ids")
        regions = [None if at is None else class_cuts[at] for at in classes[1]]
    fallback = "" if classes else masks.object_name
    for image, cut, region in zip(images, cuts, regions, strict=True):
        if not mask_images.accept(draft, image, cut):
            continue
        # 255 is an outline around objects, unless the ids really count that far.
        void = masks.void - {255} if len(cut.pieces) >= 255 and not by_components else masks.void
        areas = [(value, area.bitmap()) for value, area in region.pieces] if region else []
        for value, mask in cut.pieces:
            item = value_name(value)
            if value == draft.options.ignore_label:
                for part in mask_images.components(mask.bitmap()):
                    draft.add(image, draft.label(IGNORE), item, raster=PackedBitmap.of(part))
            elif value not in void:
                key = _value_under(mask, areas) if classes else value
                label = labels[key] if key in labels else draft.label(fallback)
                draft.add(image, label, item, raster=mask)


def _cut(masks: MaskSet, cutting: mask_images.Cutting) -> list[InstanceMasks]:
    return mask_images.cut([file.path for file in masks.files], masks.root, cutting, masks.reading)


def _value_under(mask: PackedBitmap, label_map: list[tuple[int, Bitmap]]) -> int | None:
    """Look up a label map's value at a pixel in the middle of a mask."""
    bitmap = mask.bitmap()
    rows, columns = np.nonzero(bitmap.pixels)
    x, y = bitmap.x + columns[len(rows) // 2], bitmap.y + rows[len(rows) // 2]
    for value, region in label_map:
        x0, y0, x1, y1 = region.box
        if x0 <= x < x1 and y0 <= y < y1 and region.pixels[y - y0, x - x0]:
            return value
    return None


class InstancePngWriter(Writer):
    """Writes `instances` and, for several classes, `semantic` in the folder `path`.

    Objects and classes both count from 1. Of two objects that share a pixel, the first gets it.
    """

    def add(
        self,
        file_name: str,
        size: tuple[int, int],
        instances: Instances,
        numbers: Sequence[int] | None = None,
    ) -> None:
        for folder, image in self.label_images(size, instances, numbers).items():
            suffix = ".png" if image.itemsize <= 2 else ".tif"  # A PNG has 16 bits at most.
            Image.fromarray(image).save(self.file_for(file_name, suffix, folder))

    def label_images(
        self, size: tuple[int, int], instances: Instances, numbers: Sequence[int] | None = None
    ) -> dict[str, NDArray[Any]]:
        """Paint the images to save, by folder. `numbers` are the ids; by default they count up."""
        highest = max(numbers or [len(instances)])
        ids = np.zeros(size[::-1], "uint16" if highest < 1 << 16 else "int32")
        classes = np.zeros(highest + 1, np.min_scalar_type(len(self.classes)))
        number = 0
        for row, own in enumerate(flattened(instances, size) if instances.masks else ()):
            if own.area:
                number = numbers[row] if numbers else number + 1
                ids[own.region][own.pixels], classes[number] = number, instances.labels[row] + 1
            else:
                self.losses["objects with no pixel of their own are left out"] += 1
        return {"instances": ids} | ({"semantic": classes[ids]} if len(self.classes) > 1 else {})
