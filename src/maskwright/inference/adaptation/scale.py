"""What an image's size and pixel size say of how large its objects are.

An image's *scale* is how many times as large its objects are, in pixels, as they were in training.
"""

import math
from dataclasses import dataclass

from maskwright.core.images import MAX_PIXELS
from maskwright.core.images.pixel_size import PixelSize, length_in_words
from maskwright.core.images.resampling import Size
from maskwright.inference.adjustment import Adjustment, Zoom
from maskwright.models.appearance import VIEW_SIDE
from maskwright.models.model_file import ModelCard

SAME_SIZE = 1.15
"""Sizes and scales within this factor are alike to a network that was trained with scale jitter."""
LEAST_SCALE, GREATEST_SCALE = 1 / 8, 64
"""Of a stated pixel size. Beyond these, objects are lost or a slip of the unit is likelier."""


@dataclass(frozen=True)
class ScaleOptions:
    """The scales that an image may have.

    Args:
        planned: the scale that the model's own rule for resizing takes it to have.
        likely: the zooms that its size suggests, the likeliest first.
        reason: why the one likely zoom is certain. Empty if the network has to judge.
        problem: why its pixel size can't be used.
    """

    planned: float
    likely: tuple[Zoom, ...]
    reason: str = ""
    problem: str = ""

    def scale_at(self, zoom: Zoom) -> float:
        return self.planned / math.sqrt(zoom[0] * zoom[1])


def leniency_for(card: ModelCard, size: Size, scales: ScaleOptions, tried: Adjustment) -> float:
    """The factor by which a small image may lie further from the training images than a large one.

    A descriptor is a mean, so with fewer objects and more border its distance grows as 1 / side.
    The smallest stored views are quarters. A trial gains nothing by shrinking the image.
    """
    steps = card.preprocessing
    if not card.appearance:
        return 1.0
    least = max(round(card.appearance.sides[0]), 1)
    quarter = min(VIEW_SIDE * card.architecture.shrink, steps.scaled((least, least))[0]) / 2
    shown = (math.prod(one.scaled(steps, size)) for one in (tried, Adjustment(min(scales.likely))))
    return max(quarter / math.sqrt(max(shown)), 1.0)


def scale_options(
    card: ModelCard, size: Size, pixel_size: PixelSize | None, given: float | None, is_slide: bool
) -> ScaleOptions:
    """List the scales that an image may have.

    `--scale` decides, and then a stated pixel size. Otherwise an image of another size may show a
    wider field, or the same field at another resolution.
    """
    steps, problem = card.preprocessing, ""
    # A model that doesn't know the size of its training images is taken to have shrunk none.
    typical = steps.typical_side or steps.image_size
    same_field = max(size) / typical if typical else 1.0
    planned = same_field if steps.image_size else 1.0
    if not steps.typical_side and not is_slide:
        planned = same_field = 1.0
    if given:
        return ScaleOptions(planned, (_even(planned / given),), "as --scale says")
    if pixel_size and steps.pixel_metres:
        across, down = (a / b for a, b in zip(steps.pixel_metres, pixel_size.metres, strict=True))
        own, trained = map(length_in_words, (pixel_size.metres[0], steps.pixel_metres[0]))
        if min(across, down) >= LEAST_SCALE and max(across, down) <= GREATEST_SCALE:
            reason = f"its pixels are {own}, and the training images' were {trained}"
            return ScaleOptions(planned, ((planned / across, planned / down),), reason)
        problem = f"its pixels of {own} are far from the {trained} of training"
    same_pixels, same_view = _even(planned), _even(planned / same_field)
    if card.is_imported:  # It sees an image just as its toolkit would.
        is_shrunk = not is_slide or math.prod(size) <= MAX_PIXELS
        return ScaleOptions(
            planned, (_even(1) if is_shrunk else same_pixels,), "as it was imported"
        )
    if is_slide and same_field > 2:
        return ScaleOptions(planned, (same_pixels,), problem=problem)
    if abs(math.log(same_field)) < math.log(SAME_SIZE) or _is_among_trained_sizes(card, size):
        return ScaleOptions(planned, (_even(1),), problem=problem)
    # A pyramid's magnified level already shows a wider field at the scale of training.
    if steps.image_size and 1 < same_field < SAME_SIZE / card.architecture.training_zoom[1]:
        return ScaleOptions(planned, (_even(1),), problem=problem)
    other = same_pixels if steps.image_size else same_view
    return ScaleOptions(planned, (_even(1), other), problem=problem)


def _is_among_trained_sizes(card: ModelCard, size: Size) -> bool:
    """Whether an image's longer side lies within the range of the training images' sides."""
    if not card.appearance:
        return False
    least, greatest = card.appearance.sides
    return least <= max(size) <= greatest


def _even(zoom: float) -> Zoom:
    return float(zoom), float(zoom)
