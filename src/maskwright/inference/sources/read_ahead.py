"""Decoding the next image or frame on a second thread, while the network works on this one."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise

from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.source import Plane, Source, open_source

MOST_BYTES_WAITING = 1 << 26
"""A larger picture is neither read ahead nor drawn behind."""


class ReadAhead:
    """`open_source` for inputs that are opened in order. An error waits for its input's turn."""

    def __init__(self, inputs: Sequence[Input], channels: Sequence[int] | None, whole: bool):
        self._channels, self._whole, self._next = channels, whole, dict(pairwise(inputs))
        self._pool = ThreadPoolExecutor(1, "maskwright-reader")
        self._early: dict[Input, Future[Source | None]] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    @contextmanager
    def open(self, input: Input) -> Iterator[Source]:
        early = self._early.pop(input, None)
        if (following := self._next.get(input)) and not following.is_video:
            self._early[following] = self._pool.submit(self._small_image, following)
        if early and (source := early.result()):
            yield source
            return
        with open_source(input, self._channels, whole=self._whole) as source:
            if not source.axes:
                yield source
                return
            with closing(self._one_ahead(source.planes)) as planes:
                yield replace(source, planes=planes)

    def _small_image(self, input: Input) -> Source | None:
        with open_source(input, self._channels) as source:
            if source.kind != "image" or source.plane_bytes > MOST_BYTES_WAITING:
                return None
            return replace(source, planes=iter([*source]))

    def _one_ahead(self, planes: Iterator[Plane]) -> Generator[Plane, None, None]:
        plane = next(planes, None)
        while plane and plane.pixels.nbytes <= MOST_BYTES_WAITING:
            coming = self._pool.submit(next, planes, None)
            try:
                yield plane
            finally:
                wait([coming])  # Its file may be about to be closed.
            plane = coming.result()
        if plane:
            yield plane
            del plane
            yield from planes
