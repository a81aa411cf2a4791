"""The rungs of `accurate`: a longer budget, or a faster machine, trains a larger model."""

from typing import NamedTuple


class Rung(NamedTuple):
    """One of the network sizes that `accurate` chooses among, by the budget.

    Args:
        seconds: the least budget that it pays off in, on two cores of a laptop.
        width: of the pyramid.
        head_width: of the mask head. The box head is four times as wide.
        dinov2_width: 384 for DINOv2-small, and 768 for DINOv2-base.
        backbone: a larger one than the preset's, if any.
    """

    name: str
    seconds: float
    width: int
    head_width: int
    dinov2_width: int
    backbone: str = ""


LADDER = (
    Rung("small", 0, 64, 64, 384),
    Rung("medium", 8 * 60, 128, 64, 384),
    Rung("large", 20 * 60, 128, 128, 768),
    Rung("largest", 60 * 60, 128, 128, 768, "resnet50"),
)
_MANY_CLASSES = 8
"""So many classes need the medium width, however short the run."""


def rungs_within(seconds: float, classes: int) -> list[Rung]:
    """The rungs that a budget of so many laptop seconds reaches, highest first."""
    seconds = max(seconds, LADDER[classes >= _MANY_CLASSES].seconds)
    return [rung for rung in reversed(LADDER) if rung.seconds <= seconds]
