"""Imported models against torchvision itself."""

import argparse
import re
import urllib.error
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import torchvision
from safetensors.torch import save_file
from torch.testing import assert_close
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import FrozenBatchNorm2d

import maskwright
from maskwright import MaskwrightError
from maskwright.cli import main
from maskwright.inference.predictor import Predictor
from maskwright.interop import importing
from maskwright.interop.resizing import ShorterSideResizing
from maskwright.interop.torchvision import coco
from maskwright.interop.torchvision.detectors import convert
from maskwright.models.files.outside_weights import read_tensors
from maskwright.models.model_file import load_card, load_model
from maskwright.models.registry import build_network

# The canvas is 160 x 96, so the coarsest anchors lie 53 and 48 pixels apart, not 64.
SIZES = {"min_size": 90, "max_size": 150}
PROPOSALS, DETECTIONS, LOWEST_SCORE = 40, 45, 1e-6
LIMITS = SIZES | {
    "rpn_pre_nms_top_n_test": PROPOSALS,
    "rpn_post_nms_top_n_test": PROPOSALS,
    "box_detections_per_img": DETECTIONS,
    "box_score_thresh": LOWEST_SCORE,
    "box_batch_size_per_image": 8,
}
IMAGE = tiny.scene(7, size=(173, 111), count=5).image


def narrow(kind=detection.MaskRCNN, classes=3, **options):
    """v1 on ResNet-18, with a thin pyramid."""
    torch.manual_seed(0)
    body = torchvision.models.resnet18(norm_layer=options.pop("norm", None))
    levels = {f"layer{n + 1}": str(n) for n in range(4)}
    return kind(BackboneWithFPN(body, levels, [64, 128, 256, 512], 8), classes, **LIMITS, **options)


def tensor_of(image):
    return torch.from_numpy(image).permute(2, 0, 1) / 255


def trained(model):
    """Two steps, with batch norm's statistics taken from them."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
    for step in range(2):
        sample = tiny.scene(step, size=(173, 111))
        objects = sample.instances
        masks = [mask.run_lengths(111, 173).to_array() for mask in objects.masks]
        truth = {"boxes": objects.boxes, "labels": objects.labels + 1, "masks": np.uint8(masks)}
        losses = model([tensor_of(sample.image)], [{k: torch.tensor(v) for k, v in truth.items()}])
        optimiser.zero_grad()
        sum(losses.values()).backward()
        optimiser.step()
    return model.eval()


def pasted_over(box):
    """A mask's frame is cut to whole pixels, so 105.9998 and 106.0005 stretch it differently."""
    border = (box[2:] - box[:2]) / 28
    return np.trunc([*box[:2] - border, *box[2:] + border])


def assert_predicts_as(model, file):
    card, network = load_model(file)
    network.rpn.config = replace(network.rpn.config, proposals=PROPOSALS)
    network.roi_heads.config = replace(network.roi_heads.config, detections=DETECTIONS)
    found = Predictor(card, network, tiny.CPU).run(IMAGE, LOWEST_SCORE)
    with torch.no_grad():
        [theirs] = model([tensor_of(IMAGE)])
    named = torch.isin(theirs["labels"], torch.tensor(card.class_ids))
    theirs = {name: column[named].numpy() for name, column in theirs.items()}
    assert len(theirs["boxes"]) >= 20
    ties = 0
    for row, box in enumerate(theirs["boxes"]):
        other_class = np.take(card.class_ids, found.labels) != theirs["labels"][row]
        ours = (abs(found.boxes - box).max(1) + 1000 * other_class).argmin()
        assert not other_class[ours]
        assert found.boxes[ours] == pytest.approx(box, abs=0.02)
        assert found.scores[ours] == pytest.approx(theirs["scores"][row], rel=1e-3)
        if not np.array_equal(pasted_over(box), pasted_over(found.boxes[ours])):
            ties += 1
        elif "masks" in theirs:
            shades = theirs["masks"][row, 0]
            differing = found.masks[ours].to_array() != (shades > 0.5)
            assert (abs(shades[differing] - 0.5) < 0.005).all()
    assert ties <= 1


@pytest.fixture(scope="module")
def v1():
    return trained(narrow())


@pytest.fixture(scope="module")
def imported(v1, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    torch.save(v1.state_dict(), folder / "v1.pth")
    words = ["import", folder / "v1.pth", "--out", folder / "v1.safetensors", *tiny.flags(SIZES)]
    assert main([*map(str, words), "--classes", "red,细胞"]) == 0
    return folder / "v1.safetensors"


def test_v1_predicts_as_in_torchvision(v1, imported):
    assert_predicts_as(v1, imported)
    assert (load_card(imported).classes, load_card(imported).class_ids) == (["red", "细胞"], [1, 2])


def test_v2_with_cocos_head_predicts_as_in_torchvision_and_learns(tmp_path):
    torch.manual_seed(0)
    model = trained(detection.maskrcnn_resnet50_fpn_v2(weights_backbone=None, **LIMITS))
    torch.save(model.state_dict(), tmp_path / "v2.pth")
    file = maskwright.import_weights(tmp_path / "v2.pth", out=tmp_path / "m.safetensors", **SIZES)
    assert_predicts_as(model, file)
    card = load_card(file)
    named = dict(zip(card.class_ids, card.classes, strict=True))
    assert (len(named), named[1], named[13], named[90]) == (80, "person", "stop sign", "toothbrush")

    shape = card.architecture
    thin = replace(
        shape,
        backbone=replace(shape.backbone, name="test_resnet"),
        neck=replace(shape.neck, width=8),
        mask_head=replace(shape.mask_head, width=8),
    )
    network, data = build_network(thin, 2), tiny.dataset()
    batch = tiny.batch_for(data, tiny.plan_for(data, **tiny.QUICK))
    sum(network.losses(batch).values()).backward()
    assert [n for n, p in network.named_parameters() if p.grad is None] == []
    assert network.rpn.earlier[0].weight.grad.any()


@pytest.mark.parametrize("size", [(333, 500), (1000, 61), (40, 37), (147, 147)])
def test_images_are_resized_as_in_torchvision(size):
    steps = ShorterSideResizing(image_size=150, shorter_side=90)
    image = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    transform = GeneralizedRCNNTransform(90, 150, steps.mean, steps.std, size_divisible=1).eval()
    expected = transform([tensor_of(image)])[0].tensors[0].permute(1, 2, 0).numpy()
    assert_close(steps.network_input(image, steps.scaled(size)), expected, atol=1e-3, rtol=0)


def before_0_13(name):
    name = re.sub(r"(_blocks\.\d|rpn\.head\.conv)(\.0)+", r"\1", name)
    return re.sub(r"mask_head\.(\d)\.0", lambda m: f"mask_head.mask_fcn{int(m[1]) + 1}", name)


STYLES = {
    "reference script": lambda state: {
        "model": state,
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(3)}}},
        "args": argparse.Namespace(lr=0.02, output_dir=Path("out")),
        "best_map": np.float64(0.4),
    },
    "wrapped": lambda state: {"state_dict": {f"model.module.{n}": t for n, t in state.items()}},
    "old": lambda state: {before_0_13(name): tensor for name, tensor in state.items()},
    "half.safetensors": lambda state: {name: tensor.half() for name, tensor in state.items()},
}


@pytest.mark.parametrize("style", STYLES)
def test_weights_are_read_as_people_save_them(style, v1, imported, tmp_path):
    stored, file, half = STYLES[style](v1.state_dict()), tmp_path / style, "half" in style
    if half:
        save_file(stored, file)
    else:
        torch.save(stored, file, _use_new_zipfile_serialization=style != "old")
    network = convert(read_tensors(file), file)[1]
    assert_close(
        network.state_dict(),
        load_model(imported)[1].state_dict(),
        rtol=1e-3 * half,
        atol=1e-6 * half,
    )


@pytest.mark.parametrize("is_zip", [True, False])
def test_no_code_in_a_file_is_run(is_zip, tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for stored in ({"model": Toucher()}, torch.nn.Linear(1, 1)):
        torch.save(stored, tmp_path / "a.pth", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(MaskwrightError, match=r"a\.pth holds a Python object.*state_dict"):
            maskwright.import_weights(tmp_path / "a.pth", out=tmp_path / "a.safetensors")
    assert [file.name for file in tmp_path.iterdir()] == ["a.pth"]


@pytest.mark.parametrize(
    ("changes", "classes", "message"),
    [
        (
            {"roi_heads.keypoint_head.0.weight": torch.ones(1)},
            None,
            "also has roi_heads.keypoint_head",
        ),
        ({"roi_heads.box_predictor.cls_score.weight": None}, None, "no detector"),
        ({"ema.roi_heads.box_predictor.cls_score.weight": torch.ones(3)}, None, "several"),
        ({"roi_heads.box_head.fc7.bias": None}, None, "has no roi_heads.box_head.fc7.bias"),
        ({"roi_heads.extra.weight": torch.ones(1)}, None, "also has roi_heads.extra"),
        ({"rpn.head.cls_logits.weight": torch.ones(15, 8, 1, 1)}, None, "anchors of its own"),
        ({"rpn.head.cls_logits.bias": torch.full([3], torch.nan)}, None, "aren't finite"),
        ({}, ["a", "b", "c"], "gives 3 names, but x.pth has 2"),
        ({}, ["a", "a"], "has a 2 times"),
    ],
)
def test_the_rest_is_refused_by_name(changes, classes, message, v1, tmp_path, monkeypatch):
    state = {name: t for name, t in (v1.state_dict() | changes).items() if t is not None}
    monkeypatch.setattr(importing, "read_tensors", lambda _: state)
    with pytest.raises(MaskwrightError, match=message):
        maskwright.import_weights("x.pth", out=tmp_path / "x.safetensors", classes=classes)


def test_damaged_files_are_refused_and_other_files_are_not_overwritten(imported, tmp_path):
    weights, taken = imported.with_suffix(".pth"), tmp_path / "taken.safetensors"
    taken.write_bytes(b"mine")
    with pytest.raises(MaskwrightError, match="won't be overwritten"):
        maskwright.import_weights(weights, out=taken)
    for contents in (b"", b"<html>", weights.read_bytes()[:5000]):
        (tmp_path / "a.pth").write_bytes(contents)
        with pytest.raises(MaskwrightError, match="cut off, damaged"):
            read_tensors(tmp_path / "a.pth")


@pytest.mark.parametrize("name", ["VGG_imagenet.npy", "model.ckpt.data-00000-of-00001", "a.pb"])
def test_tensorflows_weights_are_not_called_damaged(name, tmp_path):
    (weights := tmp_path / name).touch()
    with pytest.raises(MaskwrightError, match=r"TensorFlow or Keras.*--init coco"):
        maskwright.import_weights(weights, out=tmp_path / "a.safetensors")


@tiny.narrow()
def test_coco_weights_come_from_torchvisions_cache_once(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(coco, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    cached = tmp_path / "hub" / "checkpoints" / "fasterrcnn_resnet50_fpn_coco-258fb6c6.pth"
    with pytest.raises(MaskwrightError, match=f"no route.*put it at {re.escape(str(cached))}"):
        coco.coco_model("faster-rcnn")
    with pytest.raises(MaskwrightError, match="no COCO weights for segnet"):
        coco.coco_model("segnet")

    # As the published weights: frozen norms that run without an epsilon.
    model = narrow(detection.FasterRCNN, 91, norm=lambda n: FrozenBatchNorm2d(n, eps=0)).eval()
    model.backbone.body.bn1.running_var.fill_(1e-6)
    model.backbone.body.bn1.weight.fill_(1e-3)
    model.transform.min_size, model.transform.max_size = [90], 150
    torch.save(model.state_dict(), cached)
    file = coco.coco_model("faster-rcnn")
    small = maskwright.import_weights(cached, out=tmp_path / "small.safetensors", **SIZES)
    assert_predicts_as(model, small)
    assert_close(read_tensors(file), read_tensors(small))
    cached.unlink()
    assert coco.coco_model("faster-rcnn") == file

    options = {
        "model": "faster-rcnn",
        "steps": 1,
        "image_size": 64,
        "batch_size": 1,
        "val_fraction": 0,
    }
    run = maskwright.train(tiny.dataset(), out=tmp_path / "run", init="coco", **options)
    assert maskwright.load(run).classes == ["red", "green"]
