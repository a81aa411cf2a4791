"""Which mask goes with which image, in folders as they come; and whether `check`'s advice works."""

import json
import re
import shlex

import numpy as np
import pytest
import tifffile
from PIL import Image

import maskwright
from maskwright import check, read_dataset
from maskwright.cli import main
from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets.reading import read_validation

from ..layouts import found, refusal


def square(number, value=255):
    """Each number has a place of its own, so that a mask on the wrong image shows."""
    mask = np.zeros((24, 64), np.uint8)
    mask[4:14, 2 + 4 * number : 12 + 4 * number] = value
    return mask


def photo(number):
    noise = np.random.default_rng(number).integers(0, 40, (24, 64), np.uint8)
    return noise + square(number, 180)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write(root, image, mask, keys=(3, 4, 10, 11), start=0):
    for number, key in enumerate(keys, start):
        for name, draw in ((image, photo), (mask, square)):
            if name:
                save(root / name.format(key), draw(number))


def painted(sample):
    if sample.instances is None:
        return sample.read_label_map() > 0
    return sample.instances.to_label_image(sample.size[::-1]) > 0


def assert_paired(dataset, count):
    assert len(dataset) == count
    for sample in dataset:
        assert np.array_equal(painted(sample), sample.read_image()[..., 0] > 110), sample.name


def advised(text):
    """What each command that a message advises gives, when it is run as it is written."""
    commands = re.findall(r"`maskwright (check [^`]+)`", text)
    assert commands, text
    for words in map(shlex.split, commands):
        assert main(words) == 0
        yield read_dataset(words[1], masks=words[3::2])


LAYOUTS = [
    ("01/t{:03}.tif", "01_GT/SEG/man_seg{:03}.tif"),
    ("imc/E{}_imc.tif", "cells/E{}_mask.tif"),
    ("B{:02}_dapi.tif", "B{:02}_masks.tif"),
    ("B{:02}_dapi.tif", "B{:02}_outline.tif"),
    ("raw/{:02}.png", "mitochondria/{:02}.png"),
    ("raw/slice_{:04}.png", "membranes/z{}.png"),
    ("training/images/{}_training.tif", "training/1st_manual/{}_manual1.gif"),
    ("{}_sat.jpg", "{}_mask.png"),
    ("x/2024_03_plate2_w{}_c0.png", "y/2024_03_plate2_w{}_annotated.png"),
    ("images/a{}.ome.tif", "labels/a{}.ome.tif.png"),
    ("case{}/image.png", "case{}/mask.png"),
    ("case{}/t1.png", "case{}/outline.png"),
    ("cases/{}/raw/scan.png", "masks/{}.png"),
    ("images/{}.png", "masks/{}/mask.png"),
    ("s [x={},y=0,w=64,h=24].tif", "s [x={},y=0,w=64,h=24]-labelled.tif"),
    ("P{0}/P{0}_Image/P{0}.bmp", "P{0}/P{0}_lesion/P{0}_lesion.bmp"),
    ("imagesTr/case_{:03}_0000.png", "labelsTr/case_{:03}.png"),
    ("Patient_{}/ct.png", "Patient_{}/seg/Patient_liver.png"),
]


@pytest.mark.parametrize("keys", [(3, 4, 10, 11), range(12)], ids=len)
@pytest.mark.parametrize(("image", "mask"), LAYOUTS)
def test_names_pair_by_what_tells_them_apart(image, mask, keys, tmp_path):
    write(tmp_path, image, mask, keys)
    inspection = check(tmp_path)
    assert_paired(inspection.usable(), len(keys))
    assert inspection.dataset.classes == ("background", "object") or "gif" in mask
    said = "".join(found(inspection, "interpretation"))
    assert re.search(rf"{len(keys)} masks paired with {len(keys)} images, such as ", said)
    assert any(f"{mask.format(key)} with {image.format(key)}" in said for key in keys)


@pytest.mark.parametrize("masked", [[1], [0, 3], [2, 3]])
@pytest.mark.parametrize(("image", "mask"), LAYOUTS[:3])
def test_only_some_images_have_masks(image, mask, masked, tmp_path):
    write(tmp_path, image, mask, keys := [3, 4, 10, 11])
    for at in {0, 1, 2, 3} - {*masked}:
        (tmp_path / mask.format(keys[at])).unlink()
    assert_paired(read_dataset(tmp_path), len(masked))


def test_each_film_takes_its_own_masks_and_never_the_markers(tmp_path):
    for start, film in ((0, "01"), (4, "02")):
        write(tmp_path, film + "/t{:03}.tif", film + "_ST/SEG/man_seg{:03}.tif", start=start)
        write(tmp_path, "", film + "_GT/TRA/man_track{:03}.tif", start=9)
    assert_paired(read_dataset(tmp_path), 8)
    (tmp_path / "02/t004.tif").unlink()
    inspection = check(tmp_path)
    assert_paired(inspection.usable(), 7)
    assert "02_ST/SEG/man_seg004.tif" in found(inspection, "missing_image")[0]


def test_rival_masks_are_refused_with_a_command_for_each(tmp_path):
    root = tmp_path / "my data"
    for start, film in ((0, "01"), (4, "02")):
        write(root, film + "/t{:03}.tif", film + "_ST/SEG/man_seg{:03}.tif", start=start)
        write(root, "", film + "_GT/SEG/man_seg{:03}.tif", [3], start)
    gold, silver = advised(refusal(root))
    assert_paired(gold, 2)
    assert_paired(silver, 8)


def test_rival_images_are_refused_with_a_command_for_each(tmp_path):
    write(tmp_path, "dapi/{}.png", "masks/{}.png")
    write(tmp_path, "gfp/{}.png", "")
    datasets = list(advised(refusal(tmp_path)))
    assert [dataset.names[0].split("/")[-2] for dataset in datasets] == ["dapi", "gfp"]


def test_two_stains_in_one_folder_are_refused(tmp_path):
    write(tmp_path, "B{}_dapi.tif", "B{}_masks.tif")
    write(tmp_path, "B{}_bright_field.tif", "")
    assert re.search(r"B10_masks.tif fits several.*B10_bright_field.*B10_dapi", refusal(tmp_path))


def test_numbers_that_are_one_off_are_refused(tmp_path):
    write(tmp_path, "images/t{}.png", "", range(5))
    write(tmp_path, "", "masks/m{}.png", range(1, 6))
    assert re.search(r"m5.png has no image, and .*t0.png has no mask", refusal(tmp_path))


def test_another_plates_masks_pair_only_on_request(tmp_path):
    write(tmp_path, "images/plate1_A{}.png", "masks/plate2_A{}.png")
    (dataset,) = advised(refusal(tmp_path))
    assert_paired(dataset, 4)


def test_masks_that_were_not_used_come_with_a_command_that_uses_them(tmp_path):
    write(tmp_path, "images/{}_training.png", "1st_manual/{}_manual1.png")
    write(tmp_path, "", "mask/{}_training_mask.png", start=6)
    (dataset,) = advised("".join(found(check(tmp_path), "labels_not_used")))
    assert_paired(dataset, 4)


@pytest.mark.parametrize("home", ["nuclei", "gt/SEG"])
def test_a_folder_of_masks_alone_asks_for_the_images(home, tmp_path):
    write(tmp_path, "elsewhere/t{}.png", f"deep/er/{home}/m{{}}.png")
    message = refusal(tmp_path / "deep/er" / home)
    (dataset,) = advised(message.replace("IMAGES", (tmp_path / "elsewhere").as_posix()))
    assert_paired(dataset, 4)
    assert "--masks" in refusal(tmp_path / "elsewhere")


def test_names_with_nothing_in_common_are_not_paired_by_their_order(tmp_path):
    write(tmp_path, "photos/{}.png", "", ["ant", "bee"])
    write(tmp_path, "", "masks/{}.png", ["cat", "dog"])
    chosen = (refusal(data, masks=tmp_path / "masks") for data in (tmp_path, tmp_path / "photos"))
    for message in (refusal(tmp_path), *chosen):
        assert re.search(r"No mask is named after an image.*cat\.png.*ant\.png", message)


def test_masks_chooses_among_folders_that_no_word_marks(tmp_path):
    write(tmp_path, "raw/{}.png", "mitochondria/{}.png")
    write(tmp_path, "", "membranes/{}.png", start=7)
    assert_paired(read_dataset(tmp_path, masks=tmp_path / "mitochondria"), 4)
    assert read_dataset(tmp_path).classes == ("background", "membranes", "mitochondria")


def test_masks_may_lie_anywhere_with_their_class_names(tmp_path):
    write(tmp_path, "set/images/train/{}.png", "test_run/set_gt/train/{}.png")
    write(tmp_path, "set/images/val/{}.png", "test_run/set_gt/val/{}.png", start=4)
    (tmp_path / "test_run/classes.txt").write_text("crack", encoding="utf-8")
    dataset = read_dataset(tmp_path / "set", masks=tmp_path / "test_run/set_gt")
    assert_paired(dataset, 8)
    assert (dataset.splits, dataset.classes) == (("train", "val"), ("background", "crack"))
    assert "does not exist" in refusal(tmp_path / "set", masks=tmp_path / "none")
    assert "Leave one out" in refusal(tmp_path / "set", masks=tmp_path / "test_run", format="coco")


def test_several_datasets_each_take_their_own_masks(tmp_path):
    write(tmp_path, "a/{}.png", "x/{}.png")
    write(tmp_path, "b/{}.png", "y/{}.png", start=4)
    data = [tmp_path / "a", tmp_path / "b"]
    assert_paired(read_dataset(data, masks=[tmp_path / "x", tmp_path / "y"]), 8)
    assert "give --masks 2 times" in refusal(data, masks=tmp_path / "x")


def test_validation_images_share_the_folder_of_masks_but_never_a_mask(tmp_path):
    write(tmp_path, "a/{}.png", "painted/{}.png")
    write(tmp_path, "b/{}.png", "painted/{}.png", [20, 21], start=4)
    write(tmp_path, "c/{}.png", "", start=6)
    options = ReadOptions(masks=tmp_path / "painted")
    training = read_dataset(tmp_path / "a", masks=options.masks)
    assert_paired(read_validation(tmp_path / "b", options, training, None), 2)
    with pytest.raises(maskwright.MaskwrightError, match="can't tell the mask"):
        read_validation(tmp_path / "c", options, training, None)


def test_a_picture_may_have_the_word_mask_in_its_name(tmp_path):
    write(tmp_path, "images/{}.png", "masks/{}.png", ["face_mask", "glove", "label_3"])
    assert_paired(read_dataset(tmp_path), 3)


def test_a_mask_whose_image_is_gone_lands_on_no_other(tmp_path):
    write(tmp_path, "images/{}.png", "masks/{}.png", ["a_1", "a_1_2", "b", "c"])
    for lost in ("images/a_1_2.png", "masks/a_1.png"):
        (tmp_path / lost).unlink()
    assert_paired(read_dataset(tmp_path), 2)


def test_mvtec_loco(tmp_path):
    for start, kind in ((0, "logical"), (3, "structural")):
        write(
            tmp_path,
            f"test/{kind}/{{:03}}.png",
            f"ground_truth/{kind}/{{:03}}/000.png",
            range(3),
            start,
        )
    save(tmp_path / "ground_truth/logical/002/001.png", square(9, 254))
    save(tmp_path / "test/logical/002.png", photo(2) + square(9, 180))
    for split in ("train", "validation", "test"):
        save(tmp_path / split / "good/000.png", photo(len(split)) % 40)
    assert_paired(dataset := read_dataset(tmp_path), 9)
    assert dataset.classes == ("background", "logical", "structural")


@pytest.mark.parametrize(
    ("ids", "classes"), [((1, 1), ("background", "Anomaly")), ((3, 5), ("0", "3", "5"))]
)
def test_visa(ids, classes, tmp_path):
    rows = ["image,label,mask"]
    for start, part in ((0, "candle"), (2, "cashew")):
        write(tmp_path, part + "/Data/Images/Anomaly/{:03}.JPG", "", range(2), start)
        for number, value in enumerate(ids):
            mask = f"{part}/Data/Masks/Anomaly/{number:03}.png"
            save(tmp_path / mask, square(start + number, value))
            save(
                tmp_path / f"{part}/Data/Images/Normal/{number:03}.JPG", photo(start + number) % 40
            )
            rows.append(f"{part}/Data/Images/Anomaly/{number:03}.JPG,scratch,{mask}")
            rows.append(f"{part}/Data/Images/Normal/{number:03}.JPG,normal,")
        (tmp_path / part / "image_anno.csv").write_text("\n".join(rows), encoding="utf-8")
    assert_paired(dataset := read_dataset(tmp_path), 8)
    assert dataset.classes == classes
    assert_paired(read_dataset(tmp_path / "candle"), 4)


def strokes(number):
    labels = np.zeros((24, 64), np.uint8)
    labels[8:10, 3 + 4 * number : 11 + 4 * number], labels[18:21, 5:60] = 1, 2
    return labels


def test_ilastiks_strokes_leave_the_rest_unlabelled(tmp_path):
    write(tmp_path, "{}.png", "", range(3))
    for number in range(3):
        save(tmp_path / f"{number}_Labels.tif", strokes(number))
        save(tmp_path / f"{number}_Simple Segmentation.tif", 2 - square(number, 1))
    inspection = check(tmp_path, classes="cell,ground")
    assert "0 is unlabelled" in found(inspection, "unsure_interpretation")[0]
    assert inspection.dataset.classes == ("cell", "ground")
    assert np.array_equal(inspection.dataset[1].read_label_map(), strokes(1).astype(int) - 1)
    assert read_dataset(tmp_path, ignore_label=255, masks_as="classes").class_ids == (0, 1, 2)


def test_naparis_labels_are_no_strokes(tmp_path):
    write(tmp_path, "{}.png", "", range(3))
    for number in range(3):
        save(tmp_path / f"{number}_Labels.tif", np.int32(square(number, 1) + square(8, 2)))
    assert not found(check(tmp_path, masks_as="classes"), "unsure_interpretation")


@pytest.mark.parametrize("names", [["Background", "Tumor", "Stroma"], ["Tumor", "Stroma"]])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_qupaths_tiles_have_a_channel_for_each_class(kind, names, tmp_path):
    write(tmp_path, "s [x={},y=0].jpg", "", range(3))
    for number in range(3):
        layers = {"Background": square(0, 0), "Tumor": square(number), "Stroma": square(2)}
        layers["Stroma"][10:] = 255
        notes = {"Labels": names} if kind == "imagej" else {"Channel": {"Name": names}}
        how = {kind: True, "metadata": {"axes": "CYX", **notes}, "photometric": "minisblack"}
        tifffile.imwrite(
            tmp_path / f"s [x={number},y=0].tif", np.stack([layers[n] for n in names]), **how
        )
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, dataset.class_ids) == (("background", "Tumor", "Stroma"), (0, 1, 2))
    want = np.where(layers["Tumor"], 1, np.where(layers["Stroma"], 2, 0))
    assert np.array_equal(dataset[2].read_label_map(), want)


def test_a_stack_is_not_called_skipped_and_its_copies_keep_its_name(tmp_path):
    (data := tmp_path / "data").mkdir()
    planes = np.arange(6).reshape(2, 3)
    for name in ("organoid", "spheroid"):
        images, masks = (
            np.uint8([[draw(n) for n in row] for row in planes]) for draw in (photo, square)
        )
        tifffile.imwrite(data / f"{name}.tif", images, imagej=True, metadata={"axes": "TZYX"})
        how = {"ome": True, "metadata": {"axes": "ZTYX"}}
        tifffile.imwrite(data / f"{name}_instances.tif", np.swapaxes(masks, 0, 1), **how)
    inspection = check(data)
    assert_paired(inspection.usable(), 12)
    assert not found(inspection, "unlabelled_skipped")
    for to in ("coco", "yolo"):
        maskwright.convert(data, to=to, out=tmp_path / to)
        assert_paired(read_dataset(tmp_path / to), 12)
    images = json.loads((tmp_path / "coco/train.json").read_bytes())["images"]
    assert images[7]["file_name"] == "images/train/spheroid/000001.tiff"
    assert (tmp_path / "yolo/labels/train/spheroid_000001.txt").is_file()


@pytest.mark.parametrize(
    ("name", "count", "task"),
    [("dividing-nuclei", 40, "masks"), ("mitochondria", 20, "label_maps")],
)
def test_real_sets_as_they_lie(name, count, task, real_data):
    dataset = read_dataset(real_data / name)
    assert (len(dataset), dataset.task) == (count, task)
    mask = {"dividing-nuclei": "01_ST/SEG/man_seg007.tif", "mitochondria": "mitochondria/07.png"}
    assert np.array_equal(
        painted(dataset[7]), np.array(Image.open(real_data / name / mask[name])) > 0
    )


def test_a_field_of_view_is_not_learnt_in_place_of_the_labels(tmp_path):
    write(tmp_path, "images/{}_training.tif", "1st_manual/{}_manual1.gif")
    for key in (3, 4, 10, 11):
        save(tmp_path / f"mask/{key}_training_mask.gif", np.pad(np.full((20, 60), 255, "u1"), 2))
    labels, views = advised(refusal(tmp_path))
    assert_paired(labels, 4)
    assert all(painted(sample).sum() == 20 * 60 for sample in views)


def test_healthy_images_beside_numbered_cells_are_not_background(tmp_path):
    write(tmp_path, "healthy/h{}.png", None)
    for key in range(3):
        save(tmp_path / f"tumour/t{key}.png", photo(key))
        cells = np.max([square(2 * n + key, n + 1) for n in range(6)], 0)
        save(tmp_path / f"tumour/t{key}_mask.png", cells)
    dataset = read_dataset(tmp_path)
    assert [len(sample.instances) for sample in dataset] == [6, 6, 6]


@pytest.mark.parametrize(("images", "masks"), [(range(5), range(1, 6)), (range(1, 6), range(5))])
def test_numbers_from_0_and_from_1_are_refused(images, masks, tmp_path):
    write(tmp_path, "images/image_{}.png", None, images)
    write(tmp_path, None, "masks/mask_{}.png", masks)
    assert "numbered differently" in refusal(tmp_path)


def test_the_masks_of_another_plate_are_paired_only_when_asked(tmp_path):
    write(tmp_path / "other", "images/plate1/A{}.png", "masks/plate2/A{}.png")
    [dataset] = advised(refusal(tmp_path / "other"))
    assert_paired(dataset, 4)
    write(tmp_path / "redrawn", "Task1-2_images/v1/A{}.png", "Task2_masks/v2/A{}.png")
    assert_paired(read_dataset(tmp_path / "redrawn"), 4)


@pytest.mark.parametrize("value", [255, 2])
@pytest.mark.parametrize(
    ("image", "mask", "people"),
    [
        ("images/s{}.png", "masks/s{}_WHO.png", ("anna", "joanna")),
        ("images/s{}.png", "masks/s{}_WHO.png", ("rater1", "rater11")),
        ("images/s{}.png", "masks/s{}_WHO_mask.png", ("1stHO", "2ndHO")),
        ("s{}.png", "s{}_mask_WHO.png", ("anna", "ben")),
        ("images/{}.png", "masks/WHO_{}.png", ("anna", "ben")),
        ("case{}/image.png", "case{}/mask_WHO.png", ("anna", "ben")),
    ],
)
def test_two_raters_in_one_folder_are_chosen_between(tmp_path, image, mask, people, value):
    root = tmp_path / "set [1]"
    write(root, image, None)
    for shift, person in enumerate(people):
        for number, key in enumerate((3, 4, 10, 11)):
            drawn = np.roll(square(number, value), shift, 0)
            save(root / mask.format(key).replace("WHO", person), drawn)
    message, tops = refusal(root), []
    for dataset in advised(message):
        assert len(dataset) == 4
        [top] = {int(painted(sample).any(1).argmax()) for sample in dataset}
        tops.append(top)
    assert sorted(tops) == [4, 5]
    pattern = re.findall(r'--masks "([^"]+)"', message)[0]
    assert len(read_dataset(root, masks=pattern, masks_as="components", unlabelled="empty")) == 4
    assert "fits no image" in refusal(root, masks=str(root / "*_carl.png"))
