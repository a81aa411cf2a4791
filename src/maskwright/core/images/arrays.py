"""What is done to every decoded image, whether it came from a file or as an array.

The result is height x width x channels of uint8, uint16 or float32, with no value that is not
finite.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.errors import UnusableError, naming

Pixels = NDArray[Any]
_USUAL_NO_DATA = (-9999, -32767, -32768, -99999)
_HUGE = 1e30
"""GDAL's and ArcGIS's no-data value for floats is the lowest that there is, about -3.4e38."""


def pixel_type(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Choose uint8, uint16 or float32 for pixels of the `stored` type."""
    if stored.kind not in "buif":
        raise UnusableError(f"its pixels are {stored.name}. Give whole or real numbers")
    is_short = stored.kind in "bu" and stored.itemsize <= 2
    return np.dtype(f"u{stored.itemsize}" if is_short else np.float32)


def normalised(pixels: Pixels, no_data: float | None = None) -> Pixels:
    """Convert pixels to their `pixel_type`, and fill those with no data with the lowest value.

    Args:
        no_data: the value that the file names for them. NaN, and the usual values such as -9999
            where they lie far below the rest, are known without it.
    """
    if pixels.dtype == bool:
        return pixels * np.uint8(255)
    with np.errstate(over="ignore"):
        pixels = pixels.astype(pixel_type(pixels.dtype), copy=False)
    # Eight bits always span 0 to 255, and 0 is black already.
    if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and not no_data):
        return pixels
    valid = abs(pixels) < _HUGE
    if no_data is not None and abs(no_data) < _HUGE:
        valid &= pixels != no_data
    if (lowest := _extreme(np.min, pixels, valid)) in _USUAL_NO_DATA:
        others = valid & (pixels != lowest)
        if _extreme(np.min, pixels, others) > lowest / 2:
            valid = others
    if valid.all():
        return pixels
    filled = np.where(valid, pixels, _extreme(np.min, pixels, valid))
    filled[np.isposinf(pixels)] = _extreme(np.max, pixels, valid)
    return filled


def _extreme(find: Any, pixels: Pixels, valid: NDArray[np.bool_]) -> Any:
    """Apply `np.min` or `np.max` to the valid pixels. Gives 0 if there are none."""
    return find(pixels if valid.all() else pixels[valid]) if valid.any() else pixels.dtype.type(0)


def ends_in_transparency(pixels: Pixels) -> bool:
    """Whether the last channel looks like alpha, and not like a band such as near infrared.

    Writers tag any fourth channel as alpha, so only its values can tell.
    """
    step = max(min(pixels.shape[:2]) // 256, 1)
    colours, alpha = pixels[::step, ::step, :-1], pixels[::step, ::step, -1]
    if not alpha.any():
        return False
    opaque, clear = alpha == alpha.max(), alpha == 0
    if opaque.all():
        return True
    if alpha.max() != np.iinfo(alpha.dtype).max or (opaque | clear).mean() < 0.9:
        return False
    # A band of a few saturated objects is mostly 0 too, but there is a picture beneath it.
    return bool(opaque.mean() > 0.5 or not np.ptp(colours[clear], axis=0).any())


def has_channels_last(shape: Sequence[int]) -> bool:
    """Guess from the lengths alone whether the last three axes are height, width, channels."""
    side = min(shape[-3:-1])
    return shape[-1] <= 16 < side or 2 * shape[-1] < side


def pick_channels(pixels: Pixels, channels: Sequence[int] | None, name: str) -> Pixels:
    """Take the chosen `channels` of decoded pixels, or all of them."""
    with naming(name):
        check_channels(channels, pixels.shape[2])
    return np.ascontiguousarray(pixels[..., list(channels)]) if channels else pixels


def check_channels(channels: Sequence[int] | None, count: int) -> None:
    """Refuse `channels` that an image with `count` of them doesn't have."""
    if channels and max(channels) >= count:
        raise UnusableError(
            f"it has no channel {max(channels)}, only {count} counted from 0. Correct --channels"
        )


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """Turn and flip stored pixels as an EXIF orientation says, as a view."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]


def from_array(image: Any, takes: int | None = None, name: str = "The image") -> Pixels:
    """Check and convert an array to the pixels that `read_image` would give for its file.

    Args:
        takes: how many channels the model takes, which may show that they come first.
    """
    with naming(name):
        pixels = np.asarray(image)
        if pixels.ndim not in (2, 3) or not pixels.size:
            raise UnusableError(
                f"it is {pixels.dtype.name} of shape {pixels.shape}. Give one image at a time, as "
                "height x width (x channels), or several as a list: list(stack)"
            )
        if is_channels_first(pixels.shape) and pixels.shape[2] != takes:
            # Three planes may be red, green and blue, or three frames: grey fits an RGB model.
            if len(pixels) not in (1, takes) or len(pixels) == 3:
                raise UnusableError(
                    f"it is {pixels.shape}, not height x width x channels. Put the channels last, "
                    "as np.moveaxis(image, 0, -1) does; or if these are frames, give list(stack)"
                )
            pixels = np.moveaxis(pixels, 0, -1)
        return normalised(np.atleast_3d(pixels))


def is_channels_first(shape: Sequence[int]) -> bool:
    """Whether an array's first axis, and not its last, counts channels or frames."""
    return len(shape) == 3 and shape[2] > 4 and not has_channels_last(shape)
