"""How many images or tiles a prediction works on at once."""

from contextlib import AbstractContextManager

import torch
from torch import nn

from maskwright.models.model_file import ModelCard
from maskwright.runtime.memory import available_bytes
from maskwright.runtime.streams import Streams, started_streams

_MOST_STREAMS = 4
"""More would queue for Python's lock."""
_BYTES_PER_PIXEL, _SAM_BYTES = 1500, 1 << 30
"""What a pass needs, at most: for each pixel of a tile, and for SAM."""


def streams_for(
    card: ModelCard, network: nn.Module, device: torch.device
) -> AbstractContextManager[Streams]:
    """Start as many streams as suit the CPU's threads and half of the free memory."""
    each = _BYTES_PER_PIXEL * card.tile**2 + _SAM_BYTES * bool(card.architecture.sam)
    most = min(_MOST_STREAMS, 1 + max(available_bytes(), 0) // (2 * each))
    return started_streams(most, network, device)
