"""What is particular to each format, and to the tools that write it."""

import base64
import csv
import itertools
import json
import math
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from maskwright import check, read_dataset
from maskwright.core.labels.instances import NO_CLASS, Kind
from maskwright.datasets.formats.challenges import coco_streaming

from .. import scenes as s
from ..layouts import assert_holds, found, id_map, labelme_document, refusal, save

SCENES = s.scenes_of("a.png", "b.png", "c.png", shape="ell")
WITH_MASKS = s.expect(SCENES, masks=True)


def test_coco_from_roboflow(tmp_path):
    for split, scenes in (("train", SCENES[:2]), ("valid", SCENES[2:])):
        document = s.coco_document(scenes)
        for category in document["categories"]:
            category["supercategory"] = "bolt"
        document["categories"].insert(0, {"id": 0, "name": "bolt", "supercategory": "none"})
        s.write_images(tmp_path / split, scenes)
        s.write_json(tmp_path / split / "_annotations.coco.json", document)
    dataset = read_dataset(tmp_path)
    assert_holds(dataset, WITH_MASKS)
    assert (dataset.splits, dataset.class_ids) == (("train", "val"), (1, 2))


@pytest.mark.parametrize(
    "prefix", ["", "../../data/upload/3/", "C:\\Users\\me\\", "/data/local-files/?d=my%20set/"]
)
@pytest.mark.parametrize("given", ["", "annotations", "annotations/instances_default.json"])
def test_coco_from_cvat_and_label_studio(prefix, given, tmp_path):
    document = s.coco_document(SCENES)
    for image in document["images"]:
        image["file_name"] = prefix + image["file_name"]
    s.write_images(tmp_path / "images/default", SCENES)
    s.write_json(tmp_path / "annotations/instances_default.json", document)
    s.write_json(tmp_path / "annotations/captions_default.json", document | {"annotations": []})
    assert_holds(read_dataset(tmp_path / given), WITH_MASKS)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda ring: ring,
        lambda ring: [list(map(str, ring))],
        lambda ring: np.reshape(ring, (-1, 2)).tolist(),
        lambda ring: np.reshape(ring, (1, -1, 2)).tolist(),
    ],
)
def test_home_made_coco(reshape, tmp_path):
    document = s.coco_document(SCENES)
    for note in document["annotations"]:
        x, y, width, height = note["bbox"]
        note.update(segmentation=reshape(note["segmentation"][0]), iscrowd="0")
        note.update(image_id=str(note["image_id"]), bbox=[x, y, x + width, y + height])
    s.write_coco(tmp_path, SCENES, document)
    assert_holds(read_dataset(tmp_path), WITH_MASKS)


@pytest.mark.parametrize(
    ("part", "change", "mention"),
    [
        ("annotations", {"category_id": 3}, "category_id 3"),
        ("images", {"id": 1}, "image id 1"),
        ("categories", {"id": 1}, "category id 1"),
    ],
)
def test_ambiguous_coco_ids_are_refused(part, change, mention, tmp_path):
    document = s.coco_document(SCENES)
    document[part][1].update(change)
    s.write_coco(tmp_path, SCENES, document)
    assert mention in refusal(tmp_path)


@pytest.mark.parametrize(
    "order", [*itertools.permutations(["images", "annotations", "categories"])]
)
@pytest.mark.parametrize("extra", [None, "}, {", [{"image_id": 1}, {"image_id": 2}]])
def test_coco_parsed_in_pieces_is_the_same(order, extra, tmp_path, monkeypatch):
    monkeypatch.setattr(coco_streaming, "PIECE_BYTES", 400)
    document = s.coco_document(SCENES * 5)
    for note in document["annotations"][8:]:
        note["extra"] = extra
    document = {key: document[key] for key in order} | {"after": extra}
    s.write_json(file := tmp_path / "a.json", document)
    read = coco_streaming.read_document(str(file))
    assert extra or isinstance(read["annotations"], coco_streaming.Annotations)
    assert all(list(read[key]) == document[key] for key in order)
    s.write_images(tmp_path, SCENES)
    s.write_text(file, file.read_text("utf-8").replace('"id": 20,', '"id": 20'))
    assert "not valid JSON" in refusal(tmp_path)


def test_coco_boxes_given_as_corners_are_refused(tmp_path):
    things = [thing for scene in SCENES for thing in scene.things]
    document = s.coco_document(SCENES)
    for note, thing in zip(document["annotations"], things, strict=True):
        note.update(bbox=thing.box, segmentation=[])
    s.write_coco(tmp_path, SCENES, document)
    assert "[x, y, width, height]" in refusal(tmp_path)


def test_coco_splits_that_number_classes_differently(tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    s.write_json(tmp_path / "all.json", s.coco_document(SCENES))
    s.write_json(tmp_path / "train.json", s.coco_document(SCENES[:2]))
    s.write_json(tmp_path / "val.json", s.coco_document(SCENES[2:], {"washer": 1, "bolt": 2}))
    inspection = check(tmp_path)
    assert "val.json: washer is 1 here, but 2" in found(inspection, "numbered_differently")[0]
    assert_holds(inspection.usable().split("val"), SCENES[2:])
    assert len(inspection.dataset) == 3
    s.write_json(tmp_path / "all.json", s.coco_document(s.scenes_of("c.png")))
    assert "label one image differently" in refusal(tmp_path)


def test_voc_image_sets_difficult_objects_and_parts(tmp_path):
    documents = [s.voc_document(scene) for scene in SCENES]
    s.tag_at(documents[0], "object/difficult").text = "1"
    part = ElementTree.fromstring("<part><name>head</name><bndbox><xmin>9</xmin></bndbox></part>")
    s.tag_at(documents[1], "object").insert(0, part)
    s.write_voc(tmp_path / "VOCdevkit/VOC2007", SCENES, documents)
    for name, text in {"trainval": "a\nb\n", "val": "b\n", "test": "c.png\n"}.items():
        s.write_text(tmp_path / f"VOCdevkit/VOC2007/ImageSets/Main/{name}.txt", text)
    inspection = check(tmp_path)
    dataset = inspection.usable()
    [finding] = inspection.findings
    assert "an object has part" in str(finding)
    for split, scene in zip(("train", "val", "test"), SCENES, strict=True):
        assert_holds(dataset.split(split), [scene])
    assert dataset.kinds.tolist() == [Kind.DIFFICULT] + [Kind.NORMAL] * 5
    assert dataset.boxes[0].tolist() == list(SCENES[0].things[0].box)


def test_voc_segmentation(tmp_path):
    s.write_voc(tmp_path, SCENES)
    for scene in SCENES:
        ids = id_map(scene)
        ids[0] = 255
        for folder in ("SegmentationObject", "SegmentationClass"):
            picture = Image.fromarray(ids)
            picture.putpalette([at % 251 for at in range(768)])
            s.write_image(tmp_path / folder / scene.name, picture)
    assert_holds(read_dataset(tmp_path), WITH_MASKS)
    dataset = read_dataset(tmp_path, masks_as="classes")
    assert dataset.class_ids == (0, 1, 2)
    assert (dataset[0].read_label_map()[0] == NO_CLASS).all()


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1", "windows-1252"])
def test_voc_in_the_encoding_that_it_declares(encoding, tmp_path):
    scenes = save("voc", tmp_path, [s.Scene("a.png", [s.Thing("é", (3, 4, 27, 30))])])
    text = (file := tmp_path / "Annotations/a.xml").read_text("utf-8")
    s.write_text(file, f'<?xml version="1.0" encoding="{encoding}"?>\n{text}', encoding)
    assert_holds(read_dataset(tmp_path), scenes)


def test_voc_beside_images_that_were_renamed(tmp_path):
    s.write_images(tmp_path, SCENES)
    for scene in SCENES:
        root = s.voc_document(scene)
        s.tag_at(root, "filename").text = "a.png"
        s.write_text(tmp_path / f"{scene.stem}.xml", ElementTree.tostring(root, "unicode"))
    assert_holds(read_dataset(tmp_path), SCENES)
    (tmp_path / "b.png").unlink()
    assert_holds(read_dataset(tmp_path), SCENES[::2])


@pytest.mark.parametrize(
    ("format", "name", "text", "cause"),
    [
        ("voc", "Annotations/b.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotation/>', "entities"),
        (
            "voc",
            "Annotations/b.xml",
            f"<annotation>{'<a>' * 300}{'</a>' * 300}</annotation>",
            "limit",
        ),
        ("voc", "Annotations/b.xml", "", "not valid XML"),
        ("voc", "Annotations/b.xml", '<?xml version="1.0" encoding="GBK"?><annotation/>', "UTF-8"),
        ("labelme", "b.json", '{"shapes": ' + "[" * 100_000, "limit"),
        ("labelme", "b.json", "", "not valid JSON"),
        ("kitti", "training/label_2/b.txt", "\xe9", "UTF-8"),
        ("yolo", "labels/train/b.txt", "Label this one later", "not a number"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_label_file_is_not_an_empty_image(format, name, text, cause, tmp_path):
    save(format, tmp_path, SCENES)
    s.write_text(tmp_path / name, text, "latin-1")
    inspection = check(tmp_path)
    assert any(name in str(finding) and cause in str(finding) for finding in inspection.findings)
    assert_holds(inspection.usable(), SCENES[::2])


def test_limits_on_yaml_and_file_size(tmp_path):
    save("yolo", tmp_path, SCENES)
    for text, cause in [
        ("names: !!python/name:os.sep ''", "tag"),
        ("names: " + "[" * 5000, "limit of 200"),
        ("names: [a, b]\n" + "#" * (5 << 20), "limit of 4 MB"),
    ]:
        s.write_text(tmp_path / "data.yaml", text)
        assert "data.yaml" in refusal(tmp_path)
        assert cause in refusal(tmp_path)


def test_via_class_attribute(tmp_path):
    s.write_images(tmp_path, SCENES)
    document = s.via_document(tmp_path, SCENES)
    for region in (region for entry in document.values() for region in entry["regions"]):
        name = region["region_attributes"]["class"]
        region["region_attributes"] = {"part": {name: True, "nut": False}, "state": "worn"}
    s.write_json(tmp_path / "via.json", document)
    assert "--class-attribute" in refusal(tmp_path)
    assert "state" in refusal(tmp_path, class_attribute="kind")
    assert_holds(read_dataset(tmp_path, class_attribute="part"), WITH_MASKS)


def test_via_csv_and_a_turned_ellipse(tmp_path):
    s.write_images(tmp_path, SCENES[:1])
    shape = {"name": "ellipse", "cx": 30, "cy": 24, "rx": 20, "ry": 5, "theta": math.pi / 2}
    with (tmp_path / "via.csv").open("w", newline="", encoding="utf-8") as file:
        header = ["filename", "region_shape_attributes", "region_attributes"]
        csv.writer(file).writerows([header, ["a.png", json.dumps(shape), "{}"]])
    dataset = read_dataset(tmp_path, classes="seed")
    assert dataset.classes == ("seed",)
    assert dataset.boxes[0] == pytest.approx([25, 4, 35, 44], abs=0.01)


def test_labelme_groups_ignore_regions_and_an_embedded_image(tmp_path):
    scene = s.Scene("a.png", [*SCENES[0].things, s.Thing("__ignore__", (0, 40, 9, 48))])
    s.write_images(tmp_path / "elsewhere", [scene])
    document = labelme_document(scene)
    for shape in document["shapes"][:2]:
        shape.update(label="bolt", group_id=0)
    document["imageData"] = base64.b64encode((tmp_path / "elsewhere/a.png").read_bytes()).decode()
    s.write_json(tmp_path / "data/a.json", document)
    (sample,) = read_dataset(tmp_path / "data")
    assert np.array_equal(sample.read_image(), scene.paint())
    assert sample.instances.labels.tolist() == [0, NO_CLASS]
    assert sample.instances.masks[0].bitmap().area == np.count_nonzero(id_map(SCENES[0]))


@pytest.mark.parametrize("given", ["", "data.yaml", "train"])
def test_yolo_from_roboflow(given, tmp_path):
    for split, scenes in (("train", SCENES[:2]), ("valid", SCENES[2:])):
        s.write_images(tmp_path / split / "images", scenes)
        for scene in scenes:
            s.write_text(tmp_path / split / f"labels/{scene.stem}.txt", s.yolo_text(scene))
    s.write_images(tmp_path / "test/images", [s.Scene("hidden.png", [])])
    settings = "train: ../train/images\nval: ../valid/images\nnames: ['bolt', 'washer']\n"
    s.write_text(tmp_path / "data.yaml", settings)
    dataset = read_dataset(tmp_path / given)
    assert_holds(dataset.split("train"), s.expect(SCENES[:2], masks=True))
    assert dataset.splits == (("train",) if given == "train" else ("train", "val"))


def test_yolo_from_labelimg_with_lists_in_another_folder(tmp_path):
    s.write_images(data := tmp_path / "data/images", SCENES)
    for scene in SCENES:
        s.write_text(data / f"{scene.stem}.txt", s.yolo_text(scene).replace(".", ","))
    assert read_dataset(data).classes == ("0", "1")
    assert_holds(read_dataset(data, classes="bolt,washer"), WITH_MASKS)
    s.write_text(data / "classes.txt", "bolt\nwasher\n")
    assert_holds(read_dataset(data), WITH_MASKS)
    s.write_text(tmp_path / "data/fit.txt", "./images/a.png\n./images/b.png\n")
    s.write_text(tmp_path / "data/held.txt", "/home/me/images/c.png\n")
    settings = tmp_path / "settings/parts.yaml"
    s.write_text(settings, "path: ../data\ntrain: fit.txt\nval: held.txt\nnames: [bolt, washer]")
    assert_holds(read_dataset(settings).split("val"), SCENES[2:])


def test_yolo_objects_in_parts_and_with_holes(tmp_path):
    def closed(*boxes):
        rings = [s.Thing("", box).outline() for box in boxes]
        return s.yolo_line(0, np.ravel([[*ring, ring[0]] for ring in rings]), 64, 48)

    lines = closed((0, 0, 4, 4), (30, 0, 34, 4), (0, 30, 4, 34))
    lines += closed((40, 20, 60, 40), (45, 25, 50, 30))
    s.write_yolo(tmp_path, SCENES[:1], lambda _: lines)
    assert [m.bitmap().area for m in read_dataset(tmp_path)[0].instances.masks] == [48, 375]


def test_kitti_types_are_classes_as_spelt(tmp_path):
    names = ["Person_sitting", "traffic light", "DontCare", "car", "Car"]
    things = [s.Thing(name, (10 * at, 0, 10 * at + 8, 9)) for at, name in enumerate(names)]
    s.write_kitti(tmp_path, s.Scene("000001.png", things))
    s.write_images(tmp_path / "testing/image_2", [s.Scene("000001.png", [])])
    s.write_images(tmp_path / "training/image_3", [s.Scene("000001.png", [])])
    inspection = check(tmp_path)
    assert inspection.usable().classes == ("Car", "Person_sitting", "car", "traffic light")
    assert inspection.dataset.names[0].endswith("training/image_2/000001.png")
    assert inspection.dataset.kinds.tolist() == [0, 0, Kind.DONT_CARE, 0, 0]
    assert found(inspection, "similar_classes") == ["'Car' and 'car'"]
