import pytest
import tiny
import torch

import maskwright
from maskwright.models.registry import build_network
from maskwright.training.engine.train_step import TrainStep

pytestmark = pytest.mark.usefixtures("narrow")


def gradient(precision, first_scale=None):
    data = tiny.dataset(label_map=True)
    plan = tiny.plan_for(data, **tiny.QUICK, batch_size=2)
    train_step = TrainStep(
        build_network(plan.card.architecture, 3), plan.recipe, tiny.CPU, precision
    )
    if first_scale:
        train_step._scaler = torch.amp.GradScaler("cpu", first_scale, backoff_factor=2**-12)
    train_step.gradients(tiny.share_for(data, plan), 1)
    return train_step.network.classifier.weight.grad


@pytest.mark.parametrize("first_scale", [None, 2.0**36])
def test_float16_gives_the_unscaled_gradient_even_after_an_overflow(first_scale):
    exact, found = gradient(None), gradient(torch.float16, first_scale)
    assert 0 < (found - exact).norm() < 0.02 * exact.norm()


def test_a_run_in_bfloat16_stays_near_one_in_float32(tmp_path):
    losses = []
    for precision in ("float32", "bfloat16"):
        options = tiny.QUICK | {"steps": 2, "precision": precision, "val_fraction": 0}
        run = maskwright.train(tiny.dataset(label_map=True), out=tmp_path / precision, **options)
        losses.append([record["loss"] for record in tiny.metrics(run)])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


def test_a_step_that_no_scale_cures_leaves_the_scale_as_it_was():
    data = tiny.dataset(label_map=True)
    plan = tiny.plan_for(data, **tiny.QUICK, batch_size=1)
    train_step = TrainStep(
        build_network(plan.card.architecture, 3), plan.recipe, tiny.CPU, torch.float16
    )
    train_step._scaler = torch.amp.GradScaler("cpu", 4.0)
    train_step.network.classifier.weight.register_hook(lambda gradient: gradient * torch.nan)
    train_step.gradients(tiny.share_for(data, plan), 1)
    assert train_step._scaler.get_scale() == 4 and not train_step.gradient_norm().isfinite()
