"""Tiny painted scenes, and their labels as each annotation tool saves them."""

from __future__ import annotations

import json
import xml.etree.ElementTree as ET
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Json = dict[str, Any]
Box = tuple[float, float, float, float]

LABELS = ("bolt", "washer")
COLOURS = [(250, 170, 90), (120, 220, 250), (170, 240, 130)]
EXIF_ORIENTATION = 0x0112
# How a camera stores a picture that a viewer turns upright for this orientation.
STORED_AS = {
    3: Image.Transpose.ROTATE_180,
    6: Image.Transpose.ROTATE_90,
    8: Image.Transpose.ROTATE_270,
}


@dataclass(frozen=True)
class Thing:
    """One painted object. An "ell" is its box without the top right quarter."""

    label: str
    box: Box
    shape: Literal["rect", "ell", "ellipse"] = "rect"

    def outline(self) -> list[tuple[float, float]]:
        x0, y0, x1, y1 = self.box
        if self.shape == "rect":
            return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]
        assert self.shape == "ell", "an ellipse has no corners"
        cx, cy = (x0 + x1) // 2, (y0 + y1) // 2
        return [(x0, y0), (cx, y0), (cx, cy), (x1, cy), (x1, y1), (x0, y1)]

    def mask(self, width: int, height: int) -> NDArray[np.bool_]:
        x0, y0, x1, y1 = self.box
        y, x = np.mgrid[:height, :width] + 0.5
        inside: NDArray[np.bool_] = (x > x0) & (x < x1) & (y > y0) & (y < y1)
        if self.shape == "ell":
            inside &= (x < (x0 + x1) // 2) | (y > (y0 + y1) // 2)
        if self.shape == "ellipse":
            u, v = (2 * x - x0 - x1) / (x1 - x0), (2 * y - y0 - y1) / (y1 - y0)
            inside &= u**2 + v**2 <= 1
        return inside


@dataclass(frozen=True)
class Scene:
    """One picture, as a viewer displays it."""

    name: str
    things: Sequence[Thing]
    width: int = 64
    height: int = 48

    @property
    def stem(self) -> str:
        return Path(self.name).stem

    def paint(self) -> Image.Image:
        shape = (self.height, self.width, 3)
        pixels = np.random.default_rng(0).integers(20, 50, shape, dtype=np.uint8)
        for thing in self.things:
            colour = COLOURS[sum(thing.label.encode()) % len(COLOURS)]
            pixels[thing.mask(self.width, self.height)] = colour
        return Image.fromarray(pixels)


def scenes_of(*names: str, shape: Literal["rect", "ell"] = "rect") -> list[Scene]:
    """Plain pictures, each with one object of either class at a place of its own."""
    return [
        Scene(
            name,
            [
                Thing(LABELS[i % 2], (3 + i, 4 + 3 * i, 27 + i, 30 + 3 * i), shape),
                Thing(LABELS[1 - i % 2], (35, 20 - 3 * i, 61, 44 - 3 * i), shape),
            ],
        )
        for i, name in enumerate(names)
    ]


def expect(scenes: Sequence[Scene], *, masks: bool = False, warning: str | None = None) -> Json:
    """The result for a usable dataset; `warning` is text that a warning must hold."""

    def describe(thing: Thing, scene: Scene) -> Json:
        x0, y0, x1, y1 = thing.box
        box = [max(x0, 0), max(y0, 0), min(x1, scene.width), min(y1, scene.height)]
        area = int(thing.mask(scene.width, scene.height).sum()) if masks else None
        return {"class": thing.label, "box": box, "area": area}

    return {
        "outcome": "warns" if warning else "reads",
        "mentions": [warning] if warning else [],
        "classes": sorted({t.label for s in scenes for t in s.things}),
        "images": [
            {
                "name": s.name,
                "width": s.width,
                "height": s.height,
                "objects": [describe(t, s) for t in s.things],
            }
            for s in scenes
        ],
    }


def refusal(mention: str) -> Json:
    return {"outcome": "refuses", "mentions": [mention], "classes": []}


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


def write_json(path: Path, value: Json, encoding: str = "utf-8") -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding)


def write_image(path: Path, image: Image.Image, orientation: int = 1) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() != ".jpg":
        image.save(path)
        return
    exif = Image.Exif()
    if orientation != 1:
        image = image.transpose(STORED_AS[orientation])
        exif[EXIF_ORIENTATION] = orientation
    image.save(path, quality=95, subsampling=0, exif=exif)


def write_images(folder: Path, scenes: Sequence[Scene]) -> None:
    for scene in scenes:
        write_image(folder / scene.name, scene.paint())


def coco_document(scenes: Sequence[Scene], ids: dict[str, int] | None = None) -> Json:
    ids = ids or {label: i for i, label in enumerate(LABELS, 1)}
    images: list[Json] = []
    annotations: list[Json] = []
    for number, s in enumerate(scenes, 1):
        images.append({"id": number, "file_name": s.name, "width": s.width, "height": s.height})
        for thing in s.things:
            x0, y0, x1, y1 = thing.box
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": ids[thing.label],
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "segmentation": [[v for point in thing.outline() for v in point]],
                    "area": int(thing.mask(s.width, s.height).sum()),
                    "iscrowd": 0,
                }
            )
    categories = [{"id": i, "name": name} for name, i in ids.items()]
    return {"images": images, "annotations": annotations, "categories": categories}


def write_coco(data: Path, scenes: Sequence[Scene], document: Json) -> None:
    write_images(data / "images", scenes)
    write_json(data / "annotations.json", document)


def add_tags(parent: ET.Element, tag: str, **values: object) -> ET.Element:
    element = ET.SubElement(parent, tag)
    for key, value in values.items():
        ET.SubElement(element, key).text = str(value)
    return element


def voc_document(scene: Scene, first_pixel: int = 1) -> ET.Element:
    root = ET.Element("annotation")
    ET.SubElement(root, "filename").text = scene.name
    add_tags(root, "size", width=scene.width, height=scene.height, depth=3)
    for thing in scene.things:
        x0, y0, x1, y1 = thing.box
        x0, y0 = x0 + first_pixel, y0 + first_pixel
        item = add_tags(
            root,
            "object",
            name=thing.label,
            pose="Unspecified",
            truncated=0,
            difficult=0,
        )
        add_tags(item, "bndbox", xmin=x0, ymin=y0, xmax=x1, ymax=y1)
    return root


def tag_at(root: ET.Element, path: str) -> ET.Element:
    element = root.find(path)
    assert element is not None, path
    return element


def write_voc(data: Path, scenes: Sequence[Scene], documents: Sequence[ET.Element] = ()) -> None:
    write_images(data / "JPEGImages", scenes)
    documents = documents or [voc_document(scene) for scene in scenes]
    for scene, root in zip(scenes, documents, strict=True):
        ET.indent(root)
        text = ET.tostring(root, encoding="unicode") + "\n"
        write_text(data / "Annotations" / f"{scene.stem}.xml", text)


def via_shape(thing: Thing) -> Json:
    x0, y0, x1, y1 = thing.box
    if thing.shape == "ell":
        xs, ys = zip(*thing.outline(), strict=True)
        return {"name": "polygon", "all_points_x": xs, "all_points_y": ys}
    if thing.shape == "rect":
        return {"name": "rect", "x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0}
    centre = {"cx": (x0 + x1) // 2, "cy": (y0 + y1) // 2}
    rx, ry = (x1 - x0) // 2, (y1 - y0) // 2
    if rx == ry:
        return {"name": "circle", **centre, "r": rx}
    return {"name": "ellipse", **centre, "rx": rx, "ry": ry}


def via_document(folder: Path, scenes: Sequence[Scene]) -> Json:
    """A VIA 2 export for pictures that are already in `folder`."""
    document: Json = {}
    for scene in scenes:
        size = (folder / scene.name).stat().st_size
        regions = [
            {"shape_attributes": via_shape(t), "region_attributes": {"class": t.label}}
            for t in scene.things
        ]
        document[f"{scene.name}{size}"] = {
            "filename": scene.name,
            "size": size,
            "regions": regions,
            "file_attributes": {},
        }
    return document


def yolo_line(index: int, values: Sequence[float], width: int, height: int) -> str:
    scaled = [v / (height if i % 2 else width) for i, v in enumerate(values)]
    return " ".join([str(index), *(f"{v:.6f}" for v in scaled)]) + "\n"


def centre_and_size(thing: Thing) -> list[float]:
    x0, y0, x1, y1 = thing.box
    return [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]


def yolo_text(scene: Scene, names: Sequence[str] = LABELS) -> str:
    """Rectangles as YOLO boxes, anything else as YOLO polygons."""
    text = ""
    for thing in scene.things:
        if thing.shape == "rect":
            values = centre_and_size(thing)
        else:
            values = [v for point in thing.outline() for v in point]
        text += yolo_line(names.index(thing.label), values, scene.width, scene.height)
    return text


def write_yolo(
    data: Path, scenes: Sequence[Scene], text: Callable[[Scene], str] = yolo_text
) -> None:
    write_images(data / "images/train", scenes)
    for scene in scenes:
        write_text(data / "labels/train" / f"{scene.stem}.txt", text(scene))
    names = ", ".join(LABELS)
    write_text(data / "data.yaml", f"train: images/train\nnc: 2\nnames: [{names}]\n")


def kitti_line(thing: Thing) -> str:
    box = " ".join(f"{v:.2f}" for v in thing.box)
    return f"{thing.label} 0.00 0 0.00 {box} 1.50 1.60 3.90 0.00 1.70 20.00 0.00\n"


def write_kitti(data: Path, scene: Scene, unpainted: Sequence[Thing] = ()) -> None:
    write_images(data / "training/image_2", [scene])
    text = "".join(kitti_line(thing) for thing in [*scene.things, *unpainted])
    write_text(data / "training/label_2" / f"{scene.stem}.txt", text)


def unnamed(scenes: Sequence[Scene]) -> list[Scene]:
    """The same pictures for a format that carries no class names."""
    return [replace(s, things=[replace(t, label="object") for t in s.things]) for s in scenes]


def write_mask_folders(data: Path, scenes: Sequence[Scene], mode: str = "L") -> None:
    for scene in scenes:
        write_images(data / scene.stem / "images", [scene])
        for number, thing in enumerate(scene.things):
            pixels = thing.mask(scene.width, scene.height).astype(np.uint8) * 255
            path = data / scene.stem / "masks" / f"{scene.stem}_{number}.png"
            write_image(path, Image.fromarray(pixels).convert(mode))


def run_lengths(mask: NDArray[np.bool_]) -> list[int]:
    """Runs down the columns, for a mask whose first pixel is background."""
    flat = mask.ravel(order="F")
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    return [int(run) for run in np.diff([0, *changes, flat.size])]
