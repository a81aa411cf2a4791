"""A picture's place in a video or a stack."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Frame:
    """A frame's number, from 0 in the file's order, and its seconds from the first, if known."""

    number: int
    seconds: float | None
