"""Collecting the by-products of a forward pass: the backbone's maps, and a detector's low scores.

They are by-products of a pass, from which the predictor judges whether an image suits the model.
They are kept by context, not in the network, so that passes on several threads don't mix.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torch import Tensor

FAINTEST_GUESS = 0.05


@dataclass
class Observation:
    """The by-products of one pass over one image."""

    maps: Sequence[Tensor] = ()
    """The backbone's (1, C, h, w) maps of the first view that it was shown."""
    guesses: Tensor | None = None
    """A detector's scores down to `FAINTEST_GUESS`, whatever threshold was asked for."""


_CURRENT: ContextVar[Observation | None] = ContextVar("observation", default=None)


@contextmanager
def observing() -> Iterator[Observation]:
    """Collect the by-products of the pass that runs within the block."""
    token = _CURRENT.set(observation := Observation())
    try:
        yield observation
    finally:
        _CURRENT.reset(token)


def is_observed() -> bool:
    """Whether this pass runs inside `observing`."""
    return _CURRENT.get() is not None


def note_guesses(scores: Tensor) -> None:
    """Record a detector's scores, before its threshold is applied, if the pass is observed."""
    if observation := _CURRENT.get():
        observation.guesses = scores[scores >= FAINTEST_GUESS]


def observed(maps: list[Tensor]) -> list[Tensor]:
    """Record a backbone's maps if the pass is observed, and return them unchanged."""
    if (observation := _CURRENT.get()) and not observation.maps:
        observation.maps = list(maps)
    return maps
