"""A picture's place in a video or a stack."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Frame:
    """A frame's place in its video or stack: its number from 0, and its seconds if known."""

    number: int
    seconds: float | None
