"""Each kind of fault, in every format that can have it."""

import math
import shutil
import unicodedata
from dataclasses import replace

import pytest
from PIL import Image

from maskwright import check, read_dataset
from maskwright.datasets.records.findings import Outcome

from .. import scenes as s
from ..layouts import (
    TEXT_FORMATS,
    assert_holds,
    every_format,
    every_text_format,
    found,
    image_file,
    refusal,
    save,
)

NAMES = ("tray_01.jpg", "tray_02.jpg", "tray_03.jpg")
DUPLICATE = s.scenes_of(*NAMES)[1].things[0].box
SIZED_FORMATS = ("coco", "voc", "labelme")


def with_extra(thing):
    scenes = s.scenes_of(*NAMES, shape=thing.shape)
    return scenes, [scenes[0], replace(scenes[1], things=[*scenes[1].things, thing]), scenes[2]]


@every_format
@pytest.mark.parametrize("inside", ["", "export/parts-v2"])
def test_clean_data_has_no_warnings(format, inside, tmp_path):
    scenes = save(format, tmp_path / inside, s.scenes_of(*NAMES, shape="ell"))
    s.write_text(tmp_path / "README.txt", "Parts on trays.\n")
    s.write_text(tmp_path / "__MACOSX/._tray_01.xml", "<annotation>")
    inspection = check(tmp_path)
    assert inspection.formats == (format,)
    assert all(finding.problem.outcome is Outcome.NOTE for finding in inspection.findings)
    assert_holds(inspection.dataset, s.expect(scenes, masks=format not in ("voc", "kitti")))
    assert_holds(read_dataset(tmp_path, format=format), scenes)


@every_format
def test_namesakes_in_two_splits_keep_their_own_labels(format, tmp_path):
    train, val = s.scenes_of(*NAMES), s.scenes_of(*NAMES[::-1])
    train, val = save(format, tmp_path / "train", train), save(format, tmp_path / "valid", val)
    if format in ("yolo", "kitti"):
        for split in ("train", "valid"):
            for inner in [*tmp_path.glob(f"{split}/*/train"), *tmp_path.glob(f"{split}/training")]:
                inner.rename(inner.with_name("all"))
            (tmp_path / split / "data.yaml").unlink(missing_ok=True)
        s.write_text(tmp_path / "classes.txt", "bolt\nwasher\n")
    image_file(tmp_path / "valid", NAMES[1]).unlink()
    dataset = read_dataset(tmp_path)
    assert_holds(dataset.split("train"), train)
    assert_holds(dataset.split("val"), [val[0], val[2]])


@every_format
@pytest.mark.parametrize("fault", ["missing", "truncated", "empty", "web page"])
def test_an_unusable_image_is_dropped_by_name(format, fault, tmp_path):
    scenes = save(format, tmp_path, s.scenes_of(*NAMES))
    file = image_file(tmp_path, NAMES[1])
    whole = file.read_bytes()
    file.write_bytes({"truncated": whole[:-700], "web page": b"<html>"}.get(fault, b""))
    if fault == "missing":
        file.unlink()
    inspection = check(tmp_path)
    problem = "missing_image" if fault == "missing" else "damaged_image"
    assert "tray_02" in found(inspection, problem)[0]
    assert_holds(inspection.usable(), [scenes[0], scenes[2]])


@every_format
def test_losing_most_images_is_refused(format, tmp_path):
    names = [f"tray_{number}.jpg" for number in range(5)]
    save(format, tmp_path, s.scenes_of(*names))
    for name in names[1:]:
        image_file(tmp_path, name).write_bytes(b"")
    assert "8 of 10 objects" in refusal(tmp_path)


@every_format
@pytest.mark.parametrize("saved_as", ["écrou 1.JPG", "écrou 1.png", "NFD"])
def test_an_image_is_found_under_another_spelling(format, saved_as, tmp_path):
    scenes = save(format, tmp_path, s.scenes_of("a.jpg", "écrou 1.jpg"))
    file = image_file(tmp_path, "écrou 1.jpg")
    name = unicodedata.normalize("NFD", file.name) if saved_as == "NFD" else saved_as
    file.rename(file.with_name(name))
    assert_holds(read_dataset(tmp_path), [scenes[0], replace(scenes[1], name=name)])


@every_format
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_labels_drawn_upright_on_a_turned_photo(format, orientation, tmp_path):
    scenes = save(format, tmp_path, s.scenes_of(*NAMES))
    s.write_image(image_file(tmp_path, NAMES[1]), s.scenes_of(*NAMES)[1].paint(), orientation)
    assert_holds(read_dataset(tmp_path), scenes)


@pytest.mark.parametrize("format", [*SIZED_FORMATS, "via", "kitti", "mask-folders", "instance-png"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_drawn_on_the_stored_pixels_are_turned(format, orientation, tmp_path):
    scenes = s.scenes_of("a.jpg", shape="ell")
    save(format, tmp_path, scenes)
    exif = Image.Exif()
    exif[s.EXIF_ORIENTATION] = orientation
    scenes[0].paint().save(image_file(tmp_path, "a.jpg"), exif=exif, quality=95, subsampling=0)
    inspection = check(tmp_path)
    assert found(inspection, "turned_image")
    sample = inspection.usable()[0]
    is_painted = sample.read_image().max(2) > 130
    for box, mask in zip(sample.instances.boxes, sample.instances.masks or [None] * 2, strict=True):
        x0, y0, x1, y1 = box.astype(int)
        assert is_painted[y0:y1, x0:x1].mean() == pytest.approx(0.75, abs=0.02)
        assert mask is None or (mask.bitmap().pixels == is_painted[y0:y1, x0:x1]).all()


@pytest.mark.parametrize("format", SIZED_FORMATS)
def test_images_resized_after_labelling(format, tmp_path):
    scenes = s.scenes_of(*NAMES)
    save(format, tmp_path, scenes)
    file = image_file(tmp_path, NAMES[0])
    scenes[0].paint().resize((32, 24)).save(file)
    inspection = check(tmp_path)
    assert "tray_01" in found(inspection, "resized_image")[0]
    assert inspection.usable()[0].instances.boxes[0].tolist() == [1.5, 2, 13.5, 15]
    for size in [(128, 96), (32, 48)]:  # Scaled, or padded or cropped?
        scenes[0].paint().resize(size).save(file)
        assert "tray_01" in refusal(tmp_path)


@pytest.mark.parametrize("format", SIZED_FORMATS)
@pytest.mark.parametrize("declared", [(640, 480), (48, 64), (10, 10)])
def test_a_wrong_declared_size_leaves_fitting_labels_alone(format, declared, tmp_path):
    scenes = s.scenes_of(*NAMES)
    save(format, tmp_path, [replace(scenes[0], width=declared[0], height=declared[1]), *scenes[1:]])
    s.write_image(image_file(tmp_path, NAMES[0]), scenes[0].paint())
    inspection = check(tmp_path)
    assert "tray_01" in found(inspection, "wrong_declared_size")[0]
    assert_holds(inspection.usable(), scenes)


@every_text_format
@pytest.mark.parametrize(
    "box", [(36, 10, 36, 14), (5, 9, 20, 9), (70, 5, 90, 20), (5, 5, math.nan, 20), DUPLICATE]
)
def test_a_useless_object_is_dropped_by_name(format, box, tmp_path):
    clean, faulty = with_extra(s.Thing("washer", box))
    save(format, tmp_path, faulty)
    inspection = check(tmp_path)
    dropped = [f for f in inspection.findings if f.problem.outcome is Outcome.DROPPED]
    assert len(dropped) == 1
    assert "tray_02" in str(dropped[0])
    assert dropped[0].item
    assert_holds(inspection.usable(), clean)


@every_text_format
def test_swapped_corners_are_put_in_order(format, tmp_path):
    save(format, tmp_path, with_extra(s.Thing("bolt", (50, 12, 30, 2)))[1])
    assert_holds(read_dataset(tmp_path), with_extra(s.Thing("bolt", (30, 2, 50, 12)))[1])


@every_text_format
def test_objects_past_the_edge_are_clipped(format, tmp_path):
    _, scenes = with_extra(s.Thing("bolt", (44, -8, 76, 20), "ell"))
    save(format, tmp_path, scenes)
    inspection = check(tmp_path)
    assert "tray_02" in found(inspection, "past_edge")[0]
    assert_holds(inspection.usable(), s.expect(scenes, masks=format not in ("voc", "kitti")))


@every_text_format
def test_files_saved_on_windows(format, tmp_path):
    things = [s.Thing("螺栓", (3, 4, 27, 30)), s.Thing("écrou", (35, 20, 61, 44))]
    scenes = save(format, tmp_path, [s.Scene("零件 1.png", things), s.Scene("b.png", things[:1])])
    for file in tmp_path.rglob("*.*"):
        if file.suffix != ".png":
            s.write_text(file, file.read_text("utf-8").replace("\n", "\r\n"), "utf-8-sig")
    assert_holds(read_dataset(tmp_path), scenes)


@pytest.mark.parametrize("format", sorted(TEXT_FORMATS.keys() - {"voc"}))
@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "cp1252"])
def test_text_in_another_encoding_is_refused_with_the_cure(format, encoding, tmp_path):
    save(format, tmp_path, [s.Scene("a.png", [s.Thing("écrou", (35, 20, 61, 44))])])
    files = [file for file in tmp_path.rglob("*.*") if file.suffix != ".png"]
    for file in files:
        s.write_text(file, file.read_text("utf-8"), encoding)
    message = refusal(tmp_path)
    assert "another encoding. Save the file as UTF-8" in message
    assert any(file.name in message for file in files)


@every_text_format
def test_images_annotated_as_empty_are_kept(format, tmp_path):
    scenes = save(format, tmp_path, [s.Scene("a.jpg", []), *s.scenes_of("b.jpg")])
    assert_holds(read_dataset(tmp_path), scenes)


@every_format
def test_unlabelled_images_follow_the_convention_or_the_flag(format, tmp_path):
    scenes = save(format, tmp_path, s.scenes_of(*NAMES))
    extra, beside = s.Scene("extra.jpg", []), image_file(tmp_path, NAMES[0]).parent
    s.write_images(tmp_path / "extra/images" if format == "mask-folders" else beside, [extra])
    inspection = check(tmp_path)
    problem = "unlabelled_empty" if format == "yolo" else "unlabelled_skipped"
    assert "extra.jpg" in found(inspection, problem)[0]
    assert len(inspection.dataset) == 3 + (format == "yolo")
    assert_holds(read_dataset(tmp_path, unlabelled="skip"), scenes)
    assert_holds(read_dataset(tmp_path, unlabelled="empty"), [*scenes, extra])


@every_text_format
def test_classes_are_renamed_merged_dropped_and_chosen(format, tmp_path):
    save(format, tmp_path, s.scenes_of(*NAMES))

    def counts(**options):
        dataset = read_dataset(tmp_path, **options)
        return list(zip(dataset.classes, dataset.class_counts().tolist(), strict=True))

    assert counts(class_map="bolt=part,washer=part") == [("part", 6)]
    assert counts(class_map={"bolt": None}) == [("washer", 3)]
    assert counts(class_map=["bolt=__ignore__"]) == counts(classes="washer") == [("washer", 3)]
    assert counts(classes="washer,bolt") == [("washer", 3), ("bolt", 3)]
    assert "blot" in found(check(tmp_path, class_map="blot=x"), "absent_class")[0]


def test_datasets_of_all_formats_merge_by_name(tmp_path):
    scenes = []
    for format in TEXT_FORMATS:
        things = [s.Thing(f"only-{format}", (3, 4, 27, 30), "ell"), s.Thing("z", (35, 5, 60, 40))]
        scenes += save(format, tmp_path / format, [s.Scene(f"{format}.png", things)])
    dataset = read_dataset([tmp_path / format for format in TEXT_FORMATS])
    assert_holds(dataset, scenes)
    assert len(set(dataset.class_ids)) == len(dataset.classes)
    assert dataset[4].instances.masks[0].bitmap().area == scenes[4].things[0].mask(64, 48).sum()
    assert "--format" in refusal(tmp_path)


@every_format
def test_reading_changes_no_file_and_fingerprints_follow_content(format, tmp_path):
    save(format, tmp_path / "one", s.scenes_of(*NAMES))

    def listing():
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "one").rglob("*")}

    before = listing()
    first = read_dataset(tmp_path / "one").fingerprints.tolist()
    assert listing() == before
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert read_dataset(tmp_path / "two").fingerprints.tolist() == first
    assert len(set(first)) == 3
