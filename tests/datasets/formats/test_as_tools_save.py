"""Layouts that are easy to misread, to refuse for nothing, or to report at too great a length."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from maskwright import check, convert, read_dataset
from maskwright.cli.app import main
from maskwright.core.images import ImageError, read_image
from maskwright.datasets.files.class_lists import read_class_list

from .. import scenes as s
from ..layouts import FORMATS, assert_holds, every_format, found, id_map, refusal, save

SCENES = s.scenes_of("a.png", "b.png", "c.png", shape="ell")
WITH_MASKS = s.expect(SCENES, masks=True)


def write_pairs(data, paint, image="images/{}.png", mask="masks/{}.png"):
    for scene in SCENES:
        s.write_image(data / image.format(scene.stem), scene.paint())
        s.write_image(data / mask.format(scene.stem), Image.fromarray(paint(scene)))


def split_sizes(dataset):
    return {name: len(dataset.split(name)) for name in dataset.splits}


@every_format
def test_the_name_of_an_unpacked_archive_is_no_split(format, tmp_path):
    save(format, tmp_path / "Bend test (1)/set", SCENES)
    assert read_dataset(tmp_path).splits == ("train",)


def test_splits_are_found_inside_a_folder_with_test_in_its_name(tmp_path):
    for split, scenes in (("train", SCENES[:2]), ("val", SCENES[2:])):
        s.write_images(tmp_path / "bend_test" / split, scenes)
        s.write_json(tmp_path / f"bend_test/annotations/{split}.json", s.coco_document(scenes))
    assert split_sizes(read_dataset(tmp_path)) == {"train": 2, "val": 1}


@pytest.mark.parametrize("names", ["obj.names", "parts.names", "obj/_darknet.labels"])
def test_darknet_names_and_lists(names, tmp_path):
    s.write_images(tmp_path / "obj", SCENES)
    for scene in SCENES:
        s.write_text(tmp_path / f"obj/{scene.stem}.txt", s.yolo_text(scene))
    s.write_text(tmp_path / names, "bolt\nwasher")
    s.write_text(tmp_path / "train.txt", "data/obj/a.png\ndata/obj/c.png\n")
    s.write_text(tmp_path / "valid.txt", "data/obj/b.png\n")
    assert_holds(dataset := read_dataset(tmp_path), WITH_MASKS)
    assert [name[-5:] for name in dataset.split("val").names] == ["b.png"]


def test_classes_never_swaps_a_datasets_own_names(tmp_path):
    save("yolo", tmp_path, SCENES)
    washers = [replace(x, things=[t for t in x.things if t.label == "washer"]) for x in SCENES]
    inspection = check(tmp_path, classes="washer,nut")
    assert_holds(inspection.usable(), washers)
    assert found(inspection, "absent_class") == ["nut, in --classes; the data has bolt, washer"]
    inspection = check(tmp_path, classes="bolt,ring")
    assert inspection.usable().classes == ("bolt", "ring")
    assert found(inspection, "classes_renamed")[0].endswith(": washer becomes ring")


def test_a_yaml_file_that_does_not_fit_its_folder(tmp_path):
    save("yolo", tmp_path, SCENES)
    s.write_text(tmp_path / "data.yaml", "train: images/train\nval: gone\nnames: [bolt, washer]")
    s.write_text(tmp_path / "labels/train/classes.txt", "washer\nbolt\n")
    inspection = check(tmp_path)
    assert found(inspection, "missing_split")[0].endswith("val: gone")
    assert "0 is washer here, but bolt in" in found(inspection, "lists_disagree")[0]


def test_a_parent_category_with_a_classs_name_is_no_renumbering(tmp_path):
    for split, scenes in (("train", SCENES[:2]), ("valid", SCENES[2:])):
        document = s.coco_document(scenes)
        children = [category | {"supercategory": "bolt"} for category in document["categories"]]
        document["categories"] = [{"id": 0, "name": "bolt", "supercategory": "none"}, *children]
        s.write_coco(tmp_path / split, scenes, document)
    inspection = check(tmp_path)
    assert inspection.findings == []
    assert inspection.usable().class_ids == (1, 2)


def test_voc_object_masks_in_the_palettes_colours(tmp_path):
    save("voc", tmp_path, SCENES)
    colours = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)
    for scene in SCENES:
        picture = Image.fromarray(colours[id_map(scene)])
        s.write_image(tmp_path / "SegmentationObject" / scene.name, picture)
    assert_holds(read_dataset(tmp_path), WITH_MASKS)


def test_kittis_test_list_is_about_other_images(tmp_path):
    scenes = s.scenes_of("tray 0.png", "tray 1.png", "#2.png")
    save("kitti", tmp_path / "in", scenes)
    s.write_images(tmp_path / "in/testing/image_2", scenes)
    for split, text in {"train": "tray 0", "val": "tray 1\n#2", "test": "tray 0"}.items():
        s.write_text(tmp_path / f"in/ImageSets/{split}.txt", text)
    assert not found(check(tmp_path / "in"), "leaked_image")
    convert(tmp_path / "in", to="voc", out=tmp_path / "out")
    assert split_sizes(read_dataset(tmp_path / "out")) == {"train": 1, "val": 2}


@pytest.mark.parametrize("format", ["coco", "voc", "via", "labelme", "kitti"])
def test_fractions_where_pixels_belong_are_refused(format, tmp_path):
    save(format, tmp_path, [s.Scene("a.png", [s.Thing("bolt", (0.1, 0.1, 0.9, 0.9))])])
    text = refusal(tmp_path)
    assert "Multiply each" in text and "Too much" not in text


@pytest.mark.parametrize("format", sorted(FORMATS.keys() - {"yolo"}))
def test_a_table_of_numbers_is_no_second_dataset(format, tmp_path):
    scenes = save(format, tmp_path / "data", SCENES)
    s.write_text(tmp_path / "data/a_cp_outlines.txt", "1,2,3,4,5,6\n")
    assert_holds(read_dataset(tmp_path), scenes)


def test_images_in_the_given_folder_come_before_their_namesakes(tmp_path):
    save("via", tmp_path / "annotations", SCENES)
    s.write_images(tmp_path / "other", SCENES)
    names = read_dataset(tmp_path / "annotations").names
    assert [name.split("/")[-2] for name in names] == ["annotations"] * 3


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.tif", "{}_cp_masks.png"),
        ("images/{}.jpg", "masks/{}.jpg.png"),
        ("images/{}.ome.tif", "masks/{}.tif"),
        ("{}_sat.jpg", "{}_mask.png"),
    ],
)
def test_marks_that_tools_add_to_one_name_of_a_pair(image, mask, tmp_path):
    write_pairs(tmp_path, id_map, image, mask)
    dataset = read_dataset(tmp_path, masks_as="instances")
    assert np.diff(dataset.offsets).tolist() == [2, 2, 2]


def test_masks_of_ones_beside_masks_of_255(tmp_path):
    write_pairs(tmp_path, lambda x: (id_map(x) > 0) * np.uint8(1 if x.stem == "a" else 255))
    for sample, scene in zip(read_dataset(tmp_path), SCENES, strict=True):
        assert (sample.read_label_map() == (id_map(scene) > 0)).all()
    assert read_dataset(tmp_path, ignore_label=255)[1].read_label_map().min() == -1


def test_black_and_white_in_16_bits(tmp_path):
    write_pairs(tmp_path, lambda scene: (id_map(scene) > 0) * np.uint16(65535))
    assert read_dataset(tmp_path).classes == ("background", "object")
    assert len(read_dataset(tmp_path, masks_as="instances").boxes) == 6


@pytest.mark.parametrize("text", ["cell\n", "background\ncell\n"])
def test_a_list_of_one_class_names_numbered_objects(text, tmp_path):
    write_pairs(tmp_path, id_map, mask="instances/{}.png")
    s.write_text(tmp_path / "classes.txt", text)
    assert read_dataset(tmp_path).classes == ("cell",)


def test_class_lists_with_ids_and_colours_or_a_number_sign(tmp_path):
    s.write_text(file := tmp_path / "classes.txt", "1 road 0 0 1\n7 dry grass 0 1 0\n")
    names = read_class_list(str(file))
    assert (names.by_number, names.colours) == ({1: "road", 7: "dry grass"}, [1, 256])
    s.write_text(file, "# sizes\n#8 screw\nnut\n")
    assert read_class_list(str(file)).names == ["#8 screw", "nut"]


@pytest.mark.parametrize("shape", [(1, 48, 64), (1, 1, 48, 64), (48, 64, 1), (1, 48, 64, 3)])
def test_tiff_axes_of_length_one(shape, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 4096, shape, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    assert np.array_equal(read_image(tmp_path / "a.tif"), pixels.reshape(48, 64, -1))


def test_tiff_with_many_unmarked_channels_last(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 4096, (48, 64, 20), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    with pytest.raises(ImageError, match="20 planes"):
        read_image(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif", [0, 19]), pixels[..., [0, 19]])


def test_an_option_that_does_nothing_is_named(tmp_path):
    save("voc", tmp_path, SCENES)
    findings = found(check(tmp_path, ignore_label=3, class_attribute="kind"), "idle_option")
    assert [text.split()[0] for text in findings] == ["--class-attribute", "--ignore-label"]


def test_many_classes_fit_on_one_screen(tmp_path, capsys):
    labels = ["bolt"] * 10 + [f"part{at}" for at in range(38)]
    corners = [(8 * (at % 8), 8 * (at // 8)) for at in range(48)]
    things = [s.Thing(n, (x, y, x + 6, y + 6)) for n, (x, y) in zip(labels, corners, strict=True)]
    save("voc", tmp_path, [s.Scene("a.png", things)])
    assert main(["check", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "27 rarer classes" in text and "part0 (1), part1 (1)" in text
    assert len(text.splitlines()) < 30
    assert len(found(check(tmp_path), "rare_class")) == 38
