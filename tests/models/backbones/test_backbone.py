from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest
import timm
import tiny
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from maskwright import MaskwrightError
from maskwright.families.rcnn.heads.box_heads import FullyConnectedHead
from maskwright.models.architecture import BackboneConfig
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.backbones.pretrained import pretrained_state
from maskwright.models.layers.deformable import DeformableConv2d
from maskwright.models.registry import build_network


def shape(name, **changes):
    return replace(BackboneConfig(name=name, channels=3, frozen_norm=True), **changes)


def classifier(name):
    torch.manual_seed(0)
    model = timm.create_model(name)
    with torch.no_grad():
        for parameter in model.parameters():  # some layers start at zero
            parameter += 0.02 * torch.randn_like(parameter)
        model(torch.randn(4, 3, 64, 64))  # and batch norm should have real statistics
    return model.eval()


def test_weights_from_a_file_give_timms_own_features(tmp_path):
    model, images = classifier("test_resnet"), torch.randn(1, 3, 64, 96)
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    torch.save({"state_dict": model.state_dict()}, tmp_path / "w.pth")
    stale = {name: t + 1 for name, t in model.state_dict().items()}
    wrapped = {f"module.{name}": t for name, t in model.state_dict().items()}
    checkpoint = {"args": Namespace(lr=0.1), "state_dict": stale, "state_dict_ema": wrapped}
    torch.save(checkpoint | {"metric": np.float64(71.2)}, tmp_path / "model_best.pth.tar")
    for file in tmp_path.iterdir():
        backbone = Backbone(shape("test_resnet"), pretrained_state("test_resnet", str(file)))
        assert_close(backbone(images)[-1], model.forward_features(images), atol=1e-4, rtol=1e-4)
        assert "state_dict" not in backbone.body.pretrained_cfg
        with pytest.raises(MaskwrightError, match="doesn't hold timm's resnet18"):
            pretrained_state("resnet18", str(file))


def test_vgg16_loads_into_the_backbone_and_the_box_head(tmp_path):
    from timm.models.vgg import ConvMlp

    model = timm.create_model("vgg16", num_classes=0).eval()
    save_file(model.state_dict(), tmp_path / "vgg16.safetensors")
    state, images = (
        pretrained_state("vgg16", str(tmp_path / "vgg16.safetensors")),
        torch.randn(1, 3, 32, 32),
    )
    assert_close(Backbone(shape("vgg16"), state)(images)[-1], model.features[:-1](images))

    layers, pooled = ConvMlp(8, 32, drop_rate=0), torch.randn(3, 8, 7, 7)
    box_head = tiny.plan_for(tiny.dataset()).card.architecture.box_head
    head = FullyConnectedHead(replace(box_head, width=32), 8, [16], 1)
    head.start_from_vgg(layers.state_dict(prefix="pre_logits."))
    hidden = head.second(head.first(pooled.permute(0, 2, 3, 1).flatten(1)).relu()).relu()
    assert_close(hidden, layers(pooled).flatten(1))


@pytest.mark.parametrize(
    ("name", "version", "layers"),
    [("test_resnet", "v1", 2), ("test_resnet", "v2", 5), ("vgg11", "v1", 2)],
)
def test_a_deformable_backbone_starts_as_the_plain_one(name, version, layers):
    plain, images = Backbone(shape(name)), torch.randn(1, 3, 64, 64)
    deformable = Backbone(shape(name, deformable=version))
    with torch.no_grad():
        for parameter in plain.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    deformable.load_state_dict(plain.state_dict(), strict=False)
    assert sum(isinstance(m, DeformableConv2d) for m in deformable.modules()) == layers
    assert_close(deformable(images), plain(images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("part", "frozen"),
    [
        ("none", set()),
        ("stem", {"conv1"}),
        ("stage2", {"conv1", "layer1", "layer2"}),
        ("backbone", {"conv1", "layer1", "layer2", "layer3", "layer4"}),
        ("neck", {"conv1", "layer1", "layer2", "layer3", "layer4", "neck"}),
    ],
)
def test_freezing_goes_by_stage(part, frozen):
    card = tiny.plan_for(tiny.dataset(), backbone="test_resnet", max_stride=32).card
    network = build_network(card.architecture, 2)
    names = {p: name.removeprefix("backbone.body.") for name, p in network.named_parameters()}
    assert {names[p].split(".")[0] for p in network.parameters_up_to(part)} == frozen


def test_the_paper_preset_is_as_large_as_torchvisions_mask_rcnn():
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    with torch.device("meta"):
        theirs = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=3)
    ours = build_network(tiny.plan_for(tiny.dataset(), preset="paper").card.architecture, 2)
    sizes = [sum(t.numel() for t in model.state_dict().values()) for model in (ours, theirs)]
    assert sizes[0] == pytest.approx(sizes[1], rel=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Backbone(shape("resnet5O")), "Did you mean resnet50"),
        (
            lambda: Backbone(shape("test_efficientnet", deformable="v1")),
            "test_efficientnet is neither",
        ),
        (lambda: pretrained_state("resnet26t", "imagenet"), "--backbone-weights none"),
        (lambda: pretrained_state("resnet18", "absent.pth"), "--backbone-weights absent.pth"),
    ],
)
def test_refusals_name_the_cure(make, message):
    with pytest.raises(MaskwrightError, match=message):
        make()


def test_an_untrained_vgg_hands_its_first_features_to_its_last_layer():
    torch.manual_seed(0)
    vgg = Backbone(BackboneConfig(name="vgg11", channels=3, frozen_norm=False))
    with torch.no_grad():
        first, *_, last = vgg(
            torch.randn(1, 3, 4, 4).repeat_interleave(16, 2).repeat_interleave(16, 3)
        )
    pooled = torch.nn.functional.max_pool2d(first, 16)
    assert np.corrcoef(pooled.flatten(), last[:, :64].flatten())[0, 1] > 0.5
