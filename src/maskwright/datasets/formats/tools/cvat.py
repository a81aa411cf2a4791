"""CVAT's XML, for images or for video: one file for a task, a job or a project."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from maskwright.core.instances import Kind
from maskwright.core.masks import Bitmap
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder
from maskwright.datasets.files.parsing import read_xml
from maskwright.datasets.files.roles import split_named
from maskwright.datasets.formats.rasters import from_runs, moved
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import (
    ellipse,
    enclosing_box,
    outlines,
    rectangle,
    rotated,
)
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.values import is_set, number

SUFFIXES = (".xml",)
_NO_REGIONS = ("points", "polyline", "skeleton", "cuboid")


def sniff(text: str, path: str) -> bool:
    return bool(re.search(r"<annotations>(?:\s|<!--.*?-->)*+<(?:version|meta|image |track )", text))


def find(folder: Folder) -> list[str]:
    return folder.files_in("cvat", *SUFFIXES)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "shape"
    for file in files:
        with draft.reading_file(file):
            _read_file(folder, file, draft)


def _read_file(folder: Folder, file: str, draft: Draft) -> None:
    root = read_xml(file)
    for position, label in enumerate(root.findall("meta//labels/label/name"), 1):
        draft.label(label.text or "", position, file)
    by_split = defaultdict(list)
    for node in (*root.findall("image"), *_frames(root)):
        by_split[split_named(node.get("subset") or "") or folder.split_of_list(file)].append(node)
    for split, nodes in by_split.items():
        names = [node.attrib["name"] for node in nodes]
        matches = ImageFinder(folder, file, split).all_named(names)
        for node, name, match in zip(nodes, names, matches, strict=True):
            image = draft.add_match(match, name, file, split or folder.split_of_match(match))
            draft.declare_size(image, node.get("width"), node.get("height"))
            objects = defaultdict(list)
            for position, shape in enumerate(node.findall("*"), 1):
                if shape.tag != "tag":
                    # Boxes are grouped to relate objects, and other shapes to join one's parts.
                    group = shape.get("group_id", "0") if shape.tag != "box" else "0"
                    key = position if group == "0" else (shape.get("label"), group)
                    objects[key].append((position, shape))
            if not objects:
                draft.mark_unlabelled(image, "empty")
            for parts in objects.values():
                with draft.reading_object(image, parts[0][0]):
                    _add(draft, image, parts[0][0], [shape for _, shape in parts])


def _frames(root: Element) -> Iterator[Element]:
    """A video's tracks as the <image> elements of the frames on which any is visible."""
    size = {node.tag: node.text or "" for node in root.findall("meta//original_size/*")}
    frames = defaultdict(list)
    for track in root.findall("track"):
        for shape in track:
            if not is_set(shape.get("outside")):
                shape.set("label", track.get("label", ""))
                frames[int(number(shape.attrib["frame"])), track.get("subset", "")].append(shape)
    for (frame, subset), shapes in sorted(frames.items()):
        node = Element("image", size, name=f"frame_{frame:06}", subset=subset)
        node.extend(shapes)
        yield node


def _add(draft: Draft, image: int, position: int, parts: list[Element]) -> None:
    if not (regions := [shape for shape in parts if shape.tag not in _NO_REGIONS]):
        draft.report_on(image, Problem.NOT_A_REGION, f"<{parts[0].tag}>", position)
        return
    first = regions[0]
    label = draft.label(first.get("label", ""))
    flags = {node.get("name") for node in first.findall("attribute") if is_set(node.text)}
    kind = Kind.DIFFICULT if "difficult" in flags else Kind.NORMAL
    kind = Kind.CROWD if flags & {"iscrowd", "is_crowd"} else kind
    if first.tag == "box":
        draft.add(image, label, position, enclosing_box(_rings(first)[0]), kind=kind)
    elif first.tag == "mask" and len(regions) == 1:
        draft.add(image, label, position, raster=PackedBitmap.of(_bitmap(first)), kind=kind)
    else:
        rings = [ring for shape in regions for ring in _rings(shape)]
        draft.add(image, label, position, rings=rings, kind=kind)


def _numbers(shape: Element, *keys: str) -> list[float]:
    return [number(shape.attrib[key]) for key in keys]


def _rings(shape: Element) -> list[list[float]]:
    radians = math.radians(number(shape.get("rotation") or 0))
    match shape.tag:
        case "box":
            return [rotated(rectangle(_numbers(shape, "xtl", "ytl", "xbr", "ybr")), radians)]
        case "ellipse":
            x, y, rx, ry = _numbers(shape, "cx", "cy", "rx", "ry")
            return [ellipse(x, y, rx, ry, radians)]
        case "polygon":
            return [list(map(number, re.split("[,;]", shape.attrib["points"].strip("; "))))]
        case "mask":
            return [ring.ravel().tolist() for ring in outlines(_bitmap(shape))]
        case other:
            raise ValueError(f"its shape, <{other:.40}>, is unknown")


def _bitmap(shape: Element) -> Bitmap:
    left, top, width, height = map(int, _numbers(shape, "left", "top", "width", "height"))
    runs = [int(number(run)) for run in shape.attrib["rle"].split(",")]
    # Early versions gave the distance between the outermost pixels as the size.
    extra = sum(runs) == (width + 1) * (height + 1)
    if sum(runs) != (width + extra) * (height + extra):
        raise ValueError(f"its runs do not add up to {width} x {height} pixels")
    return moved(from_runs(runs, width + extra, height + extra, by_rows=True), left, top)
