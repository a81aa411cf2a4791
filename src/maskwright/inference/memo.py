"""`Memo`: where the costly results for one image, frame or tile are looked up and kept."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Memoizes pure functions of one image, frame or tile. This base class keeps nothing.

    A key holds everything else that the value depends on. Keys and values are made of what
    `journal/packing.py` takes, and `kind` is the value's type.
    """

    def recall(self, key: object, kind: Any) -> Any:
        """Return the value that was kept under this key, or None."""
        return None

    def keep(self, key: object, value: object) -> None:
        """Keep a value under this key."""

    def within(self, scope: object) -> "Memo":
        """Return a memo that adds `scope` to every key."""
        return self

    def get(self, key: object, kind: Any, compute: Callable[[], T]) -> T:
        """Return the value that was kept under this key, or else compute and keep it."""
        if (value := self.recall(key, kind)) is None:
            self.keep(key, value := compute())
        return value


NO_MEMO = Memo()
