"""Exported graphs in ONNX Runtime against the models that they came from."""

import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tiny
import torch
from PIL import Image

import maskwright
from maskwright import MaskwrightError
from maskwright.cli import main
from maskwright.core.options.model_table import MODELS
from maskwright.core.preprocessing import Preprocessing
from maskwright.families.rcnn.config import ImagePyramidConfig
from maskwright.families.rcnn.export import limits_of
from maskwright.interop.detectron2 import conventions as detectron2
from maskwright.interop.matterport import resizing as matterport
from maskwright.interop.onnx import graph as onnx_graph
from maskwright.interop.onnx.check import Comparison
from maskwright.interop.onnx.graph import build_graph
from maskwright.interop.resizing import ShorterSideResizing
from maskwright.interop.torchvision.conventions import Conventions
from maskwright.models.batch import Batch, View
from maskwright.models.model_file import save_model
from maskwright.models.registry import build_network
from maskwright.ops import exporting

ROOT = Path(__file__).parents[3]
STORED = ROOT / "tests" / "stored" / "format-1"


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def untrained(model, **options):
    data = tiny.dataset(
        label_map=MODELS[model].task == "label_maps", keypoints=model == "keypoint-rcnn"
    )
    quick = tiny.QUICK | ({"backbone": None} if model == "segnet-basic" else {})
    card = tiny.plan_for(data, model=model, **quick | options).card
    # Its boxes are nearly all duplicates, and the tests want to compare many.
    card = replace(card, overlaps=[[a, b, 1, 1] for a in (0, 1) for b in (0, 1)])
    network = build_network(card.architecture, len(card.classes)).eval()
    torch.manual_seed(0)
    for name, parameter in network.named_parameters():
        if "offsets" in name or not parameter.any():  # which would hide the layers before them
            torch.nn.init.normal_(parameter, std=0.1)
    return card, network


def compared(card, network, pixel_type="uint8"):
    room = MODELS[card.architecture.model].part("export:limits_of")(
        card, 20 * (card.task != "label_maps")
    )
    model = build_graph(card, network, room, np.dtype(pixel_type))
    both = Comparison(model, card, network, room)
    both.open(0)
    return both


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    file = tmp_path_factory.mktemp("exported") / "model.onnx"
    assert main(["export", str(STORED / "mask-rcnn"), "--out", str(file)]) == 0
    return file


def test_the_graph_has_the_promised_input_outputs_and_metadata(exported):
    session = onnxruntime.InferenceSession(exported)
    [image] = session.get_inputs()
    assert (image.name, image.type, len(image.shape)) == ("image", "tensor(uint8)", 3)
    shapes = {output.name: output.shape for output in session.get_outputs()}
    assert list(shapes) == ["boxes", "scores", "labels", "count", "masks"]
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert "brings every image to 64 pixels" in facts.pop("notes")
    assert facts == {"classes": ["red", "green"], "class_ids": facts["class_ids"], "min_score": 0.5}
    for blank in (np.zeros((1, 1, 1), np.uint8), np.zeros((31, 900, 4), np.uint8)):
        results = session.run(None, {"image": blank})
        assert [list(result.shape) for result in results] == list(shapes.values())
        assert not results[1][results[3] :].any()


@pytest.mark.parametrize("size", [(64, 64), (83, 59)])
def test_the_manuals_example_finds_what_the_model_does(size, exported, tmp_path, monkeypatch):
    manual = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    shutil.copy(exported, "model.onnx")
    Image.fromarray(tiny.scene(99, size=size).image).save("photo.jpg", quality=100, subsampling=0)
    theirs = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], theirs)

    ours = maskwright.load(STORED / "mask-rcnn").predict("photo.jpg", 0.05)
    ours = ours[ours.scores > 0.051]  # A ranking ends in duplicates, which the graph leaves out.
    assert theirs["count"] == len(ours) > 0
    assert theirs["boxes"][: len(ours)] == pytest.approx(ours.boxes, abs=0.05)
    assert theirs["scores"][: len(ours)] == pytest.approx(ours.scores, abs=1e-3)
    assert theirs["labels"][: len(ours)].tolist() == ours.labels.tolist()
    for shades, box, mask in zip(theirs["masks"], theirs["boxes"], ours.masks, strict=False):
        assert (theirs["paste"](shades, box, *size[::-1]) != mask.to_array()).sum() <= 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "steps",
    [
        Preprocessing(scale=1.7),
        Preprocessing(image_size=416),
        ShorterSideResizing(image_size=1333, shorter_side=800),
        detectron2.Resizing(image_size=1333, shorter_side=800),
        matterport.Resizing(image_size=512, shorter_side=300, scale=1.5),
        matterport.Resizing(shorter_side=300),
    ],
)
def test_the_graph_scales_every_size_as_the_model_does(steps):
    graph = io.BytesIO()

    class Scaling(torch.nn.Module):
        def forward(self, size):
            return onnx_graph._scaled(steps, size)

    torch.onnx.export(Scaling(), torch.tensor([8, 64]), graph, dynamo=False, input_names=["size"])
    session = onnxruntime.InferenceSession(graph.getvalue())
    for size in np.random.default_rng(0).integers(1, 900, (2000, 2)):
        assert tuple(session.run(None, {"size": size})[0]) == steps.scaled(size.tolist())


def test_deformable_convolutions_and_roi_pool_export():
    both = compared(*untrained("faster-rcnn", deformable="v2", neck="none"))
    for image in (noise(50, 90, 3), noise(131, 77, 3)):
        both.open(0)
        [scores] = both.session.run(["scores"], {"image": image})
        # RoIPool gives near proposals the very same score, so several may tie for the last row.
        count = int((scores > scores.min() + 1e-5).sum())
        both.open((scores[count - 1] + scores[count]) / 2)
        assert both.objects_alike(image) == (count, count) >= (12, 12)


def test_the_check_forgives_a_grey_level_of_rounding_and_no_more():
    both, image = compared(*untrained("faster-rcnn")), noise(50, 90, 3)
    steps = both.card.preprocessing
    for levels, agrees in ((1, True), (40, False)):
        mean = [value + levels / 255 for value in steps.mean]
        both.card = replace(both.card, preprocessing=replace(steps, mean=mean))
        assert (both.objects_alike(image) == (20, 20)) == agrees


def test_imported_conventions_export_with_room_that_grows_with_the_image():
    card, _ = untrained("mask-rcnn", anchor_sizes=[9, 19, 33, 61, 99], max_stride=32)
    shape = card.architecture
    shape = replace(
        shape,
        rpn=replace(shape.rpn, convolutions=2),
        toolkit=Conventions(),
        box_head=replace(shape.box_head, backgrounds=3, detections=8),
    )
    steps = ShorterSideResizing(image_size=150, shorter_side=90)
    card = replace(card, architecture=shape, preprocessing=steps, tile=100)
    network, room = build_network(shape, 2).eval(), limits_of(card)
    both = Comparison(build_graph(card, network, room, np.dtype("uint8")), card, network, room)
    # Scaled, the first image is one tile's worth of pixels, and the second two.
    for size, min_score, count in (((50, 50), 0, 8), ((47, 73), 0, 16), ((47, 73), 1, 0)):
        both.open(min_score)
        assert both.objects_alike(noise(*size, 3)) == (count, count)


@pytest.mark.parametrize(
    ("model", "pixel_type", "channels", "picked", "scaling"),
    [
        ("semantic-fpn", "uint8", 3, None, {"scale": 2.0}),
        ("semantic-fpn", "uint8", 1, None, {"image_size": 70}),
        ("semantic-fpn", "uint16", 3, [4, 0, 2], {"scale": 0.7}),
        ("segnet-basic", "float32", 1, None, {"scale": 1.5}),
    ],
)
def test_label_maps_agree_for_every_kind_of_pixel(model, pixel_type, channels, picked, scaling):
    card, network = untrained(model)
    steps = Preprocessing(ranges={pixel_type: [[10], [240]]}, **scaling)
    card = replace(card, preprocessing=steps, reading={"channels": picked})
    images = [noise(*size, channels).astype(pixel_type) for size in [(45, 101), (97, 33)]]
    with torch.no_grad():  # so that no class wins everywhere
        view = View(steps.network_input(images[0], steps.scaled((101, 45))))
        [logits] = network.predict(Batch.of([view], tiny.CPU), 0)
        network.classifier.bias -= logits.flatten(1).median(1).values
        network.classifier.bias[1:] += np.log(card.min_score / (1 - card.min_score))
    both = compared(card, network, pixel_type)
    for image in images:
        if pixel_type == "float32":
            image[20, 20] = np.nan
        same, total = both.pixels_alike(image)
        assert same > 0.998 * total
        assert len(np.unique(both._exported(image)["label_map"])) > 1


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("rfcn", {}, "rfcn can't be exported"),
        ("faster-rcnn", {"pooler": "deformable"}, "--pooler deformable can't be exported"),
        ("semantic-fpn", {"backbone": "test_vit"}, "backbone test_vit can't be exported"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(model, options, message, tmp_path, capfd):
    save_model(tmp_path / "model.safetensors", *untrained(model, **options))
    with pytest.raises(MaskwrightError, match=message):
        maskwright.export(tmp_path, out=tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
    assert capfd.readouterr().out == ""


def test_a_failure_is_not_blamed_on_a_resnet(tmp_path, monkeypatch):
    def failing(*_):
        raise RuntimeError("no such operator")

    monkeypatch.setattr("maskwright.interop.onnx.export.build_graph", failing)
    save_model(tmp_path / "model.safetensors", *untrained("semantic-fpn", backbone="test_resnet"))
    with pytest.raises(MaskwrightError, match=r"failed \(no such operator\)") as refusal:
        maskwright.export(tmp_path, out=tmp_path / "model.onnx")
    assert "backbone" not in str(refusal.value)


def test_a_graph_that_predicts_something_else_is_not_written(tmp_path, monkeypatch):
    right = exporting.pyramid_roi_align
    monkeypatch.setattr(exporting, "pyramid_roi_align", lambda *given: right(*given).flip(2))
    with pytest.raises(MaskwrightError, match="disagree on a drawn scene"):
        maskwright.export(STORED / "mask-rcnn", out=tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_graph_raises_its_limits_on_a_crowded_image():
    card, network = untrained("faster-rcnn", detections=8, image_size=None, scale=1.0)
    limits = limits_of(card)
    with torch.no_grad():
        network.roi_heads.head.scores.bias[1] = 9
    both = Comparison(build_graph(card, network, limits, np.dtype("uint8")), card, network, limits)
    assert both.objects_alike(noise(90, 120, 3)) == (32, 32)


def test_the_check_of_a_crowded_pyramid_takes_none_of_the_cpus_shortcuts(monkeypatch):
    monkeypatch.setattr("maskwright.families.rcnn.image_pyramid._MANY_PROPOSALS", 1)
    card, network = untrained("faster-rcnn", detections=8, image_size=None, scale=1.0)
    network.config = replace(card.architecture, image_pyramid=ImagePyramidConfig(levels=2))
    card = replace(card, architecture=network.config)
    with torch.no_grad():
        network.roi_heads.head.scores.bias[1] = 2
    limits = limits_of(card)
    both = Comparison(build_graph(card, network, limits, np.dtype("uint8")), card, network, limits)
    assert both.objects_alike(noise(90, 120, 3)) == (32, 32)


@pytest.mark.parametrize("fault", ["full disk", "file in the way"])
def test_a_target_that_cannot_be_written_is_named_before_the_work(fault, tmp_path, monkeypatch):
    monkeypatch.setattr("maskwright.interop.onnx.export.checked_graph", None)
    if fault == "full disk":
        usage = shutil.disk_usage(tmp_path)._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    else:
        (tmp_path / "out").touch()
    with pytest.raises(MaskwrightError, match=r"model\.onnx can't be written"):
        maskwright.export(STORED / "mask-rcnn", out=tmp_path / "out" / "model.onnx")
