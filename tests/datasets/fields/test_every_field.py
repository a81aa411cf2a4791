"""Whatever a label file or its folder holds is used, known to be harmless, or named."""

import pytest

from maskwright import Kind, check, convert, read_dataset
from maskwright.cli.app import main
from maskwright.core.options.dataset_formats import FORMATS

from .. import scenes as s
from ..layouts import assert_holds, found, refusal
from .one_object import SCENE, WRITERS, save

LINES = {
    "yolo": "0 0.25 0.5 0.25 0.5",
    "kitti": s.kitti_line(SCENE.things[0]).strip(),
    "dota": "8 12 24 12 24 36 8 36 bolt 0",
}
every_format = pytest.mark.parametrize("format", WRITERS)


def about_fields(inspection):
    return found(inspection, "unread_field") + found(inspection, "decisive_field")


def save_line(data, line):
    s.write_images(data, [SCENE])
    s.write_text(data / "a.txt", f"{line}\n")
    s.write_text(data / "classes.txt", "bolt\n")


def test_every_text_format_is_tried_here():
    texts = {name for name, f in FORMATS.items() if f.evidence not in ("masks", "decisive")}
    assert texts - {"cellpose", "deeplabcut"} == {*WRITERS, *LINES}


@every_format
def test_an_unknown_field_is_named_once(format, tmp_path):
    save(format, tmp_path, {})
    assert not about_fields(check(tmp_path))
    save(format, tmp_path := tmp_path / "more", {"Wobble": 7})
    inspection = check(tmp_path)
    assert inspection.formats == (format,)
    assert_holds(inspection.usable(), [SCENE])
    [finding] = about_fields(inspection)
    assert "Wobble (such as" in finding and tmp_path.name in finding
    assert not about_fields(check(tmp_path, ignore_fields="wobble"))


@pytest.mark.parametrize("format", sorted(WRITERS.keys() - {"supervisely"}))
def test_an_unknown_angle_is_refused_unless_it_is_zero_or_ignored(format, tmp_path):
    save(format, tmp_path / "turned", {"angle": 30})
    assert "angle" in refusal(tmp_path / "turned")
    assert_holds(read_dataset(tmp_path / "turned", ignore_fields=["angle"]), [SCENE])
    save(format, tmp_path / "upright", {"angle": 0.0})
    assert_holds(read_dataset(tmp_path / "upright"), [SCENE])


@every_format
def test_any_field_can_hold_the_class(format, tmp_path):
    save(format, tmp_path, {"Grade": "worn"})
    inspection = check(tmp_path, class_attribute="Grade")
    assert inspection.usable().classes == ("worn",)
    assert not found(inspection, "idle_option")


@every_format
def test_a_crowd_is_never_learnt_in_silence(format, tmp_path):
    save(format, tmp_path, {"is_crowd": 1})
    inspection = check(tmp_path)
    is_refused = any("is_crowd" in text for text in found(inspection, "decisive_field"))
    assert is_refused or inspection.dataset.kinds.tolist() == [Kind.CROWD]


@pytest.mark.parametrize(
    ("field", "is_refused"),
    [
        ({"holes": [[9, 13, 11, 13, 11, 15]]}, True),
        ({"offsetX": 100}, True),
        ({"scale_factor": 0.5}, True),
        ({"spline": True}, True),
        ({"attributes": {"angle": "30"}}, True),
        ({"scale": 2, "angle": "frontal", "holes": 4, "bbox_format": "coco"}, False),
        ({"bbox_format": "xyxy"}, True),
        ({"scale": 1.0, "offset": [0, 0], "bbox_format": "xywh"}, False),
        ({"solar_angle": 40, "scale_bar": 5, "category_name": "bolt"}, False),
    ],
)
def test_which_unknown_fields_are_refused(field, is_refused, tmp_path):
    save("coco", tmp_path, field)
    inspection = check(tmp_path)
    assert inspection.is_refused == is_refused
    assert all(key in "".join(about_fields(inspection)) for key in field.get("attributes", field))


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("labelme", {"flags": {"rotated": True, "has_holes": True, "flipped": True}}),
        ("coco", {"attributes": {"scale": "small", "angle": "side", "mirrored": "true"}}),
        ("csv-boxes", {"shift": "night", "scale": 0.65, "rotated": 1}),
        ("qupath", {"classification": None, "annotation_type": "manual", "class_score": 0.8}),
    ],
)
def test_attributes_that_describe_an_object_are_only_named(format, fields, tmp_path):
    save(format, tmp_path, fields)
    inspection = check(tmp_path)
    assert inspection.usable().boxes.tolist() == [[8, 12, 24, 36]]
    assert found(inspection, "unread_field")


@pytest.mark.parametrize("format", ["coco", "voc"])
@pytest.mark.parametrize("is_group", [True, False])
def test_open_images_flags_are_read_as_keys_of_the_object(format, is_group, tmp_path):
    save(format, tmp_path, {"IsGroupOf": is_group, "IsOccluded": True, "IsInside": False})
    inspection = check(tmp_path)
    assert inspection.dataset.kinds.tolist() == [Kind.CROWD if is_group else Kind.NORMAL]
    assert not about_fields(inspection)


def test_a_late_angle_is_refused_after_many_of_zero(tmp_path):
    scenes = s.scenes_of("a.png", "b.png")
    document = s.coco_document(scenes)
    for annotation, angle in zip(document["annotations"], (0, 0, 0, 15), strict=True):
        annotation["angle"] = angle
    s.write_coco(tmp_path, scenes, document)
    [finding] = about_fields(check(tmp_path))
    assert "angle (such as 15)" in finding and finding in refusal(tmp_path)


def test_an_ellipses_angle_is_unknown_on_a_rectangle(tmp_path):
    s.write_images(tmp_path, [SCENE])
    document = s.via_document(tmp_path, [SCENE])
    next(iter(document.values()))["regions"][0]["shape_attributes"]["theta"] = 0.5
    s.write_json(tmp_path / "via.json", document)
    assert "theta (such as 0.5)" in refusal(tmp_path)


def test_a_species_is_refused_where_objects_have_no_other_class(tmp_path):
    save("qupath", tmp_path, {"classification": None, "cellType": "T"})
    assert "cellType" in refusal(tmp_path)
    assert read_dataset(tmp_path, class_attribute="cellType").classes == ("T",)


@pytest.mark.parametrize(("format", "column"), [("yolo", 6), ("kitti", 16), ("dota", 11)])
def test_a_further_column_of_a_line_is_named(format, column, tmp_path):
    save_line(tmp_path, LINES[format])
    assert not about_fields(check(tmp_path))
    save_line(tmp_path, f"{LINES[format]} 0.75")
    inspection = check(tmp_path)
    assert_holds(inspection.usable(), [SCENE])
    [finding] = about_fields(inspection)
    assert f"column {column} (such as 0.75)" in finding


@pytest.mark.parametrize(
    "line",
    [
        f"{LINES['yolo']} 0.9 1",
        f"{LINES['yolo']} 0.9 17",
        f"{LINES['kitti']} 0.9 worn",
        f"{LINES['dota']} worn",
        f"{LINES['dota'][:-1]}0.93",
    ],
)
def test_further_columns_change_neither_box_nor_class(line, tmp_path):
    save_line(tmp_path, line)
    inspection = check(tmp_path)
    assert_holds(inspection.usable(), [SCENE])
    assert line.split()[-1] in about_fields(inspection)[0]


@pytest.mark.parametrize("angle", [-0.6, 1.57])
def test_a_sixth_yolo_number_that_is_no_score_is_refused(angle, tmp_path):
    save_line(tmp_path, f"{LINES['yolo']} {angle}")
    assert "angle" in refusal(tmp_path)
    assert_holds(read_dataset(tmp_path, ignore_fields="column6"), [SCENE])


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("coco", {"bbox": [8, 12, 24, 36], "bbox_mode": 0, "segmentation": []}),
        ("coco", {"bbox_mode": 1, "segmentation": []}),
        ("labelme", {"flags": {"worn": False}, "description": "", "mask": None}),
    ],
)
def test_fields_that_are_read(format, fields, tmp_path):
    save(format, tmp_path, fields)
    inspection = check(tmp_path)
    assert (inspection.usable().boxes.tolist(), inspection.findings) == ([[8, 12, 24, 36]], [])


def test_a_deleted_voc_object_is_no_object(tmp_path):
    scenes = s.scenes_of("a.png")
    root = s.voc_document(scenes[0])
    s.add_tags(root.find("object"), "deleted").text = "1"
    s.write_voc(tmp_path, scenes, [root])
    assert read_dataset(tmp_path).classes == ("washer",)


@pytest.mark.parametrize("to", ["coco", "voc", "yolo", "labelme"])
def test_what_convert_writes_has_nothing_that_is_passed_over(to, tmp_path):
    save("coco", tmp_path / "in", {})
    convert(tmp_path / "in", to=to, out=tmp_path / "out")
    assert check(tmp_path / "out").findings == []


def test_files_that_are_passed_over_are_counted_and_named(tmp_path, capsys):
    save("voc", tmp_path, {})
    for name in ("IMG_1.CR3", "IMG_2.cr3", "scripts/split.py", "README.md", "LICENSE"):
        s.write_text(tmp_path / name, "x")
    inspection = check(tmp_path)
    [images], [others] = found(inspection, "unread_images"), found(inspection, "other_files")
    assert images.endswith("2 .cr3 files: IMG_1.CR3, IMG_2.cr3")
    assert others.endswith("1 .py file: scripts/split.py")
    assert main(["check", str(tmp_path), "--ignore-fields", "a,b"]) == 0
    assert "IMG_1.CR3" in capsys.readouterr().out


def test_an_image_of_an_unknown_type_is_named_beside_its_lost_labels(tmp_path):
    s.write_voc(tmp_path, s.scenes_of("a.png", "b.png", "c.png"))
    (tmp_path / "JPEGImages/b.png").rename(tmp_path / "JPEGImages/b.xyz")
    assert "JPEGImages/b.xyz" in found(check(tmp_path), "unread_images")[0]
    for image in (tmp_path / "JPEGImages").glob("*.png"):
        image.rename(image.with_suffix(".xyz"))
    assert "3 .xyz files" in refusal(tmp_path / "JPEGImages")


def test_a_broken_link_is_named(tmp_path):
    save("voc", tmp_path, {})
    try:
        (tmp_path / "b.png").symlink_to(tmp_path / "gone.png")
    except OSError:
        pytest.skip("needs links")
    assert found(check(tmp_path), "unopened_files")[0].endswith("b.png")
