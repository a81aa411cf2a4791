"""Telling a division from what looks like one.

A division is judged twice. From two frames, it gets a cost, with which it competes against
ordinary links. Some frames later, the course of the two daughters confirms it or takes it back.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from maskwright.inference.tracking.detections import Array, Detections

LOOKAHEAD = 5
"""The frames in which daughters are watched, counting the one in which they appear."""
FAINT_COST, _EDGE_COST, _CLASS_CHANGE_COST = 1.0, 2.0, 1.0
_HALVED_GAIN = 2.0
_LEAST_SPREADING = 1.4
"""Daughters come to vary this many times as much along their axis as their mother did."""
_HALVED, _FULL_SIZE, _MARKEDLY_LARGER = 0.65, 0.85, 1.15
_IN_FLIGHT = 0.75
"""Objects that keep more than this share of their velocity pass in front of each other."""


class Split(NamedTuple):
    """A tracklet that became two, which may be a division.

    Args:
        amount, covariance: the mother's, averaged over her last frames.
        frames_known: how long she was seen before.
        usual_amounts: the quartiles of the others of her class, if there are any.
        persistence: the share of their velocity that the film's objects keep.
    """

    mother: int
    daughters: tuple[int, int]
    amount: float
    covariance: Array
    frames_known: int
    usual_amounts: Array | None
    persistence: float


def student_nll(deviations: Array, scale: Array | float) -> Array:
    """The negative log-likelihood of deviations under Student's t, up to a constant factor."""
    return np.log1p((deviations / scale) ** 2)


def division_costs(mothers: Array, forecasts: Array, spreads: Array, daughters: Array) -> Array:
    """Compute the cost of each of K divisions, from (K,) tracks and (K, 2) objects.

    Daughters lie on either side of where their mother would be, not far apart. They are alike in
    size and shape, and together about as large as she was.
    """
    sizes, places, amounts = mothers["size"], daughters["position"], daughters["amount"]
    apart = np.linalg.norm(places[:, 0] - places[:, 1], axis=1)
    off_centre = np.linalg.norm(places.mean(1) - forecasts, axis=1)
    # A mother who has just halved may be the first daughter, whose sister was missed.
    is_halved = mothers["last_amount"] < _HALVED * mothers["earlier_amount"]
    off_before = np.linalg.norm(places.mean(1) - forecasts + mothers["last_step"], axis=1)
    off_centre = np.where(is_halved, np.minimum(off_centre, off_before), off_centre)
    spreads = np.hypot(spreads, 0.15 * apart)
    # A nucleus shrinks before it divides, and a cell swells, so any recent size of hers will do.
    hers = np.stack([mothers["earlier_amount"], mothers["amount"], mothers["last_amount"]])
    gain = abs(np.log(amounts.sum(1) / hers)).min(0)
    axes = np.linalg.eigvalsh(daughters["covariance"])
    elongations = np.log(axes[..., -1] / axes[..., 0]) / 2
    return (
        2 * np.log(spreads / sizes)
        + 3 * student_nll(off_centre, 2 * spreads)
        + 3 * student_nll((apart / sizes - 1.5).clip(0), 1.0)
        + 2 * student_nll(gain, 0.5)
        + 2 * student_nll(np.log(amounts[:, 0] / amounts[:, 1]), 0.5)
        + student_nll(elongations[:, 0] - elongations[:, 1], 0.5)
        + _EDGE_COST * (mothers["on_edge"] | daughters["on_edge"].any(1))
        + _CLASS_CHANGE_COST * (daughters["label"][:, 0] != daughters["label"][:, 1])
        + _CLASS_CHANGE_COST * (daughters["label"] != mothers["label"][:, None]).all(1)
        + FAINT_COST * daughters["is_faint"].sum(1)
        + (mothers["missed"] - 1)
        - _HALVED_GAIN * is_halved
    )


def is_division(split: Split, frames: Sequence[tuple[Detections, Array]]) -> bool:
    """Judge a split by the frames from its own on, each with its objects' tracklet ids."""
    together = [(found, np.flatnonzero(np.isin(ids, split.daughters))) for found, ids in frames]
    pairs = [(found, rows) for found, rows in together if len(rows) == 2]
    has_left = pairs[-1][0].on_edge[pairs[-1][1]].any()
    if 2 * len(pairs) <= len(frames) and not has_left:
        return False
    # The parts of an object that the model has cut in two keep the outline of the whole.
    if max(_spreading(split, *pair) for pair in pairs) < _LEAST_SPREADING:
        return False
    amounts = np.mean([np.sort(found.amounts[rows]) for found, rows in pairs[:2]], 0)
    return not _were_two_already(split, amounts)


def _were_two_already(split: Split, amounts: Array) -> bool:
    """Whether two objects, the smaller first, only hid each other.

    Such objects come out at full size, where daughters start small. There are three more signs: the
    mother is new, the film's objects keep their course, and she is larger than peers that are all
    alike. One is enough if the two cover more than she did.
    """
    low, usual, high = [split.amount] * 3 if split.usual_amounts is None else split.usual_amounts
    is_full_size = amounts[1] > _FULL_SIZE * min(split.amount, usual)
    covers_more = amounts.sum() > _MARKEDLY_LARGER * split.amount
    signs = (
        split.frames_known < LOOKAHEAD,
        split.persistence > _IN_FLIGHT,
        split.amount / usual > _MARKEDLY_LARGER > high / low,
    )
    return bool(is_full_size and (any(signs) if covers_more else all(signs)))


def _spreading(split: Split, found: Detections, rows: Array) -> float:
    """The variance of two objects together along the line between them, over their mother's."""
    line = np.subtract(*found.positions[rows])
    shares = found.amounts[rows] / found.amounts[rows].sum()
    both = np.tensordot(shares, found.covariances[rows], 1) + shares.prod() * np.outer(line, line)
    return float(line @ both @ line / max(line @ split.covariance @ line, 1e-12))
