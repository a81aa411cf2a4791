"""A picture's place in a video or a stack."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Frame:
    """Its number, from 0 in the file's order; and the time since the first, if the file says."""

    number: int
    seconds: float | None
