"""COCO's panoptic files: each image has a PNG, and each colour in it is a listed segment."""

from collections.abc import Iterable, Iterator
from typing import Any

from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of
from maskwright.datasets.files.roles import mask_words
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.label_maps import paint
from maskwright.datasets.formats.masks.mask_images import COLOURED
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.fields import Fields
from maskwright.datasets.records.values import is_set

MASK_KEY = "\ud800mask"
"""Where an annotation holds its PackedBitmap. The JSON parser gives no such key."""
_RECORD = Fields("an image's annotation", "image_id file_name segments_info", "id")


def annotations_of(
    records: Iterable[Any],
    categories: list[Any],
    images: dict[Any, int],
    folder: Folder,
    file: str,
    draft: Draft,
) -> Iterator[dict[Any, Any]]:
    """Yield an ordinary annotation for each segment that is a thing, and not stuff such as sky.

    With `--masks-as classes` there are none, and each image gets a label map of all its segments.
    """
    stuff = {c["id"]: c["name"] for c in categories if not is_set(c.get("isthing", True))}
    as_classes = draft.options.masks_as == "classes"
    if stuff and not as_classes:
        detail = f"stuff is background, unless --masks-as classes is given: {some(stuff.values())}"
        draft.note_once(detail, file)
    names = {category["id"]: category["name"] for category in categories}
    draft.fields.check(_RECORD, records := list(records), file)
    paths = [_png(folder, file, record["file_name"]) for record in records]
    draft.accounted.update(paths)
    cuts = mask_images.cut(paths, folder.root, "ids", "colours")
    for record, cut in zip(records, cuts, strict=True):
        if not mask_images.accept(draft, images[record["image_id"]], cut):
            continue
        masks = {number: mask for value, mask in cut.pieces for number in _ids(value)}
        if as_classes:
            segments = (segment for segment in record["segments_info"] if segment["id"] in masks)
            layers = [(draft.label(names[s["category_id"]]), masks[s["id"]]) for s in segments]
            paint(draft, images[record["image_id"]], cut.size, layers, is_void=True)
            continue
        for segment in record["segments_info"]:
            if segment["category_id"] in stuff:
                continue
            if segment["id"] in masks:
                yield segment | {"image_id": record["image_id"], MASK_KEY: masks[segment["id"]]}
            else:
                error = ValueError(f"{cut.path} has no pixel with its id")
                draft.reject(images[record["image_id"]], segment["id"], error)


def _png(folder: Folder, file: str, name: str) -> str:
    """Find the PNG of an image's segments, usually in a folder named after the JSON file."""
    usual = f"{parent_of(file)}/{stem_of(file)}/{name}"
    namesakes = folder.images_by_stem.get(folded(stem_of(name)), [])
    marked = [png for png in namesakes if png.endswith(name_of(name)) and _is_marked(folder, png)]
    return marked[0] if usual not in namesakes and len(marked) == 1 else usual


def _is_marked(folder: Folder, png: str) -> bool:
    place = parent_of(folder.relative(png))
    return "panoptic" in place.lower() or bool(mask_words(place))


def _ids(value: int) -> tuple[int, ...]:
    """List the segment ids that a pixel's value may stand for.

    An id is red + 256 green + 65,536 blue. A grey is such a colour too, or the id itself.
    """
    if value < COLOURED:
        return value, value * 0x010101
    return (int.from_bytes((value - COLOURED).to_bytes(3), "little"),)
