"""Pascal VOC: an XML file an image. Its boxes count pixels from 1 and include both ends."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from PIL import Image

from maskwright.core.images import ImageError
from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.masks import without_overlaps
from maskwright.datasets.files.class_lists import class_list_near
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import read_xml
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of
from maskwright.datasets.formats.image_sets import apply_image_sets
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.mask_images import COLOURED, value_name
from maskwright.datasets.formats.writer import Writer, short
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.fields import FLAG_KEYS, KEYPOINTS, Fields
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import enclosing_box, rectangle, rotated
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.values import MALFORMED, class_name, explain, is_set, number

SUFFIXES = (".xml",)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_VOID = 255
_LAST_ID = 65_535
# Besides the challenge's own: labelImg, roLabelImg, Roboflow, CVAT, ImageNet and MIT's LabelMe.
_OBJECT = Fields(
    "an object",
    used="name truncated polygon attributes deleted " + " ".join(FLAG_KEYS),
    harmless="pose occluded type id trackid generated score confidence verified date",
    unread={
        "part": "Parts of objects, such as hands, are passed over",
        "actions": "Actions are passed over",
        **dict.fromkeys(("point", "keypoints"), KEYPOINTS),
    },
    parts={
        "bndbox": Fields("a box", " ".join(_CORNERS), is_object=True),
        "robndbox": Fields("a tilted box", "cx cy w h angle", is_object=True),
    },
    is_object=True,
)
_FILE = Fields(
    "the file",
    used="filename size",
    harmless="folder path source owner segmented verified imagesize metadata",
    parts={"object": _OBJECT},
)


def sniff(text: str, path: str) -> bool:
    return bool(re.search(r"<annotation[\s>]", text))


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.loose_boxes = True
    finders = ImageFinders(folder)
    masks = _object_masks(folder, files)
    only_people = set()
    for file in files:
        try:
            root = read_xml(file)
            if root.tag != "annotation":
                raise ValueError(f"its root is <{root.tag:.40}>, not <annotation>")
        except ValueError as error:
            draft.add_damaged(file, explain(error), finders.beside(file))
            continue
        name = (root.findtext("filename") or "").strip()
        match = finders.beside(file, name)
        image = draft.add_match(match, name or stem_of(file), file, folder.split_of(file))
        draft.declare_size(image, root.findtext("size/width"), root.findtext("size/height"))
        draft.fields.check_xml(_FILE, root, file)
        nodes = [node for node in root.findall("object") if not is_set(node.findtext("deleted"))]
        pieces: dict[int, PackedBitmap] = {}
        if file in masks and mask_images.accept(draft, image, masks[file]):
            pieces = _by_number(masks[file])
        if {node.findtext("name") for node in nodes} == {"person"} and file not in masks:
            only_people.add(file)
        if pieces and not _is_numbered_as_listed(pieces, nodes):
            if names := _classes_of(folder, masks[file].path, pieces):
                pieces = _add_unlisted(draft, image, pieces, names, nodes)
            elif extra := sorted(v for v in pieces if v > len(nodes) and v != _VOID):
                detail = f"{masks[file].path} has an object {value_name(extra[0])}, but it lists "
                draft.report_on(image, Problem.UNUSABLE_MASK, detail + str(len(nodes)))
                pieces = {}
        for position, node in enumerate(nodes, 1):
            try:
                _add(draft, image, position, node, pieces.get(position))
            except MALFORMED as error:
                draft.reject(image, position, error)
    apply_image_sets(folder, draft, ("Main/", "Segmentation/", ""), only_people)
    for directory in sorted(folder.image_directories):
        if name_of(directory) == "SegmentationClass":
            draft.accounted.update(folder.image_directories[directory])
            detail = "--masks-as classes reads these label maps in place of the objects"
            draft.report(Problem.INTERPRETATION, directory, detail)


def _object_masks(folder: Folder, files: list[str]) -> dict[str, mask_images.InstanceMasks]:
    """Read each XML file's `SegmentationObject` PNG, in which its nth object has the value n."""
    images = set(folder.images)
    pngs = {
        file: png
        for file in files
        if (png := f"{parent_of(parent_of(file))}/SegmentationObject/{stem_of(file)}.png") in images
    }
    return dict(zip(pngs, mask_images.cut(list(pngs.values()), folder.root, "ids"), strict=True))


def _by_number(cut: mask_images.InstanceMasks) -> dict[int, PackedBitmap]:
    """Index a PNG's masks by object number, also where CVAT saved the palette's colours."""
    numbers = _numbers_by_colour() if any(value >= COLOURED for value, _ in cut.pieces) else {}
    return {numbers.get(value, value): mask for value, mask in cut.pieces}


@cache
def _numbers_by_colour() -> dict[int, int]:
    colours = mask_images.colour_values(np.frombuffer(_palette(), np.uint8).reshape(-1, 3))
    return {colour: at for at, colour in enumerate(colours.tolist())}


def _overlap(mask: PackedBitmap, node: Element) -> tuple[float, float]:
    """Return the shares of the mask's box and of the object's box that lie in the other."""
    try:
        boxes = np.array([mask.box, _box(node)])
    except MALFORMED:
        return 0, 0
    shared = (boxes[:, 2:].min(0) - boxes[:, :2].max(0)).clip(0).prod()
    return tuple((shared / (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1)).tolist())


def _is_numbered_as_listed(pieces: dict[int, PackedBitmap], nodes: list[Element]) -> bool:
    return all(
        value == _VOID or (0 < value <= len(nodes) and _overlap(mask, nodes[value - 1])[0] > 0.8)
        for value, mask in pieces.items()
    )


def _classes_of(folder: Folder, png: str, pieces: dict[int, PackedBitmap]) -> dict[int, str]:
    """Find each mask's class from `SegmentationClass` and a list of names, if both are there."""
    path = f"{parent_of(parent_of(png))}/SegmentationClass/{name_of(png)}"
    classes = class_list_near(folder, path)
    if classes is None or path not in folder.images_by_stem[folded(stem_of(png))]:
        return {}
    try:
        values = mask_images.read_values(path, "colours" if classes.colours else "indices")
        known = classes.by_number
        if classes.colours:
            colours = mask_images.colour_values(
                mask_images.rgb_of(np.array(classes.colours) + COLOURED)
            )
            known = dict(zip(colours.tolist(), classes.names, strict=True))
        bitmaps = {value: mask.bitmap() for value, mask in pieces.items() if value != _VOID}
        under = {value: values[b.region][b.pixels] for value, b in bitmaps.items()}
        return {value: known[int(np.sort(own)[len(own) // 2])] for value, own in under.items()}
    except (ImageError, LookupError):
        return {}


def _add_unlisted(
    draft: Draft,
    image: int,
    pieces: dict[int, PackedBitmap],
    names: dict[int, str],
    nodes: list[Element],
) -> dict[int, PackedBitmap]:
    """Add the masks that no <object> lists, and return the others by their object's number.

    CVAT lists only rectangles, and has outlines in the PNGs alone.
    """
    listed: dict[int, PackedBitmap] = {}
    for value, name in names.items():
        fits = {
            position: min(_overlap(pieces[value], node))
            for position, node in enumerate(nodes, 1)
            if position not in listed and class_name(node.findtext("name") or "") == name
        }
        if fits and max(fits.values()) > 0.7:
            listed[max(fits, key=fits.__getitem__)] = pieces[value]
        else:
            draft.add(
                image, draft.label(name), f"{value_name(value)} of its PNG", raster=pieces[value]
            )
    return listed


def _add(draft: Draft, image: int, position: int, node: Element, mask: PackedBitmap | None) -> None:
    box = _box(node)
    kind = Kind.DIFFICULT if is_set(node.findtext("difficult")) else Kind.NORMAL
    outline = list(_polygon(node)) if mask is None and node.find("polygon") is not None else []
    name = node.findtext("name") or ""
    if draft.options.class_attribute:
        name = draft.fields.class_in({child.tag: child.text for child in node}, name)
    flags = {c.tag: c.text for c in node if c.tag in FLAG_KEYS and c.tag != "difficult"}
    if attributes := flags | _attributes(node):
        file = draft.entries[image].source
        name, flagged = draft.fields.read_attributes(attributes, file, name, ["rotation"])
        kind = max(kind, flagged)
    label = draft.label(name)
    rings, truncated = [outline] if outline else (), is_set(node.findtext("truncated"))
    draft.add(image, label, position, box, rings, mask, kind, truncated=truncated)


def _box(node: Element) -> Sequence[float]:
    """Read an object's box as x0, y0, x1, y1. A tilted one gives the upright box around it."""
    if (tilted := node.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, radians = _numbers(tilted, ("cx", "cy", "w", "h", "angle"))
        upright = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return enclosing_box(rotated(rectangle(upright), radians))
    if (box := node.find("bndbox")) is None:
        if outline := list(_polygon(node)):
            return enclosing_box(outline)
        raise ValueError("it has no <bndbox>")
    xmin, ymin, xmax, ymax = _numbers(box, _CORNERS)
    (x0, x1), (y0, y1) = _span(xmin, xmax), _span(ymin, ymax)
    if degrees := _attributes(node).get("rotation"):
        return enclosing_box(rotated(rectangle((x0, y0, x1, y1)), math.radians(number(degrees))))
    return x0, y0, x1, y1


def _attributes(node: Element) -> dict[str, str | None]:
    """The attributes that CVAT adds to an object, or the text of them that LabelMe does."""
    if (attributes := node.find("attributes")) is None:
        return {}
    named = {each.findtext("name") or each.tag: each.findtext("value") for each in attributes}
    return named or {"attributes": (attributes.text or "").strip()}


def _numbers(node: Element, tags: Sequence[str]) -> list[float]:
    texts = [node.findtext(tag) for tag in tags]
    if None in texts:
        raise ValueError(f"it has no <{tags[texts.index(None)]}>")
    return [number((text or "").strip()) for text in texts]


def _span(first: float, last: float) -> tuple[float, float]:
    """Convert VOC's first and last pixel to edges counted from 0.

    Swapped ends stay swapped, for validation to report.
    """
    return (first - 1, last) if first - 1 <= last else (first, last - 1)


def _polygon(node: Element) -> Iterator[float]:
    """Yield the coordinates of an object's outline, as Roboflow or LabelMe's XML has it."""
    for point in node.findall("polygon/pt"):
        yield from _numbers(point, "xy")
    values = {tag.tag: tag.text for tag in node.findall("polygon/*")}
    for corner in count(1):
        if f"x{corner}" not in values:
            return
        yield from (number(values[f"{axis}{corner}"]) for axis in "xy")


class VocWriter(Writer):
    """Writes `Annotations` and, for masks, `SegmentationObject` in the folder `path`."""

    labels_at, images_at, holds_ignore_regions = "", "JPEGImages", False

    def index_files(self, stems: dict[str, list[str]]) -> dict[str, str]:
        return {f"ImageSets/Main/{name}.txt": "\n".join([*own, ""]) for name, own in stems.items()}

    def add(self, file_name: str, size: tuple[int, int], instances: Instances) -> None:
        kinds = instances.kinds
        self.losses["ignore regions are left out"] += int((kinds == Kind.DONT_CARE).sum())
        self.losses["crowds become difficult objects"] += int((kinds == Kind.CROWD).sum())
        instances = instances[kinds != Kind.DONT_CARE]
        has_masks = any(mask is not None for mask in instances.masks or ())
        root = Element("annotation")
        self._fill(root, filename=name_of(file_name), segmented=int(has_masks))
        self._fill(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
        for row, (x0, y0, x1, y1) in enumerate(instances.boxes.tolist()):
            node = SubElement(root, "object")
            self._fill(node, name=self.classes[instances.labels[row]], pose="Unspecified")
            truncated = int(instances.truncated is not None and instances.truncated[row])
            difficult = int(instances.kinds[row] != Kind.NORMAL)
            self._fill(node, truncated=truncated, difficult=difficult)
            if instances.scores is not None:
                self._fill(node, score=f"{instances.scores[row]:.5f}")
            corners = map(short, (x0 + 1, y0 + 1, x1, y1))
            self._fill(SubElement(node, "bndbox"), **dict(zip(_CORNERS, corners, strict=True)))
        ElementTree.indent(root)
        text = ElementTree.tostring(root, encoding="unicode") + "\n"
        self.file_for(file_name, ".xml", "Annotations").write_text(text, encoding="utf-8")
        if has_masks:
            self._paint(self.file_for(file_name, ".png", "SegmentationObject"), size, instances)

    def _fill(self, parent: Element, **values: object) -> None:
        for tag, value in values.items():
            text, changes = re.subn("[\0-\b\v\f\x0e-\x1f\ufffe\uffff]", "_", str(value))
            self.losses["control characters in names become _"] += bool(changes)
            SubElement(parent, tag).text = text

    def _paint(self, file: Path, size: tuple[int, int], instances: Instances) -> None:
        bitmaps = {
            value: mask.bitmap().within(0, 0, *size)
            for value, mask in enumerate(instances.masks or (), 1)
            if mask is not None
        }
        # The smallest go first and are never painted over, so that few vanish.
        bitmaps = dict(sorted(bitmaps.items(), key=lambda item: item[1].area))
        ids = np.zeros(size[::-1], np.uint8 if len(instances) < _VOID else np.uint16)
        for value, own in zip(bitmaps, without_overlaps(bitmaps.values(), size), strict=True):
            is_covered = own.area < bitmaps[value].area
            self.losses["masks lose the pixels that they share with a smaller one"] += is_covered
            if value > _LAST_ID:
                self.losses[f"objects past the first {_LAST_ID:,} keep only their box"] += 1
            else:
                ids[own.region][own.pixels] = value
        picture = Image.fromarray(ids)
        if ids.dtype == np.uint8:
            picture.putpalette(_palette())
        picture.save(file)


def _palette() -> bytes:
    """Build VOC's palette, in which a value's bits are dealt to red, green and blue in turn."""
    return bytes(
        sum((value >> (3 * place + channel) & 1) << (7 - place) for place in range(3))
        for value in range(256)
        for channel in range(3)
    )
