"""Autotuning: which routine is quickest for each kind of layer, measured once and cached."""

import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path

import psutil
import torch
from filelock import FileLock
from llvmlite.binding import get_host_cpu_name
from platformdirs import user_cache_path
from torch import Tensor

from maskwright.ops.dense.routines import (
    Geometry,
    Routine,
    convolve,
    in_panels,
    multiply,
    own_routines,
)

logger = logging.getLogger(__name__)

_VERSION = 5
"""Raise it whenever a routine's speed changes."""
_LEAST_WORK = 1 << 24
"""Multiply-adds below which there is nothing to gain."""
_TRIAL_WORK = 1 << 28
_MOST_WEIGHTS, _MOST_LINEAR_WEIGHTS = 1 << 23, 1 << 24
"""Our routines keep a packed copy, which for Winograd's is four times as large."""
_FEWEST_FEATURES = 16
"""An input with fewer channels is taken for an image."""
_ROUNDS = 5
_HANDICAP = 1.15
"""On PyTorch's convolution. A trial is small, so its further passes never leave the cache."""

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
    """For a convolution."""
    learning = _is_learning(features, weight)
    ours = own_routines(weight, geometry, learning)
    area = math.prod(max(side, 0) for side in geometry.output_size(features, weight))
    work = len(features) * area * weight.numel()
    if not ours or work < _LEAST_WORK or weight.numel() > _MOST_WEIGHTS:
        return "pytorch"

    def layer(routine: Routine, features: Tensor, weight: Tensor) -> Tensor:
        row = weight.new_ones(len(weight))
        return convolve(routine, features, weight, row, row, None, geometry, True)

    def measure() -> Routine:
        images, channels, height, width = features.shape
        share = _trial_share(weight, work)
        fewer = math.ceil(images * share)
        reach = geometry.dilation[0] * weight.shape[2]
        shape = fewer, max(math.ceil(height * share * images / fewer), reach), width, channels
        return _fair_race(ours, _trial(layer, shape, weight, learning), _HANDICAP)

    name = f"{ours[-1]}-{weight.shape[2]}x{weight.shape[3]}"
    return _chosen(_kind(name, weight, area, learning), ours, measure)


def choose_linear(features: Tensor, weight: Tensor) -> Routine:
    """For a fully connected layer. On some processors, BLAS uses only half of each vector."""
    learning, work = _is_learning(features, weight), features.numel() * len(weight)
    if not in_panels(weight) or work < _LEAST_WORK or weight.numel() > _MOST_LINEAR_WEIGHTS:
        return "pytorch"
    rows = work // weight.numel()

    def measure() -> Routine:
        shape = math.ceil(rows * _trial_share(weight, work)), weight.shape[1]
        trial = _trial(partial(multiply, bias=None), shape, weight, learning)
        return _fair_race(["pointwise"], trial, 1)

    return _chosen(_kind("linear", weight, rows, learning), ["pointwise"], measure)


def _is_learning(features: Tensor, weight: Tensor) -> bool:
    return torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)


def _kind(name: str, weight: Tensor, area: int, learning: bool) -> str:
    """Layers of one kind share a race. Checkpoints hold these names."""
    outputs, inputs = weight.shape[:2]
    breadth = ("narrow", "medium", "wide")[(inputs * outputs > 96**2) + (inputs * outputs > 384**2)]
    return "-".join(
        [
            name,
            # PyTorch is slow on an image's few channels, which says nothing of the later layers.
            breadth if inputs >= _FEWEST_FEATURES else "image",
            ("small", "moderate", "large")[(area >= 128) + (area >= 2048)],
            "training" if learning else "forward",
        ]
    )


def _chosen(kind: str, ours: Sequence[Routine], measure: Callable[[], Routine]) -> Routine:
    chosen = _imposed.get({}).get(kind) or _known.get(kind)
    if chosen is None:
        chosen = _known[kind] = _remembered(kind, measure)
    return next((routine for routine in ours if routine == chosen), "pytorch")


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


def _trial_share(weight: Tensor, work: int) -> float:
    """As much of the input as takes a few milliseconds."""
    return min(max(_TRIAL_WORK, 512 * weight.numel()) / work, 1)


def _trial(
    layer: Callable[[Routine, Tensor, Tensor], Tensor],
    shape: Sequence[int],
    weight: Tensor,
    learning: bool,
) -> Callable[[Routine], None]:
    """A pass through a copy of the layer, on an input of this shape, with its channels last."""

    def run(routine: Routine) -> None:
        # The caller may be predicting, or inside a checkpoint that counts what is saved.
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(learning),
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
        ):
            if not given:
                given.append(weight.new_ones(shape).movedim(-1, 1))
                given.append(torch.ones_like(weight).requires_grad_())
                given[0].requires_grad_(shape[-1] >= _FEWEST_FEATURES)  # An image needs none.
            out = layer(routine, *given)
            if learning:
                torch.autograd.grad(out, [t for t in given if t.requires_grad], out.detach())

    given: list[Tensor] = []
    return run


def _fair_race(
    ours: Sequence[Routine], trial: Callable[[Routine], None], handicap: float
) -> Routine:
    """On a busy machine, threads mostly wait for each other; so there one thread runs alone."""
    for routine in ours:
        trial(routine)  # compiles
    start, others = time.perf_counter(), _seconds_of_other_programs()
    winner, threads = _race(ours, trial, handicap), torch.get_num_threads()
    taken = (_seconds_of_other_programs() - others) / (time.perf_counter() - start)
    if taken < psutil.cpu_count() - threads + 0.3:
        return winner
    torch.set_num_threads(1)
    try:
        return _race(ours, trial, handicap)
    finally:
        torch.set_num_threads(threads)


def _seconds_of_other_programs() -> float:
    spent = psutil.cpu_times()
    return spent.user + spent.system + getattr(spent, "nice", 0) - time.process_time()


def _race(ours: Sequence[Routine], trial: Callable[[Routine], None], handicap: float) -> Routine:
    """By each one's best time, which leaves out what is done only once."""
    # A lone thread's own time leaves out other programs, but Windows counts it in steps of 16 ms.
    is_alone = torch.get_num_threads() == 1 and sys.platform != "win32"
    clock = time.thread_time if is_alone else time.perf_counter
    best: dict[Routine, float] = dict.fromkeys(["pytorch", *ours], math.inf)
    for finished in range(1, _ROUNDS + 1):
        for routine in best:
            start = clock()
            trial(routine)
            best[routine] = min(best[routine], clock() - start)
        quickest, second, *_ = sorted(best.values())
        if finished >= 3 and best["pytorch"] > quickest and second > 1.5 * quickest:
            break
    logger.debug("Seconds for a layer: %s", best)
    best["pytorch"] *= handicap
    return min(best, key=best.__getitem__)
