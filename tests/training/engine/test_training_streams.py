"""Working on the two halves of a batch at once changes nothing that is learnt."""

import copy
import threading

import pytest
import timm
import tiny
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import maskwright
from maskwright import ops
from maskwright.models.registry import build_network
from maskwright.runtime.streams import is_on_stream, started_streams
from maskwright.training.engine.train_step import TrainStep

pytestmark = pytest.mark.usefixtures("narrow")


@pytest.fixture(autouse=True)
def two_threads(threads):
    threads(2)


@pytest.fixture
def on_streams(monkeypatch):
    """For each pass forward and backward, whether a stream made it."""
    seen, add = [], TrainStep._add_gradient
    monkeypatch.setattr(
        TrainStep, "_add_gradient", lambda *a: seen.append(is_on_stream()) or add(*a)
    )
    return seen


def test_two_streams_take_the_step_of_one(on_streams):
    data = tiny.dataset()
    plan = tiny.plan_for(data, backbone="test_resnet", batch_size=3, freeze="none")
    network, share = build_network(plan.card.architecture, 2), tiny.share_for(data, plan)
    one, two = (TrainStep(copy.deepcopy(network), plan.recipe, tiny.CPU) for _ in range(2))
    # Otherwise batches of two sizes would round by two routines.
    with ops.reference_only(), started_streams(2, two.network, tiny.CPU) as two.streams:
        losses = one.gradients(share, 3)
        for _ in ("in turn", "at once"):
            assert two.gradients(share, 3) == pytest.approx(losses, rel=1e-4)
        for ours, theirs in zip(two.trainable.values(), one.trainable.values(), strict=True):
            assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=1e-5)
            ours.grad.copy_(theirs.grad)
        for each in (one, two):
            each.update(1e-3, each.gradient_norm(), 1)
    assert_close(two.state_dict(), one.state_dict())
    assert on_streams == [False, *[True] * 4]


def test_an_error_waits_for_the_other_stream():
    failed, ended = threading.Event(), []

    def work(fails):
        if fails:
            failed.set()
            raise MemoryError
        ended.append(failed.wait(30))

    with started_streams(2, torch.nn.Identity(), tiny.CPU) as streams:
        with pytest.raises(MemoryError):
            streams.map(work, [True, False])
        assert ended == [True]


def test_a_run_on_streams_resumes_bit_for_bit(tmp_path, on_streams):
    save_file(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "w.safetensors")
    data = tiny.dataset()
    options = tiny.QUICK | {"backbone_weights": str(weights), "steps": 4, "val_fraction": 0}
    maskwright.train(data, out=tmp_path / "whole", **options)
    cancel = threading.Event()
    with pytest.raises(maskwright.MaskwrightError, match="step 2"), tiny.after_step(2, cancel.set):
        maskwright.train(data, out=tmp_path / "parts", cancel=cancel, **options)
    maskwright.train(data, out=tmp_path / "parts", resume=True)
    whole, parts = (load_file(tmp_path / run / "model.safetensors") for run in ("whole", "parts"))
    assert_close(parts, whole, atol=0, rtol=0)
    assert on_streams == [True] * 16


def test_batch_norm_that_learns_sees_the_whole_batch(tmp_path, on_streams):
    maskwright.train(tiny.dataset(), out=tmp_path, steps=1, val_fraction=0, **tiny.QUICK)
    assert on_streams == [False]
