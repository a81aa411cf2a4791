"""Running a network on an image of any size, at the scale that it was trained at."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.instances import Instances
from maskwright.core.preprocessing import Pixels
from maskwright.inference.tasks import HANDLING
from maskwright.inference.tiling.tiles import Tile, cut_into_tiles
from maskwright.models.batch import Batch, View
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network

logger = logging.getLogger(__name__)


class Predictor:
    def __init__(self, card: ModelCard, network: Network, device: torch.device) -> None:
        self.card, self.network, self.device = card, network.to(device).eval(), device
        self._known_types = set(card.preprocessing.ranges)

    def run(
        self, pixels: Pixels, min_score: float | None = None, name: str = "The image"
    ) -> Instances | NDArray[np.int16]:
        """The objects or the label map of a decoded image, in its own pixels."""
        card, pixels = self.card, np.atleast_3d(pixels)
        self._check(pixels, name)
        size = (pixels.shape[1], pixels.shape[0])
        tiles = cut_into_tiles(size, card.preprocessing.scaled(size), card.tile, card.tile_overlap)
        threshold = card.min_score if min_score is None else min_score
        try:
            with torch.no_grad():
                return HANDLING[card.task].join(self._tile_by_tile(pixels, tiles, threshold), size)
        except torch.OutOfMemoryError:
            raise MaskwrightError(
                f"{name} doesn't fit in the memory of {self.device}. Try --device cpu."
            ) from None

    def _tile_by_tile(
        self, pixels: Pixels, tiles: Sequence[Tile], min_score: float
    ) -> Iterator[Any]:
        steps = self.card.preprocessing
        for tile in events.track(tiles, "Tiles", len(tiles)) if len(tiles) > 9 else tiles:
            view = View(steps.network_input(pixels, tile.size, tile.window))
            batch = Batch.of([view], self.device)
            yield tile, self.network.predict(batch, min_score)[0]

    def _check(self, pixels: Pixels, name: str) -> None:
        self.card.preprocessing.require_channels(pixels, name)
        if pixels.dtype.name not in self._known_types:
            logger.warning(
                "%s has %s pixels, which the model never saw in training, so it may look too dark "
                "or too bright to it. Save images as the training images were saved.",
                name,
                pixels.dtype.name,
            )
            self._known_types.add(pixels.dtype.name)
