"""Labels that come as images: instance ids, label maps and a file for each object."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from maskwright import check, read_dataset

from .. import scenes as s
from ..layouts import assert_holds, found, id_map, refusal

SCENES = s.unnamed(s.scenes_of("img_1.png", "img_2.png", "img_3.png", shape="ell"))
COLOURS = np.uint8([[0, 0, 0], [200, 0, 0], [0, 90, 200]])


def class_map(scene):
    """Class 1 is in two regions, so the values can't be instance ids."""
    labels = id_map(scene)
    labels[:2, -5:] = 1
    return labels


def write(data, paint, name="masks/{}.png", images="images"):
    s.write_images(data / images, SCENES)
    for scene in SCENES:
        mask = paint(scene)
        mask = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
        s.write_image(data / name.format(scene.stem, scene.stem[-1]), mask)


def paletted(labels, colours=COLOURS):
    picture = Image.fromarray(labels)
    picture.putpalette(colours.tobytes())
    return picture


@pytest.mark.parametrize(
    "name",
    ["masks/{}.png", "masks/{}_mask.png", "images/{}_masks.png", "gt/mask_{1}.tif", "inst/{}.png"],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_instance_ids_wherever_they_lie(name, dtype, tmp_path):
    write(tmp_path, lambda scene: id_map(scene, dtype), name)
    inspection = check(tmp_path)
    assert_holds(inspection.usable(), s.expect(SCENES, masks=True))
    assert "each value in a mask is one object, since" in "".join(map(str, inspection.findings))
    assert read_dataset(tmp_path, masks_as="classes").task == "label_maps"


def test_a_logged_warning_leaves_its_label_to_the_log(tmp_path, caplog):
    write(tmp_path, lambda scene: 7 * id_map(scene, np.uint16), "masks/{}.png")
    read_dataset(tmp_path)
    (said,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert said.startswith("The labels could be read in more than one way.")


@pytest.mark.parametrize("count", [254, 255])
def test_the_last_id_of_a_byte_is_an_object(count, tmp_path):
    ids = np.zeros((48, 64), np.uint8)
    ids[:16, :16] = np.arange(256).reshape(16, 16) * (np.arange(256) <= count).reshape(16, 16)
    write(tmp_path, lambda _: ids)
    assert len(read_dataset(tmp_path)[0].instances) == count


def test_instance_ids_take_their_classes_from_label_maps(tmp_path):
    write(tmp_path, lambda scene: id_map(scene) * 7, "instances/{}.png")
    write(tmp_path, lambda scene: COLOURS[(3 - id_map(scene)) % 3], "labels/{}.png")
    s.write_text(tmp_path / "labelmap.txt", "# label:color\nno:0,0,0::\nb:200,0,0::\na:0,90,200::")
    dataset = read_dataset(tmp_path)
    assert [dataset.classes[label] for label in dataset[0].instances.labels] == ["a", "b"]
    assert dataset.task == "masks"


@pytest.mark.parametrize(
    ("paint", "classes", "ids"),
    [
        (class_map, ("0", "1", "2"), (0, 1, 2)),
        (lambda scene: paletted(class_map(scene)), ("0", "1", "2"), (0, 1, 2)),
        (
            lambda scene: np.uint8([0, 128, 255])[class_map(scene)],
            ("0", "128", "255"),
            (0, 128, 255),
        ),
        (
            lambda scene: class_map(scene).astype(np.uint16) * 300,
            ("0", "300", "600"),
            (0, 300, 600),
        ),
        (
            lambda scene: COLOURS[[0, 2, 1]][class_map(scene)],
            ("0", "#005ac8", "#c80000"),
            (0, 1, 2),
        ),
    ],
)
def test_label_maps(paint, classes, ids, tmp_path):
    write(tmp_path / "train", paint, "labels/{}.png")
    dataset = read_dataset(tmp_path)
    assert (dataset.task, dataset.classes, dataset.class_ids) == ("label_maps", classes, ids)
    assert np.array_equal(dataset[1].read_label_map(), class_map(SCENES[1]))
    assert dataset.class_pixels()[1].tolist() == np.bincount(class_map(SCENES[1]).ravel()).tolist()
    assert read_dataset(tmp_path, classes="x,y,z").classes == ("x", "y", "z")
    assert "--ignore-label" in refusal(tmp_path, classes="x,y")


def test_palettes_that_differ_from_file_to_file_are_read_by_colour(tmp_path):
    def paint(scene):
        order = np.roll(np.uint8([0, 1, 2]), int(scene.stem[-1]))
        return paletted(np.argsort(order).astype(np.uint8)[class_map(scene)], COLOURS[order])

    write(tmp_path, paint)
    s.write_text(tmp_path / "class_dict.csv", "name,r,g,b\nno,0,0,0\nred,200,0,0\nblue,0,90,200")
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ("no", "red", "blue")
    for sample, scene in zip(dataset, SCENES, strict=True):
        assert np.array_equal(sample.read_label_map(), class_map(scene))


def test_ignoring_black_among_colours_keeps_every_other_class(tmp_path):
    write(tmp_path, lambda scene: COLOURS[class_map(scene)])
    dataset = read_dataset(tmp_path, ignore_label=0, masks_as="classes")
    assert len(dataset.classes) == 2
    for sample, scene in zip(dataset, SCENES, strict=True):
        assert np.array_equal(sample.read_label_map() < 0, class_map(scene) == 0)


@pytest.mark.parametrize(("void", "options"), [(255, {}), (9, {"ignore_label": 9})])
def test_void(void, options, tmp_path):
    write(tmp_path, lambda scene: np.uint8([0, 1, void])[class_map(scene)])
    dataset = read_dataset(tmp_path, **options)
    assert dataset.class_ids == (0, 1)
    want = np.int16([0, 1, -1])[class_map(SCENES[0])]
    assert np.array_equal(dataset[0].read_label_map(), want)
    renumbered = dataset.with_classes(["other", "1"])
    assert np.array_equal(renumbered[0].read_label_map(), np.int16([2, 1, -1])[want])
    assert renumbered.class_counts().tolist() == [0, *dataset.class_counts()[::-1]]


@pytest.mark.parametrize("mode", ["L", "1", "RGB", "RGBA", "P", "paint", "jpeg", "smooth"])
def test_black_and_white_masks(mode, tmp_path):
    def paint(scene):
        mask = Image.fromarray((id_map(scene) > 0) * np.uint8(255))
        if mode == "paint":
            return Image.merge("LA", [Image.new("L", mask.size), mask])
        if mode in ("jpeg", "smooth"):
            return mask.filter(ImageFilter.GaussianBlur(0.5)) if mode == "smooth" else mask
        return mask.convert(mode)

    write(tmp_path, paint, "masks/{}.jpg" if mode == "jpeg" else "masks/{}.png")
    dataset = read_dataset(tmp_path, classes="crack")
    assert dataset.classes == ("background", "crack")
    assert np.array_equal(dataset[0].read_label_map(), id_map(SCENES[0]) > 0)
    assert read_dataset(tmp_path).classes == ("background", "object")
    assert_holds(read_dataset(tmp_path, masks_as="components"), s.expect(SCENES, masks=True))


def test_several_masks_for_an_image_need_a_choice(tmp_path):
    write(tmp_path, class_map, "masks/expert/{}.png")
    write(tmp_path, id_map, "masks/novice/{}.png")
    assert "several masks for one image" in refusal(tmp_path)
    chosen = read_dataset(tmp_path / "masks/expert")
    assert np.array_equal(chosen[0].read_label_map(), class_map(SCENES[0]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "class_dict.csv",
            'Colours\n"B";"G";"R";Name;note\n0;0;0;a;\n\n200;90;0.0;c;\n0;0;200;b;x',
        ),
        ("classes.csv", "a,0,0,0\nb,200,0,0\nc,0,90,200"),
        ("label_colors.txt", "0 0 0\ta\n200 0 0\tb\n0 90 200\tc"),
        ("_classes.csv", "Pixel Value, Class\n0, a\n2, c\n1, b"),
        ("labels.txt", "__ignore__\na\nb\nc"),
        ("classes.txt", "2: c\n1: b\n0: a"),
    ],
)
def test_files_of_class_names(name, text, tmp_path):
    write(tmp_path, lambda scene: paletted(class_map(scene)))
    s.write_text(tmp_path / name, text)
    dataset = read_dataset(tmp_path)
    named = np.array(dataset.classes)[dataset[0].read_label_map()]
    assert np.array_equal(named, np.array(["a", "b", "c"])[class_map(SCENES[0])])


def test_a_faulty_table_of_classes_is_refused(tmp_path):
    write(tmp_path, class_map)
    s.write_text(tmp_path / "class_dict.csv", "name,r,g,b\na,n/a,0,0\nb,1,1,1\nc,2,2,2")
    assert "class_dict.csv: line 2 has 'n/a' for r" in refusal(tmp_path)
    s.write_text(tmp_path / "class_dict.csv", "Class name\na\nb\nc")
    assert "starts with Class name, which may be a header" in refusal(tmp_path)


def test_segnet_lists(tmp_path):
    write(tmp_path / "Cam Vid", class_map, "b/{}.png", images="a")
    lines = [f"/SegNet/Cam Vid/a/{x.name} /SegNet/Cam Vid/b/{x.name}\n" for x in SCENES]
    s.write_text(tmp_path / "Cam Vid/train.txt", "".join(lines[:2]))
    s.write_text(tmp_path / "Cam Vid/val.txt", lines[2])
    assert np.array_equal(
        read_dataset(tmp_path).split("val")[0].read_label_map(), class_map(SCENES[2])
    )
    (tmp_path / "Cam Vid/b/img_1.png").unlink()
    assert len(read_dataset(tmp_path / "Cam Vid/train.txt")) == 1


@pytest.mark.parametrize("masks_as", ["instances", "classes"])
@pytest.mark.parametrize("fault", ["size", "damage"])
def test_an_unusable_mask_costs_its_image(masks_as, fault, tmp_path):
    write(tmp_path, id_map)
    Image.new("L", (32, 24), 1).save(file := tmp_path / "masks/img_2.png")
    if fault == "damage":
        file.write_bytes(file.read_bytes()[:45])
    inspection = check(tmp_path, masks_as=masks_as)
    problem = "wrong_mask_size" if fault == "size" else "damaged_label_file"
    assert "masks/img_2.png" in found(inspection, problem)[0]
    assert len(inspection.usable()) == 2


@pytest.mark.parametrize("name", ["{0}/masks/{1}.png", "masks/{0}/{1}.png", "masks/{0}_{1}.png"])
@pytest.mark.parametrize("mode", ["L", "1", "P", "RGBA", "ones", "inverted"])
def test_a_file_for_each_object(name, mode, tmp_path):
    for scene in SCENES:
        s.write_images(tmp_path / (scene.stem if name[0] == "{" else "") / "images", [scene])
        for number, thing in enumerate(scene.things):
            pixels = thing.mask(64, 48)
            mask = Image.fromarray(~pixels if mode == "inverted" else pixels)
            mask = Image.fromarray(pixels.view(np.uint8)) if mode == "ones" else mask
            mask = mask.convert(mode) if mode.isupper() else mask
            s.write_image(tmp_path / name.format(scene.stem, number), mask)
    assert_holds(read_dataset(tmp_path), s.expect(SCENES, masks=True))


def test_one_object_in_each_sample_and_a_blank_mask(tmp_path):
    scenes = [s.Scene(scene.name, scene.things[:1]) for scene in SCENES]
    s.write_mask_folders(tmp_path, scenes)
    assert_holds(read_dataset(tmp_path), s.expect(scenes, masks=True))
    Image.new("L", (64, 48)).save(tmp_path / "img_2/masks/blank.png")
    assert "blank.png" in found(check(tmp_path), "no_area")[0]
    assert_holds(read_dataset(tmp_path), scenes)


def test_microscope_tiffs_and_mixed_channel_counts(tmp_path):
    def save(scene, channels):
        planes = np.arange(channels * 48 * 64, dtype=np.uint16).reshape(channels, 48, 64)
        file = tmp_path / f"{scene.stem}.tif"
        tifffile.imwrite(file, planes, imagej=True, metadata={"axes": "CYX"})

    for scene in SCENES:
        save(scene, 5)
        tifffile.imwrite(tmp_path / f"{scene.stem}_masks.tif", id_map(scene, np.int32))
    assert read_dataset(tmp_path)[0].read_image().shape == (48, 64, 5)
    save(SCENES[1], 2)
    assert "img_2.tif: it has 2" in refusal(tmp_path)
    dataset = read_dataset(tmp_path, channels="1")
    assert dataset.channel_counts.tolist() == [1, 1, 1]
    assert dataset[0].read_image()[0, 0].tolist() == [48 * 64]
