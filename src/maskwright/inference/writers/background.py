"""Writing one result on a second thread, while the network works on the next."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

from maskwright.core.files import uninterrupted
from maskwright.inference.sources.read_ahead import MOST_BYTES_WAITING
from maskwright.inference.writers.result import Result, Write


@contextmanager
def in_background(output: AbstractContextManager[Write]) -> Iterator[Write]:
    """Wrap an output so that it writes on a second thread.

    A result's error is raised with the next result, or at the end.
    """
    with output as write, ThreadPoolExecutor(1, "maskwright-writer") as pool:
        under_way: list[Future[None]] = []

        def finish() -> None:
            if under_way:
                under_way.pop().result()

        def start(result: Result) -> None:
            finish()
            # A slide's pixels are read from a file that may be closed by then.
            if result.kind == "slide" or result.pixels.nbytes > MOST_BYTES_WAITING:
                write(result)
            else:
                under_way.append(pool.submit(write, result))

        try:
            yield start
        finally:
            with uninterrupted():
                finish()
