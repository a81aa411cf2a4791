"""Online multi-object tracking by detection: a motion model and a linear assignment, as in SORT.

Nothing is tuned to a kind of film. Distances count in object sizes, and the tracker learns as it
goes how far objects keep their course (cars do, cells don't) and how far off its forecasts are.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

MOST_MISSED_FRAMES, MOST_HIDDEN_FRAMES = 5, 25
"""How long a track outlives its object: in the open, and where another object may occlude it."""
_BREAK_COST = 5.0
"""What a link may cost at most. It lets a new object move about four times its size."""
_LEAST_SPREAD = 0.12
"""No forecast is taken to be better than this share of the object's size."""
_CLASS_CHANGE_COST = 2.0
_VELOCITY_MEMORY = 4
_TRACK = np.dtype(
    [
        ("id", np.int64),
        ("label", np.int64),
        ("position", np.float64, 2),
        ("velocity", np.float64, 2),
        ("size", np.float64),
        ("steps", np.int64),
        ("missed", np.int64),
        ("hidden", np.int64),
    ]
)
Array = NDArray[Any]


class Tracker:
    """Gives the objects of consecutive frames their track ids, new ones from `ids`."""

    def __init__(self, ids: Iterator[int]) -> None:
        self._ids, self._tracks = ids, np.zeros(0, _TRACK)
        # Sums over recent links, in object sizes. They start as if from one link.
        self._momentum = np.array([1e-4, 1e-4])  # step . velocity, and velocity . velocity
        self._errors = np.array([0.3, 1.0])  # the forecasts' errors, and their number

    def update(self, centres: Array, boxes: Array, labels: Array) -> NDArray[np.int64]:
        """Link the next frame's objects to the tracks, and return each one's track id.

        It takes their (N, 2) centres, (N, 4) boxes and (N,) classes.
        """
        seen = np.zeros(len(centres), _TRACK)
        seen["position"], seen["label"] = centres, labels
        seen["size"] = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)).clip(2)
        tracks = self._tracks
        tracks["missed"] += 1
        forecasts, spreads = self._forecast(tracks)
        old, new = _assign(_costs(tracks, forecasts, spreads, seen), len(tracks), len(seen))
        seen[new] = self._continued(tracks[old], seen[new], forecasts[old])
        fresh = np.setdiff1d(np.arange(len(seen)), new)
        seen["id"][fresh] = list(islice(self._ids, len(fresh)))
        lost = np.delete(tracks, old)
        gaps, _ = KDTree(seen["position"]).query(np.delete(forecasts, old, 0))
        lost["hidden"] += (gaps < lost["size"]) & (lost["hidden"] < MOST_HIDDEN_FRAMES)
        is_alive = lost["missed"] - lost["hidden"] <= MOST_MISSED_FRAMES
        self._tracks = np.concatenate([seen, lost[is_alive]])
        return seen["id"].copy()

    @property
    def _persistence(self) -> float:
        """The share of its velocity that an object keeps: 1 in flight, 0 in a random walk."""
        return float(np.clip(self._momentum[0] / self._momentum[1], 0, 1))

    @property
    def _usual_error(self) -> float:
        return float(self._errors[0] / self._errors[1])

    def _forecast(self, tracks: Array) -> tuple[Array, Array]:
        """Predict each track's position in this frame, and the standard deviation of that, in
        pixels."""
        frames, sizes = tracks["missed"], tracks["size"]
        moves = self._persistence * tracks["velocity"] * frames[:, None]
        usual = max(self._usual_error, _LEAST_SPREAD)
        spreads = sizes * np.where(tracks["steps"], usual, max(usual, 1)) * np.sqrt(frames)
        return tracks["position"] + moves, np.hypot(spreads, 0.2 * np.hypot(*moves.T))

    def _continued(self, tracks: Array, seen: Array, forecasts: Array) -> Array:
        """Update the tracks' positions, velocities and sizes from the objects that they were linked
        to."""
        steps = (seen["position"] - tracks["position"]) / tracks["missed"][:, None]
        known, sizes = (tracks["steps"] > 0) & (tracks["missed"] == 1), tracks["size"]
        if known.any():
            step, velocity = (
                part[known] / sizes[known, None] for part in (steps, tracks["velocity"])
            )
            errors = np.hypot(*(seen["position"] - forecasts).T)[known] / sizes[known]
            self._momentum = 0.9 * self._momentum + [(step * velocity).sum(), (velocity**2).sum()]
            self._errors = 0.9 * self._errors + [errors.sum(), len(errors)]
        # An object that has changed size is partly hidden or merged, so its centre is off too.
        trust = np.exp(-((np.log(seen["size"] / sizes) / 0.15) ** 2)).clip(0.1)
        seen["id"], seen["steps"] = tracks["id"], tracks["steps"] + 1
        gain = np.where(tracks["steps"], trust / seen["steps"].clip(max=_VELOCITY_MEMORY), 1)
        seen["velocity"] = tracks["velocity"] + gain[:, None] * (steps - tracks["velocity"])
        # Where forecasts have been good, they say more than such a centre does.
        skill = self._persistence * max(1 - 3 * self._usual_error, 0)
        doubt = skill * (1 - trust) * (tracks["steps"] > 2)
        seen["position"] += doubt[:, None] * (forecasts - seen["position"])
        seen["size"] = sizes + 0.1 * (seen["size"] - sizes)
        return seen


def _costs(tracks: Array, forecasts: Array, spreads: Array, seen: Array) -> list[Array]:
    """List the possible links from tracks to objects, as track rows, object rows and costs.

    Only those that are cheaper than breaking the track are listed.

    The cost is a negative log-likelihood. Student's t has the long tail that bounces need.
    """
    vagueness = 2 * np.log(spreads / tracks["size"])
    reach = 2 * spreads * np.sqrt(np.expm1((_BREAK_COST - vagueness).clip(0) / 3))
    near = KDTree(seen["position"]).query_ball_point(forecasts, reach)
    old = np.repeat(np.arange(len(tracks)), [len(rows) for rows in near])
    new = np.fromiter(chain.from_iterable(near), np.intp)
    distances = np.hypot(*(seen["position"][new] - forecasts[old]).T)
    costs = (
        vagueness[old]
        + 3 * np.log1p((distances / (2 * spreads[old])) ** 2)
        + 2 * np.log1p((np.log(seen["size"][new] / tracks["size"][old]) / 0.25) ** 2)
        + _CLASS_CHANGE_COST * (seen["label"][new] != tracks["label"][old])
    )
    return [column[costs < _BREAK_COST] for column in (old, new, costs)]


def _assign(links: list[Array], tracks: int, objects: int) -> tuple[Array, Array]:
    """Solve the linear assignment of tracks to objects, and return the rows of the linked pairs.

    Each track has a spare column, which means that it is left unlinked.
    """
    old, new, costs = links
    if not len(costs):
        return old, new
    rows = np.arange(tracks)
    weights = np.concatenate([costs, np.full(tracks, _BREAK_COST)]) - costs.min() + 1
    places = np.concatenate([old, rows]), np.concatenate([new, objects + rows])
    graph = coo_array((weights, tuple(np.array(places, np.int32)))).tocsr()
    old, new = min_weight_full_bipartite_matching(graph)
    return old[new < objects], new[new < objects]
