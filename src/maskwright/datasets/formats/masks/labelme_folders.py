"""LabelMe's export: a folder an image, with `img.png`, `label.png` and `label_names.txt`."""

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.parsing import read_lines
from maskwright.datasets.files.paths import name_of, parent_of
from maskwright.datasets.formats.masks import label_maps, mask_images
from maskwright.datasets.formats.per_image import each_image
from maskwright.datasets.records.draft import IGNORE, Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.values import classes_in_names

_VOID = (-1, 255)


def find(folder: Folder) -> list[str]:
    """List the `label_names.txt` files that have a `label.png` beside them."""
    images = set(folder.images)
    lists = (file for file in folder.files(".txt") if name_of(file) == "label_names.txt")
    return [file for file in lists if f"{parent_of(file)}/label.png" in images]


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    """Add each folder's image, with its `label.png` as a label map or as objects."""
    draft.noun = "value"
    images, taken_as = set(folder.images), draft.options.masks_as or "classes"
    cutting: mask_images.Cutting = "components" if taken_as == "components" else "ids"
    masks = mask_images.cut(
        [f"{parent_of(file)}/label.png" for file in files], folder.root, cutting
    )
    cuts = dict(zip(files, masks, strict=True))
    draft.accounted.update(f"{parent_of(f)}/{n}.png" for f in files for n in ("label", "label_viz"))

    def match(file: str) -> list[str]:
        return [*{f"{parent_of(file)}/img.{suffix}" for suffix in ("png", "jpg")} & images]

    for image, lines in each_image(folder, files, draft, read_lines, match):
        # Each folder numbers the classes in the order in which they were drawn there.
        names, cut = [name for _, name in lines], cuts[draft.entries[image].source]
        if not mask_images.accept(draft, image, cut):
            continue
        if taken_as == "instances":  # People number the labels, as cell1 and cell2, to get ids.
            names[1:] = [classes_in_names([name])[0] or name for name in names[1:]]
        layers: list[tuple[int, PackedBitmap]] = []
        for value, mask in cut.pieces:
            if 0 < value < len(names) or value in _VOID:
                layers.append(
                    (draft.label(names[value] if 0 < value < len(names) else IGNORE), mask)
                )
            else:
                draft.report_on(image, Problem.UNKNOWN_CLASS, f"it has {len(names)} names", value)
        if taken_as == "classes":
            label_maps.paint(draft, image, cut.size, layers)
        else:
            for position, (label, mask) in enumerate(layers, 1):
                draft.add(image, label, position, raster=mask)
    if not draft.options.masks_as:
        detail = "each value is a class; --masks-as instances or components makes objects of them"
        draft.report(Problem.INTERPRETATION, folder.given, detail)
