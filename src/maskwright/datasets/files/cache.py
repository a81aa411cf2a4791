"""An on-disk cache of results about a dataset's files, and a thread pool to compute them."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import jiter
from platformdirs import user_cache_path

from maskwright.core.events import track
from maskwright.core.files import replacing

T = TypeVar("T")
R = TypeVar("R")

_VERSION = 8
"""The version of what is cached. Raise it whenever the same file would be read differently."""


def in_parallel(work: Callable[[T], R], items: Sequence[T], activity: str) -> Iterator[R]:
    """Map `work` over the items in a thread pool, and yield the results in order.

    Threads are enough, because decoders release the interpreter's lock.
    """
    if not items:
        return
    step = min(max(len(items) // 64, 1), 32)
    batches = [items[start : start + step] for start in range(0, len(items), step)]
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        done = pool.map(lambda batch: [work(item) for item in batch], batches)
        yield from track((result for batch in done for result in batch), activity, len(items))
    finally:
        pool.shutdown(cancel_futures=True)


class FileCache:
    """Stores a JSON value for each file, until that file changes. `question` names the cache."""

    def __init__(self, root: str, question: str) -> None:
        key = hashlib.sha256(repr((_VERSION, root, question)).encode()).hexdigest()[:32]
        self._path = user_cache_path("maskwright") / "datasets" / f"{key}.json"
        self._known: dict[str, Any] = {}
        self._stamps: dict[str, str] = {}
        self._changed = False
        with suppress(OSError, ValueError, TypeError):
            self._known = dict(jiter.from_json(self._path.read_bytes(), cache_mode="none"))

    def get(self, file: str) -> Any:
        """Return the value stored for the file as it is now, or None."""
        try:
            status = os.stat(file)  # noqa: PTH116 (a Path for each file would double the time)
        except OSError:
            return None
        stamp = self._stamps[file] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        known = self._known.get(ascii(file))
        return known[1] if known and known[0] == stamp else None

    def put(self, file: str, value: Any) -> None:
        if file in self._stamps:
            self._known[ascii(file)] = [self._stamps[file], value]
            self._changed = True

    def save(self) -> None:
        if self._changed:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(self._path) as scratch:
                    scratch.write_text(json.dumps(self._known), encoding="ascii")

    def map(self, work: Callable[[str], Any], files: Sequence[str], activity: str) -> list[Any]:
        """Return `work(file)` for every file, from the cache where it can.

        A result with the key "error" is never stored.
        """
        results = [self.get(file) for file in files]
        missing = [at for at, result in enumerate(results) if result is None]
        fresh = in_parallel(work, [files[at] for at in missing], activity)
        for at, result in zip(missing, fresh, strict=True):
            results[at] = result
            if "error" not in result:
                self.put(files[at], result)
        self.save()
        return results
