"""Cityscapes: PNGs of instance ids and of class ids in `gtFine/`, for `leftImg8bit/`."""

import re

import numpy as np

from maskwright.core.labels.instances import Kind
from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import folded, name_of
from maskwright.datasets.formats.masks import label_maps, mask_images
from maskwright.datasets.formats.masks.mask_set import MaskSet
from maskwright.datasets.records.draft import IGNORE, ClassList, Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import in_tight_tiles
from maskwright.datasets.records.mask_store import PackedBitmap

_LABEL_FILE = re.compile(r"_gt(?:Fine|Coarse)_\w+\.(?:png|json)$")
_STUFF = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"},
    **{19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky"},
}
_THINGS = {
    **{24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train"},
    **{32: "motorcycle", 33: "bicycle"},
}
"""The classes that the benchmark scores. It ignores the other ids, up to 33."""
_PER_CLASS = 1000
"""An object's id is this times its class's, plus a count. A bare class id marks a crowd."""
_VOID_SLACK = 0.002
"""The share of an image that the box of one ignore region may cover besides void."""


def find(folder: Folder) -> list[str]:
    return _masks(folder, "instanceIds") or _masks(folder, "labelIds")


def _masks(folder: Folder, kind: str) -> list[str]:
    found = (
        [f for f in folder.images if f.endswith(f"_{gt}_{kind}.png")]
        for gt in ("gtFine", "gtCoarse")
    )
    return next(filter(None, found), [])


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.accounted.update(filter(_LABEL_FILE.search, folder.all_files()))
    as_classes = draft.options.masks_as == "classes" or not files[0].endswith("instanceIds.png")
    files = (as_classes and _masks(folder, "labelIds")) or files
    # The test split's labels are withheld, and its PNGs mark only the car that took the pictures.
    files = [file for file in files if folder.split_of(file) != "test"] or files
    images = []
    for file in files:
        stem = name_of(_LABEL_FILE.sub("_leftImg8bit", file))
        match = folder.images_by_stem.get(folded(stem), [])
        images.append(draft.add_match(match, stem, file, folder.split_of(file)))
    if as_classes:
        names = [(_STUFF | _THINGS).get(number, IGNORE) for number in range(34)]
        classes = ClassList("Cityscapes", names, list(range(34)))
        label_maps.read(MaskSet.survey(files, folder, classes, draft), images, draft)
        return
    for image, cut in zip(images, mask_images.cut(files, folder.root, "ids"), strict=True):
        if not mask_images.accept(draft, image, cut):
            continue
        _ignore_void(draft, image, cut)
        for value, mask in cut.pieces:
            number = value // _PER_CLASS or value
            if number in _THINGS or value >= _PER_CLASS:
                label = (
                    draft.label(_THINGS[number], number)
                    if number in _THINGS
                    else draft.label(IGNORE)
                )
                kind = Kind.NORMAL if value >= _PER_CLASS else Kind.CROWD
                draft.add(image, label, value, raster=mask, kind=kind)
    detail = "its objects are read; --masks-as classes reads the road, the sky and the rest too"
    draft.report(Problem.INTERPRETATION, folder.given, detail)


def _ignore_void(draft: Draft, image: int, cut: mask_images.InstanceMasks) -> None:
    """Add ignore regions where the benchmark forgives a detection, as on the camera's own car."""
    void = np.ones(cut.size[::-1], bool)
    for value, mask in cut.pieces:
        if value in _STUFF or value in _THINGS or value >= _PER_CLASS:
            bitmap = mask.bitmap()
            void[bitmap.region] &= ~bitmap.pixels
    for tile in in_tight_tiles(Bitmap(void), _VOID_SLACK * void.size):
        draft.add(image, draft.label(IGNORE), "void", raster=PackedBitmap.of(tile))
