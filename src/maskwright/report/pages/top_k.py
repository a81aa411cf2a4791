"""A top-k list, for items that are costly to make and to hold."""

from typing import Generic, Self, TypeVar

T = TypeVar("T")


class TopK(Generic[T]):
    """The k items of highest merit; of equals, the earlier. Ask `wants` before making one."""

    def __init__(self, length: int, floor: float = 0) -> None:
        self.length, self.floor = length, floor
        self.ranked: list[tuple[float, T]] = []

    def wants(self, merit: float) -> bool:
        return merit > (self.ranked[-1][0] if len(self.ranked) == self.length else self.floor)

    def add(self, merit: float, item: T) -> None:
        self.ranked.append((merit, item))
        self.ranked.sort(key=lambda entry: -entry[0])
        del self.ranked[self.length :]

    def merge(self, other: Self) -> None:
        for merit, item in other.ranked:
            self.add(merit, item)

    def items(self) -> list[T]:
        return [item for _, item in self.ranked]
