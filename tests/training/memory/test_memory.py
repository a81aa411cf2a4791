"""Fitting into memory changes how a step is worked through, and not what is learnt."""

import re

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

import maskwright
from maskwright import MaskwrightError, ops
from maskwright.inference.predictor import Predictor
from maskwright.models.batch import Batch
from maskwright.models.registry import build_network
from maskwright.runtime import memory
from maskwright.training.engine.train_step import TrainStep

pytestmark = pytest.mark.usefixtures("narrow")
LARGE = tiny.QUICK | {"image_size": 1024, "steps": 1, "val_fraction": 0, "batch_size": 4}


def step_and_share(label_map=False, **options):
    data = tiny.dataset(label_map=label_map)
    plan = tiny.plan_for(data, backbone="test_resnet", batch_size=3, freeze="none", **options)
    network = build_network(plan.card.architecture, len(data.classes))
    return TrainStep(network, plan.recipe, tiny.CPU), tiny.share_for(data, plan), plan


def gradients(train_step, share, micro_batch):
    train_step.gradients(share, micro_batch)
    return [parameter.grad.clone() for parameter in train_step.trainable.values()]


def test_micro_batches_and_recomputing_give_the_same_gradient():
    train_step, share, _ = step_and_share()
    with ops.reference_only():  # or else batches of two sizes would round by two routines
        whole = gradients(train_step, share, 3)
        train_step.recompute(True)
        assert_close(gradients(train_step, share, 1), whole, rtol=1e-3, atol=1e-5)


def test_recomputing_leaves_batch_norm_statistics_alone():
    train_step, share, _ = step_and_share(backbone_weights="none")
    before = [buffer.clone() for buffer in train_step.network.buffers()]
    whole = gradients(train_step, share, 3)
    train_step.recompute(True)
    assert_close(gradients(train_step, share, 3), whole)
    assert_close(list(train_step.network.buffers()), before)


@pytest.mark.parametrize("model", ["semantic-fpn", "segnet-basic"])
def test_after_a_few_steps_evaluation_mode_agrees_with_training_mode(model):
    data = tiny.dataset(label_map=True)
    backbone = {"backbone": "test_resnet"} if model == "semantic-fpn" else {}
    plan = tiny.plan_for(data, model=model, backbone_weights="none", scale=1, **backbone)
    train_step = TrainStep(build_network(plan.card.architecture, 3), plan.recipe, tiny.CPU)
    share = tiny.share_for(data, plan)
    for step in range(1, 4):
        train_step.gradients(share, 4)
        train_step.update(0.01, train_step.gradient_norm(), step)
    train_step.update_ema_batch_norm([share], 4)
    batch = Batch.of(share.views, tiny.CPU)
    evaluating = train_step.ema.losses(batch)["pixels"].item()
    assert evaluating == pytest.approx(
        train_step.ema.train().losses(batch)["pixels"].item(), rel=0.03
    )


def test_a_limit_too_low_is_refused_with_the_smallest_that_works(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(memory, "resident_bytes", lambda: 10**9)
    data = tiny.dataset()
    with pytest.raises(MaskwrightError, match="doesn't fit in 500MB") as refusal:
        maskwright.train(data, out=tmp_path, memory_limit="500MB", **LARGE)
    assert not (tmp_path / "metrics.jsonl").exists()
    limit = re.search(r"--memory-limit (\S+B)", str(refusal.value))[1]
    maskwright.train(data, out=tmp_path, memory_limit=limit, **LARGE)
    assert "only fits on crops" in caplog.text


def test_memory_taken_away_shrinks_the_step_then_saves_and_stops(tmp_path, caplog):
    limit, hoard = memory.resident_bytes() + 10**9, []

    def compete():
        memory.release_freed_memory()
        hoard.append(np.ones(limit - memory.resident_bytes(), np.uint8))

    options = tiny.QUICK | {"steps": 4, "memory_limit": f"{limit // 10**6}MB"}
    stopping = pytest.raises(MaskwrightError, match="after step 2 because too little memory")
    with stopping, tiny.after_step(2, compete):
        maskwright.train(tiny.dataset(), out=tmp_path, **options)
    assert "goes on with one image at a time" in caplog.text
    hoard.clear()
    maskwright.train(tiny.dataset(), out=tmp_path, resume=True, **options)
    assert tiny.steps_logged(tmp_path) == [1, 2, 3, 4]


def test_an_out_of_memory_error_retries_the_step_in_smaller_micro_batches(tmp_path, monkeypatch):
    sizes = []

    def small_gpu(batch, device):
        sizes.append(len(batch.images))
        if len(batch.images) > 1:
            raise torch.OutOfMemoryError
        return batch

    monkeypatch.setattr(Batch, "to", small_gpu)
    options = tiny.QUICK | {"steps": 1, "batch_size": 4, "val_fraction": 0}
    maskwright.train(tiny.dataset(), out=tmp_path, **options)
    assert sizes[:6] == [4, 2, 1, 1, 1, 1]


def test_an_image_more_crowded_than_any_in_training_gets_more_room():
    _, _, plan = step_and_share(detections=10, scale=1)
    network = build_network(plan.card.architecture, 2)
    image = tiny.scene(0, size=(256, 256)).image
    assert len(Predictor(plan.card, network, tiny.CPU).run(image, 0.0)) == 10
    with torch.no_grad():
        network.roi_heads.head.scores.bias[1] = 9
    assert len(Predictor(plan.card, network, tiny.CPU).run(image)) > 40
