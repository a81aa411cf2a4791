"""Time our convolutions against PyTorch's: python benchmarks/operators/convolutions.py

Each layer is followed by frozen batch norm and ReLU. A rate counts the operations of the
textbook convolution, so Winograd's can exceed the matrix product's.
"""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from maskwright.ops.dense.routines import Geometry, Routine, convolve, own_routines

# The input's shape, then the outputs, the kernel's size and the stride.
LAYERS = {
    "fast: stage 1": ((2, 64, 64, 80), 64, 3, 1),
    "fast: stage 2": ((2, 128, 32, 40), 128, 3, 1),
    "fast: stage 3": ((2, 256, 16, 20), 256, 3, 1),
    "fast: mask head": ((32, 64, 14, 14), 64, 3, 1),
    "paper: pyramid": ((1, 256, 100, 136), 256, 3, 1),
    "paper: stage 4": ((1, 512, 25, 34), 512, 3, 1),
    "paper: 3x3, stride 2": ((1, 256, 100, 136), 256, 3, 2),
    "paper: 1x1": ((1, 256, 50, 68), 1024, 1, 1),
}


def best_seconds(*runners: Callable[[], object]) -> list[float]:
    """Return each runner's best time. They take turns, so that a slow spell falls on all."""

    def seconds(runner: Callable[[], object]) -> float:
        start = time.perf_counter()
        runner()
        return time.perf_counter() - start

    rounds = [[seconds(runner) for runner in runners] for _ in range(5)]
    return [min(times) for times in zip(*rounds, strict=True)]


def leaf(*shape: int) -> Tensor:
    return torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()


def race(shape: tuple[int, ...], outputs: int, size: int, stride: int) -> str:
    features, weight, row = leaf(*shape), leaf(outputs, shape[1], size, size), torch.rand(outputs)
    geometry = Geometry((stride, stride), (size // 2, size // 2))

    def forward(routine: Routine) -> Tensor:
        return convolve(routine, features, weight, row, row, None, geometry, True)

    def both_ways(routine: Routine) -> None:
        torch.autograd.grad(forward(routine), (features, weight), upstream)

    upstream, routine = torch.randn_like(forward("pytorch")), own_routines(weight, geometry)[0]
    billions, line = 2e-9 * upstream.numel() * weight[0].numel(), f"{routine:9}"
    for run, passes in ((forward, 1), (both_ways, 3)):
        ours, theirs = best_seconds(partial(run, routine), partial(run, "pytorch"))
        line += f"{passes * billions / ours:8.0f} GFLOP/s {theirs / ours:4.1f}x"
    return line


if __name__ == "__main__":
    square = torch.randn(1500, 1500)
    [product] = best_seconds(lambda: square @ square)
    print(f"Matrix product: {2e-9 * 1500**3 / product:.0f} GFLOP/s")
    print(f"{'':31}{'forward':>22}{'with both gradients':>22}")
    for name, layer in LAYERS.items():
        print(f"{name:22}{race(*layer)}", flush=True)
