"""Predicted keypoints in `predictions.json`, `objects.csv`, datasets and DeepLabCut's table."""

import csv
import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import maskwright
from maskwright.core.labels.keypoints import Skeleton

SKELETON = Skeleton(("nose", "centroid"), [(0, 1)])


@pytest.fixture
def posing(stand_in):
    """Each object's points are its top left corner, which is sure, and its bottom right one."""

    def answer(pixels, card):
        found = stand_in.objects_in(pixels, card)
        scores = np.broadcast_to([0.9, 0.25], (len(found), 2))
        return found.with_columns(keypoints=np.dstack([found.boxes.reshape(-1, 2, 2), scores]))

    stand_in("keypoint-rcnn", ["animal"], answer, skeleton=SKELETON)


def frame(*corners):
    pixels = np.zeros((64, 96), np.uint8)
    for number, (x, y) in enumerate(corners, 1):
        pixels[y : y + 10, x : x + 12] = number
    return pixels


def rows_of(file):
    return list(csv.reader(file.read_text("utf-8-sig").splitlines()))


def test_every_file_has_the_points_under_their_names(posing, tmp_path):
    Image.fromarray(frame((20, 30))).save(tmp_path / "a.png")
    formats = ["coco", "yolo", "labelme"]
    out = maskwright.predict(
        tmp_path, tmp_path / "a.png", out=tmp_path / "out", format=formats, pixel_size="2x3mm"
    )
    document = json.loads((out / "predictions.json").read_text("utf-8"))
    assert document["categories"][0]["keypoints"] == ["nose", "centroid"]
    assert document["annotations"][0]["keypoints"] == [20, 30, 0.9, 32, 40, 0.25]
    row = dict(zip(*rows_of(out / "objects.csv"), strict=True))
    wanted = {"nose_x": 20, "nose_y": 30, "nose_score": 0.9, "nose_x_mm": 40, "nose_y_mm": 90}
    wanted |= {"centroid_x": 26, "centroid_point_x": 32}
    assert {name: float(row[name]) for name in wanted} == wanted
    for name in formats:  # An unsure point is no label.
        data = maskwright.read_dataset(out / name).with_skeleton(SKELETON)
        assert data.keypoints == pytest.approx(np.array([[[20, 30, 2], [0, 0, 0]]]), abs=0.01)


def tracked(folder, frames):
    tifffile.imwrite(folder / "film.tif", np.array(frames), imagej=True, metadata={"axes": "TYX"})
    out = maskwright.predict(folder, folder / "film.tif", out=folder / "out", track=True)
    return rows_of(out / "deeplabcut/film.csv")


def test_one_animal_has_three_header_rows_and_a_row_for_every_frame(posing, tmp_path, caplog):
    caplog.set_level("INFO", "maskwright")
    assert tracked(tmp_path, [frame((20, 30)), frame(), frame((70, 5))]) == [
        ["scorer", *["maskwright"] * 6],
        ["bodyparts", *["nose"] * 3, *["centroid"] * 3],
        ["coords", *["x", "y", "likelihood"] * 2],
        ["0", "19.50", "29.50", "0.9000", "31.50", "39.50", "0.2500"],
        ["1", *[""] * 6],
        ["2", "69.50", "4.50", "0.9000", "81.50", "14.50", "0.2500"],
    ]
    assert str(tmp_path / "out/deeplabcut") in caplog.messages[-1]


def test_several_animals_keep_their_columns_whichever_is_surer(posing, tmp_path):
    frames = [frame((10, 10), (60, 40)), frame((62, 40), (12, 10)), frame((64, 40))]
    rows = tracked(tmp_path, frames)
    assert rows[1] == ["individuals", *["animal_1"] * 6, *["animal_2"] * 6]
    assert [row[1::6] for row in rows[4:]] == [["9.50", "59.50"], ["11.50", "61.50"], ["", "63.50"]]


def test_animals_that_were_lost_return_to_their_columns(posing, tmp_path, caplog):
    # The false one is nearer to where the second animal returns, but was seen only once.
    before = [frame((4, 4), (80, 50), (80, 4))] + [frame((4, 4), (80, 50))] * 7
    rows = tracked(tmp_path, [*before, *[frame()] * 14, *[frame((78, 8), (8, 30))] * 2])
    assert rows[1][1::6] == ["animal_1", "animal_2", "animal_3"]
    assert [rows[n][1::6] for n in (4, -1)] == [["3.50", "79.50", "79.50"], ["7.50", "77.50", ""]]
    assert "joins 5 tracks into 3 individuals" in caplog.text
