"""Linking each frame's objects to those before: a motion model and an assignment, as in SORT.

Distances count in object sizes, and the linker learns as it goes how far objects keep their
course (cars do, cells don't) and how far off its forecasts are. A cost is a negative
log-likelihood. Student's t gives it the long tail that bounces and jumps need.
"""

from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from maskwright.inference.tracking.assignment import BREAK_COST, Choices, assign
from maskwright.inference.tracking.detections import Array, Detections
from maskwright.inference.tracking.divisions import (
    FAINT_COST,
    LOOKAHEAD,
    Split,
    division_costs,
    student_nll,
)

MOST_MISSED_FRAMES, MOST_HIDDEN_FRAMES = 5, 25
"""How long a track outlives its object: in the open, and where another object may occlude it."""
_LEAST_SPREAD = 0.12
"""No forecast is taken to be better than this share of the object's size."""
_CLASS_CHANGE_COST, _OCCLUSION_COST = 2.0, 4.0
_VELOCITY_MEMORY = 4
_NEAREST_DAUGHTERS, _DAUGHTERS_REACH = 5, 3
"""A track's daughters are sought among so many objects, within so many times its size."""


class Linked(NamedTuple):
    """One frame's (N,) tracklet ids, and the tracklets that split in two on the way to it."""

    ids: Array
    splits: list[Split]


class Linker:
    """Links consecutive frames' objects into tracklets, which end where they split in two."""

    def __init__(self, dimensions: int) -> None:
        self._tracks: Array = np.zeros(0, _track_type(dimensions))
        self._count = 0
        # Sums over recent links, in object sizes. They start as if from one link.
        self._momentum = np.array([1e-4, 1e-4])  # step . velocity, and velocity . velocity
        self._errors = np.array([0.3, 1.0])  # the forecasts' errors, and their number

    def update(self, found: Detections, elapsed: float) -> Linked:
        """Link the next frame, which comes `elapsed` usual time steps after the last."""
        seen: Array = np.zeros(len(found), self._tracks.dtype)
        seen["position"], seen["label"], seen["size"] = found.positions, found.labels, found.sizes
        seen["amount"] = seen["earlier_amount"] = seen["last_amount"] = found.amounts
        seen["covariance"], seen["on_edge"] = found.covariances, found.on_edge
        seen["is_faint"] = found.is_faint
        tracks, tree = self._tracks, KDTree(found.positions)
        tracks["missed"] += 1
        tracks["elapsed"] += elapsed
        forecasts, spreads = self._forecast(tracks)
        links = _links(tracks, forecasts, spreads, seen, tree)
        divisions = _divisions(tracks, forecasts, spreads, seen, tree, links)
        links, divisions = assign(links, divisions, len(tracks), len(seen))

        old, new = links.tracks, links.objects[:, 0]
        seen[new] = self._continued(tracks[old], seen[new], forecasts[old])
        fresh = np.flatnonzero(seen["id"] == 0)
        seen["id"][fresh] = self._count + 1 + np.arange(len(fresh))
        self._count += len(fresh)
        seen["sister"][divisions.objects] = seen["id"][divisions.objects[:, ::-1]]
        seen["velocity"][divisions.objects] = tracks["velocity"][divisions.tracks, None]
        splits = [
            self._split(tracks[mother], seen["id"][pair])
            for mother, pair in zip(divisions.tracks, divisions.objects, strict=True)
        ]
        taken = np.concatenate([old, divisions.tracks])
        lost = _waiting(np.delete(tracks, taken), np.delete(forecasts, taken, 0), seen, tree)
        self._tracks = np.concatenate([seen, lost])
        return Linked(seen["id"].copy(), splits)

    @property
    def _persistence(self) -> float:
        """The share of its velocity that an object keeps: 1 in flight, 0 in a random walk."""
        return float(np.clip(self._momentum[0] / self._momentum[1], 0, 1))

    @property
    def _usual_error(self) -> float:
        return float(self._errors[0] / self._errors[1])

    def _forecast(self, tracks: Array) -> tuple[Array, Array]:
        """Predict each track's position in this frame, and its standard deviation, in pixels."""
        elapsed, sizes = tracks["elapsed"], tracks["size"]
        moves = self._persistence * tracks["velocity"] * elapsed[:, None]
        usual = max(self._usual_error, _LEAST_SPREAD)
        untried = np.where(tracks["sister"], max(usual, 0.4), max(usual, 1))
        spreads = sizes * np.where(tracks["steps"], usual, untried) * np.sqrt(elapsed.clip(0.5))
        return tracks["position"] + moves, np.hypot(spreads, 0.2 * _lengths(moves))

    def _continued(self, tracks: Array, seen: Array, forecasts: Array) -> Array:
        """Update the tracks' motions, sizes and shapes from their new objects."""
        steps = (seen["position"] - tracks["position"]) / tracks["elapsed"][:, None]
        known, sizes = (tracks["steps"] > 0) & (tracks["missed"] == 1), tracks["size"]
        if known.any():
            step, velocity = (v[known] / sizes[known, None] for v in (steps, tracks["velocity"]))
            errors = _lengths(seen["position"] - forecasts) / sizes / np.sqrt(tracks["elapsed"])
            self._momentum = 0.9 * self._momentum + [(step * velocity).sum(), (velocity**2).sum()]
            self._errors = 0.9 * self._errors + [errors[known].sum(), known.sum()]
        # An object that has changed size is partly hidden or merged, so its centre is off too.
        trust = np.exp(-((np.log(seen["size"] / sizes) / 0.15) ** 2)).clip(0.1)
        seen["id"], seen["sister"], seen["steps"] = tracks["id"], tracks["sister"], tracks["steps"]
        seen["steps"] += 1
        seen["last_step"] = seen["position"] - forecasts
        gain = np.where(tracks["steps"], trust / seen["steps"].clip(max=_VELOCITY_MEMORY), 1)
        seen["velocity"] = tracks["velocity"] + gain[:, None] * (steps - tracks["velocity"])
        # Where forecasts have been good, they say more than such a centre does.
        skill = self._persistence * max(1 - 3 * self._usual_error, 0)
        doubt = skill * (1 - trust) * (tracks["steps"] > 2)
        seen["position"] += doubt[:, None] * (forecasts - seen["position"])
        # A young daughter grows fast. Other changes of size are mostly those of being hidden.
        pace = np.maximum(0.1, (seen["sister"] > 0) / (seen["steps"] + 1))
        seen["size"] = sizes + pace * (seen["size"] - sizes)
        seen["earlier_amount"] = tracks["amount"]
        for name in ("amount", "covariance"):
            seen[name] = tracks[name] + 0.3 * (seen[name] - tracks[name])
        return seen

    def _split(self, mother: Any, daughters: Array) -> Split:
        peers = self._tracks[(self._tracks["label"] == mother["label"]) & ~self._tracks["on_edge"]]
        amounts = peers["amount"][peers["id"] != mother["id"]]
        return Split(
            mother=int(mother["id"]),
            daughters=(int(daughters[0]), int(daughters[1])),
            amount=float(max(mother[name] for name in ("amount", "earlier_amount", "last_amount"))),
            covariance=mother["covariance"].copy(),
            frames_known=LOOKAHEAD if mother["sister"] else int(mother["steps"]) + 1,
            usual_amounts=np.quantile(amounts, (0.25, 0.5, 0.75)) if len(amounts) else None,
            persistence=self._persistence,
        )


def _track_type(dimensions: int) -> np.dtype[Any]:
    """The state of a track.

    `size`, `amount` and `covariance` are moving averages, and `earlier_amount` is that of a frame
    before. `last_step` is how far it last moved beyond its forecast. `hidden` counts the missed
    frames that it spent behind another.
    """
    whole = ("id", "sister", "label", "steps", "missed", "hidden")
    return np.dtype(
        [(name, np.int64) for name in whole]
        + [(name, np.float64) for name in ("size", "amount", "earlier_amount", "last_amount")]
        + [("elapsed", np.float64)]
        + [(name, np.float64, (dimensions,)) for name in ("position", "velocity", "last_step")]
        + [("covariance", np.float64, (dimensions, dimensions))]
        + [(name, np.bool_) for name in ("on_edge", "is_faint")]
    )


def _lengths(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=-1)


def _links(tracks: Array, forecasts: Array, spreads: Array, seen: Array, tree: KDTree) -> Choices:
    """List the links from tracks to objects that are cheaper than breaking the track."""
    vagueness = 2 * np.log(spreads / tracks["size"])
    reach = 2 * spreads * np.sqrt(np.expm1((BREAK_COST - vagueness).clip(0) / 3))
    near = tree.query_ball_point(forecasts, reach, return_sorted=True)
    old = np.repeat(np.arange(len(tracks)), [len(rows) for rows in near])
    new = np.fromiter(chain.from_iterable(near), np.intp)
    costs = (
        vagueness[old]
        + 3 * student_nll(_lengths(seen["position"][new] - forecasts[old]), 2 * spreads[old])
        + 2 * student_nll(np.log(seen["size"][new] / tracks["size"][old]), 0.25)
        + _CLASS_CHANGE_COST * (seen["label"][new] != tracks["label"][old])
        + FAINT_COST * seen["is_faint"][new]
    )
    return Choices(old, new[:, None], costs).where(costs < BREAK_COST)


def _divisions(
    tracks: Array, forecasts: Array, spreads: Array, seen: Array, tree: KDTree, links: Choices
) -> Choices:
    """List the ways in which a track may have divided into two of the objects near it."""
    count = min(_NEAREST_DAUGHTERS, len(seen))
    if count < 2 or not len(tracks):
        return Choices(np.zeros(0, np.intp), np.zeros((0, 2), np.intp), np.zeros(0))
    distances, nearest = tree.query(forecasts, count)
    pairs = np.array(list(combinations(range(count), 2)))
    in_reach = distances[:, pairs[:, 1]] < _DAUGHTERS_REACH * tracks["size"][:, None]
    old, which = np.nonzero(in_reach & (tracks["missed"] <= 2)[:, None])
    new = np.sort(nearest[old[:, None], pairs[which]], 1)
    costs = division_costs(tracks[old], forecasts[old], spreads[old], seen[new])
    # An object that has swallowed another is likelier to let it go than to divide.
    is_hidden = (tracks["hidden"] > 0) & (tracks["steps"] > 1)
    gaps, _ = KDTree(forecasts[is_hidden]).query(forecasts[old])
    costs += _OCCLUSION_COST * ((gaps < tracks["size"][old]) & ~is_hidden[old])
    # A division that is dearer than the track's link to one of the two can never be chosen.
    keys = links.tracks * len(seen) + links.objects[:, 0]
    wanted = old[:, None] * len(seen) + new
    at = np.searchsorted(keys, wanted)
    alone = np.where(np.r_[keys, -1][at] == wanted, np.r_[links.costs, 0][at], BREAK_COST)
    return Choices(old, new, costs).where(costs < alone.min(1))


def _waiting(lost: Array, forecasts: Array, seen: Array, tree: KDTree) -> Array:
    """Keep those of the tracks without an object that may yet find it again."""
    gaps, nearest = tree.query(forecasts)
    lost["hidden"] += (gaps < lost["size"]) & (lost["hidden"] < MOST_HIDDEN_FRAMES)
    # A young daughter that is one with her sister again was only a part of the mother.
    rejoined = (lost["steps"] < LOOKAHEAD) & (np.r_[seen["id"], -1][nearest] == lost["sister"])
    rejoined &= gaps < lost["size"]
    return lost[(lost["missed"] - lost["hidden"] <= MOST_MISSED_FRAMES) & ~rejoined]
