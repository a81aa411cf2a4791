"""How alike a dataset's empty images are, which tells parts and surfaces from scenes."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.errors import MaskwrightError
from maskwright.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from maskwright.datasets import Dataset
from maskwright.models.architecture import Dinov2Config
from maskwright.models.backbones.dinov2 import PATCH, FrozenDinov2
from maskwright.models.layers.bfloat16 import lowered
from maskwright.planning.statistics.presence import has_objects

_EMPTY_SAMPLED, _FULL_SAMPLED, _SIDE = 12, 4, 12 * PATCH
_EXPOSURE = 0.45
Encoder = Callable[[Tensor], Tensor]
"""Turns (N, 3, H, W) images from 0 to 1 into (N, features, h, w)."""


@dataclass(frozen=True, kw_only=True)
class Likeness:
    """Medians over a few empty images. A similarity is the cosine between two patches' features.

    Args:
        across: the similarity of an image's patches to their nearest in the other images.
        within: the similarity of an image's patches to each other.
        contrast: an image's deviation, as a share of the brightest value in those with objects.
    """

    across: float
    within: float
    contrast: float


def published_encoder() -> Encoder:
    """Load the last block of DINOv2-small as an encoder, or raise DownloadError."""
    with torch.random.fork_rng(devices=[]):
        network = FrozenDinov2(Dinov2Config(taps=[12], patches=2))
    network.load_published()
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    return lambda images: network.encoded((images - mean) / std, network.config.taps)


@torch.no_grad()
def likeness_of(dataset: Dataset, encode: Encoder) -> Likeness | None:
    """Compare small copies of a few empty images, at one exposure. None if too few can be read."""
    is_full = has_objects(dataset)
    empty = _thumbnails(dataset, ~is_full, _EMPTY_SAMPLED)
    full = _thumbnails(dataset, is_full, _FULL_SAMPLED)
    if len(empty) < 2 or not full:
        return None
    images = torch.stack(empty)
    exposed = images * _EXPOSURE / (images.mean((1, 2, 3), keepdim=True).abs() + 1e-12)
    with lowered(images.device):
        features = encode(exposed.clamp(0, 1))
    patches = F.normalize(features.float().flatten(2), dim=1)
    similarities = torch.einsum("acp,bcq->abpq", patches, patches)
    is_same = torch.eye(len(images), dtype=torch.bool)
    nearest = similarities.amax(3).masked_fill(is_same[..., None], -1).amax(1)
    white = torch.stack(full).amax((1, 2, 3)).median().abs() + 1e-12
    return Likeness(
        across=float(nearest.mean(1).median()),
        within=float(similarities[is_same].mean((1, 2)).median()),
        contrast=float(images.mean(1).std((1, 2)).median() / white),
    )


def _thumbnails(dataset: Dataset, flags: NDArray[np.bool_], most: int) -> list[Tensor]:
    """Read evenly spread images among those flagged, as (3, side, side) in their own values."""
    rows, thumbnails = np.flatnonzero(flags), []
    for row in rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)].tolist():
        with contextlib.suppress(MaskwrightError):  # training names it when its turn comes
            pixels = dataset[row].read_image()
            step = max(min(pixels.shape[:2]) // (4 * _SIDE), 1)
            values = np.nan_to_num(pixels[::step, ::step].astype(np.float32), posinf=0, neginf=0)
            image = torch.from_numpy(values).permute(2, 0, 1)
            image = image if len(image) == 3 else image.mean(0, keepdim=True)
            small = F.interpolate(image[None], (_SIDE, _SIDE), mode="bilinear", antialias=True)
            thumbnails.append(small[0].expand(3, -1, -1))
    return thumbnails
