"""A top-k list, for items that are costly to make and to hold."""

from typing import Generic, Self, TypeVar

T = TypeVar("T")


class TopK(Generic[T]):
    """Keeps the `length` items of highest priority; of equals, the earlier."""

    def __init__(self, length: int, min_priority: float = 0) -> None:
        self.length, self.min_priority = length, min_priority
        self.ranked: list[tuple[float, T]] = []

    def wants(self, priority: float) -> bool:
        """Whether an item of this priority would be kept. Ask before making a costly one."""
        return priority > (
            self.ranked[-1][0] if len(self.ranked) == self.length else self.min_priority
        )

    def add(self, priority: float, item: T) -> None:
        self.ranked.append((priority, item))
        self.ranked.sort(key=lambda entry: -entry[0])
        del self.ranked[self.length :]

    def merge(self, other: Self) -> None:
        for priority, item in other.ranked:
            self.add(priority, item)

    def items(self) -> list[T]:
        return [item for _, item in self.ranked]
