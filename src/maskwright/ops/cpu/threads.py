"""Running a kernel on as many threads as PyTorch uses.

After each of its operators PyTorch's OpenMP threads spin for milliseconds, which is as long as most
kernels here last, and a second pool would fight them for the cores. So where the runtime is GNU's
(Linux), the kernels borrow those very threads. Elsewhere, and after a fork, which that runtime does
not survive, they use a pool of their own.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import torch

# Multiply-adds that repay waking another thread.
WORK_PER_THREAD = 1 << 20

_TeamFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_importing_process = os.getpid()


def run(kernel: Callable[..., None], work: int, *arguments: Any, tasks_per_thread: int = 4) -> None:
    """Run a kernel on as many threads as its `work`, in multiply-adds, is worth.

    It is called as `kernel(task, tasks, *arguments)` for every task.

    Each output must belong to one task, so that the result doesn't depend on how many there are.
    """
    threads = min(torch.get_num_threads(), work // WORK_PER_THREAD)
    if threads <= 1:
        kernel(0, 1, *arguments)
        return
    tasks = threads * tasks_per_thread
    waiting = iter(range(tasks))
    errors: list[BaseException] = []

    def take_tasks(_: object = None) -> None:
        try:
            for task in waiting:
                kernel(task, tasks, *arguments)
        except BaseException as error:  # Even Ctrl-C has to wait for the other threads.
            errors.append(error)

    if os.getpid() == _importing_process and (run_on_team := _openmp_parallel()):
        # A smaller team than PyTorch's would make the runtime end threads and start them again.
        run_on_team(_TeamFunction(take_tasks), None, torch.get_num_threads(), 0)
    else:
        helpers = [_pool(os.getpid()).submit(take_tasks) for _ in range(threads - 1)]
        take_tasks()
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[0]


@cache
def _openmp_parallel() -> Callable[..., None] | None:
    """Return `GOMP_parallel` of PyTorch's OpenMP runtime, or None if it isn't GNU's."""
    if sys.platform != "linux":
        return None
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = [_TeamFunction, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return this process's thread pool. A forked child needs a new one, with live threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="maskwright-kernel")
