"""Static batches give the usual losses, and on a GPU their CUDA graphs give the usual step."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from scipy import stats

from maskwright.core.labels.instances import Instances, Kind
from maskwright.families.rcnn.sampling import Draws
from maskwright.models.batch import Batch, View
from maskwright.models.registry import build_network
from maskwright.training.data.loader import LocalBatch
from maskwright.training.engine.cuda_graphs import CudaGraphs
from maskwright.training.engine.train_step import TrainStep

pytestmark = pytest.mark.usefixtures("narrow")
on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")
GPU = torch.device("cuda")
MODELS = [
    {"model": "mask-rcnn"},
    {"model": "mask-rcnn", "preset": "paper"},
    {"model": "faster-rcnn", "ohem": True},
    {"label_map": True},
]


def planned(label_map=False, **options):
    data = tiny.dataset(label_map=label_map, count=3)
    return data, tiny.plan_for(data, **tiny.QUICK, batch_size=2, **options)


def views_of(data, plan, step):
    """At step 1 an image has a crowd and a difficult object, and at step 2 one has no objects."""
    first, *rest = tiny.share_for(data, plan, step).views
    if (own := first.instances) is not None and step == 1:
        kinds = np.resize([Kind.NORMAL, Kind.CROWD, Kind.DIFFICULT], len(own))
        first = replace(first, instances=Instances(own.boxes, own.labels, kinds=kinds))
    elif own is not None and step == 2:
        masks = None if first.mini_masks is None else first.mini_masks[:0]
        nothing = {"instances": own[:0], "mask_boxes": first.mask_boxes[:0], "mini_masks": masks}
        first = replace(first, **nothing)
    return [first, *rest]


@pytest.fixture
def same_draws(monkeypatch):
    """Every batch draws as a static one does."""
    begin = Draws.__init__
    monkeypatch.setattr(
        Draws, "__init__", lambda self, b: begin(self, b if b.is_static else b.static({}))
    )


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_a_static_batch_gives_the_same_losses_and_gradients(same_draws, options):
    data, plan = planned(**options)
    network, rows = build_network(plan.card.architecture, len(data.classes)), {}
    assert network.takes_static_batches()
    for step in range(3):
        batch, results = Batch.of(views_of(data, plan, step), tiny.CPU), []
        for given in (batch, batch.static(rows)):
            losses = network.losses(given)
            results.append(
                (losses, torch.autograd.grad(sum(losses.values()), network.parameters()))
            )
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_a_static_batchs_draws_are_uniform_and_follow_each_images_seed_alone():
    def draws_for(*seeds):
        views = [View(np.zeros((4, 4, 3), np.float32), seed=seed) for seed in seeds]
        return Draws(Batch.of(views, tiny.CPU).static({}))

    draws, like = draws_for(7, 8), torch.empty(2, 5000, 4)
    first, second = (draws.uniform(like, ()).flatten(1) for _ in range(2))
    rows = torch.cat([first, second])
    assert all(stats.kstest(row, "uniform").pvalue > 0.01 for row in rows)
    assert torch.cat([rows[:, 1:], rows[:, :-1]]).corrcoef().triu(1).abs().max() < 0.03
    assert torch.equal(draws_for(8).uniform(like[:1, :10], ()).flatten(), first[1, :40])


@on_a_gpu
@pytest.mark.parametrize("options", MODELS, ids=str)
def test_the_gpus_graphs_take_the_steps_that_launches_take(same_draws, monkeypatch, options):
    monkeypatch.setenv("MASKWRIGHT_TRITON", "1")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    data, plan = planned(**options)
    eager, graphed = (
        TrainStep(build_network(plan.card.architecture, len(data.classes)), plan.recipe, GPU)
        for _ in range(2)
    )
    assert graphed.can_capture()
    graphed.capture(True)
    for step in range(10):
        views, results = views_of(data, plan, step), []
        local = LocalBatch(views, Batch.collated(views, GPU, (96 + step % 2 * 32, 96)), [])
        for each in (eager, graphed):
            losses = each.gradients(local, 1 if step > 6 else 2)
            gradient = torch.cat([p.grad.flatten() for p in each.trainable.values()])
            results.append((losses, gradient))
        assert results[1][0] == pytest.approx(results[0][0], rel=1e-3, abs=1e-5)
        assert (results[0][1] - results[1][1]).norm() < 0.01 * results[0][1].norm()

        # With one gradient for both, no rounding error grows from step to step.
        for ours, theirs in zip(graphed.trainable.values(), eager.trainable.values(), strict=True):
            ours.grad.copy_(theirs.grad)
        for each in (eager, graphed):
            each.update(1e-3 / (1 + step), each.gradient_norm() * (1 + step % 2 * 9), step + 1)
        torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), atol=2e-5, rtol=1e-3)
        graphed.network.load_state_dict(eager.network.state_dict())
    assert 3 <= len(graphed.graphs._captured) <= 7


@on_a_gpu
def test_a_function_that_the_gpu_cant_capture_still_runs(caplog):
    graphs, numbers = CudaGraphs(GPU), torch.arange(4.0, device=GPU)
    with caplog.at_level(logging.INFO, "maskwright"):
        for shift, expected in [(0, 3), (1, 4)]:
            count = graphs.run("count", lambda given: given[0].nonzero(), [numbers + shift])
            assert len(count) == expected
    assert caplog.text.count("can't be a CUDA graph") == 1
    assert torch.rand(3, device=GPU).sum() > 0
