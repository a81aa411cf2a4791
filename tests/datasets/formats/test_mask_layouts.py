"""Mask images that are smeared, oddly named, or carry their class in their path."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from maskwright import check, read_dataset

from .. import scenes as s
from ..layouts import found, refusal
from ..tool_cases import class_ids, crowded, object_ids, with_palette

SCENES = crowded("001.bmp", "002.bmp", "003.bmp")


def save(path, pixels, blur=0):
    image = Image.fromarray(pixels)
    s.write_image(path, image.filter(ImageFilter.GaussianBlur(blur)) if blur else image)


def assert_maps(dataset, expected, share=1.0):
    """`expected` has an array of class names for each image."""
    assert len(dataset) == len(expected)
    assert set(dataset.classes) == set(np.unique(expected))
    for sample, names in zip(dataset, expected, strict=True):
        assert (np.array(dataset.classes)[sample.read_label_map()] == names).mean() >= share


def named(*names):
    return [np.array(names)[class_ids(scene)] for scene in SCENES]


@pytest.mark.parametrize("blur", [0, 0.8])
@pytest.mark.parametrize("name", ["{}.png", "{}.gif", "../painted/{}.png", "{}_truth.png"])
def test_grey_classes_in_a_mask_that_no_word_marks(name, blur, tmp_path):
    s.write_images(home := tmp_path / "Dataset 1", SCENES)
    for scene in SCENES:
        save(home / name.format(scene.stem), np.uint8([0, 128, 255])[class_ids(scene)], blur)
    dataset = read_dataset(tmp_path, masks_as="classes")
    assert len(dataset.classes) == 3
    assert_maps(dataset, named(*dataset.classes), 0.96 if blur else 1)


def test_two_copies_of_a_photograph_are_no_pair(tmp_path):
    s.write_images(tmp_path, SCENES)
    for scene in SCENES:
        s.write_image(tmp_path / f"{scene.stem}.png", scene.paint())
    assert "no annotations" in refusal(tmp_path)


@pytest.mark.parametrize("quality", [60, 75, 95])
@pytest.mark.parametrize("seed", range(4))
def test_jpeg_masks_keep_their_objects(seed, quality, tmp_path):
    rng = np.random.default_rng(seed)
    levels = np.uint8([0, 128, 255])[np.indices((3, 3, 3)).reshape(3, -1).T]
    colours = np.vstack([levels[:1], rng.permutation(levels[1:])[:6]])
    ids, (y, x) = np.zeros((96, 128), np.uint8), np.mgrid[:96, :128]
    for number in range(6):
        centre = 24 + number % 3 * 38 + rng.uniform(-6, 6), 26 + number // 3 * 42
        ids[np.hypot(x - centre[0], y - centre[1]) < rng.uniform(6, 20)] = number + 1
    s.write_image(tmp_path / "images/a.png", s.Scene("a", [], 128, 96).paint())
    (tmp_path / "instances").mkdir()
    Image.fromarray(colours[ids]).save(tmp_path / "instances/a.jpg", quality=quality)
    inspection = check(tmp_path)
    masks = [
        m.bitmap().run_lengths(96, 128).to_array() for m in inspection.dataset[0].instances.masks
    ]
    assert len(masks) == 6
    for number in range(1, 7):
        assert max((m & (ids == number)).sum() / (m | (ids == number)).sum() for m in masks) > 0.8
    assert "a.jpg" in found(inspection, "smeared_mask")[0]


def test_jpeg_label_maps_take_the_listed_colours(tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    colours = np.uint8([(0, 0, 0), (60, 16, 152), (254, 221, 58)])
    for scene in SCENES:
        save(tmp_path / f"masks/{scene.stem}.jpg", colours[class_ids(scene)])
    rows = (f"{name},{r},{g},{b}\n" for name, (r, g, b) in zip("xyz", colours, strict=True))
    s.write_text(tmp_path / "class_dict.csv", "name,r,g,b\n" + "".join(rows))
    assert_maps(read_dataset(tmp_path), named(*"xyz"), 0.99)


def test_small_ids_saved_as_jpeg_are_refused(tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    for scene in SCENES:
        save(tmp_path / f"masks/{scene.stem}.jpg", object_ids(scene))
    assert "as PNG" in refusal(tmp_path)


def defects(tmp_path, image, mask, blur=0):
    """Returns the expected names, by image."""
    expected = {}
    for kind in ("crack", "good", "hole"):
        for number, scene in enumerate(SCENES[:2]):
            s.write_image(path := tmp_path / image.format(kind, number), scene.paint())
            pixels = (object_ids(scene) == 1 + (kind == "hole")) & (kind != "good")
            if kind != "good" or blur:
                save(tmp_path / mask.format(kind, number), pixels * np.uint8(255), blur)
            expected[path.as_posix()] = np.where(pixels, kind, "background")
    return expected


def test_mvtec_layout(tmp_path):
    expected = defects(tmp_path, "nut/test/{}/00{}.png", "nut/ground_truth/{}/00{}_mask.png")
    s.write_image(path := tmp_path / "nut/train/good/000.png", SCENES[2].paint())
    expected[path.as_posix()] = np.full((48, 64), "background")
    for given in (tmp_path, tmp_path / "nut"):
        inspection = check(given)
        assert_maps(dataset := inspection.dataset, [expected[name] for name in dataset.names])
        assert (len(dataset), dataset.splits, inspection.ok) == (7, ("train",), True)
    assert read_dataset(tmp_path, masks_as="components").class_counts().tolist() == [2, 2]


@pytest.mark.parametrize("sound", ["MT_Free", "gutteile"])
def test_soft_masks_beside_their_pictures_in_a_folder_for_each_class(sound, tmp_path):
    expected = defects(tmp_path, "{0}/Imgs/{0}_{1}.jpg", "{0}/Imgs/{0}_{1}.png", blur=1)
    (tmp_path / "good").rename(tmp_path / sound)
    expected = {name.replace("/good/", f"/{sound}/"): names for name, names in expected.items()}
    dataset = read_dataset(tmp_path)
    assert_maps(dataset, [expected[name] for name in dataset.names], 0.99)
    assert len(dataset) == 6


@pytest.mark.parametrize(
    "name",
    [
        "masks/{1}/{0}.png",
        "{1}_masks/{0}.png",
        "masks/{0}_{1}.png",
        "masks/{0}/{1}.png",
        "images/{0}_{1}_mask.gif",
    ],
)
def test_a_black_and_white_mask_for_each_class(name, tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    for scene in SCENES:
        for number, label in enumerate(s.LABELS, 1):
            save(tmp_path / name.format(scene.stem, label), class_ids(scene) == number)
    assert_maps(read_dataset(tmp_path), named("background", *s.LABELS))


@pytest.mark.parametrize("people", [("anna", "ben"), ("rater1", "rater2")])
def test_two_peoples_masks_are_no_classes(people, tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    for scene in SCENES:
        for shift, person in enumerate(people):
            save(
                tmp_path / f"masks/{person}/{scene.stem}.png", np.roll(class_ids(scene) > 0, shift)
            )
    assert "several masks for one image" in refusal(tmp_path)


def test_an_organ_that_is_painted_in_normal_images_too_has_no_class_from_its_folder(tmp_path):
    for home, scene in zip(("normal", "covid", "viral"), SCENES, strict=True):
        s.write_images(tmp_path / home / "images", [scene])
        save(tmp_path / home / f"masks/{scene.stem}.png", class_ids(scene) > 0)
    assert read_dataset(tmp_path).classes == ("background", "object")


def test_fastai_layout(tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    for scene in SCENES:
        save(tmp_path / f"labels/{scene.stem}_P.png", class_ids(scene))
    s.write_text(tmp_path / "codes.txt", "Road\nCar\nSky\n")
    s.write_text(tmp_path / "valid.txt", "003.bmp\n")
    assert_maps(dataset := read_dataset(tmp_path), named("Road", "Car", "Sky"))
    assert dataset.in_split("val").tolist() == [False, False, True]


def test_labelme_folders_each_number_their_own_classes(tmp_path):
    for scene, order in zip(SCENES, ([0, 1, 2], [0, 2, 1], [0, 1, 2]), strict=True):
        home, values = tmp_path / f"{scene.stem}_json", np.uint8(order)[class_ids(scene)]
        s.write_image(home / "img.png", scene.paint())
        s.write_image(home / "label_viz.png", scene.paint())
        s.write_image(home / "label.png", with_palette(values))
        s.write_text(
            home / "label_names.txt", "\n".join(np.array(["_background_", *s.LABELS])[order])
        )
    assert_maps(read_dataset(tmp_path), named("background", *s.LABELS))
    assert read_dataset(tmp_path, masks_as="components").class_counts().tolist() == [3, 3]


@pytest.mark.parametrize("home", ["classes", "class_ids", "type_maps", "semantic"])
def test_class_maps_beside_instances(home, tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    for scene in SCENES:
        save(tmp_path / f"instances/{scene.stem}.png", object_ids(scene))
        save(tmp_path / f"{home}/{scene.stem}.png", class_ids(scene))
    assert read_dataset(tmp_path).class_counts().tolist() == [5, 4]


@pytest.mark.parametrize("suffix", [".tif", ".npy"])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "float32"])
def test_ids_above_65535(dtype, suffix, tmp_path):
    s.write_images(tmp_path / "images", SCENES)
    (tmp_path / "masks").mkdir()
    for scene in SCENES:
        values = np.array([0, 65_536, 131_072, 16_000_000], dtype)[object_ids(scene)]
        (tifffile.imwrite if suffix == ".tif" else np.save)(
            tmp_path / f"masks/{scene.stem}{suffix}", values
        )
    assert read_dataset(tmp_path, masks_as="instances").class_counts().tolist() == [9]
    dataset = read_dataset(tmp_path, masks_as="classes")
    assert dataset.class_ids == (0, 65_536, 131_072, 16_000_000)
    assert np.array_equal(dataset[0].read_label_map(), object_ids(SCENES[0]))
