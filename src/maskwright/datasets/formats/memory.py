"""Reads `Sample`s that a program holds in memory into a draft."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import ImageError, ImageFile, ImageReader, Origin, from_array
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind, masks_of
from maskwright.core.labels.keypoints import Skeleton, boxes_around, numbered_skeleton
from maskwright.core.labels.masks import Bitmap, Polygons, image_shape_of
from maskwright.core.labels.sample import Sample
from maskwright.datasets.records.draft import IGNORE, NO_BOX, UNNAMED, Draft, ImageRecord
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.poses import Pose


def read(
    samples: Sequence[Sample],
    classes: Sequence[str] | None,
    skeleton: Skeleton | None,
    draft: Draft,
) -> None:
    if len({sample.label_map is None for sample in samples}) > 1:
        raise MaskwrightError("Some samples have a label map and some don't. Give all or none one.")
    _require_masks_in_their_boxes(samples)
    highest = 0
    labels: NDArray[np.integer]
    for number, sample in enumerate(samples):
        name = sample.name or f"sample {number}"
        entry = ImageRecord(name, name, pixels=_pixels_of(sample, name), origin=_origin_of(sample))
        draft.add_image(entry)
        if sample.label_map is not None:
            label_map = sample.read_label_map()
            if label_map.ndim != 2:
                raise MaskwrightError(
                    f"{name}: its label map must be height x width class numbers."
                )
            labels, areas = np.unique(label_map, return_counts=True)
            entry.label_map, entry.declared = sample.label_map, label_map.shape[::-1]
            if isinstance(sample.label_map, np.ndarray):
                entry.label_map = label_map
            entry.class_pixels = {
                int(k): int(n) for k, n in zip(labels, areas, strict=True) if k >= 0
            }
            entry.painted = True
        else:
            labels = (sample.instances or Instances()).labels
            _require_fitting_masks(sample, entry.pixels, name)
        count = len(classes) if classes else 1 << 15
        if len(wrong := labels[(labels < NO_CLASS) | (labels >= count)]):
            raise MaskwrightError(
                f"{name} has label {wrong[0]}, which is no position in the list of classes. "
                "Labels count from 0, and -1 marks what is to be ignored."
            )
        highest = max(highest, int(labels.max(initial=0)))

    names = classes or ([UNNAMED] if highest == 0 else [str(at) for at in range(highest + 1)])
    for at, name in enumerate(names):
        if draft.label(name, at if samples and samples[0].label_map is not None else None) != at:
            raise MaskwrightError(f"The class {name} is in the list twice.")
    draft.keeps_unused = draft.loose_boxes = True
    for image, sample in enumerate(samples):
        if sample.label_map is None and sample.instances:
            own = sample.skeleton or skeleton
            if (points := sample.instances.keypoints) is not None:
                if not own:  # The first sample's count holds for all that have no names.
                    own = skeleton = numbered_skeleton(points.shape[1])
                if points.shape[1] != len(own):
                    raise MaskwrightError(
                        f"The objects of {draft.entries[image].name} have {points.shape[1]} "
                        f"keypoints each, and not {len(own)}. Give every object all points, "
                        "with visibility 0 for those that it lacks."
                    )
            _add_objects(draft, image, sample.instances, own)


def _pixels_of(sample: Sample, name: str) -> Any:
    """Convert a sample's array to what a file of it would be read as.

    An array that needs no change stays as given, and so does its hash.
    """
    if not isinstance(image := sample.image, np.ndarray):
        return image
    pixels = from_array(image, name=name)
    return image if pixels.shape[:2] == image.shape[:2] and np.isfinite(image).all() else pixels


def _origin_of(sample: Sample) -> Origin:
    """The origin that the sample states, or else that of its file."""
    if isinstance(image := sample.image, ImageFile) and sample.origin == Origin():
        # A file that can't be read is reported when it is probed.
        with suppress(ImageError), ImageReader(image.path, image.channels) as reader:
            return reader.origin()
    return sample.origin


def _require_fitting_masks(sample: Sample, pixels: Any, name: str) -> None:
    shape = pixels.shape[:2] if isinstance(pixels, np.ndarray) else sample.size[::-1]
    for own in map(image_shape_of, masks_of(sample.instances or Instances())):
        if own and all(shape) and own != shape:
            cure = "Transpose it, with .T" if own == shape[::-1] else "Give it at the image's size"
            raise MaskwrightError(
                f"{name} is {shape}, height by width, but a mask is {own}. {cure}."
            )


def _require_masks_in_their_boxes(samples: Sequence[Sample]) -> None:
    """Refuse masks that are transposed, which on square images only their boxes show."""
    as_given = transposed = 0
    for objects in (sample.instances for sample in samples if sample.instances):
        for box, mask in zip(objects.boxes, masks_of(objects), strict=True):
            if isinstance(mask, Bitmap) and mask.pixels.size:
                slack = 1 + max(mask.pixels.shape) / 4
                as_given += abs(box - mask.box).max() <= slack
                transposed += abs(box[[1, 0, 3, 2]] - mask.box).max() <= slack
    if transposed > 2 * as_given:
        raise MaskwrightError(
            "The masks fit their boxes only with x and y swapped. Masks are height x width, and "
            "boxes x0, y0, x1, y1. Transpose the masks with .T, or if they are right, leave the "
            "boxes out: Instances(masks=masks)."
        )


def _add_objects(draft: Draft, image: int, objects: Instances, skeleton: Skeleton | None) -> None:
    for at, mask in enumerate(masks_of(objects)):
        label, kind = int(objects.labels[at]), int(objects.kinds[at])
        if label == NO_CLASS or kind == Kind.DONT_CARE:
            label = draft.label(IGNORE)
        box, pose = objects.boxes[at].tolist(), None
        if skeleton and objects.keypoints is not None:
            pose = Pose(skeleton, objects.keypoints[at].ravel().tolist())
            if mask is None and box == boxes_around(objects.keypoints[[at]])[0].tolist():
                box = list(NO_BOX)  # Validation makes it again, and clips it without a finding.
        try:
            if isinstance(mask, Polygons):
                rings = [np.ravel(ring).tolist() for ring in mask.rings]
                draft.add(image, label, at, box, rings, kind=kind, pose=pose)
            else:
                raster = PackedBitmap.of(mask.trimmed()) if isinstance(mask, Bitmap) else mask
                draft.add(image, label, at, box, raster=raster, kind=kind, pose=pose)
        except ValueError as error:
            draft.reject(image, at, error)
