"""Running a network on an image of any size, tile by tile."""

import logging
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.core import events
from maskwright.core.instances import Instances
from maskwright.core.preprocessing import Pixels, Size, Window
from maskwright.core.tasks import background_of
from maskwright.inference.adaptation.adjustment import UNADJUSTED, Adjustment, Response
from maskwright.inference.adaptation.exposure import Exposure
from maskwright.inference.channel_check import ChannelCheck
from maskwright.inference.duplicates import without_duplicates
from maskwright.inference.evidence import NO_BACKGROUND, PixelEvidence, thresholded
from maskwright.inference.sam_masks import with_sam_masks
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.inference.tasks import HANDLING
from maskwright.inference.tiling.tiles import Tile, cut_into_tiles
from maskwright.models.batch import Batch, View
from maskwright.models.detection.crowding import limit_warning
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Detections, Network
from maskwright.models.observation import observing
from maskwright.models.prompted import Sam
from maskwright.models.segmentation.segnet import UnpoolingNetwork
from maskwright.runtime.devices import refusing_when_full

logger = logging.getLogger(__name__)


class Predictor:
    """A model on a device: the one way from pixels to results, for validation and `predict`."""

    def __init__(self, card: ModelCard, network: Network, device: torch.device) -> None:
        self.card, self.network, self.device = card, network.to(device).eval(), device
        self.check = ChannelCheck(card.preprocessing)
        self._ignored_score = card.min_score

    def run(
        self,
        pixels: Pixels,
        min_score: float | None = None,
        name: str = "The image",
        evidence: PixelEvidence | None = None,
        streams: Streams = ONE_STREAM,
        *,
        adjustment: Adjustment = UNADJUSTED,
        response: Response | None = None,
    ) -> Instances | NDArray[np.int16]:
        """The objects or the label map of a decoded image, in its own pixels.

        It is an `Adapter` that chooses the adjustment and reads the response. A label-map model
        also fills in `evidence`.
        """
        card, pixels = self.card, self.check(pixels, name)
        size = (pixels.shape[1], pixels.shape[0])
        threshold = card.min_score if min_score is None else min_score
        found = self._tile_by_tile(pixels, threshold, name, evidence, streams, adjustment, response)
        cure = "Close other programs" if self.device.type == "cpu" else "Try --device cpu"
        refusal = f"{name} doesn't fit in the memory of {self.device}. {cure}."
        with torch.no_grad(), refusing_when_full(refusal):
            whole = HANDLING[card.task].join(found, size)
        if isinstance(whole, Instances):
            return without_duplicates(whole, card, size, threshold)
        return whole

    def tiles(self, size: Size, adjustment: Adjustment = UNADJUSTED) -> list[Tile]:
        scaled = adjustment.scaled(self.card.preprocessing, size)
        return cut_into_tiles(size, scaled, self.card.tile, self.card.tile_overlap)

    def _tile_by_tile(
        self,
        pixels: Pixels,
        min_score: float,
        name: str,
        evidence: PixelEvidence | None,
        streams: Streams,
        adjustment: Adjustment,
        response: Response | None,
    ) -> Iterator[Any]:
        tiles, exposure = self.tiles(pixels.shape[1::-1], adjustment), adjustment.exposure

        def on(tile: Tile) -> Any:
            return self.on_tile(pixels, tile.window, tile.size, min_score, exposure, response)

        answers = streams.ahead(on, tiles, len(tiles))
        shown = events.track(tiles, "Tiles", len(tiles)) if len(tiles) > 9 else tiles
        warn_if_limited = self.limit_watch(name)
        for tile, answer in zip(shown, answers, strict=True):
            warn_if_limited(found := answer())
            if evidence and not isinstance(found, Detections):
                sampled = None
                if evidence.uncertainty is not None and isinstance(self.network, UnpoolingNetwork):
                    images = self._batch(pixels, tile.window, tile.size, exposure).images
                    sampled = self.network.sampled_logits(images)
                evidence.add(tile, found, sampled)
            yield tile, found

    def limit_watch(self, name: str) -> Callable[[object], None]:
        """Is given the output of each of an image's tiles, and warns once if a limit cut it."""
        warn = cache(lambda: logger.warning("%s %s", name, limit_warning(self.card.architecture)))
        return lambda found: warn() if isinstance(found, Detections) and found.limited else None

    @torch.no_grad()
    def on_tile(
        self,
        pixels: Pixels,
        window: Window,
        size: Size,
        min_score: float,
        exposure: Exposure | None = None,
        response: Response | None = None,
    ) -> Any:
        """The network's `Detections` or logits for a window on checked pixels, scaled to `size`."""
        with observing() if response else nullcontext() as seen:
            [found] = self.network.predict(self._batch(pixels, window, size, exposure), min_score)
        if response and seen:
            ground = background_of(self.card.classes) if self.card.has_background else None
            response.add(seen, found, size, ground)
        if not isinstance(found, Detections):
            if not self.card.has_background and min_score != self._ignored_score:
                logger.warning("--min-score has no effect, since %s.", NO_BACKGROUND)
                self._ignored_score = min_score
            return thresholded(found, self.card, min_score)
        if self.card.architecture.sam and len(found.boxes):
            if exposure and pixels.dtype == np.uint8:  # SAM stretches deeper pixels by itself
                values, window = exposure.brightness(pixels, window, size)
                pixels = (255 * values.clip(0, 1)).round().astype(np.uint8)
            return with_sam_masks(cast(Sam, self.network.sam), found, pixels, window, size)
        return found

    def _batch(
        self, pixels: Pixels, window: Window, size: Size, exposure: Exposure | None
    ) -> Batch:
        steps = self.card.preprocessing
        if exposure:
            # Before resampling, which would round a dim image's few levels once more.
            pixels, window = exposure.brightness(pixels, window, size)
            steps = replace(steps, ranges={})
        return Batch.of([View(steps.network_input(pixels, size, window))], self.device)
