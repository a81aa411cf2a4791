"""LabelMe: a JSON file an image, which may hold the image too."""

import base64
import io
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from maskwright.core import images
from maskwright.core.instances import NO_CLASS, Instances, Kind
from maskwright.core.masks import Bitmap, Polygons
from maskwright.datasets.draft import IGNORE, Draft, Entry, rectangle
from maskwright.datasets.findings import Problem
from maskwright.datasets.folder import Folder, name_of, stem_of
from maskwright.datasets.formats.writer import Writer, short_points
from maskwright.datasets.geometry import ellipse, outlines
from maskwright.datasets.matching import ImageFinders, label_files
from maskwright.datasets.parsing import MALFORMED, explain, is_set, number, read_json
from maskwright.datasets.probing import EmbeddedImage

Json = dict[str, Any]
_FLAGS = {Kind.DIFFICULT: "difficult", Kind.CROWD: "iscrowd"}


@dataclass(frozen=True)
class _ImageData(EmbeddedImage):
    name: str
    channels: Sequence[int] | None

    def content(self) -> bytes:
        return base64.b64decode(read_json(self.name)["imageData"])


def find(folder: Folder) -> list[str]:
    return label_files(folder, "labelme", ".json")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "shape"
    finders = ImageFinders(folder)
    for file in files:
        try:
            document = read_json(file)
            if not isinstance(shapes := document["shapes"], list):
                raise ValueError('"shapes" is not a list')
        except MALFORMED as error:
            draft.add_damaged(file, explain(error), finders.beside(file))
            continue
        name, split = str(document.get("imagePath") or ""), folder.split_of(file)
        match = finders.beside(file, name)
        if len(match) != 1 and document.get("imageData"):
            pixels = _ImageData(file, draft.options.channel_numbers)
            image = draft.add_image(Entry(file, file, split, pixels=pixels))
        else:
            image = draft.add_match(match, name or stem_of(file), file, split)
        draft.declare_size(image, document.get("imageWidth"), document.get("imageHeight"))
        for parts in _objects(shapes):
            try:
                _add(draft, image, parts)
            except (*MALFORMED, images.ImageError) as error:
                cause = getattr(error, "cause", None)
                draft.reject(image, parts[0][0], ValueError(cause) if cause else error)


def _objects(shapes: list[Any]) -> list[list[tuple[int, Json]]]:
    """Numbered shapes, together where they share a label and a group."""
    groups = defaultdict(list)
    for position, shape in enumerate(shapes, 1):
        group = shape.get("group_id") if isinstance(shape, dict) else None
        key = position if group is None else (str(shape.get("label")).strip(), str(group))
        groups[key].append((position, shape))
    return list(groups.values())


def _add(draft: Draft, image: int, parts: list[tuple[int, Json]]) -> None:
    rings: list[list[float]] = []
    bitmaps: list[Bitmap] = []
    box = None
    for position, shape in parts:
        points = [(number(x), number(y)) for x, y in shape["points"]]
        match shape.get("shape_type") or "polygon":
            case "polygon" | "rotation" | "oriented_rectangle":
                rings.append([value for point in points for value in point])
            case "rectangle":
                corners = np.array(points).reshape(-1, 2)
                box = [*corners.min(0, initial=np.inf), *corners.max(0, initial=-np.inf)]
                rings.append(rectangle(box))
            case "circle":
                radius = math.dist(points[0], points[1])
                rings.append(ellipse(*points[0], radius, radius))
            case "mask":
                bitmaps.append(_bitmap(shape["mask"], points))
            case "point" | "points" | "line" | "linestrip" as other:
                draft.report_on(image, Problem.NOT_A_REGION, f"a {other}", position)
            case other:
                raise ValueError(f"its shape_type, {other!r:.40}, is unknown")
    if not rings and not bitmaps:
        return
    position, shape = parts[0]
    label, flags = draft.label(shape.get("label") or ""), shape.get("flags") or {}
    states = {kind: flags.get(flag, shape.get(flag)) for kind, flag in _FLAGS.items()}
    kind = next((kind for kind, state in states.items() if is_set(state)), Kind.NORMAL)
    if box and len(rings) == 1 and not bitmaps:
        draft.add_rectangle(image, label, position, box, kind)
        return
    # Traced borders fill exactly the same pixels, and can be joined with the drawn parts.
    rings += [ring.ravel().tolist() for bitmap in bitmaps for ring in outlines(bitmap)]
    if not rings:
        raise ValueError("its mask is blank")
    draft.add(image, label, position, rings=rings, kind=kind)


def _bitmap(text: str, points: list[tuple[float, float]]) -> Bitmap:
    with images.naming("its mask"):
        pixels = images.decode(io.BytesIO(base64.b64decode(text)))
    x, y = (int(min(values)) for values in zip(*points, strict=True))
    return Bitmap(pixels.max(2) > 0, x, y)


class LabelMeWriter(Writer):
    """Writes a JSON file an image in the folder `path`, where the images belong too."""

    def add(
        self, file_name: str, size: tuple[int, int], instances: Instances, preview: bytes = b""
    ) -> None:
        """LabelMe shows `preview`, a JPEG or PNG file, in place of the image."""
        shapes = []
        for row, mask in enumerate(instances.masks or [None] * len(instances)):
            label, kind = instances.labels[row], Kind(instances.kinds[row])
            rings = [] if mask is None else outlines(mask)
            if instances.masks is not None and not rings and label != NO_CLASS:
                self.losses["boxes with no mask will read back as rectangular masks"] += 1
            if mask is not None and not isinstance(mask, Polygons):
                self.losses["pixel masks become outlines of the same pixels"] += 1
            for ring in rings or [instances.boxes[row].reshape(2, 2)]:
                shape: Json = {
                    "label": IGNORE if label == NO_CLASS else self.classes[label],
                    "points": short_points(ring).tolist(),
                    "group_id": row if len(rings) > 1 else None,
                    "shape_type": "polygon" if rings else "rectangle",
                    "flags": {_FLAGS[kind]: True} if kind in _FLAGS else {},
                }
                if instances.scores is not None:
                    shape["score"] = round(float(instances.scores[row]), 5)
                shapes.append(shape)
        document: Json = {
            "version": "5.0.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": name_of(file_name),
            "imageData": base64.b64encode(preview).decode() or None,
            "imageHeight": int(size[1]),
            "imageWidth": int(size[0]),
        }
        self.file_for(file_name, ".json").write_text(json.dumps(document) + "\n", encoding="ascii")
