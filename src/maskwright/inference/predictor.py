"""Running a network on an image of any size, at the scale that it was trained at."""

import logging
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.core import events
from maskwright.core.instances import Instances
from maskwright.core.preprocessing import Pixels, Size, Window
from maskwright.inference.duplicates import without_duplicates
from maskwright.inference.evidence import NO_BACKGROUND, PixelEvidence, thresholded
from maskwright.inference.input_check import InputCheck
from maskwright.inference.sam_masks import with_sam_masks
from maskwright.inference.shrinking import network_input
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.inference.tasks import HANDLING
from maskwright.inference.tiling.tiles import Tile, cut_into_tiles
from maskwright.models.batch import Batch, View
from maskwright.models.detection.crowding import limit_warning
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Detections, Network
from maskwright.models.prompted import Sam
from maskwright.models.segmentation.segnet import UnpoolingNetwork
from maskwright.runtime.devices import refusing_when_full

logger = logging.getLogger(__name__)


class Predictor:
    """A model on a device: the one way from pixels to results, for validation and `predict`."""

    def __init__(self, card: ModelCard, network: Network, device: torch.device) -> None:
        self.card, self.network, self.device = card, network.to(device).eval(), device
        self.check = InputCheck(card.preprocessing)
        self._ignored_score = card.min_score

    def run(
        self,
        pixels: Pixels,
        min_score: float | None = None,
        name: str = "The image",
        evidence: PixelEvidence | None = None,
        streams: Streams = ONE_STREAM,
    ) -> Instances | NDArray[np.int16]:
        """The objects or the label map of a decoded image, in its own pixels.

        A label-map model also fills in `evidence`.
        """
        card, pixels = self.card, self.check(np.atleast_3d(pixels), name)
        size = (pixels.shape[1], pixels.shape[0])
        threshold = card.min_score if min_score is None else min_score
        found = self._tile_by_tile(pixels, threshold, name, evidence, streams)
        cure = "Close other programs" if self.device.type == "cpu" else "Try --device cpu"
        refusal = f"{name} doesn't fit in the memory of {self.device}. {cure}."
        with torch.no_grad(), refusing_when_full(refusal):
            whole = HANDLING[card.task].join(found, size)
        return without_duplicates(whole, card, size) if isinstance(whole, Instances) else whole

    def tiles(self, pixels: Pixels) -> list[Tile]:
        card, size = self.card, (pixels.shape[1], pixels.shape[0])
        return cut_into_tiles(size, card.preprocessing.scaled(size), card.tile, card.tile_overlap)

    def _tile_by_tile(
        self,
        pixels: Pixels,
        min_score: float,
        name: str,
        evidence: PixelEvidence | None,
        streams: Streams,
    ) -> Iterator[Any]:
        tiles = self.tiles(pixels)
        answers = streams.ahead(
            lambda tile: self.on_tile(pixels, tile.window, tile.size, min_score), tiles, len(tiles)
        )
        shown = events.track(tiles, "Tiles", len(tiles)) if len(tiles) > 9 else tiles
        warn_if_limited = self.limit_watch(name)
        for tile, answer in zip(shown, answers, strict=True):
            warn_if_limited(found := answer())
            if evidence and not isinstance(found, Detections):
                sampled = None
                if evidence.uncertainty is not None and isinstance(self.network, UnpoolingNetwork):
                    view = View(
                        self.card.preprocessing.network_input(pixels, tile.size, tile.window)
                    )
                    sampled = self.network.sampled_logits(Batch.of([view], self.device).images)
                evidence.add(tile, found, sampled)
            yield tile, found

    def limit_watch(self, name: str) -> Callable[[object], None]:
        """Is given the output of each of an image's tiles, and warns once if a limit cut it."""
        warn = cache(lambda: logger.warning("%s %s", name, limit_warning(self.card.architecture)))
        return lambda found: warn() if isinstance(found, Detections) and found.limited else None

    @torch.no_grad()
    def on_tile(self, pixels: Pixels, window: Window, size: Size, min_score: float) -> Any:
        """The network's `Detections` or logits for a window on checked pixels, scaled to `size`."""
        view = View(network_input(self.card.preprocessing, pixels, size, window))
        [found] = self.network.predict(Batch.of([view], self.device), min_score)
        if not isinstance(found, Detections):
            if not self.card.has_background and min_score != self._ignored_score:
                logger.warning("--min-score has no effect, since %s.", NO_BACKGROUND)
                self._ignored_score = min_score
            return thresholded(found, self.card, min_score)
        if self.card.architecture.sam and len(found.boxes):
            return with_sam_masks(cast(Sam, self.network.sam), found, pixels, window, size)
        return found
