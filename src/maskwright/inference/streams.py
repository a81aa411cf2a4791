"""Inference streams: several images or tiles at once on a CPU, each on its share of the threads.

One pass of a small network is many short operators with Python between them, and keeps few cores
busy. Passes side by side never wait for each other.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar

import torch
from torch import nn

from maskwright.core.errors import MaskwrightError
from maskwright.models.model_file import ModelCard
from maskwright.runtime.memory import available_bytes

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_STREAMS = 4
"""More would queue for Python's lock."""
_BYTES_PER_PIXEL, _SAM_BYTES = 1500, 1 << 30
"""What a pass needs, at most: for each pixel of a tile, and for SAM."""
_NAME = "maskwright-stream"


@dataclass(frozen=True)
class Streams:
    """A pool of so many threads that run a network. Without a pool, the caller runs it."""

    count: int = 1
    pool: ThreadPoolExecutor | None = None

    def ahead(
        self, work: Callable[[Item], Answer], items: Iterable[Item], length: int
    ) -> Iterator[Callable[[], Answer]]:
        """Run `work` on the items ahead of time, and yield for each, in order, a call that gives
        its result or raises its error.

        `length` is about how many there are.

        The first item runs alone, since it may compile kernels and time them. So do all of a few,
        which are done sooner with every thread each.
        """
        items = iter(items)
        if self.pool is None or length <= 2 * self.count or is_on_stream():
            yield from (partial(work, item) for item in items)
            return
        yield from (partial(work, item) for item in islice(items, 1))
        waiting = deque[Future[Answer]]()

        def oldest() -> Answer:
            return waiting.popleft().result()

        try:
            for item in items:
                waiting.append(self.pool.submit(copy_context().run, work, item))
                if len(waiting) > self.count:
                    yield oldest
            yield from [oldest] * len(waiting)
        except MaskwrightError:  # The items before an unreadable one still count.
            yield from [oldest] * len(waiting)
            raise
        finally:
            for future in waiting:
                future.cancel()


ONE_STREAM = Streams()


def is_on_stream() -> bool:
    return threading.current_thread().name.startswith(_NAME)


@contextmanager
def streams_for(card: ModelCard, network: nn.Module, device: torch.device) -> Iterator[Streams]:
    """Start as many inference streams as suit the CPU's threads and half of the free memory."""
    threads = torch.get_num_threads()
    each = _BYTES_PER_PIXEL * card.tile**2 + _SAM_BYTES * bool(card.architecture.sam)
    most = min(_MOST_STREAMS, threads, 1 + max(available_bytes(), 0) // (2 * each))
    count = max(n for n in range(1, most + 1) if threads % n <= threads / 5)
    # Some of timm's backbones collect their maps through hooks, in one place for all passes.
    has_hooks = any(part._forward_hooks or part._forward_pre_hooks for part in network.modules())
    if count == 1 or device.type != "cpu" or has_hooks:
        yield ONE_STREAM
        return
    pool, everyone = ThreadPoolExecutor(count, _NAME), threading.Barrier(count)

    def take_share(share: int) -> None:
        torch.get_num_threads()  # Otherwise its first operator would take the process's default.
        torch.set_num_threads(share)
        everyone.wait()

    try:
        list(pool.map(take_share, [threads // count] * count))
        torch.set_num_threads(threads)  # The last call is the default of every later thread.
        yield Streams(count, pool)
    finally:
        everyone.abort()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # A race on a busy machine sets it too.
