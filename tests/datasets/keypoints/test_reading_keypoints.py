"""The same two mice, saved as each tool saves them."""

import html
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from maskwright import MaskwrightError, Skeleton, check, convert, read_dataset

NAMES = ("nose", "left ear", "right ear")
SKELETON = Skeleton(NAMES, [(0, 1), (0, 2)], [0, 2, 1])
MICE = [[[20.5, 30.25, 2], [40, 20, 1], [40, 40, 2]], [[150, 70, 2], [0, 0, 0], [120, 50, 2]]]
SIZE = (200, 100)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")


def picture(path, size=SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    seed = [*path.parent.name.encode(), *path.name.encode()]
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, size[::-1], np.uint8)).save(path)


def problems(folder, **options):
    return {each.problem.name: str(each) for each in check(folder, **options).findings}


def coco(folder, category=None, size=SIZE, **fields):
    picture(folder / "a.png", size)
    points = {"keypoints": NAMES, "skeleton": [[1, 2], [1, 3]]} if category is None else category
    annotations = [
        {"id": at, "image_id": 1, "category_id": 1, "keypoints": np.ravel(mouse).tolist()} | fields
        for at, mouse in enumerate(MICE)
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": SIZE[0], "height": SIZE[1]}],
        "categories": [{"id": 1, "name": "mouse"} | points],
        "annotations": annotations,
    }
    write(folder / "a.json", document)


def yolo(
    folder, width=3, settings="flip_idx: [0, 2, 1]\nkpt_names: {0: [nose, left ear, right ear]}"
):
    picture(folder / "images/a.png")
    points = (np.array(MICE) / [*SIZE, 1])[..., :width].reshape(2, -1)
    lines = (f"0 {x} 0.5 0.3 0.8 {' '.join(map(str, own))}" for x, own in zip((0.2, 0.7), points))  # noqa: B905
    write(folder / "labels/a.txt", "\n".join(lines))
    write(folder / "data.yaml", f"names: [mouse]\nkpt_shape: [3, {width}]\n{settings}\n")


def cvat_points(mouse):
    return "".join(
        f'<points label="{name}" outside="{int(v == 0)}" occluded="{int(v == 1)}" '
        f'points="{x or 9},{y or 9}"/>'
        for name, (x, y, v) in reversed(list(zip(NAMES, mouse, strict=True)))
    )


def cvat(folder, body=None, name="a.png"):
    picture(folder / name)
    svg = '<line data-node-from="3" data-node-to="1"/><line data-node-from="3" data-node-to="2"/>'
    for node, point in zip((3, 1, 2), NAMES, strict=True):
        svg += f'<circle data-node-id="{node}" data-label-name="{point}"></circle>'
    labels = f"<label><name>mouse</name><type>skeleton</type><svg>{html.escape(svg)}</svg></label>"
    labels += "".join(f"<label><name>{n}</name><parent>mouse</parent></label>" for n in NAMES)
    shapes = "".join(f'<skeleton label="mouse">{cvat_points(mouse)}</skeleton>' for mouse in MICE)
    body = body or f'<image name="a.png" width="200" height="100">{shapes}</image>'
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    write(
        folder / "annotations.xml", f"<annotations><version>1.1</version>{meta}{body}</annotations>"
    )


def cvat_video(folder):
    gone = cvat_points([[0, 0, 0]] * 3)
    tracks = (
        f'<track label="mouse"><skeleton frame="0" keyframe="1">{cvat_points(mouse)}</skeleton>'
        f'<skeleton frame="1" keyframe="1">{gone}</skeleton></track>'
        for mouse in MICE
    )
    cvat(folder, "".join(tracks), "frame_000000.png")


def labelme(folder, boxed=True, groups=(0, 7)):
    picture(folder / "a.png")
    shapes = []
    for group, mouse in zip(groups, MICE, strict=True):
        for name, (x, y, v) in zip(NAMES, mouse, strict=True):
            point = {"label": name, "points": [[x, y]], "shape_type": "point", "group_id": group}
            shapes += [point | {"flags": {"occluded": v == 1}}] * (v > 0)
        corners = [[mouse[2][0] - 30, 10], [mouse[2][0] + 40, 90]]
        box = {"label": "mouse", "points": corners, "shape_type": "rectangle", "group_id": group}
        shapes += [box] * boxed
    write(folder / "a.json", {"shapes": shapes, "imagePath": "a.png"})


@pytest.mark.parametrize("save", [coco, yolo, cvat, cvat_video, labelme])
def test_each_format_keeps_names_and_visibility(save, tmp_path):
    save(tmp_path)
    inspection = check(tmp_path)
    data = inspection.usable()
    assert not inspection.findings
    assert (data.classes, data.skeleton.names, data.skeleton.flipped) == (
        ("mouse",),
        NAMES,
        (0, 2, 1),
    )
    assert data.skeleton.edges == (() if save in (yolo, labelme) else SKELETON.edges)
    np.testing.assert_allclose(data[0].instances.keypoints, MICE, atol=1e-4)


@pytest.mark.parametrize("to", ["coco", "yolo", "labelme"])
def test_converted_keypoints_read_back(to, tmp_path):
    sideless = {"keypoints": ["n", "a", "b"], "skeleton": [[1, 2], [1, 3]], "flip_idx": [0, 2, 1]}
    coco(tmp_path / "in", None if to == "labelme" else sideless)
    convert(tmp_path / "in", to=to, out=tmp_path / "out")
    before, after = read_dataset(tmp_path / "in"), read_dataset(tmp_path / "out")
    assert after.skeleton == (
        Skeleton(NAMES, (), (0, 2, 1)) if to == "labelme" else before.skeleton
    )
    np.testing.assert_allclose(after.keypoints, MICE, atol=1e-4)
    np.testing.assert_allclose(after.boxes, before.boxes, atol=0.01)
    if to == "coco":
        written = COCO(tmp_path / "out/train.json").anns.values()
        assert [each["num_keypoints"] for each in written] == [3, 2]


def test_convert_says_what_a_format_loses(tmp_path, caplog):
    coco(tmp_path / "in", segmentation=[[10, 10, 160, 10, 160, 90, 10, 90]])
    convert(tmp_path / "in", to="voc", out=tmp_path / "voc")
    convert(tmp_path / "in", to="yolo", out=tmp_path / "yolo")
    assert "keypoints are left out (5)" in caplog.text
    assert "masks are left out" in caplog.text


@pytest.mark.parametrize("edges", [[[0, 1], [0, 2]], [["nose", "left ear"], ["nose", "right ear"]]])
def test_edges_may_count_from_zero_or_be_names(edges, tmp_path):
    coco(tmp_path, {"keypoints": NAMES, "skeleton": edges})
    assert read_dataset(tmp_path).skeleton == SKELETON


def test_points_follow_an_image_that_was_resized(tmp_path):
    coco(tmp_path, size=(100, 50))
    np.testing.assert_allclose(read_dataset(tmp_path).keypoints, np.multiply(MICE, [0.5, 0.5, 1]))


def test_a_box_with_no_area_gives_way_to_one_around_the_points(tmp_path):
    coco(tmp_path, bbox=[20, 30, 0, 0])
    assert read_dataset(tmp_path).boxes.tolist() == [[12.5, 12, 48, 48], [112, 42, 158, 78]]


def test_classes_keep_their_own_points(tmp_path):
    coco(tmp_path)
    document = json.loads((tmp_path / "a.json").read_text(encoding="utf-8"))
    document["categories"].append({"id": 2, "name": "fly", "keypoints": ["wing", "nose"]})
    document["annotations"][1] |= {"category_id": 2, "keypoints": [90, 50, 2, 99, 60, 2]}
    write(tmp_path / "a.json", document)
    data = read_dataset(tmp_path)
    assert data.skeleton == Skeleton([*NAMES, "wing"], SKELETON.edges)
    assert data.keypoints[1].tolist() == [[99, 60, 2], [0, 0, 0], [0, 0, 0], [90, 50, 2]]
    assert check(tmp_path).to_json()["keypoints"]["visible"] == [2, 0, 1, 1]
    assert read_dataset(tmp_path, classes=["mouse"]).skeleton == SKELETON


def test_faulty_points_are_named(tmp_path):
    coco(tmp_path, keypoints=[20, 30, 2, 240, 20, 2, 0, 0, 0])
    found = problems(tmp_path)
    assert "left ear at (240, 20)" in found["POINT_OFF_IMAGE"]
    assert found["UNUSED_KEYPOINT"] == "right ear"
    coco(tmp_path, keypoints=[20, 30, 2])
    assert "not 3 for each of the 3" in problems(tmp_path)["DAMAGED_OBJECT"]
    coco(tmp_path, keypoints=[0.2, 0.3, 2] * 3)
    assert "FRACTION_COORDINATES" in problems(tmp_path)


def test_a_models_unsure_points_are_no_labels(tmp_path):
    coco(tmp_path, keypoints=[20, 30, 1.0, 40, 20, 0.1, 40, 40, 0.8], score=0.9)
    assert read_dataset(tmp_path).keypoints[0, :, 2].tolist() == [2, 0, 2]


def test_a_coordinate_that_is_null_is_not_zero(tmp_path):
    coco(tmp_path, keypoints=[None, 30, 2, 40, 20, 2, 40, 40, 2])
    assert read_dataset(tmp_path).keypoints[0, 0].tolist() == [0, 0, 0]


def test_points_that_are_spelt_two_ways_are_named(tmp_path):
    coco(tmp_path, {"keypoints": ["nose", "left ear", "Left_ear"]})
    assert problems(tmp_path)["SIMILAR_KEYPOINTS"] == "'left ear' and 'Left_ear'"


def test_yolo_points_of_two_values_and_a_flip_that_says_nothing(tmp_path):
    yolo(tmp_path, 2, "flip_idx: [0, 1, 2]")
    data = read_dataset(tmp_path)
    assert data.skeleton == Skeleton(["point0", "point1", "point2"])
    assert data.keypoints[..., 2].tolist() == [[2, 2, 2], [2, 0, 2]]
    yolo(tmp_path, 2, "flip_idx: [1, 2, 0]")
    with pytest.raises(MaskwrightError, match=r"data\.yaml: \[1, 2, 0\] does not pair off"):
        read_dataset(tmp_path)


def test_a_yolo_line_that_was_cut_short_is_not_misread(tmp_path):
    yolo(tmp_path)
    text = (tmp_path / "labels/a.txt").read_text(encoding="utf-8")
    write(tmp_path / "labels/a.txt", text.rsplit(" ", 3)[0])
    assert "6 numbers after its box" in problems(tmp_path)["DAMAGED_OBJECT"]


def test_a_cvat_skeleton_joins_the_box_of_its_group(tmp_path):
    box = '<box label="rat" xtl="5" ytl="6" xbr="70" ybr="80" group_id="2"/>'
    skeleton = f'<skeleton label="mouse" group_id="2">{cvat_points(MICE[0])}</skeleton>'
    cvat(tmp_path, f'<image name="a.png">{skeleton}{box}</image>')
    data = read_dataset(tmp_path)
    assert (data.boxes.tolist(), data.keypoints.tolist()) == ([[5, 6, 70, 80]], MICE[:1])


def test_labelme_points_need_a_group_but_no_box(tmp_path):
    labelme(tmp_path, boxed=False)
    assert read_dataset(tmp_path).keypoints.tolist() == MICE
    labelme(tmp_path, groups=(None, None))
    assert "group id" in problems(tmp_path)["NOT_A_REGION"]
    labelme(tmp_path, groups=(1, 1))
    assert "two keypoints are named nose" in problems(tmp_path)["DAMAGED_KEYPOINTS"]


def table(index, rows, individuals=(), scorers=("me",), separator=","):
    """`rows` has each image's values. DeepLabCut's 0 is the centre of the first pixel."""
    columns = [
        (scorer, who, part, axis)
        for scorer in scorers
        for who in individuals or [""]
        for part in (["corner"] if who == "single" else NAMES)
        for axis in "xy"
    ]
    levels = zip(
        ("scorer", "individuals", "bodyparts", "coords"), zip(*columns, strict=True), strict=True
    )
    pad = [""] * (len(index("a", "b")) - 1)
    lines = [[level, *pad, *cells] for level, cells in levels if any(cells)]
    lines += [[*index(*name.split("/")), *values] for name, values in rows.items()]
    text = "\n".join(separator.join(map(str, line)) for line in lines)
    return text if separator == "," else text.replace(".0", ",0").replace(".75", ",750")


def cells(mouse):
    return [value - 0.5 if v else "" for x, y, v in mouse for value in (x, y)]


def three_columns(video, name):
    return ["labeled-data", video, name]


INDEXES = [
    three_columns,
    lambda *p: ["/".join(three_columns(*p))],
    lambda *p: ["\\".join(three_columns(*p))],
]
SEEN = [[[x, y, 2 * bool(v)] for x, y, v in mouse] for mouse in MICE]


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("index", INDEXES)
def test_a_deeplabcut_project_as_it_lies(index, separator, tmp_path):
    write(
        tmp_path / "config.yaml",
        "scorer: me\nskeleton:\n- [nose, left ear]\n- [nose, right ear]\n- [bodypart1, bodypart2]",
    )
    for video, mouse in zip(("day1", "test2"), MICE, strict=True):
        home = tmp_path / "labeled-data" / video
        rows = {f"{video}/img0.png": cells(mouse), f"{video}/img1.png": [""] * 6}
        write(home / "CollectedData_me.csv", table(index, rows, separator=separator))
        write(home / "CollectedData_me.h5", "")
        for name in (*rows, f"{video}_labeled/img0_bodypart.png"):
            picture(home.parent / name)
    stale = table(index, {"day1/img0.png": cells(MICE[1])})
    write(tmp_path / "training-datasets/iteration-0/Set/CollectedData_me.csv", stale)
    write(
        tmp_path / "videos/day1DLC.csv",
        "scorer,a,a,a\nbodyparts,n,n,n\ncoords,x,y,likelihood\n0,1,2,1",
    )
    data = read_dataset(tmp_path)
    assert (data.skeleton, data.splits, data.keypoints.tolist()) == (SKELETON, ("train",), SEEN)
    assert [name.split("/")[-2] for name in data.names] == ["day1", "test2"]
    assert problems(tmp_path).keys() == {"UNLABELLED_SKIPPED"}
    assert len(read_dataset(tmp_path, unlabelled="empty")) == 4
    for given, count in [
        (tmp_path / "config.yaml", 2),
        (home, 1),
        (home / "CollectedData_me.csv", 1),
    ]:
        data = read_dataset(given)
        assert (len(data), data.skeleton, data.splits) == (count, SKELETON, ("train",))


def test_several_animals_and_the_points_of_none(tmp_path):
    picture(tmp_path / "labeled-data/v/a.png")
    row = [*cells(MICE[0]), *[""] * 6, *cells(MICE[1]), 9.5, 9.5]
    text = table(three_columns, {"v/a.png": row}, ["m1", "m2", "m3", "single"])
    write(tmp_path / "labeled-data/v/CollectedData_me.csv", text)
    data = read_dataset(tmp_path)
    assert [data.classes[label] for label in data.labels] == ["animal", "animal", "landmarks"]
    assert data.keypoints[:2, :3].tolist() == SEEN
    assert data.keypoints[2].tolist() == [[0, 0, 0]] * 3 + [[10, 10, 2]]


def test_scorers_that_disagree_are_never_mixed(tmp_path):
    home, blank = tmp_path / "labeled-data/v", [""] * 6
    rows = {"v/a.png": cells(MICE[0]) + blank, "v/b.png": blank + cells(MICE[1])}
    rows["v/c.png"] = cells(MICE[0]) + cells(MICE[1])
    for name in rows:
        picture(home.parent / name)
    write(home / "CollectedData.csv", table(three_columns, rows, scorers=["ann", "bo"]))
    assert read_dataset(tmp_path).keypoints.tolist() == SEEN
    assert "ann and bo put nose in different places" in problems(tmp_path)["DAMAGED_ROW"]

    (home / "CollectedData.csv").unlink()
    for scorer, ear in (("Val", 30), ("bo", 25)):
        row = {"v/a.png": [10, 10, 20, ear, 50, 50]}
        write(home / f"CollectedData_{scorer}.csv", table(three_columns, row, scorers=[scorer]))
    assert "CONFLICTING_FILES" in problems(tmp_path)
    write(tmp_path / "config.yaml", "scorer: bo")
    assert read_dataset(tmp_path).keypoints[:, 1, 1].tolist() == [25.5]


def test_a_table_of_predictions_is_not_taken_for_labels(tmp_path):
    picture(tmp_path / "a.png")
    write(tmp_path / "film.csv", "scorer,a,a,a\nbodyparts,n,n,n\ncoords,x,y,likelihood\n0,1,2,1")
    with pytest.raises(MaskwrightError, match="table of predictions"):
        read_dataset(tmp_path)
