"""Inference streams: several images or tiles at once on a CPU, each on its share of the threads.

One pass of a small network is many short operators with Python between them, and keeps few cores
busy. Passes side by side never wait for each other.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar

import torch

from maskwright.core.errors import MaskwrightError
from maskwright.models.model_file import ModelCard
from maskwright.runtime.memory import available_bytes

Item, Answer = TypeVar("Item"), TypeVar("Answer")

_MOST_STREAMS = 4
"""More would queue for Python's lock."""
_BYTES_PER_PIXEL, _SAM_BYTES = 1500, 1 << 30
"""What a pass needs, at most: for each pixel of a tile, and for SAM."""
_NAME = "maskwright-stream"


@dataclass(frozen=True)
class Streams:
    """So many threads that run a network. One is the caller's own."""

    count: int = 1
    pool: ThreadPoolExecutor | None = None

    def shares_out(self, length: int) -> bool:
        """Whether so many items go to the streams. A few are done sooner with every thread each."""
        return self.count > 1 and length > 2 * self.count

    def ahead(
        self, work: Callable[[Item], Answer], items: Iterable[Item], length: int
    ) -> Generator[Callable[[], Answer], None, None]:
        """For each of about `length` items in order, a call that gives `work(item)` or its error.

        The first runs alone, since it may compile kernels and time them.
        """
        items, is_shared = iter(items), self.shares_out(length) and not is_on_stream()
        yield from (partial(work, i) for i in islice(items, 1 if is_shared else None))
        if self.pool is None:
            return
        waiting = deque[Future[Answer]]()
        try:
            try:
                for item in items:
                    waiting.append(self.pool.submit(copy_context().run, work, item))
                    if len(waiting) > self.count:
                        yield waiting.popleft().result
            except MaskwrightError:  # The items before an unreadable one still count.
                yield from (future.result for future in waiting)
                raise
            yield from (future.result for future in waiting)
        finally:
            for future in waiting:
                future.cancel()


ONE_STREAM = Streams()


def is_on_stream() -> bool:
    return threading.current_thread().name.startswith(_NAME)


@contextmanager
def streams_for(card: ModelCard, device: torch.device) -> Iterator[Streams]:
    """As many as leave few of PyTorch's threads over, and fit in half of the free memory."""
    threads = torch.get_num_threads()
    each = _BYTES_PER_PIXEL * card.tile**2 + _SAM_BYTES * bool(card.architecture.sam)
    most = min(_MOST_STREAMS, threads, 1 + available_bytes() // (2 * each))
    count = max(n for n in range(1, most + 1) if threads % n <= threads / 5)
    if count == 1 or device.type != "cpu":
        yield ONE_STREAM
        return
    pool = ThreadPoolExecutor(count, _NAME, torch.set_num_threads, (threads // count,))
    try:
        yield Streams(count, pool)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # The last call holds for every thread that starts later.
