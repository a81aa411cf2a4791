"""A fused network is the same network."""

import copy
from contextlib import nullcontext
from dataclasses import replace

import pytest
import timm
import tiny
import torch
from timm.layers import freeze_batch_norm_2d
from torch import nn
from torch.overrides import TorchFunctionMode
from torchvision.ops import FrozenBatchNorm2d

from maskwright import ops
from maskwright.models import registry as catalogue
from maskwright.models.layers.fusing import fuse
from maskwright.ops import dense
from maskwright.ops.dense import routines
from maskwright.training.engine.train_step import TrainStep


@pytest.fixture(autouse=True)
def used(monkeypatch):
    """Our routines take every layer that they can, however small, and are listed here."""
    chosen = []

    def choose(features, weight, geometry):
        chosen.append(["pytorch", *routines.own_routines(weight, geometry)][-1])
        return chosen[-1]

    def choose_linear(features, weight):
        return "pointwise" if routines.in_panels(weight) else "pytorch"

    torch.manual_seed(0)
    monkeypatch.setattr(dense, "choose", choose)
    monkeypatch.setattr(dense, "choose_linear", choose_linear)
    return chosen


def with_fused_copy(plain):
    for norm in plain.modules():
        if isinstance(norm, FrozenBatchNorm2d | nn.BatchNorm2d):
            norm.weight.data.uniform_(0.3, 0.9)
            norm.running_var.uniform_(0.7, 1.5)
            norm.bias.data.normal_(0, 0.1)
            norm.running_mean.normal_(0, 0.1)
    fused = copy.deepcopy(plain)
    fuse(fused)
    return plain, fused


def backbone(name="test_resnet", **options):
    body = timm.create_model(name, features_only=True, **options)
    return freeze_batch_norm_2d(body).eval()


def assert_near(ours, theirs):
    assert (ours - theirs).norm() <= 1e-3 * theirs.norm()


RELUS = (nn.functional.relu, torch.Tensor.relu, torch.Tensor.relu_)


class RecordingReLUs(TorchFunctionMode):
    """Lists, in order, which values passed each ReLU, in a kernel of ours or outside one."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.passed = []

        def convolve(routine, *layer):
            result = routines.convolve(routine, *layer)
            if layer[-1] and routine != "pytorch":
                self.passed.append(result > 0)
            return result

        monkeypatch.setattr(dense, "convolve", convolve)

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        if function in RELUS:
            self.passed.append(result > 0)
        return result


class ReplayingReLUs(TorchFunctionMode):
    """On small maps, one sum that rounds to the other side of zero would move a gradient by more
    than the bound. So the same values pass again, after a check that only such sums differ."""

    def __init__(self, passed):
        super().__init__()
        self.passed = passed

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function not in RELUS:
            return function(*arguments, **(keywords or {}))
        sums, passed = arguments[0], self.passed.pop(0)
        assert (sums[passed != (sums > 0)].abs() <= 1e-4 * sums.abs().max()).all()
        return sums * passed


@pytest.mark.parametrize(
    "options, frozen_norm, recompute",
    [
        ({"backbone": "resnet18"}, True, False),
        ({"backbone": "resnet26", "preset": "paper"}, True, True),
        ({"backbone": "test_resnet", "deformable": "v2"}, True, False),
        ({"backbone": "test_resnet", "model": "rfcn"}, False, False),
    ],
)
def test_losses_and_gradients(options, frozen_norm, recompute, monkeypatch, used):
    data = tiny.dataset()
    plan = tiny.plan_for(data, backbone_weights="none", scale=1.0, batch_size=2, **options)
    shape = plan.card.architecture
    shape = replace(
        shape,
        backbone=replace(shape.backbone, frozen_norm=frozen_norm),
        box_head=replace(shape.box_head, regions_sampled=16, width=32),
    )
    monkeypatch.setattr(catalogue, "fuse", lambda network: None)
    share = tiny.share_for(data, plan)
    proposals = torch.tensor([[[2.0, 3, 30, 28], [25, 30, 60, 55], [30, 2, 50, 26]]] * 2)

    plain, fused = with_fused_copy(catalogue.build_network(shape, 2))
    recording, losses = RecordingReLUs(monkeypatch), []
    for network, relus in ((fused, recording), (plain, ReplayingReLUs(recording.passed))):
        network.rpn.propose = lambda *_: proposals
        train_step = TrainStep(network, replace(plan.recipe, freeze="none"), tiny.CPU)
        train_step.recompute(recompute and network is fused)
        with relus, ops.reference_only() if network is plain else nullcontext():
            losses.append(train_step.gradients(share, 2))
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    for ours, theirs in zip(fused.parameters(), plain.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad)
    assert {"winograd", "direct"} <= set(used)


@pytest.mark.parametrize(
    "name, options",
    [
        ("resnet10t", {"output_stride": 8}),
        ("resnetblur18", {}),
        ("seresnet18", {}),
        ("resnext26ts", {}),
        ("vgg11_bn", {}),
        ("test_efficientnet", {}),
        ("test_convnext", {}),
        ("test_resnet", {"feature_cls": "hook"}),
    ],
)
def test_other_backbones_give_the_same_maps(name, options):
    plain, fused = with_fused_copy(backbone(name, **options))
    images = torch.randn(1, 3, 64, 64)
    with torch.no_grad():
        for ours, theirs in zip(fused(images), plain(images), strict=True):
            assert_near(ours, theirs)


def test_names_and_stored_values_stay():
    plain, fused = with_fused_copy(backbone())
    assert [*dict(fused.named_modules())] == [*dict(plain.named_modules())]
    assert [*fused.state_dict()] == [*plain.state_dict()]
    torch.testing.assert_close(fused.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_a_copy_follows_its_own_weights():
    _, fused = with_fused_copy(backbone())
    other, _ = with_fused_copy(backbone())
    images, copied = torch.randn(1, 3, 32, 32), copy.deepcopy(fused)
    before = fused(images)[-1]
    copied.load_state_dict(other.state_dict())
    assert_near(copied(images)[-1], other(images)[-1])
    assert torch.equal(fused(images)[-1], before)


def test_statistics_that_are_loaded_after_a_pass_take_effect():
    (_, fused), (other, _) = (with_fused_copy(backbone()) for _ in range(2))
    images = torch.randn(1, 3, 32, 32)
    fused(images)
    fused.load_state_dict(other.state_dict())
    assert_near(fused(images)[-1], other(images)[-1])


def test_a_layer_that_serves_twice_keeps_its_work():
    relu = nn.ReLU()
    plain, fused = with_fused_copy(nn.Sequential(nn.Conv2d(3, 4, 1), relu, nn.Linear(5, 5), relu))
    images = torch.randn(1, 3, 5, 5)
    assert_near(fused(images), plain(images))


def test_hooks_see_the_largest_map():
    largest = []
    for network in with_fused_copy(backbone()):
        sizes = []
        with nn.modules.module.register_module_forward_hook(
            lambda module, inputs, out, sizes=sizes: sizes.append(getattr(out, "nbytes", 0))
        ):
            network(torch.randn(1, 3, 32, 32))
        largest.append(max(sizes))
    assert largest[0] == largest[1]


@pytest.mark.parametrize(
    "context, dtype, tolerance",
    [
        (ops.reference_only, torch.float32, {}),
        # The norm is folded into the weights before they are rounded to bfloat16's eight bits.
        (lambda: torch.autocast("cpu"), torch.float32, {"atol": 0.02, "rtol": 0.02}),
        (torch.no_grad, torch.float64, {}),
    ],
)
def test_plain_pytorch_takes_over(context, dtype, tolerance, used):
    plain, fused = (network.to(dtype) for network in with_fused_copy(backbone()))
    images = torch.randn(1, 3, 32, 32, dtype=dtype)
    with context():
        torch.testing.assert_close(fused(images), plain(images), check_dtype=False, **tolerance)
    assert not used


def test_another_device(used):
    fused = with_fused_copy(backbone())[1].to("meta")
    assert fused(torch.empty(1, 3, 32, 32, device="meta"))[-1].is_meta
    assert not used


def test_a_network_made_in_inference_mode_runs():
    images = torch.randn(1, 3, 32, 32)
    with torch.inference_mode():
        plain, fused = with_fused_copy(backbone())
        assert_near(fused(images)[-1], plain(images)[-1])


@pytest.mark.parametrize("side", [2, 9])
def test_a_grouped_layer_has_the_right_gradient_in_bfloat16(side):
    torch.manual_seed(0)
    plain, fused = with_fused_copy(nn.Sequential(nn.Conv2d(512, 32, 7, padding=3, groups=2)))
    features = torch.randn(1, 512, side, side).contiguous(memory_format=torch.channels_last)
    expected = torch.autograd.grad(plain(features).sum(), [*plain.parameters()])
    for _ in range(5):
        for size in range(10, 22):  # What is freed here is handed out again, not cleared.
            torch.full((1 << size,), torch.nan)
        with torch.autocast("cpu", torch.bfloat16):
            out = fused(features)
        found = torch.autograd.grad(out.sum(), [*fused.parameters()])
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0.2)
