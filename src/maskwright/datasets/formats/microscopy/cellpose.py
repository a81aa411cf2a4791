"""Cellpose's `NAME_seg.npy`, beside the image NAME. Its PNG and TIFF masks are `instance-png`."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images import ImageError, naming, plane_name, upright
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.images.npy import read_array
from maskwright.datasets.files.paths import stem_of
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.pairing import previews_in
from maskwright.datasets.formats.per_image import axes_of, view_of
from maskwright.datasets.records.draft import UNNAMED, Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.mask_store import PackedBitmap

_MARK = re.compile("_seg$")


def find(folder: Folder) -> list[str]:
    return [file for file in folder.files(".npy") if file.endswith("_seg.npy")]


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "cell"
    finders = ImageFinders(folder)
    draft.accounted.update(previews_in(folder))
    for cut in mask_images.cut(files, folder.root, "ids"):
        match = finders.loosely_beside(cut.path, _MARK)
        image = draft.add_match(match, stem_of(cut.path), cut.path, folder.split_of(cut.path))
        orientation, size = view_of(entry := draft.entries[image])
        if all(size) and (orientation, size) != (1, cut.size):
            try:
                with naming(cut.path):
                    _add_planes(draft, image, _fitted_masks(cut.path, orientation, size, draft))
            except ImageError as error:
                entry.lost = True
                draft.report(Problem.DAMAGED_LABEL_FILE, cut.path, error.cause)
        elif mask_images.accept(draft, image, cut):
            for value, mask in cut.pieces:
                draft.add(image, draft.label(UNNAMED), value, raster=mask)


def _fitted_masks(
    file: str, orientation: int, size: tuple[int, int], draft: Draft
) -> list[NDArray[Any]]:
    """Each plane of a file's masks, turned upright, and at the image's size if it was upsampled.

    Cellpose sees pixels as they are stored, whatever their orientation tag says.
    """
    masks, saved = read_array(file)
    if masks.ndim not in (2, 3) or not masks.size or (masks % 1).any():
        raise ValueError(f"its masks, {masks.dtype} {masks.shape}, are no planes of whole numbers")
    planes = [upright(plane, orientation) for plane in masks.reshape(-1, *masks.shape[-2:])]
    if "upsample" not in str(saved.get("restore")):
        return planes
    draft.note_once("masks that Cellpose upsampled are brought back to their image's size", file)
    rows, columns = (
        ((np.arange(own) + 0.5) * upsampled / own).astype(int)
        for own, upsampled in zip(size[::-1], planes[0].shape, strict=True)
    )
    return [plane[np.ix_(rows, columns)] for plane in planes]


def _add_planes(draft: Draft, image: int, planes: list[NDArray[Any]]) -> None:
    """Add the cells of an image or, as an image of its own, those of each plane of a stack."""
    entry = draft.entries[image]
    axes, _ = axes_of(entry, draft)
    if len(planes) != (count := math.prod(axes.values())):
        raise ValueError(f"its masks have {len(planes)} planes, but {entry.name} has {count}")
    entry.declared, entry.painted, entry.skipped = planes[0].shape[::-1], True, bool(axes)
    for number, plane in enumerate(planes):
        if axes:
            name = plane_name(entry.name, number)
            image = draft.add_image(replace(entry, name=name, skipped=False))
        for value, bitmap in mask_images.by_value(plane):
            draft.add(image, draft.label(UNNAMED), value, raster=PackedBitmap.of(bitmap))
