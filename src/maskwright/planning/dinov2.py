"""What a frozen DINOv2 costs, in training and in prediction, on two cores of a laptop."""

from collections.abc import Sequence

from maskwright.planning.geometry import Geometry

BLOCK = 512
"""The longest side of a label map's image that DINOv2 is shown at once, in scaled pixels."""
TAPS = [6, 9, 12]
MOST_ENCODING = 0.4
"""The share of the budget that encoding the training images may take."""
NAMES = {384: "small", 768: "base"}


def encoding_seconds(geometry: Geometry, patches: float, width: int = 384) -> float:
    """The time to encode every training image once, with so many patches along 32 pixels."""
    return float(geometry.image_sizes.prod(1).sum() * (patches / 32) ** 2 * _seconds_a_patch(width))


def predicting_seconds(
    geometry: Geometry, views: Sequence[float], width: int = 384, tile: int = BLOCK
) -> float:
    """The time to encode a typical image once with each of these numbers of patches."""
    pixels = geometry.typical_pixels
    overlap = 1.5 if pixels > tile**2 else 1
    return overlap * pixels * sum((n / 32) ** 2 for n in views) * _seconds_a_patch(width)


def _seconds_a_patch(width: int) -> float:
    """The time to encode one patch. DINOv2-base takes three times as long as DINOv2-small."""
    return 3.5e-4 * (width / 384) ** 1.6
