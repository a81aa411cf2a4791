"""CVAT's XML, for images or for video: one file for a task, a job or a project."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder
from maskwright.datasets.files.parsing import read_xml
from maskwright.datasets.files.roles import split_named
from maskwright.datasets.formats.layers import filled, visible_part
from maskwright.datasets.formats.rasters import from_runs, moved
from maskwright.datasets.formats.tools.cvat_skeletons import is_outside, pose_of, skeletons_in
from maskwright.datasets.formats.tools.cvat_tracks import frames_of
from maskwright.datasets.records.contours import flat_outlines
from maskwright.datasets.records.draft import BACKGROUND_NAMES, Draft
from maskwright.datasets.records.fields import Fields
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import ellipse, enclosing_box, rectangle, rotated
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.poses import Pose
from maskwright.datasets.records.values import MALFORMED, class_name, number

SUFFIXES = (".xml",)
_NO_REGIONS = ("points", "polyline", "cuboid")
_SHAPE = Fields(
    "a shape",
    used="label group_id z_order frame outside attribute rotation points xtl ytl xbr ybr cx cy rx "
    "ry rle left top width height",
    harmless="id source occluded keyframe track_id score",
    is_object=True,
)
_SHAPES = dict.fromkeys(("box", "ellipse", "polygon", "mask", "skeleton"), _SHAPE)
_IMAGE = Fields(
    "an image",
    used="name subset width height " + " ".join(_NO_REGIONS),
    harmless="id task_id",
    unread={"tag": "Labels of whole images are passed over"},
    parts=_SHAPES,
)
_TRACK = Fields(
    "a track",
    used="label group_id task_id subset " + " ".join(_NO_REGIONS),
    harmless="id source",
    parts=_SHAPES,
    is_object=True,
)
_FILE = Fields("the file", "meta", "version", parts={"image": _IMAGE, "track": _TRACK})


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
    draft.fields.check_xml(_FILE, root, file)
    labels = root.findall("meta//labels/label[name]")
    for position, label in enumerate((each for each in labels if not each.findtext("parent")), 1):
        draft.label(label.findtext("name"), position, file)
    skeletons = skeletons_in(labels)
    by_split = defaultdict(list)
    for node in (*root.findall("image"), *frames_of(root, folder, file, draft)):
        by_split[split_named(node.get("subset") or "") or folder.split_of_list(file)].append(node)
    for split, nodes in by_split.items():
        names = [node.attrib["name"] for node in nodes]
        matches = ImageFinder(folder, file, split).all_named(names)
        for node, name, match in zip(nodes, names, matches, strict=True):
            image = draft.add_match(match, name, file, split or folder.split_of_match(match))
            draft.declare_size(image, node.get("width"), node.get("height"))
            _read_image(draft, image, node, skeletons)


def _read_image(draft: Draft, image: int, node: Element, skeletons: dict[str, Skeleton]) -> None:
    shapes = {at: shape for at, shape in enumerate(node, 1) if shape.tag != "tag"}
    if not shapes:
        draft.mark_unlabelled(image, "empty")
    objects: dict[object, dict[int, Element]] = defaultdict(dict)
    for position, shape in shapes.items():
        if shape.tag in _NO_REGIONS:
            draft.report_on(image, Problem.NOT_A_REGION, f"<{shape.tag}>", position)
            continue
        if shape.tag == "skeleton" and is_outside(shape):
            continue
        # Boxes are grouped to relate objects, and other shapes to join one's parts.
        is_part = shape.tag not in ("box", "skeleton") and (group := _group(shape))
        objects[(shape.get("label"), group) if is_part else position][position] = shape
    visible = _visible_parts(shapes, draft)
    for parts, skeleton in _with_skeletons([*objects.values()]):
        with draft.reading_object(image, min(parts)):
            pose = None if skeleton is None else pose_of(skeleton, skeletons)
            _add(draft, image, parts, visible, pose)


def _group(shape: Element) -> str:
    """Return a shape's `group_id`, or nothing if it is in no group."""
    return (shape.get("group_id") or "").lstrip("0")


def _with_skeletons(
    objects: list[dict[int, Element]],
) -> Iterator[tuple[dict[int, Element], Element | None]]:
    """Yield each object with its skeleton, if any: its own, or the one that it is grouped with."""
    groups = defaultdict(list)
    for parts in objects:
        first = parts[min(parts)]
        groups[_group(first) or min(parts)].append((first.tag == "skeleton", first, parts))
    for members in groups.values():
        if sorted(is_skeleton for is_skeleton, _, _ in members) == [False, True]:
            (_, _, parts), (_, skeleton, _) = sorted(members, key=lambda member: member[0])
            yield parts, skeleton
        else:
            yield from (
                (parts, first if is_skeleton else None) for is_skeleton, first, parts in members
            )


def _is_background(shape: Element, draft: Draft) -> bool:
    name = class_name(shape.get("label", ""))
    if name in (renamings := draft.options.renamings):
        return renamings[name] in BACKGROUND_NAMES
    return name.lower() in ("background", *BACKGROUND_NAMES)


def _visible_parts(shapes: dict[int, Element], draft: Draft) -> dict[int, Bitmap]:
    """By position, what is left of each outline or mask that a shape on a higher layer hides.

    CVAT's masks are painted in `z_order`, and its manual cuts holes with a `background` shape. On
    one layer only the background hides, since objects there may truly overlap.
    """
    layers, holes = {}, set()
    for position, shape in shapes.items():
        with suppress(*MALFORMED):  # It is reported when the shape is added.
            if is_hole := _is_background(shape, draft):
                holes.add(position)
            if is_hole or shape.tag not in ("box", "skeleton"):
                layers[position] = number(shape.get("z_order") or 0), is_hole
    if len({*layers.values()}) < 2:
        return {}
    masks = {}
    for position in layers:
        with suppress(*MALFORMED):
            shape = shapes[position]
            if mask := _bitmap(shape) if shape.tag == "mask" else filled(_rings(shape)):
                masks[position] = mask
    positions, visible = np.array([*masks]), {}
    boxes = np.reshape([mask.box for mask in masks.values()], (-1, 4))
    for position, box in zip(masks, boxes, strict=True):
        touching = positions[((boxes[:, :2] < box[2:]) & (box[:2] < boxes[:, 2:])).all(1)]
        covers = [masks[other] for other in touching.tolist() if layers[other] > layers[position]]
        if position not in holes and (left := visible_part(masks[position], covers)):
            visible[position] = left
    return visible


def _add(
    draft: Draft,
    image: int,
    parts: dict[int, Element],
    visible: dict[int, Bitmap],
    pose: Pose | None,
) -> None:
    """Add one object, given its shapes by position."""
    position, first = next(iter(parts.items()))
    attributes = {node.get("name", ""): node.text for node in first.findall("attribute")}
    name = draft.fields.class_in(first.attrib, first.get("label", ""))
    name, kind = draft.fields.read_attributes(attributes, draft.entries[image].source, name)
    label = draft.label(BACKGROUND_NAMES[0] if _is_background(first, draft) else name)
    add = partial(draft.add, image, label, position, kind=kind, pose=pose)
    if first.tag == "skeleton":
        add()
    elif first.tag == "box":
        add(enclosing_box(_rings(first)[0]))
    elif len(parts) == 1 and (position in visible or first.tag == "mask"):
        mask = PackedBitmap.of(visible.get(position) or _bitmap(first))
        add(raster=mask)
    else:
        own = (flat_outlines(visible[at]) if at in visible else _rings(parts[at]) for at in parts)
        add(rings=[ring for part in own for ring in part])
    if not visible.keys().isdisjoint(parts):
        draft.report_on(image, Problem.HOLE_CUT, item=position)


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
            return flat_outlines(_bitmap(shape))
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
