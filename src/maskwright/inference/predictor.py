"""Running a network on an image of any size, tile by tile."""

import logging
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from maskwright.core import events
from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window
from maskwright.core.labels.instances import Instances
from maskwright.core.preprocessing import Preprocessing
from maskwright.inference.adjustment import UNADJUSTED, Adjustment, Response
from maskwright.inference.brightness.exposure import Exposure
from maskwright.inference.channel_check import ChannelCheck
from maskwright.inference.pixel_scores import PixelEvidence
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.inference.tasks import HANDLING
from maskwright.inference.tasks.handling import Shown
from maskwright.inference.tiling.blank import Look, unless_blank
from maskwright.inference.tiling.tiles import FEW_TILES, Tile, cut_into_tiles
from maskwright.models.batch import Batch, View
from maskwright.models.layers.int8 import FEWEST_PIXELS, QuantizedLayers, in_int8
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network
from maskwright.models.observation import observing
from maskwright.ops.dense.quantized import has_int8
from maskwright.runtime.devices import refusing_when_full

logger = logging.getLogger(__name__)
_LARGE_PHOTO = 500_000
FLOAT32_VARIABLE = "MASKWRIGHT_FLOAT32"


def uses_int8(card: ModelCard, device: torch.device) -> bool:
    """Whether this model predicts in 8 bits on this device.

    One that gives verdicts doesn't, so that a score at its threshold is the same on any processor.
    """
    is_barred = card.needs_float32 or card.verdict or os.environ.get(FLOAT32_VARIABLE) == "1"
    return has_int8(device) and card.architecture.takes_int8 and not is_barred


class Predictor:
    """Runs a model on images of any size. Validation, `eval` and `predict` all go through it."""

    def __init__(self, card: ModelCard, network: Network, device: torch.device) -> None:
        self.card, self.network, self.device = card, network.to(device).eval(), device
        self.check = ChannelCheck(card.preprocessing)
        self.handling = HANDLING[card.task](card, self.network)
        self._quantized: QuantizedLayers | None = {} if uses_int8(card, device) else None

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
        """Predict a decoded image's objects or its label map, in the image's own pixels.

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
            return self.handling.joined(found, size, threshold)

    def tiles(self, size: Size, adjustment: Adjustment = UNADJUSTED) -> list[Tile]:
        """Cut an image of this size into the tiles that it is predicted in."""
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
    ) -> Iterator[tuple[Tile, Any]]:
        """Yield each tile that is not skipped as blank, with the network's output for it."""
        tiles, exposure = self.tiles(pixels.shape[1::-1], adjustment), adjustment.exposure

        def look_at(tile: Tile) -> Look:
            return self.look_at(pixels, tile.window, tile.size, exposure)

        def predict(tile: Tile) -> tuple[tuple[Any, Response | None], int | None]:
            # A response of its own, since a tile that was run ahead may yet be skipped.
            own = response and Response()
            found = self.on_tile(pixels, tile.window, tile.size, min_score, exposure, own)
            return (found, own), 0 if may_skip and not len(found.boxes) else None

        is_large, has_warned = len(tiles) > FEW_TILES, False
        if may_skip := is_large and self.handling.skips_blank_tiles:
            answers = unless_blank(tiles, len(tiles), streams, look_at, predict)
        else:
            ahead = streams.ahead(predict, tiles, len(tiles))
            answers = zip(tiles, (predicted()[0] for predicted in ahead), strict=True)
        for tile, answer in events.track(answers, "Tiles", len(tiles)) if is_large else answers:
            if isinstance(answer, int):
                if response:
                    response.skipped_tiles += 1
                continue
            found, own = answer
            if response and own:
                response.extend(own)
            # Whoever reads the response may yet discard this answer, so it is theirs to warn.
            elif not has_warned and (has_warned := self.handling.is_limited(found)):
                self.warn_of_limit(name)
            if evidence:
                shown = Shown(pixels, tile.window, tile.size, exposure)
                self.handling.gather(evidence, tile, found, partial(self._batch, shown))
            yield tile, found

    def warn_of_limit(self, name: str) -> None:
        """Warn that a limit on proposals or detections may have kept objects out of an image."""
        logger.warning("%s %s", name, self.card.architecture.limit_warning())

    def look_at(
        self, pixels: Pixels, window: Window, size: Size, exposure: Exposure | None
    ) -> Look:
        """Measure a tile's colour and contrast as the network sees it, to tell if it is blank."""
        steps = self.card.preprocessing
        if exposure:
            steps = replace(steps, ranges={pixels.dtype.name: exposure.value_range})
        return Look.of(pixels, window, size, steps)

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
        """Run the network on one window of an image, scaled to `size`, and return its `Detections`
        or logits."""
        shown = Shown(pixels, window, size, exposure)
        layers = self._quantized if size[0] * size[1] >= FEWEST_PIXELS else None
        with in_int8(layers):
            with observing() if response else nullcontext() as seen:
                [found] = self.network.predict(self._batch(shown), min_score)
            if response and seen:
                response.add(seen, size, self.card.architecture.shrink)
                self.handling.respond(response, found, size)
            return self.handling.finished(found, shown, min_score)

    def _batch(self, shown: Shown) -> Batch:
        pixels, window, size, exposure = shown
        steps = self.card.preprocessing
        if exposure:
            # Before resampling, which would round a dim image's few levels once more.
            pixels, window = exposure.brightness(pixels, window, size)
            steps = replace(steps, ranges={})
        elif type(steps) is Preprocessing and _is_large_photo(pixels, window):
            pixels, window = _resized(pixels, size), (0, 0, *size)
        return Batch.of([View(steps.network_input(pixels, size, window))], self.device)


def _is_large_photo(pixels: Pixels, window: Window) -> bool:
    """Whether the window is the whole of a large eight-bit RGB image that torch can view."""
    height, width, channels = pixels.shape
    is_rgb = pixels.dtype == np.uint8 and channels == 3 and pixels.flags.carray
    return is_rgb and window == (0, 0, width, height) and width * height >= _LARGE_PHOTO


def _resized(pixels: Pixels, size: Size) -> Pixels:
    """Resize eight-bit RGB as `resample` does, within one level, and five times as fast."""
    image = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    resized = F.interpolate(image, size[::-1], mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy()
