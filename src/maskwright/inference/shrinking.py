"""The network's input from a photograph, by PyTorch's vectorised copy of Pillow's resizing."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from maskwright.core.preprocessing import Pixels, Preprocessing, Size, Window


def network_input(
    steps: Preprocessing, pixels: Pixels, size: Size, window: Window
) -> NDArray[np.float32]:
    """`steps.network_input`. Of a photograph that is shrunk whole, a few values are one level off.

    An imported model gets Pillow's own, since it is held to its toolkit's every pixel.
    """
    height, width, channels = pixels.shape
    is_photograph = pixels.dtype == np.uint8 and channels == 3
    is_shrunk_whole = window == (0, 0, width, height) and 2 * size[0] <= width
    is_vectorised = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    is_ours = steps.antialias and not (steps.toolkit or steps.shorter_side)
    if not (is_photograph and is_shrunk_whole and is_vectorised and is_ours):
        return steps.network_input(pixels, size, window)
    image = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    small = F.interpolate(image, size[::-1], mode="bilinear", antialias=True)
    return steps.standardised(steps.brightness(small[0].permute(1, 2, 0).numpy()))
