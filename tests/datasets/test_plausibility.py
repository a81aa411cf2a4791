"""Labels that can be read, and yet would teach nothing, or the wrong thing."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

from maskwright import Kind, check, read_dataset
from maskwright.cli import datasets as commands

from . import scenes as s
from .layouts import found, refusal
from .tool_cases import cityscapes_layout, coco_brush_masks_marked_crowd, coco_panoptic

SCENES = s.scenes_of("a.png", "b.png", shape="ell")


def all_crowds(data):
    document = s.coco_document(SCENES)
    for note in document["annotations"]:
        note["iscrowd"] = 1
    s.write_coco(data, SCENES, document)


def only_background(data):
    s.write_images(data / "images", SCENES)
    for scene in SCENES:
        s.write_image(data / "semantic" / scene.name, Image.new("L", (64, 48)))


def objects_only_in_val(data):
    for split, scene in (("train", s.Scene("c.png", [])), ("val", SCENES[0])):
        s.write_coco(data / split, [scene], s.coco_document([scene]))


@pytest.mark.parametrize("write", [all_crowds, only_background, objects_only_in_val])
def test_not_ready_to_train_when_nothing_can_be_learnt(write, tmp_path, capsys):
    write(tmp_path)
    assert commands.check([tmp_path]) == 1
    said = capsys.readouterr().out
    assert "Nothing can be learnt" in said and "Ready to train" not in said
    assert len(read_dataset(tmp_path)) == 2  # It can still be converted, and scored on.


def test_cvat_brush_masks_are_learnt(tmp_path):
    coco_brush_masks_marked_crowd(tmp_path)
    assert read_dataset(tmp_path).kinds.tolist() == [Kind.NORMAL] * 6


def test_true_crowds_stay_crowds_and_a_class_of_them_is_named(tmp_path):
    document = s.coco_document(SCENES)
    counts = s.run_lengths(SCENES[0].things[0].mask(64, 48))
    document["annotations"] = document["annotations"][:2]
    document["annotations"][0].update(iscrowd=1, segmentation={"counts": counts, "size": [48, 64]})
    s.write_coco(tmp_path, SCENES, document)
    inspection = check(tmp_path)
    assert inspection.dataset.kinds.tolist() == [Kind.CROWD, Kind.NORMAL]
    assert found(inspection, "mostly_crowds") == ["1 of 1 of the class bolt"]


def test_hundreds_of_specks_are_doubted_but_kept(tmp_path):
    ids = np.zeros((48, 64), np.uint8)
    ids[::4, ::4] = np.arange(1, 193).reshape(12, 16)
    s.write_images(tmp_path / "images", SCENES[:1])
    s.write_image(tmp_path / "instances/a.png", Image.fromarray(ids))
    assert found(check(tmp_path), "tiny_objects")[0].endswith("a.png: 192 of 192")


def test_a_background_that_is_not_0_is_doubted(tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    for scene in SCENES:
        ids = scene.things[0].mask(64, 48) + np.uint8(1)
        s.write_image(tmp_path / "instances" / scene.name, Image.fromarray(ids))
    assert found(check(tmp_path), "whole_image_objects")


def test_cvat_rotation_in_voc(tmp_path):
    scene = s.Scene("a.png", [s.Thing("bolt", (2, 19, 34, 29))])
    document = s.voc_document(scene)
    attributes = s.add_tags(s.tag_at(document, "object"), "attributes")
    s.add_tags(attributes, "attribute", name="rotation", value=90.0)
    s.write_voc(tmp_path, [scene], [document])
    assert read_dataset(tmp_path).boxes[0] == pytest.approx([13, 8, 23, 40])


def test_an_image_listed_twice_with_the_same_labels_counts_once(tmp_path):
    s.write_coco(tmp_path, SCENES, s.coco_document(SCENES + SCENES))
    assert np.diff(read_dataset(tmp_path).offsets).tolist() == [2, 2]


def test_panoptic_as_label_maps(tmp_path):
    expected = coco_panoptic(tmp_path)
    dataset = read_dataset(tmp_path, masks_as="classes")
    things = sum(each["area"] for each in expected["images"][0]["objects"])
    assert dataset.classes == ("bolt", "washer", "floor")
    assert (dataset[0].read_label_map() == 2).sum() == 64 * 48 - things


def test_masks_beside_yolo_images_are_no_background_images(tmp_path):
    s.write_yolo(tmp_path, SCENES)
    s.write_image(tmp_path / "images/train/a_mask.png", Image.new("L", (64, 48)))
    inspection = check(tmp_path)
    assert len(inspection.dataset) == 2
    assert "a_mask.png" in found(inspection, "labels_not_used")[0]


def test_cityscapes_as_label_maps(tmp_path):
    cityscapes_layout(tmp_path)
    dataset = read_dataset(tmp_path, masks_as="classes")
    assert (dataset.classes, dataset.class_ids) == (("road", "person", "car"), (7, 24, 26))


@pytest.mark.parametrize(("count", "flag"), [(4, 1), (4, 2), (2, 2), (6, 0.93), (8, None)])
def test_keypoints_of_large_central_objects_are_no_outlines(count, flag, tmp_path):
    rng = np.random.default_rng(count)
    for number in range(6):
        box = rng.uniform(0.45, 0.55, 4)
        points = box[:2] + rng.uniform(-0.6, 0.6, (count, 2)) * box[2:]
        points = points if flag is None else np.column_stack([points, [flag] * count])
        Image.new("L", (100, 100), number).save(tmp_path / f"{number}.png")
        s.write_text(tmp_path / f"{number}.txt", " ".join(map(str, [0, *box, *points.ravel()])))
    dataset = read_dataset(tmp_path)
    assert (dataset.task, len(dataset.skeleton)) == ("keypoints", count)


@pytest.mark.parametrize(
    ("name", "start", "unit", "end"),
    [
        ("a.json", '{"images": [], "categories": [], "annotations": [', "[],", "0]}"),
        ("a.json", '{"shapes": [', "{},", "0]}"),
        ("a.xml", "<annotation>", "<a/>", "</annotation>"),
    ],
)
def test_a_file_that_would_swell_in_memory_is_refused(name, start, unit, end, tmp_path):
    s.write_images(tmp_path, SCENES)
    s.write_text(tmp_path / name, start + unit * 4_000_000 + end)
    tracemalloc.start()
    try:
        assert "MB of memory" in refusal(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 3 * (tmp_path / name).stat().st_size
    finally:
        tracemalloc.stop()
