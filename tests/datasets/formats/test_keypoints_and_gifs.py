"""YOLO keypoints that no YAML file announces, and masks saved as GIF."""

import numpy as np
import pytest
from PIL import Image

import maskwright


def yolo_set(folder, lines):
    for number, line in enumerate(lines):
        Image.new("L", (100, 100), number).save(folder / f"{number}.png")
        text = " ".join(f"{value:g}" for value in (0, *line))
        (folder / f"{number}.txt").write_text(text, encoding="ascii")
    return maskwright.read_dataset(folder)


def some_boxes(rng):
    return np.column_stack([rng.uniform(0.2, 0.8, (12, 2)), rng.uniform(0.1, 0.3, (12, 2))])


@pytest.mark.parametrize(("count", "flagged"), [(4, True), (17, True), (2, False), (21, False)])
def test_keypoints_are_not_taken_for_polygons(count, flagged, tmp_path, caplog):
    rng = np.random.default_rng(count)
    boxes = some_boxes(rng)
    points = boxes[:, None, :2] + rng.uniform(-0.5, 0.5, (12, count, 2)) * boxes[:, None, 2:]
    points = np.dstack([points, np.full((12, count, int(flagged)), 2)])
    points[::3, 0] = 0
    dataset = yolo_set(tmp_path, np.column_stack([boxes, points.reshape(12, -1)]))
    assert dataset.task == "keypoints"
    assert dataset[0].instances.boxes[0, :2] == pytest.approx(
        100 * (boxes[0, :2] - boxes[0, 2:] / 2), abs=0.01
    )
    assert "kpt_shape" in caplog.text


@pytest.mark.parametrize("corners", [3, 4, 5, 32])
def test_polygons_of_equal_length_stay_polygons(corners, tmp_path):
    boxes = some_boxes(np.random.default_rng(corners))
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + boxes[:, :1] * 20
    rings = (
        boxes[:, None, :2] + np.dstack([np.cos(angles), np.sin(angles)]) * boxes[:, None, 2:] / 2
    )
    assert yolo_set(tmp_path, rings.reshape(12, -1)).task == "masks"


@pytest.mark.parametrize("mode", ["1", "L", "P"])
def test_gif_masks_are_read(mode, tmp_path):
    masks = np.zeros((3, 20, 30), bool)
    for folder in ("train", "train_masks"):
        (tmp_path / folder).mkdir()
    for number, mask in enumerate(masks):
        mask[2 : 6 * number + 2, 5:20] = True
        Image.new("RGB", (30, 20), number).save(tmp_path / f"train/car_{number}.jpg")
        Image.fromarray(mask).convert(mode).save(tmp_path / f"train_masks/car_{number}_mask.gif")
    dataset = maskwright.read_dataset(tmp_path)
    assert np.array_equal([sample.read_label_map() for sample in dataset], masks)
