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
"""The version of the cache on disk. Raise it whenever a routine's speed changes."""
_MIN_WORK = 1 << 24
"""Multiply-adds below which there is nothing to gain."""
_TRIAL_WORK = 1 << 28
_MAX_WEIGHTS, _MAX_LINEAR_WEIGHTS = 1 << 23, 1 << 24
"""The largest layers that our routines take, since they keep a packed copy of the weights."""
_MIN_FEATURES = 16
"""An input with fewer channels is taken for an image."""
_ROUNDS = 5
_HANDICAP = 1.15
"""A factor on the time of PyTorch's convolution, whose extra passes a small trial hides."""

_known: dict[str, str] = {}
_imposed: ContextVar[Mapping[str, str]] = ContextVar("kernel_choices")


def kernel_choices() -> dict[str, str]:
    """Return the routine chosen for each kind of layer so far. Routines round differently."""
    return {**_known, **_imposed.get({})}


@contextmanager
def using_kernel_choices(choices: Mapping[str, str]) -> Iterator[None]:
    """Make this thread use an earlier `kernel_choices()`, so that it rounds as it did then."""
    token = _imposed.set({**_imposed.get({}), **choices})
    try:
        yield
    finally:
        _imposed.reset(token)


def choose(features: Tensor, weight: Tensor, geometry: Geometry) -> Routine:
    """Choose the fastest routine for a convolution, timing them if its kind of layer is new."""
    training = _needs_gradient(features, weight)
    ours = own_routines(weight, geometry, training)
    area = math.prod(max(side, 0) for side in geometry.output_size(features, weight))
    work = len(features) * area * weight.numel()
    if not ours or work < _MIN_WORK or weight.numel() > _MAX_WEIGHTS:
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
        return _autotune(ours, _trial(layer, shape, weight, training), _HANDICAP)

    name = f"{ours[-1]}-{weight.shape[2]}x{weight.shape[3]}"
    return _look_up_or_measure(_layer_kind(name, weight, area, training), ours, measure)


def choose_linear(features: Tensor, weight: Tensor) -> Routine:
    """Choose the fastest routine for a linear layer, timing them if its kind is new.

    On some processors, BLAS uses only half of each vector.
    """
    training, work = _needs_gradient(features, weight), features.numel() * len(weight)
    if not in_panels(weight) or work < _MIN_WORK or weight.numel() > _MAX_LINEAR_WEIGHTS:
        return "pytorch"
    rows = work // weight.numel()

    def measure() -> Routine:
        shape = math.ceil(rows * _trial_share(weight, work)), weight.shape[1]
        trial = _trial(partial(multiply, bias=None), shape, weight, training)
        return _autotune(["pointwise"], trial, 1)

    return _look_up_or_measure(
        _layer_kind("linear", weight, rows, training), ["pointwise"], measure
    )


def _needs_gradient(features: Tensor, weight: Tensor) -> bool:
    return torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)


def _layer_kind(name: str, weight: Tensor, area: int, training: bool) -> str:
    """Name a layer's kind by its width, its map's size and whether it is being trained.

    Layers of one kind share a choice of routine, and checkpoints hold these names.
    """
    outputs, inputs = weight.shape[:2]
    breadth = ("narrow", "medium", "wide")[(inputs * outputs > 96**2) + (inputs * outputs > 384**2)]
    return "-".join(
        [
            name,
            # PyTorch is slow on an image's few channels, which says nothing of the later layers.
            breadth if inputs >= _MIN_FEATURES else "image",
            ("small", "moderate", "large")[(area >= 128) + (area >= 2048)],
            "training" if training else "forward",
        ]
    )


def _look_up_or_measure(
    kind: str, ours: Sequence[Routine], measure: Callable[[], Routine]
) -> Routine:
    """Return the routine that is imposed or known for a kind of layer, or else measure it."""
    chosen = _imposed.get({}).get(kind) or _known.get(kind)
    if chosen is None:
        chosen = _known[kind] = _cached_on_disk(kind, measure)
    return next((routine for routine in ours if routine == chosen), "pytorch")


def _cached_on_disk(kind: str, measure: Callable[[], Routine]) -> str:
    """Read a kind of layer's routine from the cache on disk, or measure it and store it.

    The first process to ask measures, and the others wait for its answer.
    """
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
    """Return the share of a layer's input that makes a trial of a few milliseconds."""
    return min(max(_TRIAL_WORK, 512 * weight.numel()) / work, 1)


def _trial(
    layer: Callable[[Routine, Tensor, Tensor], Tensor],
    shape: Sequence[int],
    weight: Tensor,
    training: bool,
) -> Callable[[Routine], None]:
    """Make a function that runs a copy of the layer by a given routine, for timing.

    The input is ones of this `shape`, whose channels come last.
    """

    def run(routine: Routine) -> None:
        # The caller may be predicting, or inside a checkpoint that counts what is saved.
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(training),
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
        ):
            if not given:
                given.append(weight.new_ones(shape).movedim(-1, 1))
                given.append(torch.ones_like(weight).requires_grad_())
                given[0].requires_grad_(shape[-1] >= _MIN_FEATURES)  # An image needs none.
            out = layer(routine, *given)
            if training:
                torch.autograd.grad(out, [t for t in given if t.requires_grad], out.detach())

    given: list[Tensor] = []
    return run


def _autotune(
    ours: Sequence[Routine], trial: Callable[[Routine], None], handicap: float
) -> Routine:
    """Return the fastest routine, timing them again on one thread if the machine is busy.

    On a busy machine, threads mostly wait for each other.
    """
    for routine in ours:
        trial(routine)  # compiles
    start, others = time.perf_counter(), _seconds_of_other_programs()
    winner, threads = _fastest(ours, trial, handicap), torch.get_num_threads()
    taken = (_seconds_of_other_programs() - others) / (time.perf_counter() - start)
    if taken < psutil.cpu_count() - threads + 0.3:
        return winner
    torch.set_num_threads(1)
    try:
        return _fastest(ours, trial, handicap)
    finally:
        torch.set_num_threads(threads)


def _seconds_of_other_programs() -> float:
    spent = psutil.cpu_times()
    return spent.user + spent.system + getattr(spent, "nice", 0) - time.process_time()


def _fastest(ours: Sequence[Routine], trial: Callable[[Routine], None], handicap: float) -> Routine:
    """Time each routine up to five times, and return the fastest."""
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
