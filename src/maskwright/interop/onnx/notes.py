"""What an exported graph assumes of its images, as text and figures in the file."""

from dataclasses import replace
from typing import Any

from maskwright.core.images.pixel_size import length_in_words
from maskwright.models.model_file import ModelCard


def at_scale(card: ModelCard, scale: float) -> ModelCard:
    """Return the card with one fixed scaling, for objects `scale` times as large as in training."""
    steps = card.preprocessing
    factor = steps.scale
    if steps.image_size:
        factor = steps.image_size / (steps.typical_side or steps.image_size)
    fixed = replace(
        steps,
        image_size=None,
        scale=factor / scale,
        pixel_metres=steps.pixel_metres and [side / scale for side in steps.pixel_metres],
    )
    return replace(card, preprocessing=fixed)


def assumptions(card: ModelCard) -> dict[str, Any]:
    """Describe what the graph assumes of its images: `notes` for a person, and `pixel_size_m` if it
    takes one pixel size."""
    steps, facts = card.preprocessing, dict[str, Any]()
    if card.is_imported:
        scale = "The graph resizes each image as the original toolkit does."
    elif steps.image_size:
        usual = f", of about {steps.typical_side:,.0f} pixels" if steps.typical_side else ""
        scale = (
            f"The graph brings every image to {steps.image_size:,} pixels, so each must show as "
            f"wide a field as the training images did{usual}. For crops, mosaics or another "
            "magnification, export with the --scale that `predict` reports for such images."
        )
    else:
        scale = (
            f"The graph scales every image by {steps.scale:.4g}, so images may have any size but "
            "must all have one magnification. For another, export with the --scale that `predict` "
            "reports for such images."
        )
    if steps.pixel_metres:
        facts["pixel_size_m"] = steps.pixel_metres
        length = length_in_words(steps.pixel_metres[0])
        scale += f" It expects pixels of {length}; `predict` resamples images to that."
    exposure = (
        "Unlike `predict`, the graph doesn't correct the exposure, or warn of an image that is "
        "unlike the training images."
    )
    if card.verdict:
        faults = ", blurred or unlike the training images" if card.appearance else " or blurred"
        exposure = (
            f"Its verdict is fail at a score of {card.min_score:g} or more, and check for a frame "
            f"that is dark, bright, blank{faults}. It corrects no exposure."
        )
    return facts | {"notes": f"{scale} {exposure}"}
