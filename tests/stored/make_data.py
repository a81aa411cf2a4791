"""Draws the stacks, the slide and the pair of images that some stored runs were trained on.

`make_runs` calls it. Like a run, a dataset that is already there is never rewritten.
"""

import json

import numpy as np
import tifffile
import tiny

SLIDE_SIDE, TILE = 6144, 512


def write_stacks(folder):
    """Two time-lapses of six planes, with pixels of 0.5 um, in which the objects drift."""
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for seed, name in enumerate(("a.tif", "b.tif")):
        scene = tiny.scene(seed, count=3, classes=1)
        ids = scene.instances.to_label_image((64, 64)).astype(np.uint8)
        for part, plane in (("images", scene.image[..., 0] // 8 * 8), ("masks", ids)):
            planes = np.stack([np.roll(plane, step, 1) for step in range(6)])
            facts = {"axes": "TYX", "unit": "um", "finterval": 60}
            options = {"resolution": (2, 2), "metadata": facts, "compression": "zlib"}
            tifffile.imwrite(folder / part / name, planes, imagej=True, **options)


def write_slide(folder):
    """A black slide with nine groups of objects, far apart."""
    folder.mkdir()
    pixels, boxes = np.zeros((SLIDE_SIDE, SLIDE_SIDE, 3), np.uint8), []
    for seed in range(9):
        scene, (y, x) = tiny.scene(seed, count=3), np.multiply(divmod(seed, 3), 2048) + 200
        pixels[y : y + 64, x : x + 64] = scene.image * (scene.image >= 30)
        for label, box in zip(scene.instances.labels, scene.instances.boxes, strict=True):
            corner, sides = box[:2] + np.array([x, y]), box[2:] - box[:2]
            boxes.append({"category_id": int(label), "bbox": [*corner.tolist(), *sides.tolist()]})
    options = {"tile": (TILE, TILE), "compression": "zstd", "metadata": {"PhysicalSizeX": 0.25}}
    tifffile.imwrite(folder / "slide.ome.tif", pixels, **options)
    document = {
        "images": [{"id": 1, "file_name": "slide.ome.tif"}],
        "annotations": [box | {"id": n, "image_id": 1} for n, box in enumerate(boxes)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(tiny.CLASSES[:2])],
    }
    (folder / "annotations.json").write_text(json.dumps(document) + "\n", encoding="utf-8")


def write_pair(folder):
    """Too few images to hold one out."""
    tiny.write_coco(folder, 2, first_seed=30, size=(96, 64), count=6)


def write_poses(folder):
    tiny.write_coco(folder, 8, first_seed=40, keypoints=True)


def write_missing(data):
    sets = {"stacks": write_stacks, "slide": write_slide, "pair": write_pair, "poses": write_poses}
    for name, write in sets.items():
        if not (data / name).exists():
            write(data / name)
