"""How many proposals and objects an exported detector allows itself.

`predict` cuts a large image into tiles, each with the planned numbers, and raises them step by step
on a crowded one. A graph sees the image whole and has no loop. So it takes those numbers for each
tile's worth of pixels; and if they prove tight, enough proposals to fill all its rows.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from maskwright.models.detection.crowding import BoxSearch
from maskwright.models.detection.generalized_rcnn import GeneralizedRCNN
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Detections, Network
from maskwright.ops.exporting import at_most

_TILES_PROVIDED_FOR, _PROPOSALS_A_ROW = 4, 16


@dataclass(frozen=True)
class DetectionLimits:
    """The rows of a graph's outputs, and the proposals and detections for each tile's pixels."""

    rows: int
    proposals: int
    detections: int
    tile_pixels: int
    min_score: float
    grow: bool
    candidates_a_row: int
    """Duplicates are removed later, and a crowded image must still fill every row."""

    @classmethod
    def of(cls, card: ModelCard, rows: int | None = None) -> "DetectionLimits | None":
        """None for a label-map model."""
        rpn, box_head = card.architecture.rpn, card.architecture.box_head
        if not rpn or not box_head:
            return None
        planned = box_head.detections
        tile, min_score = card.tile**2, card.min_score
        spare = 2 if card.overlap_limits() else 1
        if rows:
            proposals = math.ceil(rpn.proposals * max(rows / planned, 1))
            return cls(rows, proposals, rows, tile, min_score, True, spare)
        always_whole = (card.preprocessing.image_size or math.inf) <= card.tile
        rows = (
            planned if always_whole or not box_head.limits_grow else planned * _TILES_PROVIDED_FOR
        )
        return cls(rows, rpn.proposals, planned, tile, min_score, box_head.limits_grow, spare)

    def apply(self, network: Network, pixels: int) -> None:
        """Set the detector's limits for an image of so many pixels after scaling."""
        assert isinstance(network, GeneralizedRCNN)
        tiles = (pixels + self.tile_pixels - 1) // self.tile_pixels
        network.find_boxes = partial(self._search, tiles)

    def _search(self, tiles: int, search: BoxSearch, min_score: float) -> Detections:
        proposals, detections = tiles * self.proposals, at_most(tiles * self.detections, self.rows)
        if self.grow:
            first = search.attempt(proposals, detections, self.min_score, self.min_score)
            crowded: Any = first.crowded.long()
            proposals = proposals + crowded * _PROPOSALS_A_ROW * self.rows
            detections = detections + crowded * (self.candidates_a_row * self.rows - detections)
        return search.attempt(proposals, detections, min_score, self.min_score).found
