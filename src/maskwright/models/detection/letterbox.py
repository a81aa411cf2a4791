"""The centred padding that matterport's Mask R-CNN gives an image before its backbone."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.preprocessing import Size
from maskwright.models.architecture import LetterboxConfig
from maskwright.ops.arguments import constant, upload
from maskwright.ops.exporting import lengths

_MULTIPLE = 64


def letterboxed(
    config: LetterboxConfig, image: Tensor, size: Size
) -> tuple[Tensor, Tensor, Tensor]:
    """Move the image of this size from the corner of a (1, C, H, W) tensor to a canvas's middle.

    Also returns the (1, 4) boxes of the canvas and of the image on it, each from the centre of
    its first pixel to that of its last.
    """
    sides = lengths(size, torch.device("cpu")).long()
    canvas = ((sides + _MULTIPLE - 1) // _MULTIPLE * _MULTIPLE).clamp(min=config.side)
    before = (canvas - sides) // 2
    numbers: Any = torch.cat([sides, before, canvas - sides - before]).unbind()
    width, height, left, top, right, bottom = numbers
    fill = constant(config.fill, image)[:, None, None]
    padded = F.pad(image[:, :, :height, :width] - fill, (left, right, top, bottom)) + fill
    corners = torch.cat([0 * canvas + 0.5, canvas - 0.5, before + 0.5, before + sides - 0.5])
    frames = upload(corners, image.device).view(2, 1, 4)
    return padded, frames[0], frames[1]
