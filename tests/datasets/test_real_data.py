"""The counts that each public set's own description gives."""

import numpy as np
import pytest
from pycocotools.coco import COCO

from maskwright import check, read_dataset

from .layouts import found

# Images and objects by split, then the objects of some classes.
SETS = {
    "balloon": ({"train": (61, 255), "val": (13, 50)}, {"object": 305}),
    "coco-mini": ({"val": (50, 382)}, {}),
    "kitti-mini": ({"train": (8, 47)}, {"Car": 26, "Pedestrian": 13, "Cyclist": 5, "Misc": 1}),
    "labelme-mini/bbox_detection": ({"train": (3, 9)}, {"person": 6, "bus": 2, "car": 1}),
    "labelme-mini/instance_segmentation": ({"train": (3, 12)}, {"person": 6, "sofa": 1}),
    "labelme-mini/primitives": ({"train": (1, 5)}, {"rectangle": 2, "octagon": 1}),
    "labelme-mini/tutorial": ({"train": (1, 4)}, {"shelf": 1}),
    "nuclei": ({"train": (68, 3600)}, {"object": 3600}),
    "yolo-mini/object_detection": ({"train": (13, 54), "val": (4, 42)}, {}),
    "yolo-mini/instance_segmentation": ({"train": (13, 53), "val": (4, 43)}, {}),
}


@pytest.mark.parametrize("name", SETS)
def test_counts(name, real_data):
    result = (inspection := check(real_data / name)).to_json()
    assert not found(inspection, "unread_field")
    splits, by_class = SETS[name]
    assert result["ok"]
    assert {k: (part["images"], part["objects"]) for k, part in result["splits"].items()} == splits
    assert by_class.items() <= result["objects_by_class"].items()
    ignored = {"kitti-mini": 11, "labelme-mini/instance_segmentation": 2}
    assert result["dont_care"] == ignored.get(name, 0)


def test_bccd_loses_only_its_two_stray_clicks(real_data):
    inspection = check(real_data / "bccd")
    result = inspection.to_json()
    assert [part["images"] for part in result["splits"].values()] == [205, 87, 72]
    assert result["objects_by_class"] == {"Platelets": 361, "RBC": 4155 - 2, "WBC": 372}
    assert not found(inspection, "unread_field")
    first, second = found(inspection, "stray_click")
    assert "BloodImage_00338" in first
    assert "BloodImage_00343" in second


def test_camvid(real_data):
    dataset = read_dataset(real_data / "camvid", ignore_label=11)
    assert dataset.class_ids == tuple(range(11))
    assert [len(dataset.split(name)) for name in dataset.splits] == [92, 26, 59]
    assert dataset.split("train").class_counts()[[0, 2, 10]].tolist() == [2686299, 151157, 47370]
    assert sum((sample.read_label_map() == -1).sum() for sample in dataset.split("val")) == 77731


def test_coco_masks_are_those_of_pycocotools(real_data):
    dataset = read_dataset(real_data / "coco-mini")
    coco = COCO(real_data / "coco-mini/annotations/instances_val2017.json")
    assert len(dataset.classes) == 48
    for sample, image in zip(dataset, coco.dataset["images"], strict=True):
        objects = sample.instances
        for row, note in enumerate(coco.imgToAnns[image["id"]]):
            bitmap = objects.masks[row].bitmap()
            x0, y0, x1, y1 = bitmap.box
            truth = coco.annToMask(note)
            assert np.array_equal(truth[y0:y1, x0:x1], bitmap.pixels)
            assert truth.sum() == bitmap.area
            assert dataset.class_ids[objects.labels[row]] == note["category_id"]
            assert objects.areas[row] == pytest.approx(note["area"])
