"""Quick looks that tell a format: both ends of a text file, or a sample of many files."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
Sniffers = dict[str, dict[str, Callable[[str, str], bool]]]
"""By file suffix and then by format, a test of a file's peeked text and its path."""
_PEEK_BYTES = 1 << 15


def evenly_sampled(items: Sequence[T], most: int) -> Sequence[T]:
    return items[:: len(items) // most + 1]


def peek(path: str) -> str:
    """Read the first and the last 32 KB of a file as text; nothing if it can't be opened."""
    try:
        with open(path, "rb") as stream:  # noqa: PTH123 (a Path costs as much as the read)
            data = stream.read(_PEEK_BYTES)
            if len(data) == _PEEK_BYTES:
                stream.seek(max(stream.seek(0, 2) - _PEEK_BYTES, _PEEK_BYTES))
                data += stream.read()
    except OSError:
        return ""
    # Text in any encoding keeps its ASCII marks, so that its reader can say what is wrong with it.
    return data.replace(b"\0", b"").decode("utf-8-sig", "ignore").strip()


@lru_cache(1)  # Each format asks in turn.
def first_lines(text: str) -> list[str]:
    """Return the first four lines of the text, since the very first may be a title."""
    return [line.strip()[:1024] for line in text[:4096].splitlines()[:4]]
