"""Autotuning: which routine is quickest for each kind of convolution, measured once and cached."""

import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import psutil
import torch
from filelock import FileLock
from llvmlite.binding import get_host_cpu_name
from platformdirs import user_cache_path
from torch import Tensor

from maskwright.ops.dense.routines import Geometry, Routine, convolve, own_routine

logger = logging.getLogger(__name__)

_VERSION = 5
"""Raise it whenever a routine's speed changes."""
_LEAST_WORK = 1 << 24
"""Multiply-adds below which there is nothing to gain."""
_TRIAL_WORK = 1 << 28
_MOST_WEIGHTS = 1 << 23
"""Our routines keep a packed copy."""
_FEWEST_FEATURES = 16
"""An input with fewer channels is taken for an image."""
_ROUNDS = 5
_HANDICAP = 1.15
"""On PyTorch's time. A trial is small, so its further passes over a map never leave the cache."""

_known: dict[str, str] = {}
_imposed: ContextVar[Mapping[str, str]] = ContextVar("kernel_choices")


def kernel_choices() -> dict[str, str]:
    """The routine for each kind of layer met so far. Routines differ in their rounding."""
    return {**_known, **_imposed.get({})}


@contextmanager
def using_kernel_choices(choices: Mapping[str, str]) -> Iterator[None]:
    """Keep this thread to earlier `kernel_choices()`, whatever has been measured since."""
    token = _imposed.set({**_imposed.get({}), **choices})
    try:
        yield
    finally:
        _imposed.reset(token)


def choose(features: Tensor, weight: Tensor, geometry: Geometry) -> Routine:
    ours = own_routine(weight, geometry)
    area = math.prod(max(side, 0) for side in geometry.output_size(features, weight))
    work = len(features) * area * weight.numel()
    if ours == "pytorch" or work < _LEAST_WORK or weight.numel() > _MOST_WEIGHTS:
        return "pytorch"
    outputs, inputs, height, width = weight.shape
    learning = torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)
    breadth = ("narrow", "medium", "wide")[(inputs * outputs > 96**2) + (inputs * outputs > 384**2)]
    kind = "-".join(
        [
            f"{ours}-{height}x{width}",
            # PyTorch is slow on an image's few channels, which says nothing of the later layers.
            breadth if inputs >= _FEWEST_FEATURES else "image",
            ("small", "moderate", "large")[(area >= 128) + (area >= 2048)],
            "training" if learning else "forward",
        ]
    )
    chosen = _imposed.get({}).get(kind) or _known.get(kind)
    if chosen is None:
        chosen = _known[kind] = _remembered(
            kind, lambda: _fair_race(ours, _trial(features, weight, geometry, work, learning))
        )
    return ours if chosen == ours else "pytorch"


def _remembered(kind: str, measure: Callable[[], Routine]) -> str:
    """The first process to ask measures, and the others wait for its answer."""
    measure = cache(measure)
    file = _folder() / kind
    with suppress(OSError):  # The cache is read-only.
        if file.exists() and (stored := file.read_text("utf-8")):
            return stored
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name("lock")):
            if file.exists() and (stored := file.read_text("utf-8")):
                return stored
            file.write_text(measure(), "utf-8")
    return measure()


def _folder() -> Path:
    machine = f"{get_host_cpu_name()}-{os.cpu_count()}-torch-{torch.__version__}-{_VERSION}"
    return user_cache_path("maskwright") / "convolutions" / machine


def _trial(
    features: Tensor, weight: Tensor, geometry: Geometry, work: int, learning: bool
) -> Callable[[Routine], None]:
    """A pass through a copy of the layer, on as much of the map as takes a few milliseconds."""
    images, channels, height, width = features.shape
    share = min(max(_TRIAL_WORK, 512 * weight.numel()) / work, 1)
    fewer = math.ceil(images * share)
    reach = geometry.dilation[0] * weight.shape[2]
    shape = fewer, max(math.ceil(height * share * images / fewer), reach), width, channels

    def run(routine: Routine) -> None:
        # The caller may be predicting, or inside a checkpoint that counts what is saved.
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(learning),
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
        ):
            if not layer:
                layer.append(weight.new_ones(shape).permute(0, 3, 1, 2))
                layer.append(torch.ones_like(weight).requires_grad_())
                layer[0].requires_grad_(channels >= _FEWEST_FEATURES)  # An image needs no gradient.
            row = weight.new_ones(len(weight))
            out = convolve(routine, layer[0], layer[1], row, row, None, geometry, True)
            if learning:
                torch.autograd.grad(out, [t for t in layer if t.requires_grad], out.detach())

    layer: list[Tensor] = []
    return run


def _fair_race(ours: Routine, trial: Callable[[Routine], None]) -> Routine:
    """On a busy machine, threads mostly wait for each other; so there one thread runs alone."""
    trial(ours)  # compiles
    start, others = time.perf_counter(), _seconds_of_other_programs()
    winner, threads = _race(ours, trial), torch.get_num_threads()
    taken = (_seconds_of_other_programs() - others) / (time.perf_counter() - start)
    if taken < psutil.cpu_count() - threads + 0.3:
        return winner
    torch.set_num_threads(1)
    try:
        return _race(ours, trial)
    finally:
        torch.set_num_threads(threads)


def _seconds_of_other_programs() -> float:
    spent = psutil.cpu_times()
    return spent.user + spent.system + getattr(spent, "nice", 0) - time.process_time()


def _race(ours: Routine, trial: Callable[[Routine], None]) -> Routine:
    """By each one's best time, which leaves out what is done only once."""
    # A lone thread's own time leaves out other programs, but Windows counts it in steps of 16 ms.
    is_alone = torch.get_num_threads() == 1 and sys.platform != "win32"
    clock = time.thread_time if is_alone else time.perf_counter
    best: dict[Routine, float] = {"pytorch": math.inf, ours: math.inf}
    for finished in range(1, _ROUNDS + 1):
        for routine in best:
            start = clock()
            trial(routine)
            best[routine] = min(best[routine], clock() - start)
        if finished >= 3 and best["pytorch"] > 1.5 * best[ours]:
            break
    logger.debug("Seconds for a convolution: %s", best)
    return ours if best[ours] < _HANDICAP * best["pytorch"] else "pytorch"
