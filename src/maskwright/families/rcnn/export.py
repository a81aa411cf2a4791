"""How many proposals and objects an exported detector allows itself.

`predict` cuts a large image into tiles, each with the planned numbers, and raises them step by step
on a crowded one. A graph sees the image whole and has no loop. So it takes those numbers for each
tile's worth of pixels; and if they prove tight, enough proposals to fill all its rows.
"""

import logging
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from maskwright.core.errors import MaskwrightError
from maskwright.families.rcnn.config import Config
from maskwright.families.rcnn.crowding import BoxSearch
from maskwright.families.rcnn.network import GeneralizedRCNN
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Detections, GraphLimits, Network
from maskwright.ops.exporting import at_most

logger = logging.getLogger(__name__)
_TILES_PROVIDED_FOR, _PROPOSALS_A_ROW = 4, 16


def limits_of(card: ModelCard, rows: int | None = None) -> "DetectionLimits":
    """Choose the limits of an exported graph with so many rows, or refuse a model that ONNX can't
    hold."""
    config = card.architecture
    assert isinstance(config, Config)
    if config.box_head.position_sensitive:
        raise MaskwrightError(
            "rfcn can't be exported, since ONNX has no position-sensitive pooling. "
            "Train with --model faster-rcnn."
        )
    if config.box_head.pooler == "deformable":
        raise MaskwrightError(
            "A model with --pooler deformable can't be exported, since ONNX has no deformable "
            "pooling. Train with --pooler align; --deformable v1 and v2 do export."
        )
    planned, grow = config.box_head.detections, bool(rows) or config.box_head.limits_grow
    if not grow:
        logger.warning(
            "The graph keeps the original's limit of %d proposals, and can't warn when a "
            "crowded image needs more. With --detections it takes as many as its rows need.",
            config.rpn.proposals,
        )
    is_tiled = (card.preprocessing.image_size or math.inf) > card.tile
    return DetectionLimits(
        rows=rows or planned * (_TILES_PROVIDED_FOR if is_tiled and grow else 1),
        mask_size=config.mask_head.mask_size if config.mask_head else None,
        proposals=math.ceil(config.rpn.proposals * max((rows or 0) / planned, 1)),
        detections=rows or planned,
        tile_pixels=card.tile**2,
        min_score=card.min_score,
        grow=grow,
        candidates_a_row=2 if card.overlap_limits() else 1,
    )


@dataclass(frozen=True, kw_only=True)
class DetectionLimits(GraphLimits):
    """An exported detector's limits: its output rows, and its proposals and detections a tile."""

    proposals: int
    detections: int
    tile_pixels: int
    min_score: float
    grow: bool
    candidates_a_row: int
    """Duplicates are removed later, and a crowded image must still fill every row."""

    def apply(self, network: Network, pixels: int) -> None:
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
