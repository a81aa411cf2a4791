"""Datasets with the faults that people met in other trainers, and the right answer for each.

A case writes its folder and returns the outcome ("reads", "warns" or "refuses"), what a message
must mention, and the classes and images that remain.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from .scenes import (
    LABELS,
    Json,
    Scene,
    Thing,
    centre_and_size,
    coco_document,
    expect,
    refusal,
    run_lengths,
    scenes_of,
    tag_at,
    unnamed,
    via_document,
    voc_document,
    write_coco,
    write_image,
    write_images,
    write_json,
    write_kitti,
    write_mask_folders,
    write_voc,
    write_yolo,
    yolo_line,
    yolo_text,
)

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def coco_category_ids_with_gaps(data: Path) -> Json:
    """The category ids are 90 and 0: out of order, far apart, and 0 is a real class."""
    scenes = scenes_of("a.png", "b.png", shape="ell")
    write_coco(data, scenes, coco_document(scenes, {"bolt": 90, "washer": 0}))
    return expect(scenes, masks=True)


@case
def coco_background_category(data: Path) -> Json:
    """A converter listed "_background_" as a category; nothing is annotated with it."""
    scenes = scenes_of("a.png", "b.png", shape="ell")
    ids = {"_background_": 0, "bolt": 1, "washer": 2}
    write_coco(data, scenes, coco_document(scenes, ids))
    return expect(scenes, masks=True)


@case
def coco_annotation_ids_repeat(data: Path) -> Json:
    """Annotation ids start again in every image, so they are not unique in the file."""
    scenes = scenes_of("a.png", "b.png", "c.png", shape="ell")
    document = coco_document(scenes)
    for number, annotation in enumerate(document["annotations"]):
        annotation["id"] = number % 2
    write_coco(data, scenes, document)
    return expect(scenes, masks=True)


@case
def coco_string_image_ids(data: Path) -> Json:
    """Image ids are the files' stems, not numbers."""
    scenes = scenes_of("cam1_0007.png", "cam2_0007.png", shape="ell")
    document = coco_document(scenes)
    for image in document["images"]:
        image["id"] = scenes[image["id"] - 1].stem
    for annotation in document["annotations"]:
        annotation["image_id"] = scenes[annotation["image_id"] - 1].stem
    write_coco(data, scenes, document)
    return expect(scenes, masks=True)


@case
def coco_boxes_without_area_or_iscrowd(data: Path) -> Json:
    """A hand-made box file has no "area", "iscrowd" or "segmentation"."""
    scenes = scenes_of("a.png", "b.png")
    document = coco_document(scenes)
    for annotation in document["annotations"]:
        del annotation["area"], annotation["iscrowd"], annotation["segmentation"]
    write_coco(data, scenes, document)
    return expect(scenes)


@case
def coco_uncompressed_rle(data: Path) -> Json:
    """Single objects (iscrowd 0) have their masks as plain lists of run lengths."""
    scenes = scenes_of("a.png", "b.png", shape="ell")
    document = coco_document(scenes)
    things = [thing for scene in scenes for thing in scene.things]
    for annotation, thing in zip(document["annotations"], things, strict=True):
        counts = run_lengths(thing.mask(64, 48))
        annotation["segmentation"] = {"size": [48, 64], "counts": counts}
    write_coco(data, scenes, document)
    return expect(scenes, masks=True)


@case
def coco_two_point_polygon(data: Path) -> Json:
    """Contour tracing left a two-point sliver ahead of an object's real outline."""
    scenes = scenes_of("a.png", "b.png", shape="ell")
    document = coco_document(scenes)
    document["annotations"][0]["segmentation"].insert(0, [20, 24, 22, 25])
    write_coco(data, scenes, document)
    return expect(scenes, masks=True)


@case
def coco_windows_paths(data: Path) -> Json:
    """The file was made on Windows, so "file_name" has backslashes."""
    scenes = scenes_of("a.jpg", "b.jpg", shape="ell")
    document = coco_document(scenes)
    for image in document["images"]:
        image["file_name"] = "images\\" + image["file_name"]
    write_coco(data, scenes, document)
    return expect(scenes, masks=True)


@case
def coco_non_ascii_names_with_bom(data: Path) -> Json:
    """File and class names are not ASCII, and the JSON starts with a byte order mark."""
    things = [
        Thing("螺栓", (3, 4, 27, 30), "ell"),
        Thing("écrou", (35, 20, 61, 44), "ell"),
    ]
    scenes = [Scene("零件 1.png", things), Scene("деталь.png", things[1:])]
    write_images(data / "images", scenes)
    document = coco_document(scenes, {"螺栓": 1, "écrou": 2})
    write_json(data / "annotations.json", document, "utf-8-sig")
    return expect(scenes, masks=True)


@case
def coco_missing_image(data: Path) -> Json:
    """One annotated picture was deleted from the folder."""
    scenes = scenes_of("tray_01.png", "tray_02.png", "tray_03.png", shape="ell")
    kept = [scenes[0], scenes[2]]
    write_coco(data, kept, coco_document(scenes))
    return expect(kept, masks=True, warning="tray_02")


@case
def coco_truncated_jpeg(data: Path) -> Json:
    """One copy stopped early: the JPEG's header is whole, most of its pixels are gone."""
    scenes = scenes_of("tray_01.jpg", "tray_02.jpg", "tray_03.jpg", shape="ell")
    write_coco(data, scenes, coco_document(scenes))
    path = data / "images/tray_02.jpg"
    whole = path.read_bytes()
    scan = whole.index(b"\xff\xda")
    path.write_bytes(whole[: scan + (len(whole) - scan) // 8])
    return expect([scenes[0], scenes[2]], masks=True, warning="tray_02")


@case
def voc_xmin_zero(data: Path) -> Json:
    """Pixels are counted from 0, not 1, and boxes touch all four borders."""
    corners = [Thing("bolt", (0, 0, 24, 20)), Thing("washer", (40, 28, 64, 48))]
    scenes = [Scene("a.jpg", corners), *scenes_of("b.jpg")]
    write_voc(data, scenes, [voc_document(scene, first_pixel=0) for scene in scenes])
    return expect(scenes)


@case
def voc_float_coordinates(data: Path) -> Json:
    """Box corners have decimals."""
    things = [
        Thing("bolt", (4.25, 5.125, 27.375, 30.0)),
        Thing("washer", (35.0, 19.203125, 60.25, 43.4375)),
    ]
    scenes = [Scene("a.jpg", things), *scenes_of("b.jpg")]
    write_voc(data, scenes)
    return expect(scenes)


@case
def voc_swapped_corners(data: Path) -> Json:
    """One box was dragged from right to left, so xmin is greater than xmax."""
    scenes = scenes_of("tray_01.jpg", "tray_02.jpg")
    documents = [voc_document(scene) for scene in scenes]
    low, high = (tag_at(documents[1], f"object/bndbox/{t}") for t in ("xmin", "xmax"))
    low.text, high.text = high.text, low.text
    write_voc(data, scenes, documents)
    return expect(scenes, warning="tray_02")


@case
def voc_box_past_edge(data: Path) -> Json:
    """Two objects are partly out of frame and their boxes go on past the border."""
    things = [Thing("bolt", (-7, 6, 20, 28)), Thing("washer", (42, 26, 73, 55))]
    scenes = [*scenes_of("tray_01.jpg"), Scene("tray_02.jpg", things)]
    write_voc(data, scenes)
    return expect(scenes, warning="tray_02")


@case
def voc_declared_size_zero(data: Path) -> Json:
    """The annotation program wrote a size of 0 x 0 for one picture; its boxes are right."""
    scenes = scenes_of("a.jpg", "b.jpg")
    documents = [voc_document(scene) for scene in scenes]
    for side in ("width", "height"):
        tag_at(documents[1], f"size/{side}").text = "0"
    write_voc(data, scenes, documents)
    return expect(scenes)


@case
def voc_upper_case_extension(data: Path) -> Json:
    """One picture ends in .JPG while its XML says .jpg."""
    scenes = scenes_of("IMG_0001.jpg", "IMG_0002.JPG")
    documents = [voc_document(scene) for scene in scenes]
    tag_at(documents[1], "filename").text = "IMG_0002.jpg"
    write_voc(data, scenes, documents)
    return expect(scenes)


@case
def voc_one_class_and_empty_images(data: Path) -> Json:
    """There is a single class, and two pictures are annotated as holding nothing."""
    bolt = Thing("bolt", (10, 8, 36, 32))
    scenes = [Scene("a.jpg", []), Scene("b.jpg", [bolt]), Scene("c.jpg", [])]
    write_voc(data, scenes)
    return expect(scenes)


@case
def kitti_zero_size_box(data: Path) -> Json:
    """A stray click left a box with no width among the real ones."""
    things = [Thing("Car", (3, 20, 31, 40)), Thing("Pedestrian", (42, 6, 60, 42))]
    scenes = [Scene("000041.png", things[:1]), Scene("000042.png", things)]
    write_kitti(data, scenes[0])
    write_kitti(data, scenes[1], unpainted=[Thing("Car", (36, 10, 36, 14))])
    return expect(scenes, warning="000042")


@case
def via_rect_circle_ellipse(data: Path) -> Json:
    """Regions are drawn as a rectangle, a circle and an ellipse as well as a polygon."""
    rect, circle = (
        Thing("bolt", (3, 4, 27, 30)),
        Thing("washer", (34, 16, 60, 42), "ellipse"),
    )
    oval = Thing("washer", (3, 4, 27, 42), "ellipse")
    polygon = Thing("bolt", (35, 6, 61, 32), "ell")
    scenes = [Scene("a.jpg", [rect, circle]), Scene("b.jpg", [oval, polygon])]
    write_images(data, scenes)
    write_json(data / "via_region_data.json", via_document(data, scenes))
    return expect(scenes, masks=True)


@case
def via_old_export_and_new_project(data: Path) -> Json:
    """train/ has a VIA 1 export (regions in a dict), val/ a VIA 2 project (in a list)."""
    scenes = scenes_of("a.jpg", "b.jpg", "c.jpg", shape="ell")
    write_images(data / "train", scenes[:2])
    export = via_document(data / "train", scenes[:2])
    for entry in export.values():
        regions = {str(i): region for i, region in enumerate(entry["regions"])}
        entry.update(regions=regions, fileref="", base64_img_data="")
    write_json(data / "train/via_region_data.json", export)
    write_images(data / "val", scenes[2:])
    project = {
        "_via_settings": {
            "core": {"default_filepath": ""},
            "project": {"name": "parts"},
        },
        "_via_img_metadata": via_document(data / "val", scenes[2:]),
        "_via_attributes": {"region": {"class": {"type": "text"}}, "file": {}},
    }
    write_json(data / "val/parts.json", project)
    return expect(scenes, masks=True)


@case
def via_exif_rotated(data: Path) -> Json:
    """A portrait photo is stored on its side (EXIF 6) and was annotated upright."""
    things = [
        Thing("bolt", (4, 3, 30, 27), "ell"),
        Thing("washer", (20, 36, 44, 62), "ell"),
    ]
    portrait = Scene("portrait.jpg", things, width=48, height=64)
    scenes = [*scenes_of("landscape.jpg", shape="ell"), portrait]
    write_images(data, scenes[:1])
    write_image(data / portrait.name, portrait.paint(), orientation=6)
    write_json(data / "via_region_data.json", via_document(data, scenes))
    return expect(scenes, masks=True)


@case
def yolo_mixed_image_modes(data: Path) -> Json:
    """The pictures are grey, RGBA, palette and 16-bit grey."""
    scenes = scenes_of("grey.png", "alpha.png", "palette.png", "deep.png")
    write_yolo(data, scenes)
    folder = data / "images/train"
    for scene, mode in zip(scenes[:3], ("L", "RGBA", "P"), strict=True):
        write_image(folder / scene.name, scene.paint().convert(mode))
    deep = np.asarray(scenes[3].paint().convert("L"), dtype=np.uint16) * 257
    write_image(folder / scenes[3].name, Image.fromarray(deep))
    return expect(scenes)


@case
def yolo_pixel_coordinates(data: Path) -> Json:
    """Every label is in pixels, and nothing says whether x, y is a centre or a corner."""

    def in_pixels(scene: Scene) -> str:
        return "".join(
            yolo_line(LABELS.index(t.label), centre_and_size(t), 1, 1) for t in scene.things
        )

    things = [Thing("bolt", (2, 2, 20, 20)), Thing("washer", (26, 8, 44, 28))]
    write_yolo(
        data,
        [Scene("tray_01.jpg", things), Scene("tray_02.jpg", things[1:])],
        in_pixels,
    )
    return refusal("tray_0")


@case
def yolo_class_past_names(data: Path) -> Json:
    """The labels count classes 1 and 2, but the two names are numbered 0 and 1."""
    scenes = scenes_of("tray_01.jpg", "tray_02.jpg")
    write_yolo(data, scenes, lambda scene: yolo_text(scene, ["", *LABELS]))
    return refusal("tray_0")


@case
def mask_folders_rgb_masks(data: Path) -> Json:
    """Each object's PNG is black and white (0 and 255) but saved with three channels."""
    scenes = unnamed(scenes_of("well_a.png", "well_b.png", shape="ell"))
    write_mask_folders(data, scenes, mode="RGB")
    return expect(scenes, masks=True)


@case
def instance_png_300_objects(data: Path) -> Json:
    """A 16-bit instance-id PNG numbers 300 objects, more than a byte can hold."""
    corners = [(2 + 19 * column, 2 + 19 * row) for row in range(15) for column in range(20)]
    cells = [Thing("object", (x, y, x + 16, y + 16), "ell") for x, y in corners]
    scenes = [Scene("dense.png", cells, 384, 288), Scene("sparse.png", cells[:3])]
    write_images(data / "images", scenes)
    for scene in scenes:
        ids = np.zeros((scene.height, scene.width), dtype=np.uint16)
        for number, thing in enumerate(scene.things, 1):
            ids[thing.mask(scene.width, scene.height)] = number
        write_image(data / "instances" / scene.name, Image.fromarray(ids))
    return expect(scenes, masks=True)
