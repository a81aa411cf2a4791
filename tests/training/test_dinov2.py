"""`--preset accurate` on label maps, with a DINOv2 of one narrow block."""

import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import tiny
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional as F
from torch.testing import assert_close

import maskwright
from maskwright.core.labels.sample import Sample
from maskwright.datasets import Dataset
from maskwright.families.rcnn import ladder
from maskwright.families.segmentation import planner
from maskwright.families.segmentation.dinov2_fpn import dice_loss
from maskwright.inference.predictor import Predictor
from maskwright.models.architecture import Dinov2Config
from maskwright.models.backbones.dinov2 import REPOSITORIES, FrozenDinov2
from maskwright.models.model_file import load_card, load_model, save_model
from maskwright.models.registry import build_network
from maskwright.planning.dinov2 import BLOCK
from maskwright.training.data import feature_cache
from maskwright.training.data.feature_cache import FeatureCache
from maskwright.training.data.loader import Loader
from maskwright.training.distributed.context import DistributedContext

ACCURATE = tiny.QUICK | {"preset": "accurate", "val_fraction": 0}


@pytest.fixture(autouse=True)
def one_narrow_block(monkeypatch, narrow):
    monkeypatch.setattr(planner, "Dinov2Config", partial(Dinov2Config, width=64))
    monkeypatch.setattr(planner, "TAPS", [1])


def scenes(change=lambda image: image, side=(40, 56)):
    samples = [tiny.scene(n, (128, 128), side=side, label_map=True) for n in range(4)]
    changed = [Sample(change(sample.image), label_map=sample.label_map) for sample in samples]
    return Dataset.from_samples(changed, ["ground", "red", "green"])


@pytest.mark.parametrize(
    ("data", "options", "preset"),
    [
        (scenes, {}, "accurate"),
        (scenes, {"minutes": 0.005}, "fast"),
        (scenes, {"backbone": "resnet34"}, "fast"),
        (partial(scenes, side=(10, 14)), {}, "fast"),
        (partial(scenes, lambda image: image[..., [0, 0, 0]]), {}, "fast"),
        (partial(scenes, lambda image: image * np.uint16(200)), {}, "fast"),
    ],
    ids=["photographs", "no time", "own backbone", "thin", "grey", "deep"],
)
def test_with_no_flag_it_is_chosen_for_broad_regions_in_colour(data, options, preset):
    card = tiny.plan_for(data(), **options).card
    assert (card.preset, bool(card.architecture.dinov2)) == (preset, preset == "accurate")


class Averaging(torch.nn.Linear):
    """An encoder whose features are each patch's mean colour."""

    config = Dinov2Config(taps=[1], patches=4)
    grid = FrozenDinov2.grid

    def forward(self, images):
        return F.avg_pool2d(images, 8)


class Slope(Averaging):
    """An encoder whose features are each patch's slope from left to right, which a flip negates."""

    def forward(self, images):
        return F.avg_pool2d(torch.gradient(images, dim=3)[0], 8)


@pytest.mark.parametrize(("block", "encoder"), [(512, Averaging), (64, Averaging), (512, Slope)])
def test_features_follow_the_pixels_through_crops_zoom_and_turns(monkeypatch, block, encoder):
    monkeypatch.setattr(feature_cache, "BLOCK", block)
    monkeypatch.setattr(feature_cache, "_DROPOUT", 0)
    monkeypatch.setattr("maskwright.training.data.augmentation._colour_jittered", lambda b, *_: b)
    ys, xs = np.mgrid[:200, :250]
    ramps = np.dstack([xs, ys, 250 - xs]).astype(np.uint8)
    data = Dataset.from_samples([Sample(ramps, label_map=xs // 125)], ["left", "right"])
    plan = tiny.plan_for(data, **ACCURATE | {"image_size": None, "scale": 1, "crop": 96})
    plan = replace(plan, recipe=replace(plan.recipe, vflip=True, transpose=True, batch_size=12))
    recipe = replace(plan.recipe, encodes_reflections=encoder is Slope)
    plan, batches = replace(plan, card=replace(plan.card, tile=block), recipe=recipe), []
    for room in (10**6, 0):
        loader = Loader(data, plan, DistributedContext(tiny.CPU))
        loader.features = FeatureCache(encoder(1, 1), loader.images, room)
        batches.append(loader.batch_of(0).batch)
        loader.close()
        assert loader.features.is_full == (not room)
    kept, not_kept = batches
    assert torch.equal(kept.dinov2, not_kept.dinov2)
    # One pixel of the ramps is 0.017. The outermost patches may lie beyond the last centre.
    inner = (kept.dinov2 - encoder(1, 1)(kept.images))[..., 1:-1, 1:-1]
    assert inner.abs().max() < (0.008 if encoder is Slope else 0.02)


def test_dice_is_the_mean_over_each_images_own_classes():
    labels = torch.tensor([[[0, 0, 1, -1]], [[2, 2, 2, 2]], [[-1] * 4]])
    guesses = F.one_hot(torch.tensor([[[0, 1, 1, 1]], [[2, 2, 2, 0]], [[0] * 4]])).movedim(3, 1)
    expected = ((1 - 2 / 4) + (1 - 2 / 4)) / 2 + (1 - 6 / 8)
    assert_close(dice_loss(guesses.float(), labels), torch.tensor(expected))


def test_a_run_resumes_exactly_and_its_model_exports(tmp_path, monkeypatch, caplog):
    published = FrozenDinov2(Dinov2Config(taps=[1], patches=3, width=64)).body.state_dict()
    monkeypatch.setattr("maskwright.training.run.measuring.dinov2_file", lambda _: None)
    monkeypatch.setattr("maskwright.models.backbones.dinov2.dinov2_state", lambda _: published)
    data, options = scenes(), ACCURATE | {"steps": 4}
    maskwright.train(data, out=tmp_path / "whole", **options)
    cancel = threading.Event()
    with pytest.raises(maskwright.MaskwrightError, match="step 2"), tiny.after_step(2, cancel.set):
        maskwright.train(data, out=tmp_path / "parts", cancel=cancel, **options)
    maskwright.train(data, out=tmp_path / "parts", resume=True)
    whole, parts = (load_file(tmp_path / run / "model.safetensors") for run in ("whole", "parts"))
    # Also beside a backbone from scratch, as here: nothing would train a random DINOv2.
    assert all(torch.equal(whole[f"dinov2.body.{name}"], published[name]) for name in published)
    assert_close(parts, whole, atol=0, rtol=0)

    pytest.importorskip("onnxruntime")
    Image.fromarray(data[0].read_image()).save(tmp_path / "a.png")
    maskwright.export(tmp_path / "whole", out=tmp_path / "m.onnx", image=tmp_path / "a.png")
    assert (tmp_path / "m.onnx").stat().st_size > 300_000
    assert "Cut larger images up" in caplog.text


def test_a_large_image_is_predicted_in_tiles_no_larger_than_the_blocks_of_training():
    card = tiny.plan_for(scenes(), **ACCURATE | {"image_size": None, "scale": 1}).card
    network, sides = build_network(card.architecture, 3), []
    network.dinov2.register_forward_pre_hook(lambda _, given: sides.extend(given[0].shape[2:]))
    labels = Predictor(card, network, tiny.CPU).run(np.zeros((300, 1000, 3), np.uint8))
    assert labels.shape == (300, 1000) and max(sides) <= BLOCK


def test_offline_the_run_says_so_and_goes_on_with_fast(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(REPOSITORIES, 64, "nobody/absent")
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "w.pth")
    options = ACCURATE | {"backbone_weights": str(tmp_path / "w.pth"), "steps": 1}
    maskwright.train(scenes(), out=tmp_path / "run", **options)
    assert "DINOv2 weights nobody/absent can't be downloaded" in caplog.text
    card = load_card(tmp_path / "run")
    assert (card.preset, card.architecture.dinov2) == ("fast", None)
    maskwright.train(scenes(), out=tmp_path / "run", resume=True, **options | {"steps": 2})


def test_dinov2_gets_its_own_statistics_whatever_the_backbone_takes():
    own, other = (
        tiny.plan_for(scenes(), **ACCURATE | {"backbone": name}).card
        for name in ("resnet18", "resnetv2_50")
    )
    assert own.preprocessing.mean != other.preprocessing.mean
    encoders = [FrozenDinov2(card.architecture.dinov2) for card in (own, other)]
    encoders[1].load_state_dict(encoders[0].state_dict())
    shown = [
        card.preprocessing.network_input(tiny.scene(0).image, (64, 64)) for card in (own, other)
    ]
    first, second = (
        encoder(torch.from_numpy(pixels).permute(2, 0, 1)[None])
        for encoder, pixels in zip(encoders, shown, strict=True)
    )
    assert (first - second).abs().mean() < 1e-3


def test_a_detector_gains_dinov2_without_losing_what_it_learnt_and_exports(tmp_path, monkeypatch):
    published = FrozenDinov2(Dinov2Config(taps=[1], patches=2, width=64)).body.state_dict()
    monkeypatch.setattr("maskwright.training.run.measuring.dinov2_file", lambda _: None)
    monkeypatch.setattr("maskwright.models.backbones.dinov2.dinov2_state", lambda _: published)
    monkeypatch.setattr(
        ladder, "Dinov2Config", lambda **_: Dinov2Config(width=64, taps=[1], patches=2)
    )
    data = tiny.dataset(size=(128, 128), side=(44, 56))
    options = {"image_size": 128, "val_fraction": 0, "model": "faster-rcnn"}
    first = maskwright.train(data, out=tmp_path / "fast", steps=1, **tiny.QUICK | options)
    options |= {
        "preset": "accurate",
        "image_levels": 2,
        "minutes": 5,
        "steps": 900,
        "lr": 1e-12,
    }
    cancel = threading.Event()
    with pytest.raises(maskwright.MaskwrightError), tiny.after_step(2, cancel.set):
        maskwright.train(data, out=tmp_path / "up", init=first, cancel=cancel, **options)
    before, after = (load_model(tmp_path / run)[1] for run in ("fast", "up"))
    assert_close(after.dinov2.body.state_dict(), published)
    assert not after.dinov2_head(after.dinov2(torch.randn(1, 3, 64, 64))).abs().max() > 1e-6
    assert_close(after.neck.state_dict(), before.neck.state_dict())

    pytest.importorskip("onnxruntime")
    card, network = load_model(tmp_path / "up")
    torch.nn.init.normal_(network.dinov2_head[2].weight, std=0.02)
    card = replace(card, architecture=replace(card.architecture, flipped_classes=[1, 0]))
    save_model(tmp_path / "up" / "model.safetensors", card, network)
    assert maskwright.export(tmp_path / "up", out=tmp_path / "m.onnx").stat().st_size > 300_000
