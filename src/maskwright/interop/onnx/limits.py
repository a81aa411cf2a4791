"""How many proposals and objects an exported detector allows itself.

`predict` cuts a large image into tiles, each with the planned numbers, and tries again on a
crowded one. A graph sees the image once and whole, so it takes those numbers for each tile's worth
of pixels, up to the rows that its outputs have.
"""

import math
from dataclasses import dataclass, replace

from maskwright.models.detection.generalized_rcnn import GeneralizedRCNN
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network
from maskwright.ops.exporting import at_most

_TILES_PROVIDED_FOR = 4


@dataclass(frozen=True)
class DetectionLimits:
    """The rows of a graph's outputs, and the proposals and detections for each tile's pixels."""

    rows: int
    proposals: int
    detections: int
    tile_pixels: int

    @classmethod
    def of(cls, card: ModelCard, rows: int | None = None) -> "DetectionLimits | None":
        """None for a label-map model."""
        rpn, box_head = card.architecture.rpn, card.architecture.box_head
        if not rpn or not box_head:
            return None
        planned = box_head.detections
        if rows:
            proposals = math.ceil(rpn.proposals * max(rows / planned, 1))
            return cls(rows, proposals, rows, card.tile**2)
        always_whole = (card.preprocessing.image_size or math.inf) <= card.tile
        rows = planned if always_whole else planned * _TILES_PROVIDED_FOR
        return cls(rows, rpn.proposals, planned, card.tile**2)

    def apply(self, network: Network, pixels: int) -> None:
        """Set the detector's limits for an image of so many pixels after scaling."""
        assert isinstance(network, GeneralizedRCNN)
        tiles = (pixels + self.tile_pixels - 1) // self.tile_pixels
        network.rpn.config = replace(network.rpn.config, proposals=tiles * self.proposals)
        network.roi_heads.config = replace(
            network.roi_heads.config,
            detections=at_most(tiles * self.detections, self.rows),
            limits_grow=False,
        )
