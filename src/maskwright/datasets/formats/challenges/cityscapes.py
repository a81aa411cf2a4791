"""Cityscapes: PNGs of instance ids and of class ids in `gtFine/`, for `leftImg8bit/`."""

import re

from maskwright.core.instances import Kind
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import folded, name_of
from maskwright.datasets.formats.masks import label_maps, mask_images
from maskwright.datasets.formats.masks.mask_set import MaskSet
from maskwright.datasets.records.draft import IGNORE, ClassList, Draft
from maskwright.datasets.records.findings import Problem

_LABEL_FILE = re.compile(r"_gt(?:Fine|Coarse)_\w+\.png$")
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


def find(folder: Folder) -> list[str]:
    return _masks(folder, "instanceIds") or _masks(folder, "labelIds")


def _masks(folder: Folder, kind: str) -> list[str]:
    found = (
        [f for f in folder.images if f.endswith(f"_{gt}_{kind}.png")]
        for gt in ("gtFine", "gtCoarse")
    )
    return next(filter(None, found), [])


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.accounted.update(filter(_LABEL_FILE.search, folder.images))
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
        label_maps.read(MaskSet.survey(files, folder.root, classes, draft), images, draft)
        return
    for image, cut in zip(images, mask_images.cut(files, folder.root, "ids"), strict=True):
        for value, mask in cut.pieces if mask_images.accept(draft, image, cut) else ():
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
