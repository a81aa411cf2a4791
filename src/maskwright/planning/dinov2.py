"""What a frozen DINOv2 costs, in training and in prediction."""

from maskwright.planning.geometry import Geometry

BLOCK = 512
"""The longest side that DINOv2 is shown at once, in scaled pixels."""
TAPS = [6, 9, 12]
MOST_ENCODING = 0.4
"""The share of the budget that encoding the training images may take."""
_SECONDS_A_PATCH = 3.5e-4


def encoding_seconds(geometry: Geometry, patches: int) -> float:
    """The time to encode every training image once, with so many patches along 32 pixels."""
    return float(geometry.image_sizes.prod(1).sum() * (patches / 32) ** 2 * _SECONDS_A_PATCH)


def predicting_seconds(geometry: Geometry, views: list[int]) -> float:
    """The time to encode a typical image once with each of these numbers of patches."""
    pixels = geometry.typical_pixels
    overlap = 1.5 if pixels > BLOCK**2 else 1
    return overlap * pixels * sum((n / 32) ** 2 for n in views) * _SECONDS_A_PATCH
