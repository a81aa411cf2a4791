"""A trained model, ready for images of any size."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.images import from_pil, read_image
from maskwright.core.instances import Instances
from maskwright.core.preprocessing import Pixels, resample
from maskwright.inference.tasks import HANDLING
from maskwright.inference.tiles import Tile, cut_into_tiles
from maskwright.models.batch import Batch, View
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network

logger = logging.getLogger(__name__)


class Predictor:
    """What `maskwright.load` returns."""

    def __init__(self, card: ModelCard, network: Network, device: torch.device) -> None:
        self._card, self._network, self._device = card, network.to(device).eval(), device
        self._known_types = set(card.preprocessing.ranges)

    @property
    def classes(self) -> list[str]:
        """The class names. Predicted labels are positions in this list."""
        return list(self._card.classes)

    @property
    def class_ids(self) -> list[int]:
        """The training set's own number for each class."""
        return list(self._card.class_ids)

    def predict(
        self, image: str | os.PathLike[str] | Image.Image | Pixels, min_score: float | None = None
    ) -> Instances | NDArray[np.int16]:
        """The image's objects, best first, or its label map; in the image's own pixels.

        Args:
            image: a file, a PIL image, or an array of height x width (x channels).
            min_score: objects that score lower are left out. Default: the model's own, 0.5.
        """
        pixels, card = self._decoded(image), self._card
        size = (pixels.shape[1], pixels.shape[0])
        tiles = cut_into_tiles(size, card.preprocessing.scaled(size), card.tile, card.tile_overlap)
        threshold = card.min_score if min_score is None else min_score
        with torch.no_grad():
            return HANDLING[card.task].join(self._run(pixels, tiles, threshold), size)

    def _run(self, pixels: Pixels, tiles: Sequence[Tile], min_score: float) -> Iterator[Any]:
        steps = self._card.preprocessing
        for tile in events.track(tiles, "Tiles", len(tiles)) if len(tiles) > 9 else tiles:
            view = View(
                steps.standardised(steps.brightness(resample(pixels, tile.size, tile.window)))
            )
            yield tile, self._network.predict(Batch.of([view], self._device), min_score)[0]

    def _decoded(self, image: str | os.PathLike[str] | Image.Image | Pixels) -> Pixels:
        channels, name = self._card.reading.get("channels"), "The image"
        if isinstance(image, str | os.PathLike):
            pixels, name = read_image(Path(image), channels), str(image)
        else:
            pixels = from_pil(image) if isinstance(image, Image.Image) else np.atleast_3d(image)
            if pixels.ndim != 3 or not pixels.size:
                raise MaskwrightError(f"An image is height x width x channels, not {pixels.shape}.")
            if pixels.dtype.kind == "f":
                pixels = pixels.astype(np.float32, copy=False)
            if channels and pixels.shape[2] > max(*channels, len(channels)):
                pixels = pixels[..., channels]
        self._card.preprocessing.require_channels(pixels, name)
        if pixels.dtype.name not in self._known_types:
            logger.warning(
                "%s has %s pixels, which the model never saw in training, so it may look too dark "
                "or too bright to it. Save images as the training images were saved.",
                name,
                pixels.dtype.name,
            )
            self._known_types.add(pixels.dtype.name)
        return pixels
