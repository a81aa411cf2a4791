"""Choosing the links and divisions of one frame that together cost least."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching

from maskwright.inference.tracking.detections import Array

BREAK_COST = 5.0
"""The cost of leaving a track without an object. It lets a new object move four times its size."""


class Choices(NamedTuple):
    """K ways for tracks to go on: (K,) track rows, (K, 1 or 2) object rows and (K,) costs."""

    tracks: Array
    objects: Array
    costs: Array

    def where(self, wanted: Array) -> "Choices":
        return Choices(*(column[wanted] for column in self))


def assign(
    links: Choices, divisions: Choices, tracks: int, objects: int
) -> tuple[Choices, Choices]:
    """Choose links and divisions, so that each track and each object is in at most one.

    Links alone are a linear assignment. A division takes two objects at once, so the groups of
    tracks and objects that compete for one are solved as an integer programme.
    """
    if not len(divisions.costs):
        return _matched(links, tracks, objects), divisions
    starts = np.concatenate([links.tracks, divisions.tracks.repeat(2)])
    ends = tracks + np.concatenate([links.objects.ravel(), divisions.objects.ravel()])
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(tracks + objects,) * 2)
    groups = connected_components(graph, directed=False)[1]
    competes = np.isin(groups[links.tracks], groups[divisions.tracks])
    rivals, divisions = _best_disjoint(links.where(competes), divisions, tracks, objects)
    others = _matched(links.where(~competes), tracks, objects)
    return Choices(*map(np.concatenate, zip(rivals, others, strict=True))), divisions


def _matched(links: Choices, tracks: int, objects: int) -> Choices:
    """Choose the cheapest links that pair tracks and objects one to one. Any may stay unlinked."""
    if not len(links.costs):
        return links
    rows = np.arange(tracks)
    weights = np.concatenate([links.costs, np.full(tracks, BREAK_COST)]) - links.costs.min() + 1
    places = np.r_[links.tracks, rows], np.r_[links.objects[:, 0], objects + rows]
    graph = coo_array((weights, tuple(np.array(places, np.int32)))).tocsr()
    chosen = min_weight_full_bipartite_matching(graph)[1]
    return links.where(chosen[links.tracks] == links.objects[:, 0])


def _best_disjoint(
    links: Choices, divisions: Choices, tracks: int, objects: int
) -> tuple[Choices, Choices]:
    """Choose the cheapest links and divisions that share no track or object, by set packing."""
    rows, columns, count = [], [], 0
    for choices in (links, divisions):
        members = np.column_stack([choices.tracks, tracks + choices.objects])
        rows.append(members.ravel())
        columns.append(count + np.arange(len(members)).repeat(members.shape[1]))
        count += len(members)
    places = np.concatenate(rows).astype(np.int32), np.concatenate(columns).astype(np.int32)
    uses = coo_array((np.ones(len(places[0])), places), shape=(tracks + objects, count))
    solution = milp(
        np.concatenate([links.costs, divisions.costs]) - BREAK_COST,
        integrality=np.ones(count),
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(uses, ub=1),
    )
    chosen = solution.x > 0.5
    return links.where(chosen[: len(links.costs)]), divisions.where(chosen[len(links.costs) :])
