"""What the tools behind each format mean by their files, and demand of ours."""

import numpy as np
import pytest
import yaml
from PIL import Image

from maskwright import check, convert, read_dataset
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.masks import as_run_lengths

from .. import scenes as s
from ..layouts import assert_holds, found, id_map, labelme_document, refusal, save

SCENES = s.scenes_of("a.png", "b.png", "c.png", shape="ell")


def save_shapes(folder, *things, **changes):
    scene = s.Scene("a.png", things)
    document = labelme_document(scene)
    for shape in document["shapes"]:
        shape.update(changes)
    s.write_images(folder, [scene])
    s.write_json(folder / "a.json", document)


def masks_in(dataset):
    return [as_run_lengths(mask, 48, 64).to_array() for mask in dataset[0].instances.masks]


@pytest.mark.parametrize("shape", ["rect", "ell"])
@pytest.mark.parametrize("group", [None, 1])
def test_labelme_paints_the_background_over_earlier_shapes_only(shape, group, tmp_path):
    ring, island = s.Thing("ring", (4, 4, 40, 44), shape), s.Thing("ring", (9, 31, 13, 35), "ell")
    hole, notch = (s.Thing("_background_", box) for box in [(8, 30, 20, 40), (34, 36, 70, 60)])
    save_shapes(tmp_path, ring, hole, notch, island, group_id=group)
    inspection = check(tmp_path)
    ring, hole, notch, island = (thing.mask(64, 48) for thing in (ring, hole, notch, island))
    ring &= ~hole & ~notch
    expected = [ring | island] if group else [ring, island]
    assert np.array_equal(masks_in(inspection.usable()), expected)
    assert inspection.dataset.classes == ("ring",)
    assert [text.rpartition(", ")[2] for text in found(inspection, "hole_cut")] == ["shape 1"]


def test_labelme_holes_follow_the_class_map(tmp_path):
    ring = s.Thing("ring", (4, 4, 40, 44), "ell")
    save_shapes(
        tmp_path, ring, s.Thing("_background_", (8, 30, 12, 34)), s.Thing("gap", (20, 30, 23, 33))
    )
    dataset = read_dataset(tmp_path, class_map="_background_=dirt,gap=_background_")
    assert [mask.sum() for mask in masks_in(dataset)] == [ring.mask(64, 48).sum() - 9, 16]


@pytest.mark.parametrize(
    "box", [(0, 0, 64, 48), (50, 0, 60, 9), (9, 9, 9, 9), (9, 9, 1e12, 1e12), (9, 9, np.nan, 20)]
)
def test_a_labelme_background_around_or_beside_an_object_is_no_hole(box, tmp_path):
    ring = s.Thing("ring", (4, 4, 40, 44), "ell")
    save_shapes(tmp_path, ring, s.Thing("_background_", box))
    assert np.array_equal(masks_in(read_dataset(tmp_path)), [ring.mask(64, 48)])


def test_labelme_boxes_have_no_holes(tmp_path):
    save_shapes(tmp_path, s.Thing("car", (4, 4, 40, 44)), s.Thing("_background_", (0, 0, 9, 48)))
    dataset = read_dataset(tmp_path)
    assert (dataset.task, dataset.boxes.tolist()) == ("boxes", [[4, 4, 40, 44]])


def test_yolo_output_has_a_val_split_and_never_mixes_boxes_with_polygons(tmp_path, caplog):
    things = [s.Thing("bolt", (3, 4, 27, 30), "ell"), s.Thing("bolt", (32, 12, 48, 36))]
    save("yolo", tmp_path / "in", [s.Scene("a.png", things), s.Scene("b.png", things[1:])])
    caplog.set_level("INFO", "maskwright")
    convert(tmp_path / "in", to="yolo", out=(out := tmp_path / "out"))
    settings = yaml.safe_load((out / "data.yaml").read_bytes())
    assert settings["val"] == settings["train"] == "images/train"
    assert "need a val split" in caplog.text and "rectangular masks (2)" in caplog.text
    corners = [0.5, 0.25, 0.75, 0.25, 0.75, 0.75, 0.5, 0.75]
    assert np.loadtxt(out / "labels/train/b.txt") == pytest.approx([0, *corners], abs=1e-5)
    inspection = check(out)
    assert inspection.usable().splits == ("train",)
    assert not found(inspection, "leaked_image")


@pytest.mark.parametrize("key", ["val", "valid", "validation"])
def test_yolos_words_for_the_val_split(key, tmp_path):
    for place, scenes in (("fit", SCENES[:2]), ("held", SCENES[2:])):
        s.write_images(tmp_path / "images" / place, scenes)
        for scene in scenes:
            s.write_text(tmp_path / f"labels/{place}/{scene.stem}.txt", s.yolo_text(scene))
    settings = f"train: images/fit\n{key}: images/held\nnames: [bolt, washer]\n"
    s.write_text(tmp_path / "data.yaml", settings)
    assert_holds(read_dataset(tmp_path).split("val"), SCENES[2:])


def test_yolo_polygons_with_scores_are_refused_with_the_cure(tmp_path):
    s.write_yolo(tmp_path, SCENES, lambda scene: s.yolo_text(scene).replace("\n", " 0.87\n"))
    assert "save_conf=False" in refusal(tmp_path)


def test_voc_skips_the_half_labelled_images_of_its_action_task(tmp_path):
    labels = {"listed": "person", "jumping": "person", "outlined": "person", "extra": "dog"}
    scenes = [s.Scene(f"{n}.png", [s.Thing(label, (3, 4, 27, 30))]) for n, label in labels.items()]
    s.write_voc(tmp_path, scenes)
    s.write_image(tmp_path / "SegmentationObject/outlined.png", Image.fromarray(id_map(scenes[2])))
    s.write_text(tmp_path / "ImageSets/Main/train.txt", "listed\n")
    assert_holds(read_dataset(tmp_path), scenes)
    s.write_text(tmp_path / "ImageSets/Action/train.txt", "jumping\n")
    inspection = check(tmp_path, unlabelled="empty")
    assert_holds(inspection.usable(), [scenes[0], *scenes[2:]])
    assert any("(jumping) will be skipped" in note for note in found(inspection, "interpretation"))


def test_via_option_numbers_come_with_the_flag_that_names_them(tmp_path):
    things = [s.Thing(label, (10 * at, 4, 10 * at + 8, 30)) for at, label in enumerate("123x")]
    s.write_images(tmp_path, scenes := [s.Scene("a.png", things)])
    options = {"1": "cat", "2": "dog, wild", "3": "", "4": "unused", "x": "a cross"}
    project = {
        "_via_img_metadata": s.via_document(tmp_path, scenes),
        "_via_attributes": {"region": {"class": {"type": "dropdown", "options": options}}},
    }
    s.write_json(tmp_path / "project.json", project)
    inspection = check(tmp_path)
    assert inspection.usable().classes == ("1", "2", "3", "x")
    [warning] = found(inspection, "numbers_for_names")
    cured = check(tmp_path, class_map=warning.rpartition("--class-map ")[2])
    assert cured.usable().classes == ("3", "cat", "dog_wild", "x")
    assert not found(cured, "numbers_for_names")


@pytest.mark.parametrize("name", ["dontcare", "DONTCARE"])
def test_kittis_dontcare_in_any_case(name, tmp_path):
    s.write_kitti(tmp_path, s.Scene("a.png", [*SCENES[0].things, s.Thing(name, (0, 40, 9, 48))]))
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, dataset.kinds[2]) == (("bolt", "washer"), Kind.DONT_CARE)
