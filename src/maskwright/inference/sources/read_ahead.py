"""Decoding the next image or frame on a second thread, while the network works on this one."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from maskwright.inference.memo import Memo
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.source import Plane, Source, open_source

MOST_BYTES_WAITING = 1 << 26
"""A larger picture is neither read ahead nor drawn behind."""

Early = tuple[Input, Callable[[], Source | None]]
"""An input, and a call that gives its source if it is a small image, or raises its error."""


class ReadAhead:
    """Opens sources as `open_source` does, and decodes one image or frame ahead on a thread.

    Args:
        memo_of: gives the memo of an input that is a single image.
    """

    def __init__(
        self, channels: Sequence[int] | None, whole: bool, memo_of: Callable[[Input], Memo]
    ) -> None:
        self._open = partial(open_source, channels=channels, whole=whole)
        self._memo_of = memo_of
        self._pool = ThreadPoolExecutor(1, "maskwright-reader")

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def small_images(self, inputs: Iterable[Input]) -> Iterator[Early]:
        """Yield each input with a call that gives its source, while the next is being decoded."""
        early = ((input, self._pool.submit(self._small_image, input).result) for input in inputs)
        if (this := next(early, None)) is None:
            return
        for following in early:
            yield this
            this = following
        yield this

    @contextmanager
    def open(self, input: Input, wanted: Callable[[int], bool]) -> Iterator[Source]:
        """Open an input, so that each of its planes is decoded while the one before is in use."""
        with self._open(input, memo=self._memo_of(input), wanted=wanted) as source:
            if not source.axes:
                yield source
                return
            with closing(self._one_ahead(source.planes)) as planes:
                yield replace(source, planes=planes)

    def _small_image(self, input: Input) -> Source | None:
        """Decode an input whole if it is a single small image. Else give None."""
        if input.is_video:
            return None
        with self._open(input, memo=self._memo_of(input)) as source:
            if source.kind != "image" or source.plane_bytes > MOST_BYTES_WAITING:
                return None
            return replace(source, planes=iter([*source]))

    def _one_ahead(self, planes: Iterator[Plane]) -> Generator[Plane, None, None]:
        """Yield planes while the next is decoded, until one is too large to keep waiting."""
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
