"""The operators as a GPU's training step calls them: under autocast, and with few waits.

Without a GPU, CPU tensors take its routes. With one, the same checks also run on it.
"""

import pytest
import torch
from torch.nn import functional as F

from maskwright import ops
from maskwright.ops import align, backends
from maskwright.ops.agreement import trials
from maskwright.ops.dense import Geometry, fused_conv2d
from maskwright.runtime.devices import training_precision

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
TRIALS = trials()
SCALES = [1 / 4, 1 / 8, 1 / 16]
on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")


def check_under_autocast(name, device, dtype):
    """Half maps with float32 boxes give what float32 does, but for the rounding of results."""
    trial = TRIALS[name]
    leaves = [leaf.to(dtype) for leaf in trial.leaves]
    constants = [part.to(device) for part in trial.constants]
    if constants and constants[0].shape[1:] == (5,):  # Fewer boxes are quicker.
        constants, leaves[1:] = [constants[0][:9]], [offset[:9] for offset in leaves[1:]]

    def call(*leaves):
        with torch.autocast(device.type, dtype, enabled=any(x.dtype == dtype for x in leaves)):
            return trial.call(*leaves, *constants)

    actual, expected = (
        trial._replace(call=call, leaves=leaves, constants=()).run(device, precision)
        for precision in (dtype, torch.float32)
    )
    for ours, exact in zip(actual, expected, strict=True):
        assert ours.dtype == dtype
        assert (ours - exact).abs().max() <= 2 * torch.finfo(dtype).eps * exact.abs().max()
    assert name == "max_unpool" or actual[0].is_contiguous(memory_format=torch.channels_last)


with_gradients = pytest.mark.parametrize("name", [n for n, trial in TRIALS.items() if trial.leaves])


@with_gradients
def test_every_back_end_runs_under_bfloat16_autocast(backend, name):
    check_under_autocast(name, CPU, torch.bfloat16)


@on_a_gpu
@with_gradients
def test_every_operator_runs_under_autocast_on_the_gpu(name):
    for dtype in {torch.float16, training_precision(CUDA)}:
        check_under_autocast(name, CUDA, dtype)


def test_suppression_keeps_float32_boxes_beside_half_scores(backend):
    boxes = torch.tensor([[1000.0, 0, 1001, 9], [1001, 0, 1002, 9], [1000.1, 0, 1001, 9]])
    with torch.autocast("cpu"):
        kept = ops.best_boxes(boxes, torch.tensor([3.0, 2, 1]).bfloat16(), None, 0.5, 3)
    assert kept.tolist() == [0, 1]


def test_frozen_norm_does_not_undo_autocast():
    x, shortcut = torch.randn(2, 2, 8, 5, 5).bfloat16()
    weight, (gain, bias) = torch.randn(8, 8, 1, 1, requires_grad=True), torch.randn(2, 8)
    with torch.autocast("cpu"):
        out = fused_conv2d(x, weight, Geometry(), gain=gain, bias=bias, shortcut=shortcut)
    exact = F.conv2d(x.float(), weight) * gain[:, None, None] + bias[:, None, None] + shortcut
    assert out.dtype == torch.bfloat16
    actual, expected = ((y.float(), *torch.autograd.grad(y.sum(), weight)) for y in (out, exact))
    torch.testing.assert_close(actual, expected, atol=0.1, rtol=0.02)


def pyramid(device):
    return [torch.randn(2, 4, n, n, device=device, requires_grad=True) for n in (12, 6, 3)]


@pytest.mark.parametrize("backend", ["torchvision"], indirect=True)
def test_many_boxes_are_sorted_by_level_to_the_same_result(
    backend, random_rois, assert_same, monkeypatch
):
    monkeypatch.setattr(align, "_SPARE_OUTPUTS", 0)
    rois, levels = random_rois(20, 2, 48), 2 * torch.randint(2, (20,))

    def call(*maps):
        return ops.pyramid_roi_align(maps, rois, levels, 3, SCALES, 2, True)

    assert_same(call, ops.reference_only()(call), *pyramid(CPU))


def run_operators_that_never_wait(device):
    maps, rois = pyramid(device), torch.zeros(6, 5, device=device)
    offset, weight = (
        torch.zeros(shape, device=device, requires_grad=True)
        for shape in [(2, 18, 3, 3), (4, 4, 3, 3)]
    )
    results = [
        ops.pyramid_roi_align(maps, rois, rois[:, 0].long(), 7, SCALES, 2, True),
        ops.roi_pool(maps[0], rois, 7),
        ops.deform_roi_pool(maps[0], rois, offset.view(6, 2, 3, 9), 7),
        ops.deform_conv2d(maps[2], offset, weight, padding=1),
        ops.max_unpool(*ops.max_pool_with_argmax(maps[0]), 12),
    ]
    sum(result.sum() for result in results).backward()
    assert all(leaf.grad.device.type == device.type for leaf in (*maps, offset, weight))


def test_the_cuda_routes_read_no_values(monkeypatch):
    """A meta tensor has none to read."""
    for operator, kernels in backends.KERNELS.items():
        monkeypatch.setitem(kernels, "meta", backends.backend_for(operator, CUDA, torch.float64))
    run_operators_that_never_wait(torch.device("meta"))


@on_a_gpu
@pytest.mark.parametrize("triton", ["0", "1"])
def test_the_gpu_is_never_waited_for(monkeypatch, triton):
    monkeypatch.setenv(backends.TRITON_VARIABLE, triton)
    run_operators_that_never_wait(CUDA)  # Compiling and loading kernels may wait.
    torch.cuda.set_sync_debug_mode("error")
    try:
        run_operators_that_never_wait(CUDA)
    finally:
        torch.cuda.set_sync_debug_mode("default")
