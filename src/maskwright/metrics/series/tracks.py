"""The Cell Tracking Challenge's scores (DET, LNK and TRA), and the F1 of divisions.

They weigh the edits that turn the found graph of objects and links into the true one (AOGM;
Matula et al., 2015).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from numpy.typing import NDArray

from maskwright.metrics.series.overlaps import shared_pixels

Node = tuple[int, int]
"""A frame and a track's number."""
_MISSED_OBJECT, _FALSE_OBJECT, _MERGED_OBJECT = 10, 1, 5
_MISSED_LINK, _FALSE_LINK, _WRONG_KIND_OF_LINK = 1.5, 1, 1
_TOLERANCE = 1
"""The frames by which a division may be early or late."""


class _Graph:
    """The objects of a film, linked within their tracks and from parents to children."""

    def __init__(self, frames: Mapping[int, list[int]], parents: Mapping[int, int]) -> None:
        self.nodes = {(frame, track) for track, own in frames.items() for frame in own}
        self.next: dict[Node, list[Node]] = defaultdict(list)
        for track, own in frames.items():
            for before, after in pairwise(own):
                self.next[before, track].append((after, track))
            if (parent := parents.get(track, 0)) in frames:
                self.next[frames[parent][-1], parent].append((own[0], track))
        self.links = {(a, b): len(ends) > 1 for a, ends in self.next.items() for b in ends}
        self.previous = {b: a for a, b in self.links}
        self.divisions = sorted(node for node, ends in self.next.items() if len(ends) > 1)

    def ancestor(self, node: Node, frame: int) -> Node | None:
        """Follow an object back to an earlier frame, or to its last sighting before that."""
        at: Node | None = node
        while at and at[0] > frame:
            at = self.previous.get(at)
        return at

    def descendants(self, node: Node, frame: int) -> set[Node]:
        """Follow an object on to a later frame, or to its first sightings after that."""
        if node[0] >= frame:
            return {node}
        return {end for step in self.next.get(node, ()) for end in self.descendants(step, frame)}


class TrackScorer:
    """Compares the tracks of films with their truth, a frame at a time."""

    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()

    def add(
        self,
        frames: Iterable[tuple[NDArray[Any], NDArray[Any]]],
        true_parents: Mapping[int, int],
        found_parents: Mapping[int, int],
    ) -> None:
        """Score one film, given each frame's true and found images of track numbers.

        A found object stands for each true one of which it covers more than half.
        """
        true_frames, found_frames = defaultdict(list), defaultdict(list)
        matches: dict[Node, Node] = {}
        for frame, images in enumerate(frames):
            shared, areas = shared_pixels(*images), Counter[int]()
            for (true, _), pixels in shared.items():
                areas[true] += pixels
            for true in areas.keys() - {0}:
                true_frames[true].append(frame)
            for found in {found for _, found in shared} - {0}:
                found_frames[found].append(frame)
            for (true, found), pixels in shared.items():
                if true and found and 2 * pixels > areas[true]:
                    matches[frame, true] = frame, found
        graphs = _Graph(true_frames, true_parents), _Graph(found_frames, found_parents)
        self._sums.update(_edits(*graphs, matches))
        self._sums.update(
            true_divisions=len(graphs[0].divisions),
            found_divisions=len(graphs[1].divisions),
            right_divisions=_right_divisions(*graphs, matches),
        )

    def scores(self) -> dict[str, float]:
        """Return the scores in percent, and the numbers of true and found divisions."""
        n = self._sums
        objects = _MISSED_OBJECT * n["missed"] + _FALSE_OBJECT * n["false"]
        objects += _MERGED_OBJECT * n["merged"]
        links = _MISSED_LINK * n["missed_links"] + _FALSE_LINK * n["false_links"]
        links += _WRONG_KIND_OF_LINK * n["wrong_links"]
        all_objects, all_links = _MISSED_OBJECT * n["objects"], _MISSED_LINK * n["links"]
        right, true, found = (n[f"{kind}_divisions"] for kind in ("right", "true", "found"))
        shares = {
            "tra": (all_objects + all_links - objects - links, all_objects + all_links),
            "det": (all_objects - objects, all_objects),
            "lnk": (all_links - links, all_links),
            "division_f1": (2 * right, true + found),
            "division_precision": (right, found),
            "division_recall": (right, true),
        }
        scores = {
            name: 100 * max(part, 0) / whole for name, (part, whole) in shares.items() if whole
        }
        return scores | {"true_divisions": true, "found_divisions": found}


def _edits(truth: _Graph, found: _Graph, matches: Mapping[Node, Node]) -> dict[str, int]:
    """Count the objects and links of the truth, and each kind of error."""
    stands_for = Counter(matches.values())
    sole = {ours: true for true, ours in matches.items() if stands_for[ours] == 1}
    links = {
        (sole[a], sole[b]): divides
        for (a, b), divides in found.links.items()
        if a in sole and b in sole
    }
    return {
        "objects": len(truth.nodes),
        "links": len(truth.links),
        "missed": len(truth.nodes) - len(matches),
        "false": len(found.nodes) - len(stands_for),
        "merged": len(matches) - len(stands_for),
        "missed_links": len(truth.links.keys() - links.keys()),
        "false_links": len(links.keys() - truth.links.keys()),
        "wrong_links": sum(truth.links.get(link, kind) != kind for link, kind in links.items()),
    }


def _right_divisions(truth: _Graph, found: _Graph, matches: Mapping[Node, Node]) -> int:
    """Count the true divisions that were found in time, with the right mother and daughters."""
    unused, right = defaultdict(list), 0
    for division in found.divisions:
        unused[division[0]].append(division)
    for true in truth.divisions:
        frames = range(true[0] - _TOLERANCE, true[0] + _TOLERANCE + 1)
        for ours in (ours for frame in frames for ours in unused[frame]):
            before, after = min(true[0], ours[0]), max(true[0], ours[0]) + 1
            mother = truth.ancestor(true, before)
            daughters = {matches.get(node) for node in truth.descendants(true, after)}
            is_hers = mother and matches.get(mother, ()) == found.ancestor(ours, before)
            if is_hers and len(daughters) > 1 and daughters == found.descendants(ours, after):
                unused[ours[0]].remove(ours)
                right += 1
                break
    return right
