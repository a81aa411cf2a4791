"""Patch-14 transformers as backbones, and the frozen DINOv2."""

from dataclasses import replace

import pytest
import timm
import tiny
import torch
from safetensors.torch import load_file
from timm.models.vision_transformer import _cfg, _create_vision_transformer
from torch.nn import functional as F
from torch.testing import assert_close

from maskwright.models.architecture import BackboneConfig, Dinov2Config
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.backbones.dinov2 import FrozenDinov2, in_timm_layout
from maskwright.models.layers import bfloat16
from maskwright.models.registry import build_network
from maskwright.training.engine.train_step import TrainStep

NAME = "tiny_patch14"
default_cfgs = timm.models.generate_default_cfgs({NAME: _cfg(input_size=(3, 56, 56))})


def tiny_patch14(pretrained=False, **options):
    sizes = {"patch_size": 14, "embed_dim": 16, "depth": 8, "num_heads": 1, "reg_tokens": 2}
    return _create_vision_transformer(NAME, pretrained, **sizes | options)


@pytest.fixture(scope="module", autouse=True)
def registered():
    """timm looks for a model's configs in the module that it came from."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm.models.vision_transformer, "default_cfgs", default_cfgs)
        patch.setattr(tiny_patch14, "__module__", timm.models.vision_transformer.__name__)
        patch.setattr(timm.models.vision_transformer, "__all__", [])
        timm.models.register_model(tiny_patch14)


def backbone(pretrained=None):
    return Backbone(BackboneConfig(name=NAME, channels=3, frozen_norm=True), pretrained)


def test_a_patch_of_14_covers_16_pixels():
    model, images = timm.create_model(NAME, dynamic_img_size=True), torch.randn(1, 3, 64, 96)
    ours = backbone(model.state_dict())
    tokens = model.forward_features(F.interpolate(images, (56, 84), mode="bilinear"))[:, 3:]
    assert set(ours.strides) == {16}
    assert_close(ours(images)[-1], tokens.mT.reshape(1, 16, 4, 6), atol=2e-2, rtol=2e-2)


@pytest.mark.parametrize(
    ("part", "blocks"), [("stem", 0), ("stage1", 2), ("stage3", 6), ("backbone", 8)]
)
def test_a_stage_is_a_quarter_of_the_blocks(part, blocks):
    ours = backbone()
    names = {p: name.removeprefix("body.model.") for name, p in ours.named_parameters()}
    frozen = {names[p].removeprefix("blocks.").split(".")[0] for p in ours.parameters_up_to(part)}
    embeddings = {"cls_token", "reg_token", "pos_embed", "patch_embed"}
    assert frozen == embeddings | set(map(str, range(blocks)))
    assert not list(ours.parameters_up_to("none"))


@pytest.mark.parametrize("name", [NAME, "test_vit"])
def test_recomputing_keeps_less_and_gives_the_same_gradient(name):
    data = tiny.dataset(label_map=True)
    plan = tiny.plan_for(data, **tiny.QUICK | {"backbone": name})
    network = build_network(plan.card.architecture, 3)
    step, batch = TrainStep(network, plan.recipe, tiny.CPU), tiny.batch_for(data, plan)
    kept, gradients = {False: [], True: []}, []
    for recompute, tensors in kept.items():
        step.recompute(recompute)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, tensors=tensors: tensors.append(t) or t, lambda t: t
        ):
            loss = network.backbone(batch.images)[-1].sin().sum()
        gradients.append(torch.autograd.grad(loss, network.backbone.body.model.pos_embed))
    assert len(kept[True]) < len(kept[False]) / 3
    assert_close(*gradients)


def test_frozen_dinov2_gives_the_features_of_transformers(monkeypatch, tmp_path):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr(bfloat16, "has_bfloat16", lambda device: False)
    sizes = {"hidden_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2}
    theirs = transformers.Dinov2Model(transformers.Dinov2Config(image_size=518, **sizes))
    for parameter in theirs.eval().requires_grad_(False).parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    ours = FrozenDinov2(Dinov2Config(width=128, taps=[1, 3], patches=3))
    theirs.save_pretrained(tmp_path)
    ours.body.load_state_dict(in_timm_layout(load_file(tmp_path / "model.safetensors")))
    images = torch.randn(2, 3, 64, 96)
    shown = F.interpolate(images, (6 * 14, 9 * 14), mode="bilinear")
    states = theirs(shown, output_hidden_states=True).hidden_states
    expected = torch.cat([F.layer_norm(states[tap][:, 1:], [128]) for tap in (1, 3)], 2)
    assert_close(ours(images), expected.mT.reshape(2, 256, 6, 9), atol=1e-4, rtol=1e-4)


def test_dinov2_reaches_every_level_and_learns_nothing():
    architecture = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card.architecture
    dinov2 = Dinov2Config(width=64, taps=[1], patches=2)
    network = build_network(replace(architecture, dinov2=dinov2), 2)
    for level in network.forward_features(torch.randn(1, 3, 64, 64)):
        network.zero_grad()
        level.sum().backward(retain_graph=True)
        assert network.dinov2_head[0].weight.grad.any()
    assert not any(parameter.requires_grad for parameter in network.dinov2.parameters())
