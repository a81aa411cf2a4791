"""The same scenes in every format, written without the product's writers."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from maskwright import MaskwrightError, check

from . import scenes as s


def _coco(data, scenes):
    labels = sorted({thing.label for scene in scenes for thing in scene.things})
    ids = {label: number for number, label in enumerate(labels, 1)}
    s.write_coco(data, scenes, s.coco_document(scenes, ids))


def _via(data, scenes):
    s.write_images(data, scenes)
    s.write_json(data / "via.json", s.via_document(data, scenes))


def labelme_document(scene):
    shapes = [
        {"label": thing.label, "points": thing.outline(), "shape_type": "polygon"}
        if thing.shape == "ell"
        else {"label": thing.label, "points": [thing.box[:2], thing.box[2:]]}
        | {"shape_type": "rectangle"}
        for thing in scene.things
    ]
    size = {"imageWidth": scene.width, "imageHeight": scene.height}
    return {"shapes": shapes, "imagePath": scene.name, "imageData": None} | size


def _labelme(data, scenes):
    s.write_images(data, scenes)
    for scene in scenes:
        s.write_json(data / f"{scene.stem}.json", labelme_document(scene))


def _yolo(data, scenes):
    labels = sorted({thing.label for scene in scenes for thing in scene.things})
    s.write_yolo(data, scenes, lambda scene: s.yolo_text(scene, labels))
    s.write_text(data / "data.yaml", f"train: images/train\nnames: [{', '.join(labels)}]\n")


def _kitti(data, scenes):
    for scene in scenes:
        s.write_kitti(data, scene)


def id_map(scene, dtype=np.uint8):
    ids = np.zeros((scene.height, scene.width), dtype)
    for number, thing in enumerate(scene.things, 1):
        ids[thing.mask(scene.width, scene.height)] = number
    return ids


def _instance_png(data, scenes):
    s.write_images(data / "images", scenes)
    for scene in scenes:
        s.write_image(data / "instances" / f"{scene.stem}.png", Image.fromarray(id_map(scene)))


TEXT_FORMATS = {
    "coco": _coco,
    "voc": s.write_voc,
    "via": _via,
    "labelme": _labelme,
    "yolo": _yolo,
    "kitti": _kitti,
}
FORMATS = TEXT_FORMATS | {"mask-folders": s.write_mask_folders, "instance-png": _instance_png}
every_format = pytest.mark.parametrize("format", FORMATS)
every_text_format = pytest.mark.parametrize("format", TEXT_FORMATS)


def save(format, data, scenes):
    """Returns the scenes as that format can hold them."""
    FORMATS[format](data, scenes)
    return scenes if format in TEXT_FORMATS else s.unnamed(scenes)


def image_file(data, name):
    return next(path for path in data.rglob(name) if path.parent.name != "instances")


def found(inspection, problem):
    """The findings of one problem, as they are printed."""
    return [str(f) for f in inspection.findings if f.problem.name.lower() == problem]


def refusal(data, **options):
    with pytest.raises(MaskwrightError) as caught:
        check(data, **options).usable()
    return str(caught.value)


def assert_holds(dataset, expected):
    """`expected` is a list of scenes, or what `scenes.expect` makes of one."""
    expected = expected if isinstance(expected, dict) else s.expect(expected)
    assert sorted(dataset.classes) == expected["classes"]
    samples = {Path(sample.name).stem: sample for sample in dataset}
    assert sorted(samples) == sorted(Path(image["name"]).stem for image in expected["images"])
    assert len(samples) == len(dataset)
    for image in expected["images"]:
        sample = samples[Path(image["name"]).stem]
        assert sample.size == (image["width"], image["height"])
        assert sample.read_image().shape[:2] == sample.size[::-1]
        objects = sample.instances
        assert len(objects) == len(image["objects"])
        for want in image["objects"]:
            row = np.abs(objects.boxes - want["box"]).max(1).argmin()
            assert objects.boxes[row] == pytest.approx(want["box"], abs=1.01)
            assert dataset.classes[objects.labels[row]] == want["class"]
            if want["area"] is not None:
                bitmap = objects.masks[row].bitmap()
                assert bitmap.area == pytest.approx(want["area"], rel=0.05)
                assert bitmap.box == pytest.approx(want["box"], abs=1.01)
