"""Keeping NumPy's own threads off the cores that PyTorch works on."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy  # noqa: F401  The controller sees only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run NumPy's matrix products on the calling thread alone, during a block or a function.

    After any but a tiny product, OpenBLAS's threads spin for about a tenth of a second. On two
    cores that nearly doubles the time of the network's next pass.
    """
    # The limit is the whole process's, so it lasts until the last of several threads is done.
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_numpys_blas().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@cache
def _numpys_blas() -> ThreadpoolController:
    """Find the OpenBLAS in NumPy's wheel. Any other BLAS may be PyTorch's too."""
    return ThreadpoolController().select(prefix="libscipy_openblas")
