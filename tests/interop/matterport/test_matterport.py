"""Imported matterport models against a plain rewrite of its detection, and against the original."""

import json
import lzma

import h5py
import numpy as np
import pytest
import tiny
import torch
from onnxruntime import InferenceSession
from oracles import detections, matterport
from PIL import Image
from pycocotools import mask as rle

import maskwright
from maskwright import MaskwrightError
from maskwright.cli import main
from maskwright.interop.matterport import mask_rcnn
from maskwright.interop.matterport.files import read_config, read_weights
from maskwright.models.model_file import load_card

SMALL = {
    "IMAGE_MIN_DIM": 96,
    "IMAGE_MAX_DIM": 128,
    "RPN_ANCHOR_SCALES": (16, 32, 64, 128, 256),
    "PRE_NMS_LIMIT": 200,
    "POST_NMS_ROIS_INFERENCE": 40,
    "DETECTION_MIN_CONFIDENCE": 0.3,
    "DETECTION_MAX_INSTANCES": 12,
}
UNUSUAL = SMALL | {
    "IMAGE_RESIZE_MODE": "pad64",
    "IMAGE_MIN_DIM": 64,
    "IMAGE_MIN_SCALE": 2.0,
    "MEAN_PIXEL": np.array([43.5]),
    "RPN_ANCHOR_SCALES": (150, 20, 40, 70, 130),
    "RPN_ANCHOR_RATIOS": [0.4, 3],
    "RPN_ANCHOR_STRIDE": 2,
    "RPN_BBOX_STD_DEV": np.array([0.3, 0.1, 0.05, 0.2]),
    "BBOX_STD_DEV": np.array([0.05, 0.2, 0.3, 0.1]),
    "RPN_NMS_THRESHOLD": 0.4,
    "PRE_NMS_LIMIT": 6000,
    "POST_NMS_ROIS_INFERENCE": 150,
    "DETECTION_NMS_THRESHOLD": 0.5,
    "MASK_POOL_SIZE": 10,
}


def picture(height, width, channels=3):
    blocks = np.random.default_rng(height).integers(20, 256, (40, 40, channels), np.uint8)
    return np.ascontiguousarray(blocks.repeat(7, 0).repeat(7, 1)[:height, :width])


@pytest.fixture(scope="module")
def layers():
    return matterport.seeded_weights()


@pytest.fixture(scope="module")
def h5(layers, tmp_path_factory):
    return matterport.write(tmp_path_factory.mktemp("h5") / "mask_rcnn.h5", layers)


def imported(h5, config, folder):
    (folder / "config.txt").write_text(matterport.displayed(config), encoding="utf-8")
    words = ["import", h5, "--out", folder / "m.safetensors", "--config", folder / "config.txt"]
    assert main([*map(str, words)]) == 0
    return folder / "m.safetensors"


@pytest.mark.parametrize(
    ("mode", "sizes"),
    [("square", [(53, 61), (201, 87), (100, 121)]), ("pad64", [(70, 151)]), ("none", [(64, 128)])],
)
def test_every_resize_mode_finds_what_the_original_does(mode, sizes, layers, h5, tmp_path):
    config = SMALL | {"IMAGE_RESIZE_MODE": mode}
    model = maskwright.load(imported(h5, config, tmp_path))
    for image in (picture(*size) for size in sizes):
        expected = matterport.detect(layers, config, image)
        detections.assert_found_again(detections.of_model(model, image), expected, score=2e-3)


def test_other_settings_and_shapes_do_so_too_and_through_onnx(tmp_path):
    layers = matterport.seeded_weights(channels=1, ratios=2, classes=3, width=8, head=24, pool=5)
    file = imported(matterport.write(tmp_path / "a.h5", layers), UNUSUAL, tmp_path)
    model = maskwright.load(file)
    graph = InferenceSession(maskwright.export(file, out=tmp_path / "a.onnx"))
    for image in (picture(57, 83, 1), picture(90, 27, 1)):  # P6 has odd sides, and even ones
        expected = matterport.detect(layers, UNUSUAL, image)
        found = detections.of_model(model, image)
        detections.assert_found_again(found, expected, score=2e-3)
        detections.assert_found_again(detections.of_graph(graph, image, 0.3), expected, score=2e-3)


@pytest.mark.usefixtures("narrow")
def test_it_fine_tunes_at_its_own_scale_and_resumes(h5, tmp_path):
    file, data = imported(h5, SMALL | {"RPN_ANCHOR_STRIDE": 2}, tmp_path), tiny.dataset(1)
    options = {"out": tmp_path / "run", "batch_size": 1, "augment": "none", "val_fraction": 0}
    maskwright.train(data, init=file, steps=3, **options)
    maskwright.train(data, out=tmp_path / "run", steps=5, resume=True)
    losses = [record["loss"] for record in tiny.metrics(tmp_path / "run") if "loss" in record]
    assert losses[4] < losses[0]
    card = load_card(tmp_path / "run")
    assert card.preprocessing.scaled((64, 64)) == (96, 96)
    assert card.architecture.box_head.limits_grow and not card.is_imported


@pytest.mark.parametrize(
    "place",
    [
        "model_weights/{outer}/{layer}/{part}:0",
        "{outer}/{layer}_1/{part}:0",
        "mask_rcnn/{layer}_2/{part}_1:0",
        "model_weights/mask_rcnn/tower_0/{outer}/{layer}/layer/{part}:0",
    ],
    ids=["whole model", "second model", "several GPUs", "nested"],
)
def test_every_kind_of_file_gives_the_same_tensors(place, layers, tmp_path):
    few = {name: layers[name] for name in layers if not name.startswith(("res", "bn3", "bn4"))}
    few["res2a_branch1"] = layers["res2a_branch1"]
    plain = read_weights(matterport.write(tmp_path / "plain.h5", few))
    with h5py.File(matterport.write(tmp_path / "other.h5", few, place), "a") as file:
        file.create_group("activation_1")
        if "model_weights" in file:
            file["optimizer_weights/SGD/conv1/kernel:0"] = np.ones(3)
    torch.testing.assert_close(read_weights(tmp_path / "other.h5"), plain, rtol=0, atol=0)
    assert plain["conv1.weight"].shape == (64, 3, 7, 7)


def test_without_a_config_each_assumption_is_printed(h5, tmp_path, caplog):
    card = load_card(maskwright.import_weights(h5, out=tmp_path / "m.safetensors", classes="a,b,c"))
    assert (card.classes, card.class_ids, card.min_score) == (["a", "b", "c"], [1, 2, 3], 0.7)
    assert [key for key in matterport.DEFAULTS if key not in caplog.text] == []
    with pytest.raises(MaskwrightError, match="make a model of them first: maskwright import"):
        maskwright.load(h5)


def test_a_config_is_read_from_a_log_or_a_class(tmp_path):
    text = """Using TensorFlow backend.
MEAN_PIXEL                     [ 1.5e+02 -2.   3.
  4. ]
class Mine(Config):
    RPN_ANCHOR_SCALES = (8, 16, 32, 64, 128)  # pixels
    IMAGE_RESIZE_MODE = "pad64"
    NUM_CLASSES = 1 + 3  # background and shapes
    BBOX_STD_DEV = np.array([0.1, 0.1, 0.2, 0.3])
IMAGE_MIN_DIM                  512
IMAGE_MIN_DIM                  256
"""
    (tmp_path / "log.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    settings = read_config(tmp_path / "log.txt")
    assert settings.get("MEAN_PIXEL", 0, list[float]) == [150, -2, 3, 4]
    assert settings.get("RPN_ANCHOR_SCALES", 0, list[int]) == [8, 16, 32, 64, 128]
    assert settings.get("IMAGE_RESIZE_MODE", 0, str) == "pad64"
    assert settings.get("NUM_CLASSES", 0, int) == 4
    assert settings.get("BBOX_STD_DEV", 0, list[float])[3] == 0.3
    with pytest.raises(MaskwrightError, match="IMAGE_MIN_DIM both as 256 and as 512"):
        settings.get("IMAGE_MIN_DIM", 0, int)


@pytest.fixture(scope="module")
def state(h5):
    return read_weights(h5)


@pytest.mark.parametrize(
    ("tensors", "changes", "message"),
    [
        ({"mrcnn_class_logits.weight": None}, {}, "no Mask R-CNN's heads"),
        ({"mrcnn_mask_bn2.bias": None}, {}, "has no mrcnn_mask_bn2.bias"),
        ({"mrcnn_keypoint_mask.weight": torch.ones(1)}, {}, "also has mrcnn_keypoint_mask"),
        ({}, {"NUM_CLASSES": 81}, "not the config of these weights: its NUM_CLASSES is 81, not 4"),
        ({}, {"BACKBONE": "resnet101"}, "its BACKBONE is 'resnet101', not resnet50"),
        ({}, {"RPN_ANCHOR_RATIOS": [1]}, "RPN_ANCHOR_RATIOS has 1, not 3"),
        ({}, {"RPN_ANCHOR_SCALES": (8, 16)}, "2 sizes for 5 levels"),
        ({}, {"IMAGE_RESIZE_MODE": "stretch"}, "gives IMAGE_RESIZE_MODE as 'stretch'"),
        ({}, {"MEAN_PIXEL": [1, 2]}, "MEAN_PIXEL has 2 channels, not 3"),
    ],
)
def test_the_rest_is_refused_by_name(tensors, changes, message, state, tmp_path, monkeypatch):
    changed = {name: tensor for name, tensor in (state | tensors).items() if tensor is not None}
    monkeypatch.setattr(mask_rcnn, "read_weights", lambda _: changed)
    (config := tmp_path / "c.txt").write_text(matterport.displayed(SMALL | changes), "utf-8")
    with pytest.raises(MaskwrightError, match=message):
        maskwright.import_weights("x.h5", out=tmp_path / "x.safetensors", config=config)


def test_a_file_that_is_cut_off_is_refused(h5, tmp_path):
    with h5.open("rb") as whole:
        (tmp_path / "a.h5").write_bytes(whole.read(100_000))
    with pytest.raises(MaskwrightError, match=r"a\.h5 is cut off, damaged"):
        maskwright.import_weights(tmp_path / "a.h5", out=tmp_path / "a.safetensors")


def test_the_originals_own_detections_are_found_again(real_data, tmp_path):
    """By the import, by its ONNX graph, and by the rewrite that the other tests rest on."""
    folder, h5 = real_data / "matterport-shapes", tmp_path / "weights.h5"
    h5.write_bytes(lzma.decompress((folder / "weights.h5.xz").read_bytes()))
    file = maskwright.import_weights(
        h5, out=tmp_path / "m.safetensors", config=folder / "config.txt"
    )
    model = maskwright.load(file)
    graph = InferenceSession(maskwright.export(file, out=tmp_path / "m.onnx"))
    with h5py.File(h5) as opened:
        groups = {name: group for outer in opened.values() for name, group in outer.items()}
        layers = {n: {part[:-2]: v[...] for part, v in g.items()} for n, g in groups.items()}
    config = {"IMAGE_MIN_DIM": 192, "IMAGE_MAX_DIM": 256, "DETECTION_MIN_CONFIDENCE": 0.5}
    original = json.loads((folder / "detections.json").read_bytes())
    for entry in original["images"]:
        image = np.asarray(Image.open(folder / entry["file_name"]))
        own = [a for a in original["annotations"] if a["image_id"] == entry["id"]]
        boxes, scores, ids = (
            np.array([a[k] for a in own]) for k in ("bbox", "score", "category_id")
        )
        boxes[:, 2:] += boxes[:, :2]
        expected = boxes, scores, ids, [rle.decode(a["segmentation"]) > 0 for a in own]
        detections.assert_found_again(detections.of_model(model, image), expected)
        detections.assert_found_again(detections.of_graph(graph, image, 0.5), expected)
        detections.assert_found_again(matterport.detect(layers, config, image), expected)
