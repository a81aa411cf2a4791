"""Cellpose's `NAME_seg.npy`, beside the image NAME. Its PNG and TIFF masks are `instance-png`."""

import re

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.paths import stem_of
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.pairing import previews_in
from maskwright.datasets.records.draft import UNNAMED, Draft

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
        if mask_images.accept(draft, image, cut):
            for value, mask in cut.pieces:
                draft.add(image, draft.label(UNNAMED), value, raster=mask)
