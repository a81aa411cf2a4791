"""A stored ResNet-18 model: opening it without timm, and predicting with it in 8 bits."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from maskwright.core.results.verdicts import VerdictRule
from maskwright.inference.adjustment import Response
from maskwright.inference.predictor import FLOAT32_VARIABLE, Predictor, uses_int8
from maskwright.models.layers.int8 import in_int8
from maskwright.models.model_file import load_model, save_model
from maskwright.models.registry import build_network
from maskwright.ops.dense.quantized import has_int8

CPU = torch.device("cpu")
needs_vnni = pytest.mark.skipif(not has_int8(CPU), reason="this CPU has no VNNI")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The file of a model with random weights and norms, and the network that timm built for it."""
    options = {"backbone_weights": "none", "image_size": 224, "preset": "fast"}
    card = tiny.plan_for(tiny.dataset(), **options).card
    backbone = replace(card.architecture.backbone, frozen_norm=True, max_stride=32)
    card = replace(card, architecture=replace(card.architecture, backbone=backbone))
    network, draw = build_network(card.architecture, 2).eval(), torch.Generator().manual_seed(0)
    for values in network.backbone.buffers():
        values.uniform_(0.3, 0.8, generator=draw)
    save_model(file := tmp_path_factory.mktemp("int8") / "model.safetensors", card, network)
    return file, network


@torch.no_grad()
def test_our_resnet_gives_the_maps_of_timms(stored):
    ours, timms = load_model(stored[0])[1].backbone, stored[1].backbone
    assert "timm" in type(timms.body).__module__ and "timm" not in type(ours.body).__module__
    assert (ours.strides, ours.channels) == (timms.strides[1:], timms.channels[1:])
    images = torch.randn(1, 3, 64, 96)
    torch.testing.assert_close(ours(images), timms(images)[1:])
    frozen = [[p.shape for p in each.parameters_up_to("stage1")] for each in (ours, timms)]
    assert frozen[0] == frozen[1]


def test_predicting_imports_neither_timm_nor_the_compiler(stored, tmp_path):
    code = (
        "import sys, numpy, maskwright;"
        "maskwright.predict(sys.argv[1], numpy.zeros((9, 9, 3), 'u1'), out=sys.argv[2], "
        "device='cpu', min_score=1);"
        "print({'timm', 'torchvision', 'torch._dynamo'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, stored[0], tmp_path / "out"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"


@needs_vnni
@torch.no_grad()
def test_the_pyramid_in_8_bits_is_near_floats_and_follows_new_weights(stored):
    network, images, layers = load_model(stored[0])[1], torch.randn(1, 3, 96, 128), {}
    for _ in range(2):
        expected = network.forward_features(images)
        with in_int8(layers):
            found = network.forward_features(images)
        errors = [(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
        assert min(errors) > 1e-4 and max(errors) < 0.05
        network.backbone.body.conv1.weight.neg_()


@needs_vnni
@torch.no_grad()
def test_the_first_stage_keeps_a_faint_texture_beside_a_bright_spot(stored):
    maps = torch.rand(1, 64, 16, 32) / 100
    maps[..., 0, 0] = 10
    for network in (load_model(stored[0])[1], stored[1]):
        expected = (stage := network.backbone.body.layer1)(maps)
        with in_int8({}):
            torch.testing.assert_close(stage(maps), expected)


@needs_vnni
def test_a_predictor_rounds_the_same_every_time_unless_it_is_barred(stored, monkeypatch):
    card, network = load_model(stored[0])

    def described(card):
        Predictor(card, network, CPU).run(tiny.scene(0).image, 1, response=(seen := Response()))
        return seen.descriptors[0]

    rounded, exact = described(card), described(replace(card, needs_float32=True))
    np.testing.assert_array_equal(described(card), rounded)
    assert 0 < abs(rounded - exact).mean() < 0.01
    assert not uses_int8(card, torch.device("cuda"))
    assert not uses_int8(replace(card, verdict=VerdictRule()), CPU)
    monkeypatch.setenv(FLOAT32_VARIABLE, "1")
    np.testing.assert_array_equal(described(card), exact)
