"""Datasets as annotation programs and public sets write them, in the form of `field_cases`."""

from __future__ import annotations

import math
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import roifile
import tifffile
from numpy.typing import NDArray
from PIL import Image

from .scenes import (
    LABELS,
    Box,
    Json,
    Scene,
    Thing,
    add_tags,
    coco_document,
    expect,
    refusal,
    run_lengths,
    scenes_of,
    tag_at,
    unnamed,
    voc_document,
    write_coco,
    write_image,
    write_images,
    write_json,
    write_text,
    write_voc,
    write_yolo,
    yolo_text,
)

CASES = []
VOC_COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0)], np.uint8)


def case(function):
    CASES.append(function)
    return function


@dataclass(frozen=True)
class Tilted(Thing):
    """The rectangle `drawn`, turned clockwise about its centre. `box` encloses the result."""

    drawn: Box = (0, 0, 0, 0)
    degrees: float = 0

    @classmethod
    def of(cls, label: str, drawn: Box, degrees: float) -> Tilted:
        thing = cls(label, drawn, "rect", drawn, degrees)
        xs, ys = zip(*thing.outline(), strict=True)
        return replace(thing, box=(min(xs), min(ys), max(xs), max(ys)))

    def outline(self) -> list[tuple[float, float]]:
        x0, y0, x1, y1 = self.drawn
        centre = complex(x0 + x1, y0 + y1) / 2
        turn = np.exp(1j * math.radians(self.degrees))
        corners = [complex(*point) for point in Thing("", self.drawn).outline()]
        turned = [centre + (corner - centre) * turn for corner in corners]
        return [(round(float(z.real), 2), round(float(z.imag), 2)) for z in turned]

    def mask(self, width: int, height: int) -> NDArray[np.bool_]:
        x0, y0, x1, y1 = self.drawn
        y, x = np.mgrid[:height, :width] + 0.5
        offset = x + 1j * y - complex(x0 + x1, y0 + y1) / 2
        back = offset * np.exp(-1j * math.radians(self.degrees))
        return (abs(back.real) < (x1 - x0) / 2) & (abs(back.imag) < (y1 - y0) / 2)


def painted(scene: Scene, values: Sequence[int], dtype: type = np.uint8) -> NDArray[np.integer]:
    """Each object filled with its value, on 0."""
    pixels = np.zeros((scene.height, scene.width), dtype)
    for thing, value in zip(scene.things, values, strict=True):
        pixels[thing.mask(scene.width, scene.height)] = value
    return pixels


def object_ids(scene: Scene, dtype: type = np.uint8) -> NDArray[np.integer]:
    return painted(scene, range(1, len(scene.things) + 1), dtype)


def class_ids(scene: Scene) -> NDArray[np.integer]:
    return painted(scene, [LABELS.index(thing.label) + 1 for thing in scene.things])


def with_palette(values: NDArray[np.integer]) -> Image.Image:
    image = Image.fromarray(values)
    image.putpalette(VOC_COLOURS.tobytes())
    return image


def crowded(*names: str) -> list[Scene]:
    """Pictures with three objects, two of them of one class and touching."""
    return [
        Scene(
            name,
            [
                Thing(LABELS[i % 2], (2, 4 + 2 * i, 20, 26 + 2 * i), "ell"),
                Thing(LABELS[i % 2], (20, 12 + 2 * i, 38, 36 + 2 * i), "ell"),
                Thing(LABELS[1 - i % 2], (42, 20 - 4 * i, 62, 44 - 4 * i), "ell"),
            ],
        )
        for i, name in enumerate(names)
    ]


def rectangles_as_boxes(scenes: Sequence[Scene]) -> Json:
    """The result where rectangles are bare boxes, and all else has a mask."""
    result = expect(scenes, masks=True)
    for scene, image in zip(scenes, result["images"], strict=True):
        for thing, item in zip(scene.things, image["objects"], strict=True):
            if thing.shape == "rect":
                item["area"] = None
    return result


def write_cvat_coco(data: Path, scenes: Sequence[Scene], document: Json) -> None:
    """With the blank header and the attributes that CVAT adds."""
    for annotation in document["annotations"]:
        annotation["attributes"] = {"occluded": False} | annotation.get("attributes", {})
    for category in document["categories"]:
        category["supercategory"] = ""
    for image in document["images"]:
        image.update(license=0, flickr_url="", coco_url="", date_captured=0)
    blank = ("contributor", "date_created", "description", "url", "version", "year")
    header = {"licenses": [{"name": "", "id": 0, "url": ""}], "info": dict.fromkeys(blank, "")}
    write_images(data / "images/default", scenes)
    write_json(data / "annotations/instances_default.json", header | document)


def label_studio_brush(mask: NDArray[np.bool_]) -> list[int]:
    """The bytes of a brush region: runs over the rows of an RGBA picture, packed in bits.

    The header holds the number of values (32 bits), the bits a value less one (5), and four
    widths less one (4 each). A run is a 1, the number of a width (2 bits), its length less
    one in that width, and its value. After a 0 in place of the 1, every value is spelt out.
    """
    values = np.repeat(mask.ravel(), 4) * 255
    widths = (3, 4, 8, 16)
    bits = f"{values.size:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in widths)
    for run in np.split(values, np.flatnonzero(np.diff(values)) + 1):
        which = next(i for i, width in enumerate(widths) if len(run) <= 1 << width)
        bits += f"1{which:02b}{len(run) - 1:0{widths[which]}b}{run[0]:08b}"
    return np.packbits([int(bit) for bit in bits]).tolist()


@case
def coco_brush_masks_marked_crowd(data: Path) -> Json:
    """CVAT gives "iscrowd": 1 to every single object that was painted with its brush."""
    scenes = scenes_of("a.png", "b.png", "c.png", shape="ell")
    document = coco_document(scenes)
    things = [thing for scene in scenes for thing in scene.things]
    for annotation, thing in list(zip(document["annotations"], things, strict=True))[::2]:
        counts = run_lengths(thing.mask(64, 48))
        annotation.update(segmentation={"counts": counts, "size": [48, 64]}, iscrowd=1)
    write_cvat_coco(data, scenes, document)
    return expect(scenes, masks=True)


@case
def coco_rotated_boxes(data: Path) -> Json:
    """CVAT's "bbox" is the box before it was turned clockwise about its centre by "rotation"."""
    things = [
        Tilted.of("bolt", (2, 19, 34, 29), 90),
        Tilted.of("washer", (36, 12, 60, 36), 0),
        Tilted.of("bolt", (14, 19, 50, 29), 35),
    ]
    scenes = [Scene("a.png", things[:2]), Scene("b.png", things[2:])]
    document = coco_document(scenes)
    for annotation, thing in zip(document["annotations"], things, strict=True):
        x0, y0, x1, y1 = thing.drawn
        annotation.update(bbox=[x0, y0, x1 - x0, y1 - y0], area=(x1 - x0) * (y1 - y0))
        annotation.update(segmentation=[], attributes={"rotation": float(thing.degrees)})
    write_cvat_coco(data, scenes, document)
    return expect(scenes)


@case
def coco_file_names_repeat(data: Path) -> Json:
    """Two videos' frames share names, so each picture has two entries that label it differently."""
    names = ("frame_000.png", "frame_001.png")
    kept = scenes_of(*names, shape="ell")
    overwritten = [
        Scene(names[0], [Thing("washer", (8, 10, 34, 38), "ell")]),
        Scene(names[1], [Thing("bolt", (12, 6, 40, 32), "ell")]),
    ]
    write_coco(data, kept, coco_document([*overwritten, *kept]))
    return refusal("frame_00")


@case
def coco_panoptic(data: Path) -> Json:
    """Each segment is a colour of a PNG (id = R + 256 G + 65536 B); the floor is no object."""
    scenes = crowded("a.jpg", "b.jpg")
    write_images(data / "train", scenes)
    document = coco_document(scenes) | {"annotations": []}
    for category in document["categories"]:
        category["isthing"] = 1
    document["categories"].append({"id": 3, "name": "floor", "isthing": 0})
    for number, scene in enumerate(scenes, 1):
        kinds = {3_937_500: 3}
        for i, thing in enumerate(scene.things):
            kinds[2_035_955 + 70_001 * i] = LABELS.index(thing.label) + 1
        floor, *others = kinds
        ids = painted(scene, others, np.uint32)
        ids[ids == 0] = floor
        segments = []
        for value, kind in kinds.items():
            ys, xs = np.nonzero(ids == value)
            box = [int(v) for v in (xs.min(), ys.min(), np.ptp(xs) + 1, np.ptp(ys) + 1)]
            segments.append(
                {"id": value, "category_id": kind, "iscrowd": 0, "bbox": box, "area": len(xs)}
            )
        name = f"{scene.stem}.png"
        colours = np.stack([ids >> shift & 255 for shift in (0, 8, 16)], -1).astype(np.uint8)
        write_image(data / "annotations/panoptic_train" / name, Image.fromarray(colours))
        entry = {"image_id": number, "file_name": name, "segments_info": segments}
        document["annotations"].append(entry)
    write_json(data / "annotations/panoptic_train.json", document)
    return expect(scenes, masks=True)


@case
def voc_objects_only_in_masks(data: Path) -> Json:
    """CVAT's XML lists rectangles only; outlined objects are in the two coloured PNGs alone."""
    scenes = [*scenes_of("a.jpg", "b.jpg"), *crowded("c.jpg", "d.jpg")]
    listed = [*scenes[:2], *(replace(scene, things=[]) for scene in scenes[2:])]
    write_voc(data, scenes, [voc_document(scene) for scene in listed])
    for scene in scenes[2:]:
        for folder, values in (("Object", object_ids(scene)), ("Class", class_ids(scene))):
            path = data / f"Segmentation{folder}" / f"{scene.stem}.png"
            write_image(path, Image.fromarray(VOC_COLOURS[values]))
    colours = zip(("background", *LABELS), VOC_COLOURS.tolist(), strict=False)
    lines = [f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in colours]
    write_text(data / "labelmap.txt", "# label:color_rgb:parts:actions\n" + "".join(lines))
    return rectangles_as_boxes(scenes)


@case
def voc_boxes_with_an_angle(data: Path) -> Json:
    """roLabelImg writes a tilted box as <robndbox>: centre, size, and clockwise radians."""
    tilted = Tilted.of("bolt", (14, 19, 50, 29), 35)
    scenes = [*scenes_of("a.jpg", "b.jpg"), Scene("c.jpg", [tilted])]
    documents = [voc_document(scene) for scene in scenes]
    item = tag_at(documents[2], "object")
    item.remove(tag_at(item, "bndbox"))
    ET.SubElement(item, "type").text = "robndbox"
    angle = round(math.radians(tilted.degrees), 6)
    add_tags(item, "robndbox", cx=32.0, cy=24.0, w=36.0, h=10.0, angle=angle)
    write_voc(data, scenes, documents)
    return expect(scenes)


@case
def labelme_voc_export(data: Path) -> Json:
    """LabelMe's VOC script writes no XML: palette PNGs, arrays, previews and class_names.txt."""
    scenes = crowded("a.jpg", "b.jpg")
    write_images(data / "JPEGImages", scenes)
    for scene in scenes:
        for kind, values in (("Object", object_ids(scene)), ("Class", class_ids(scene))):
            folder = f"Segmentation{kind}"
            write_image(data / folder / f"{scene.stem}.png", with_palette(values))
            preview = Image.blend(scene.paint(), with_palette(values).convert("RGB"), 0.5)
            write_image(data / f"{folder}Visualization" / scene.name, preview)
            (data / f"{folder}Npy").mkdir(exist_ok=True)
            np.save(data / f"{folder}Npy" / f"{scene.stem}.npy", values.astype(np.int32))
    write_text(data / "class_names.txt", "\n".join(["_background_", *LABELS]))
    return expect(scenes, masks=True)


@case
def cityscapes_layout(data: Path) -> Json:
    """Each picture has three PNGs and its outlines; ids from 1000 are objects, the road is not."""
    names = {"bolt": "car", "washer": "person"}
    numbers = {"car": 26, "person": 24}
    colours = np.zeros((34, 3), np.uint8)
    colours[[7, 24, 26]] = (128, 64, 128), (220, 20, 60), (0, 0, 142)
    scenes = [
        replace(scene, things=[replace(t, label=names[t.label]) for t in scene.things])
        for scene in crowded(*(f"town_00000{i}_000019_leftImg8bit.png" for i in range(3)))
    ]
    for scene, split in zip(scenes, ("train", "train", "val"), strict=True):
        write_images(data / "leftImg8bit" / split / "town", [scene])
        labels = [thing.label for thing in scene.things]
        values = [numbers[name] * 1000 + labels[:i].count(name) for i, name in enumerate(labels)]
        ids = painted(scene, values, np.uint16)
        ids[ids == 0] = 7
        classes = np.where(ids < 1000, ids, ids // 1000).astype(np.uint8)
        start = data / "gtFine" / split / "town" / scene.stem.replace("leftImg8bit", "gtFine")
        files = {"instanceIds": ids, "labelIds": classes, "color": colours[classes]}
        for kind, pixels in files.items():
            write_image(Path(f"{start}_{kind}.png"), Image.fromarray(pixels))
        things = [Thing("road", (0, 0, 64, 48)), *scene.things]
        objects = [{"label": thing.label, "polygon": thing.outline()} for thing in things]
        outlines = {"imgHeight": 48, "imgWidth": 64, "objects": objects}
        write_json(Path(f"{start}_polygons.json"), outlines)
    return expect(scenes, masks=True)


@case
def instance_png_with_class_maps(data: Path) -> Json:
    """The objects' ids are in instances/, and their classes in a folder named class_maps/."""
    scenes = crowded("a.png", "b.png")
    write_images(data / "images", scenes)
    for scene in scenes:
        write_image(data / "instances" / scene.name, Image.fromarray(object_ids(scene)))
        write_image(data / "class_maps" / scene.name, Image.fromarray(class_ids(scene)))
    write_text(data / "classes.txt", "\n".join(["background", *LABELS]) + "\n")
    return expect(scenes, masks=True)


@case
def instance_masks_saved_as_jpeg(data: Path) -> Json:
    """Each object has one flat colour, which JPEG has smeared into hundreds of shades."""
    scenes = unnamed(scenes_of("tray_01.png", "tray_02.png", "tray_03.png", shape="ell"))
    write_images(data / "images", scenes)
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)
    for scene in scenes:
        path = data / "instances" / f"{scene.stem}.jpg"
        write_image(path, Image.fromarray(colours[object_ids(scene)]))
    return expect(scenes, masks=True, warning="tray_0")


@case
def cellpose_masks_with_gaps(data: Path) -> Json:
    """Cellpose's NAME_masks.tif numbers the cells, with gaps where some were erased."""
    scenes = unnamed(crowded("well_1.tif", "well_2.tif"))
    write_images(data, scenes)
    for scene, values in zip(scenes, ([1, 2, 4], [1, 3, 4]), strict=True):
        ids = painted(scene, values, np.uint16)
        tifffile.imwrite(data / f"{scene.stem}_masks.tif", ids)
        flows = np.stack([ids, ids > 0, *np.gradient(ids / 4)]).astype(np.float32)
        tifffile.imwrite(data / f"{scene.stem}_flows.tif", flows, photometric="minisblack")
    return expect(scenes, masks=True)


@case
def cellpose_seg_npy(data: Path) -> Json:
    """Cellpose's window saves NAME_seg.npy, a pickled dict of arrays with the ids in "masks"."""
    scenes = unnamed(crowded("well_1.tif", "well_2.tif"))
    write_images(data, scenes)
    for scene in scenes:
        ids = object_ids(scene, np.uint16)
        edges = (ids != np.roll(ids, 1, 0)) | (ids != np.roll(ids, 1, 1))
        saved = {
            "outlines": ids * edges,
            "colors": VOC_COLOURS[1:],
            "masks": ids,
            "chan_choose": [0, 0],
            "filename": scene.name,
            "flows": [],
            "ismanual": np.ones(3, bool),
            "diameter": np.float64(20),
        }
        np.save(data / f"{scene.stem}_seg.npy", np.array(saved, dtype=object))
    return expect(scenes, masks=True)


@case
def imagej_roi_sets(data: Path) -> Json:
    """Each picture has a zip from ImageJ's ROI Manager, with a traced outline and an oval."""
    oval = Thing("object", (34, 10, 60, 42), "ellipse")
    scenes = [
        replace(scene, things=[scene.things[0], oval])
        for scene in unnamed(scenes_of("well_1.tif", "well_2.tif", shape="ell"))
    ]
    write_images(data, scenes)
    for scene in scenes:
        traced = roifile.ImagejRoi.frompoints(np.array(scene.things[0].outline()), name="0017-0015")
        x0, y0, x1, y1 = map(int, oval.box)
        round_one = roifile.ImagejRoi(
            roitype=roifile.ROI_TYPE.OVAL, left=x0, top=y0, right=x1, bottom=y1, name="0026-0047"
        )
        roifile.roiwrite(data / f"{scene.stem}_RoiSet.zip", [traced, round_one])
    return expect(scenes, masks=True)


@case
def qupath_geojson(data: Path) -> Json:
    """Each picture has a GeoJSON file in pixels; an outline's second ring is a hole in it."""
    ring, hole = Thing("washer", (34, 10, 62, 40)), Thing("", (40, 17, 56, 33))
    scenes = [
        Scene("slide_1.tif", [Thing("bolt", (3, 4, 27, 30), "ell"), ring]),
        *scenes_of("slide_2.tif", shape="ell"),
    ]
    write_images(data, scenes[1:])
    pixels = np.array(scenes[0].paint())
    pixels[hole.mask(64, 48)] = 35
    write_image(data / scenes[0].name, Image.fromarray(pixels))
    for scene in scenes:
        features = []
        for thing in scene.things:
            rings = [thing.outline(), hole.outline()[::-1]] if thing is ring else [thing.outline()]
            kind = {"name": thing.label, "color": [200, 0, 0]}
            features.append(
                {
                    "type": "Feature",
                    "geometry": {"type": "Polygon", "coordinates": [[*r, r[0]] for r in rings]},
                    "properties": {"objectType": "annotation", "classification": kind},
                }
            )
        collection = {"type": "FeatureCollection", "features": features}
        write_json(data / f"{scene.stem}.geojson", collection)
    result = expect(scenes, masks=True)
    result["images"][0]["objects"][1]["area"] -= int(hole.mask(64, 48).sum())
    return result


@case
def cvat_images_xml(data: Path) -> Json:
    """One XML file has a box, polygons, and a mask as runs along the rows of its own box."""
    things = [Thing("bolt", (3, 4, 27, 30)), Thing("washer", (35, 20, 61, 44), "ell")]
    scenes = [Scene("a.jpg", things), *scenes_of("b.jpg", shape="ell"), Scene("c.jpg", [])]
    write_images(data / "images", scenes)
    root = ET.Element("annotations")
    ET.SubElement(root, "version").text = "1.1"
    labels = ET.SubElement(ET.SubElement(ET.SubElement(root, "meta"), "task"), "labels")
    for label in LABELS:
        ET.SubElement(ET.SubElement(labels, "label"), "name").text = label
    for number, scene in enumerate(scenes):
        size = {"width": str(scene.width), "height": str(scene.height)}
        image = ET.SubElement(root, "image", id=str(number), name=scene.name, **size)
        for thing in scene.things:
            x0, y0, x1, y1 = map(int, thing.box)
            if thing.shape == "rect":
                tag, values = "box", {"xtl": x0, "ytl": y0, "xbr": x1, "ybr": y1}
            elif thing.label == "washer":
                points = ";".join(f"{x:.2f},{y:.2f}" for x, y in thing.outline())
                tag, values = "polygon", {"points": points}
            else:
                # The first run is background, and here has no length.
                runs = [0, *run_lengths(thing.mask(64, 48)[y0:y1, x0:x1].T)]
                place = {"left": x0, "top": y0, "width": x1 - x0, "height": y1 - y0}
                tag, values = "mask", {"rle": ", ".join(map(str, runs)), **place}
            values = {
                "label": thing.label,
                "source": "manual",
                "occluded": 0,
                **values,
                "z_order": 0,
            }
            ET.SubElement(image, tag, {key: str(value) for key, value in values.items()})
    ET.indent(root)
    write_text(data / "annotations.xml", ET.tostring(root, "unicode", xml_declaration=True) + "\n")
    return rectangles_as_boxes(scenes)


@case
def label_studio_json(data: Path) -> Json:
    """Label Studio's own export has a box and polygons in percent, and a brush region."""
    things = [Thing("bolt", (3, 4, 27, 30)), Thing("washer", (35, 20, 61, 44), "ell")]
    scenes = [Scene("1f0c9a2e-a.jpg", things), *scenes_of("7b41d3c8-b.jpg", shape="ell")]
    write_images(data / "images", scenes)
    tasks = []
    for number, scene in enumerate(scenes, 1):
        results = []
        for thing in scene.things:
            points = [(x / 0.64, y / 0.48) for x, y in thing.outline()]
            if thing.shape == "rect":
                (x0, y0), _, (x1, y1), _ = points
                kind = "rectanglelabels"
                value: Json = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0}
            elif thing.label == "washer":
                kind, value = "polygonlabels", {"points": points, "closed": True}
            else:
                kind = "brushlabels"
                value = {"format": "rle", "rle": label_studio_brush(thing.mask(64, 48))}
            size = {"original_width": 64, "original_height": 48, "image_rotation": 0}
            names = {"id": f"r{number}{len(results)}", "from_name": "label", "to_name": "image"}
            results.append(size | names | {"type": kind, "value": value | {kind: [thing.label]}})
        tasks.append(
            {
                "id": number,
                "annotations": [{"id": number, "result": results, "was_cancelled": False}],
                "predictions": [],
                "file_upload": scene.name,
                "data": {"image": f"/data/upload/1/{scene.name}"},
            }
        )
    write_json(data / "project-1.json", tasks)
    return rectangles_as_boxes(scenes)


def border_pixels(ell: Thing) -> list[tuple[float, float]]:
    """The indices of the pixels in the corners of an ell."""
    inward = [(0, 0), (1, 0), (1, 0), (1, 0), (1, 1), (0, 1)]
    return [(x - dx, y - dy) for (x, y), (dx, dy) in zip(ell.outline(), inward, strict=True)]


@case
def supervisely_project(data: Path) -> Json:
    """Supervisely has the classes in meta.json, and the outlines of img/a.jpg in ann/."""
    scenes = scenes_of("a.jpg", "b.jpg", shape="ell")
    write_images(data / "batch_1/img", scenes)
    classes = [{"title": label, "shape": "polygon", "color": "#20A060"} for label in LABELS]
    write_json(data / "meta.json", {"classes": classes, "tags": []})
    for scene in scenes:
        objects = [
            {
                "classTitle": thing.label,
                "geometryType": "polygon",
                "tags": [],
                "points": {"exterior": border_pixels(thing), "interior": []},
            }
            for thing in scene.things
        ]
        size = {"height": scene.height, "width": scene.width}
        document = {"description": "", "tags": [], "size": size, "objects": objects}
        write_json(data / "batch_1/ann" / f"{scene.name}.json", document)
    return expect(scenes, masks=True)


@case
def csv_boxes(data: Path) -> Json:
    """Each split has one table, with a row for each box, as TensorFlow's tutorials make it."""
    scenes = scenes_of("a.jpg", "b.jpg", "c.jpg")
    for split, members in (("train", scenes[:2]), ("test", scenes[2:])):
        write_images(data / split, members)
        rows = [("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax")]
        rows += [(s.name, s.width, s.height, t.label, *t.box) for s in members for t in s.things]
        text = "".join(",".join(map(str, row)) + "\n" for row in rows)
        write_text(data / f"{split}_labels.csv", text)
    return expect(scenes)


@case
def csv_run_lengths(data: Path) -> Json:
    """Kaggle's table has a row an object: starts (from 1) and lengths down the columns."""
    scenes = [*unnamed(scenes_of("a.jpg", "b.jpg", shape="ell")), Scene("c.jpg", [])]
    write_images(data / "train", scenes)
    text = "ImageId,EncodedPixels\n"
    for scene in scenes:
        for thing in scene.things:
            runs = run_lengths(thing.mask(64, 48))
            pairs = zip(np.cumsum(runs)[::2] + 1, runs[1::2], strict=False)
            text += f"{scene.name},{' '.join(f'{start} {length}' for start, length in pairs)}\n"
        text += "" if scene.things else f"{scene.name},\n"
    write_text(data / "train_segmentations.csv", text)
    return expect(scenes, masks=True)


@case
def dota_corner_lines(data: Path) -> Json:
    """After two header lines, each line is four corners in pixels, a class and a difficulty."""
    scenes = [
        Scene("P0001.png", [Tilted.of("bolt", (14, 19, 50, 29), 35)]),
        *scenes_of("P0002.png"),
    ]
    write_images(data / "train/images", scenes)
    for scene in scenes:
        text = "imagesource:drone\ngsd:0.15\n"
        for thing in scene.things:
            corners = " ".join(f"{v:.1f}" for point in thing.outline() for v in point)
            text += f"{corners} {thing.label} 0\n"
        write_text(data / "train/labelTxt" / f"{scene.stem}.txt", text)
    return expect(scenes)


@case
def yolo_percent_encoded_label_names(data: Path) -> Json:
    """Label Studio spelt a space and an accent with % in label files' names, not in pictures'."""
    scenes = scenes_of("a.jpg", "b.jpg", "c.jpg", "tray 4.jpg", "pièce.jpg")
    write_images(data / "images", scenes)
    for scene in scenes:
        write_text(data / "labels" / f"{quote(scene.stem)}.txt", yolo_text(scene))
    write_text(data / "classes.txt", "\n".join(LABELS) + "\n")
    return expect(scenes)


@case
def yolo_lists_apart_from_pictures(data: Path) -> Json:
    """The YAML file and its lists have a folder of their own, and name pictures next door."""
    scenes = scenes_of("a.jpg", "b.jpg", "c.jpg")
    write_images(data.parent / "parts/images", scenes)
    for scene in scenes:
        write_text(data.parent / "parts/labels" / f"{scene.stem}.txt", yolo_text(scene))
    for split, members in (("train", scenes[:2]), ("val", scenes[2:])):
        write_text(data / f"{split}.txt", "".join(f"../parts/images/{s.name}\n" for s in members))
    names = ", ".join(LABELS)
    write_text(data / "data.yaml", f"train: train.txt\nval: val.txt\nnames: [{names}]\n")
    return expect(scenes)


@case
def tiff_infrared_band_tagged_alpha(data: Path) -> Json:
    """All tiles have four 8-bit bands, but one writer tagged the infrared band as alpha."""
    scenes = scenes_of("tile_01.tif", "tile_02.tif", "tile_03.tif")
    write_yolo(data, scenes)
    for scene, tag in zip(scenes, ("unspecified", "unassalpha", "unspecified"), strict=True):
        infrared = np.random.default_rng(1).integers(40, 90, (48, 64), np.uint8)
        infrared[object_ids(scene) > 0] += 120
        bands = np.dstack([scene.paint(), infrared])
        path = data / "images/train" / scene.name
        tifffile.imwrite(path, bands, photometric="rgb", extrasamples=[tag])
    return expect(scenes)
