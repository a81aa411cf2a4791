"""The check that a new model's features in 8 bits stay near those in float32."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.sample import Sample
from maskwright.inference.channel_check import ChannelCheck
from maskwright.models.appearance import Descriptors, descriptors_of, distances
from maskwright.models.batch import Batch, View
from maskwright.models.layers.int8 import FEWEST_PIXELS, QuantizedLayers, in_int8
from maskwright.models.model_file import ModelCard, load_card, load_model, update_card
from maskwright.models.network import Network
from maskwright.models.observation import observing
from maskwright.ops.dense.quantized import has_int8

logger = logging.getLogger(__name__)
_CPU, _VIEWS, _SIDE = torch.device("cpu"), 3, 256
_MOST_ERROR = 0.15
"""As a share of the features. Errors up to 0.09 cost no measurable AP, and those of 0.2 a point."""
_MOST_DRIFT = 0.07
"""Of a view's descriptor. A model may warn of views that lie 0.17 from those that it has stored."""


def check_int8(model: Path, samples: Iterable[Sample]) -> None:
    """Mark a model as needing float32 if 8 bits change its features too much on these images, or
    make the images look unfamiliar to it."""
    if not (has_int8(_CPU) and (card := load_card(model)).architecture.takes_int8):
        return
    if not (views := [view for sample in islice(samples, _VIEWS) for view in _view(card, sample)]):
        return
    network, errors, sizes = load_model(model, quick=True)[1], 0.0, 0.0
    layers: QuantizedLayers = {}
    drifts = []
    for batch in (Batch.of([view], _CPU) for view in views):
        (rounded, look), (features, true_look) = (_seen(network, batch, n) for n in (layers, None))
        drifts.append(distances(look, true_look).diagonal().mean())
        for near, exact in zip(rounded, features, strict=True):
            errors += float((near - exact).square().sum())
            sizes += float(exact.square().sum())
    if errors > _MOST_ERROR**2 * sizes or np.mean(drifts) > _MOST_DRIFT:
        logger.info("The model predicts in float32, since 8 bits change too much of what it sees.")
        update_card(model, needs_float32=True)


@torch.no_grad()
def _seen(
    network: Network, batch: Batch, layers: QuantizedLayers | None
) -> tuple[list[Tensor], Descriptors]:
    """Return a view's features and its descriptor, in 8 bits unless `layers` is None."""
    with in_int8(layers), observing() as seen:
        features = network.forward_features(batch.images)
    return features, descriptors_of(seen.maps, batch.sizes[0])


def _view(card: ModelCard, sample: Sample) -> list[View]:
    """Cut out the middle of an image as the network sees it. Gives none for an image that can't be
    read, or that is too small to be predicted in 8 bits."""
    steps, (width, height) = card.preprocessing, sample.size
    across, down = steps.scaled(sample.size)
    size = min(across, _SIDE), min(down, _SIDE)
    x, y = width * (1 - size[0] / across) / 2, height * (1 - size[1] / down) / 2
    if across * down >= FEWEST_PIXELS:
        with suppress(MaskwrightError):
            pixels = ChannelCheck(steps)(sample.read_image(), sample.name)
            return [View(steps.network_input(pixels, size, (x, y, width - x, height - y)))]
    return []
