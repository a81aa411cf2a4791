"""Measuring whether images have an upright, by how a pretrained backbone responds to flips.

Such a backbone learnt from upright photographs and their mirror images. So a vertical flip changes
its features far more than a horizontal one does, unless the picture has no top and bottom.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.images.arrays import Pixels
from maskwright.core.preprocessing import Preprocessing

_UPRIGHT_RATIO = 1.9
"""With ResNet-18, the ratio is 0.9 to 1.5 under a microscope, and 2.4 to 7 in photographs."""


@torch.no_grad()
def has_upright(
    squares: Sequence[Pixels], steps: Preprocessing, backbone: Callable[[Tensor], Sequence[Tensor]]
) -> bool:
    """Whether square images have a top and a bottom: a vertical flip changes the backbone's
    features far more than a horizontal one."""
    shown = np.stack([steps.standardised(steps.brightness(pixels)) for pixels in squares])
    images = torch.from_numpy(shown).permute(0, 3, 1, 2)
    real, across, down = (
        F.normalize(backbone(each)[-1].abs().mean((2, 3)).sqrt())
        for each in (images, images.flip(3), images.flip(2))
    )
    return bool((down - real).square().sum() > _UPRIGHT_RATIO * (across - real).square().sum())
