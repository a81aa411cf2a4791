"""Measuring, remembering and imposing the choice of routine."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from maskwright import ops
from maskwright.ops.dense import Geometry, choices, fused_conv2d, linear

SAME = Geometry(padding=(1, 1))
WEIGHT = torch.ones(64, 64, 3, 3)


@pytest.fixture(autouse=True)
def new_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(choices, "_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(choices, "_known", {})


@pytest.fixture
def verdicts(monkeypatch):
    """What the coming races will find."""
    waiting = ["winograd", "pytorch"]
    monkeypatch.setattr(choices, "_autotune", lambda *_: time.sleep(0.05) or waiting.pop(0))
    return waiting


def choose(regions=10):
    return choices.choose(torch.empty(regions, 64, 14, 14), WEIGHT, SAME)


def test_one_race_serves_any_number_of_regions_and_later_processes(verdicts):
    assert {choose(regions) for regions in (10, 33, 64, 500)} == {"winograd"}
    choices._known.clear()
    assert choose() == "winograd"
    assert verdicts == ["pytorch"]


def test_the_first_writer_wins(verdicts):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(choose, (10, 10))) == ["winograd"] * 2


def test_tiny_layers_are_not_measured(verdicts):
    assert (choose(0), choose(1), ops.kernel_choices()) == ("pytorch", "pytorch", {})


def test_stored_choices_overrule_the_cache_for_a_while(verdicts):
    choose()
    stored = dict.fromkeys(ops.kernel_choices(), "pytorch")
    with ops.using_kernel_choices(stored):
        assert (choose(), ops.kernel_choices()) == ("pytorch", stored)
    assert choose() == "winograd"


def test_a_layer_that_a_routine_cannot_do_has_a_race_of_its_own(verdicts):
    verdicts[:] = ["pointwise", "direct"]
    features = torch.empty(1, 128, 64, 64, requires_grad=True)
    chosen = [choices.choose(features, torch.empty(n, 128, 1, 1), Geometry()) for n in (128, 100)]
    assert chosen == ["pointwise", "direct"]


def test_a_linear_layer_is_raced_if_it_is_large_and_has_whole_panels():
    features, weight = torch.randn(4, 100, 256), torch.randn(256, 256, requires_grad=True)
    for rows, outputs, races in ((1, 256, 0), (4, 250, 0), (4, 256, 1)):
        layer = features[:rows], weight[:outputs]
        torch.testing.assert_close(linear(*layer, None), layer[0] @ layer[1].T, rtol=0, atol=1e-3)
        assert len(ops.kernel_choices()) == races


def test_a_cache_that_cannot_be_written(verdicts, tmp_path):
    (tmp_path / "cache").touch()
    assert [choose(), choose()] == ["winograd"] * 2


@pytest.mark.parametrize("slow, quick", [("pytorch", "direct"), ("direct", "pytorch")])
@pytest.mark.parametrize("busy", [False, True])
def test_the_quicker_routine_wins(slow, quick, busy, monkeypatch):
    monkeypatch.setattr(choices, "_seconds_of_other_programs", lambda: busy * 1e3 * time.time())
    threads, seen = torch.get_num_threads(), []

    def trial(routine):
        seen.append(torch.get_num_threads())
        end = time.thread_time() + 0.02 * (routine == slow) + 0.001
        while time.thread_time() < end:
            pass

    assert choices._autotune(["direct"], trial, 1) == quick
    assert (seen[-1], torch.get_num_threads()) == (1 if busy else threads, threads)


@pytest.mark.skipif(sys.platform == "win32", reason="a thread's clock is too coarse there")
def test_a_routine_does_not_lose_by_waiting_for_other_programs(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)

    def trial(routine):
        sum(range(20_000 if routine == "direct" else 200_000))
        time.sleep(0.02 * (routine == "direct"))

    assert choices._fastest(["direct"], trial, 1) == "direct"


def test_a_race_disturbs_neither_a_checkpoint_nor_prediction_nor_the_random_state():
    features, weight = torch.randn(3, 64, 14, 14), torch.randn(64, 64, 3, 3, requires_grad=True)
    state = torch.get_rng_state()
    out = checkpoint(fused_conv2d, features, weight, SAME, use_reentrant=False)
    expected = torch.conv2d(features, weight, padding=1)
    gradients = (torch.autograd.grad(each.sum(), weight) for each in (out, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=2e-3)
    with torch.inference_mode():
        torch.testing.assert_close(
            fused_conv2d(features, weight, SAME), expected, rtol=0, atol=2e-3
        )
    assert len(ops.kernel_choices()) == 2
    assert torch.equal(torch.get_rng_state(), state)


def test_a_wrong_shape_gets_the_usual_error():
    with pytest.raises(RuntimeError, match="channels"):
        fused_conv2d(torch.empty(10, 32, 14, 14), WEIGHT, SAME)
    with pytest.raises(RuntimeError, match="shapes"):
        linear(torch.empty(1000, 512), torch.empty(256, 256), None)
