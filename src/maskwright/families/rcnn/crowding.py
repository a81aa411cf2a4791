"""Finding an image's boxes with limits on proposals and detections that grow until none binds.

An image may be far more crowded than any in training, and a count must not stop at a limit.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from maskwright.families.rcnn.config import LIMIT_GROWTH
from maskwright.families.rcnn.heads.roi_heads import RoIHeads
from maskwright.families.rcnn.proposals.rpn import Proposals, RegionProposalNetwork
from maskwright.models.network import Detections
from maskwright.models.observation import FAINTEST_GUESS, is_observed, note_guesses

_RANKING_SCORE, _USUAL_SCORE = 0.05, 0.5
"""A threshold down to the first asks for a ranking, as for AP, whose tail of guesses is endless.
Then only the objects above the second are counted."""
_STRAY_SHARE, _SPENT_SHARE = 1 / 800, 0.85
"""Of the proposals. Even on the background, a few in a thousand pass for objects."""
_CROWD_SHARE = 1 / 100
"""Of the proposals. Fewer objects than this are no crowd, however many strays a weak model adds."""


class Candidates(NamedTuple):
    """A detector's boxes before NMS, with the signs that it had too few proposals."""

    found: Detections
    late: Tensor
    """For each, whether it comes from the later half of the proposals."""
    spent: Tensor
    """See `is_spent`."""


class Attempt(NamedTuple):
    """The boxes that were found within some limits."""

    found: Detections
    count_above: Tensor
    """How many of them reach the score that is counted."""
    crowded: Tensor
    """Whether larger limits might find more."""


class BoxSearch:
    """Runs both stages of a detector on one image, with any limits on proposals and detections.

    The RPN's head runs only once.

    Args:
        maps: the image's (1, C, h, w) pyramid.
        proposal_bounds: (1, 4), the box that proposals are clipped to.
        bounds: the same for detections.
    """

    remembers = False
    """Whether an attempt reuses the work of earlier ones, so that small steps cost nothing."""
    objects: Tensor
    """The boxes that the last attempt counted, if it `remembers`."""

    def __init__(
        self,
        rpn: RegionProposalNetwork,
        roi_heads: RoIHeads,
        maps: Sequence[Tensor],
        proposal_bounds: Tensor,
        bounds: Tensor,
    ) -> None:
        self.rpn, self.roi_heads, self.maps = rpn, roi_heads, maps
        self.proposal_bounds, self.bounds = proposal_bounds, bounds
        levels, self.anchors = rpn.prepare(maps)
        self.scored = rpn.score(levels)

    def proposals(self, limit: int) -> Proposals:
        return self.rpn.select(self.scored, self.anchors, self.proposal_bounds, limit)[0]

    def candidates(self, proposals: int, min_score: float, counted: float) -> Candidates:
        regions, late = self.proposals(proposals)
        found, rows = self.roi_heads.candidates(self.maps, regions, self.bounds, min_score)
        return Candidates(found, late[rows], is_spent((found.scores >= counted) & late[rows], late))

    def attempt(self, proposals: int, detections: int, min_score: float, counted: float) -> Attempt:
        """Detect the boxes down to `min_score` within these limits, and judge whether the limits
        bind.

        Only the boxes that score `counted` or more are judged.
        """
        candidates, late, spent = self.candidates(proposals, min_score, counted)
        found = self.roi_heads.suppressed(candidates, min_score, detections)
        count = (found.scores >= counted).sum()
        if self.remembers:
            self.objects = found.boxes[found.scores >= counted]
        early = candidates.picked(((candidates.scores >= counted) & ~late).nonzero()[:, 0])
        early_count = (self.roi_heads.suppressed(early, counted, detections).scores >= 0).sum()
        # The proposals suffice once they have run out into the background: their later half adds
        # next to no objects, and is not spent on those that were already found.
        yielding = count - early_count > _STRAY_SHARE * proposals
        yielding = yielding & (count >= _CROWD_SHARE * proposals)
        return Attempt(found, count, (2 * count >= detections) | yielding | spent)


def is_spent(late_hits: Tensor, late: Tensor) -> Tensor:
    """Whether the proposals have run out: nearly all of their later half lie on objects."""
    return late_hits.sum() > _SPENT_SHARE * late.sum()


def search_until_complete(search: BoxSearch, min_score: float) -> Detections:
    """Detect an image's boxes, raising the limits on proposals and detections while that finds
    more.

    If a limit still binds, the result is marked `limited`.
    """
    proposals, config = search.rpn.config.proposals, search.roi_heads.config
    counted = min_score if min_score > _RANKING_SCORE else _USUAL_SCORE
    if is_observed():
        best = search.attempt(proposals, config.detections, min(min_score, FAINTEST_GUESS), counted)
        note_guesses(scores := best.found.scores)
        best = best._replace(found=best.found.picked((scores >= min_score).nonzero()[:, 0]))
    else:
        best = search.attempt(proposals, config.detections, min_score, counted)
    if best.crowded and search.remembers and config.limits_grow:
        doubled = search.attempt(2 * proposals, 2 * config.detections, min_score, counted)
        if not doubled.crowded:
            return (doubled if doubled.count_above > best.count_above else best).found
    for factor in LIMIT_GROWTH:
        if not best.crowded:
            break
        wider = search.attempt(factor * proposals, factor * config.detections, min_score, counted)
        if wider.count_above <= best.count_above:
            return best.found
        if not config.limits_grow:
            break
        best = wider
    return replace(best.found, limited=bool(best.crowded))
