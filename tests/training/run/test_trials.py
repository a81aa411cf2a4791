"""The trials of fewer passes and of 8 bits, at the end of a run."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from maskwright.core.labels.instances import Instances
from maskwright.evaluation.review import review_of
from maskwright.families.rcnn.config import ImagePyramidConfig
from maskwright.inference.predictor import Predictor
from maskwright.metrics import make_scorer
from maskwright.models.model_file import load_card, save_model
from maskwright.models.registry import build_network
from maskwright.ops.dense.quantized import has_int8
from maskwright.training.distributed.context import DistributedContext
from maskwright.training.engine.budget import Budget, TrainerState
from maskwright.training.engine.validation import Validation
from maskwright.training.run.trials.int8 import check_int8
from maskwright.training.run.trials.passes import adds_nothing, try_fewer_passes

CPU, FULL = torch.device("cpu"), ImagePyramidConfig(levels=2, hflip=True)
DATA = tiny.dataset(12, count=4)


def scored(objects):
    return Instances(
        objects.boxes, objects.labels, scores=[0.9] * len(objects), masks=objects.masks
    )


def pyramid_after_trial(tmp_path, monkeypatch, needs, *, data=DATA, steps=1e6, **options):
    """Run the trial on a stand-in that finds every object if `needs(pyramid)`, or else half."""
    plan = tiny.plan_for(data, backbone="test_resnet", backbone_weights="none", **options)
    card = replace(plan.card, architecture=replace(plan.card.architecture, image_pyramid=FULL))
    truths = {sample.read_image().tobytes(): scored(sample.instances) for sample in data}

    def run(self, pixels, *_, **__):
        found = truths[pixels.tobytes()]
        return found if needs(self.card.architecture.image_pyramid) else found[::2]

    monkeypatch.setattr(Predictor, "run", run)
    save_model(model := tmp_path / "m.safetensors", card, build_network(card.architecture, 2))
    validation = Validation(data, card, Budget(steps, np.inf), DistributedContext(CPU), 64**2)
    try_fewer_passes(model, replace(plan, card=card), data, validation, TrainerState(), bool)
    pyramid = load_card(model).architecture.image_pyramid
    return pyramid.levels, pyramid.hflip


@pytest.mark.parametrize(
    ("needs", "options", "expected"),
    [
        (lambda _: True, {"scale": 1}, (1, False)),
        (lambda pyramid: pyramid.hflip, {"scale": 1}, (1, True)),
        (lambda pyramid: pyramid.levels == 2, {"scale": 1}, (2, False)),
        (lambda pyramid: pyramid.levels == 2 or pyramid.hflip, {"scale": 1}, (1, True)),
        (lambda _: True, {"image_size": 64}, (2, False)),  # Photographs hold things of any size.
        (lambda _: True, {"scale": 10}, (2, False)),  # One level can't see such objects whole.
        (lambda _: True, {"scale": 1, "steps": 20}, (2, True)),
        (lambda _: True, {"scale": 1, "data": tiny.dataset(6, count=2)}, (2, True)),
    ],
)
def test_a_pass_goes_only_on_enough_evidence_that_it_adds_nothing(
    tmp_path, monkeypatch, needs, options, expected
):
    assert pyramid_after_trial(tmp_path, monkeypatch, needs, **options) == expected


def test_gains_and_losses_that_cancel_by_chance_are_no_evidence():
    def review(halved):
        made = review_of(make_scorer("masks", DATA.classes), DATA.classes, pictures=False)
        for number, sample in enumerate(DATA):
            made.add(sample, scored(sample.instances)[: 2 if number % 2 == halved else 4])
        return made

    even, odd = review(0), review(1)
    assert even.scores().overall["mask_ap"] == pytest.approx(odd.scores().overall["mask_ap"])
    assert adds_nothing(even, even, 0.5) and not adds_nothing(even, odd, 0.5)


@pytest.mark.skipif(not has_int8(CPU), reason="this CPU has no VNNI")
@pytest.mark.parametrize(
    ("outlier", "unchecked"), [(1, None), (3000, "_MOST_DRIFT"), (3000, "_MOST_ERROR")]
)
def test_a_model_whose_features_8_bits_spoil_is_kept_in_float32(
    tmp_path, monkeypatch, outlier, unchecked
):
    if unchecked:
        monkeypatch.setattr(f"maskwright.training.run.trials.int8.{unchecked}", np.inf)
    card = tiny.plan_for(DATA, backbone_weights="none", image_size=224, preset="fast").card
    backbone = replace(card.architecture.backbone, frozen_norm=True, max_stride=16)
    card = replace(card, architecture=replace(card.architecture, backbone=backbone))
    body = (network := build_network(card.architecture, 2)).backbone.body
    with torch.no_grad():  # One channel that nothing reads takes up the whole range.
        body.conv1.weight[0] *= outlier
        for layer in (body.layer2[0].conv1, body.layer2[0].downsample[0], network.neck.lateral[0]):
            layer.weight[:, 0] = 0
    save_model(model := tmp_path / "m.safetensors", card, network)
    check_int8(model, [DATA[0]])
    assert load_card(model).needs_float32 == (outlier > 1)
