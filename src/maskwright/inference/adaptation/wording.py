"""What the user is told: the scale and exposure that were chosen, and an image's warning."""

import logging

from maskwright.core.labels.tasks import TASKS
from maskwright.inference.adaptation.groups import Case
from maskwright.inference.adaptation.scale import ScaleOptions
from maskwright.inference.adaptation.search import CREDIBLE, SURE, Outcome, is_same_zoom
from maskwright.inference.adjustment import Adjustment, Summary
from maskwright.inference.brightness.exposure import Exposure
from maskwright.inference.brightness.meter import ExposureMeter
from maskwright.models.appearance import Fault
from maskwright.models.frame_check import FrameLimits
from maskwright.models.model_file import ModelCard

logger = logging.getLogger(__name__)
_UNLIKE = "unlike the training images"
_FAULTS: dict[Fault, str] = {
    "inverted": "light and dark seem inverted",
    "blurred": "more blurred than the training images",
    "magnified": "seems more magnified or blurred than the training images",
    "shrunk": "seems less magnified or noisier than the training images",
}
_GREAT_GAIN, _BLACK_GROUND = 4, 0.1
_MOST_NAMED = 5


def scale_note(name: str, scales: ScaleOptions, chosen: Adjustment, outcome: Outcome | None) -> str:
    """Say which scale an image was given, and why. Empty if there was nothing to choose."""
    scale = scales.scale_at(chosen.zoom)
    size = "as large" if is_same_zoom((scale, scale), (1, 1)) else f"{scale:.2g} times as large"
    start = f"{name}: here and in images like it, objects are taken to be {size} as in training"
    if scales.reason:
        return "" if chosen.zoom == (1, 1) else f"{start}: {scales.reason}."
    if not outcome or scales.likely == (chosen.zoom,) == ((1, 1),):
        return ""
    best, first, _ = outcome
    if best.adjustment.zoom == first.adjustment.zoom:
        reason = "the model did no better at the other scales that were tried"
    else:
        other = scales.scale_at(first.adjustment.zoom)
        reason = f"they look more like the training images than at a scale of {other:.2g}"
        if best.confidence > first.confidence + 0.01:
            reason = (
                f"the model's confidence is {best.confidence:.2f} there and "
                f"{first.confidence:.2f} at a scale of {other:.2g}"
            )
    return f"{start}: {reason}. --scale overrides that."


def exposure_note(name: str, exposure: Exposure | None) -> str:
    if not exposure or exposure.gain == 1:
        return ""
    return (
        f"{name} is exposed unlike the training images. Here and in images like it, the model is "
        f"shown {_level(min(exposure.black))} as black and {_level(max(exposure.white))} as white. "
        "Intensities are still measured in the file's own values."
    )


def _level(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def warning_of(
    card: ModelCard,
    case: Case,
    chosen: Adjustment,
    response: Summary,
    is_settled: bool,
) -> str:
    """Say in a few words why an image's answer should not be trusted. Empty if there is no
    reason."""
    (picture, scales, meter), departure = case, response.departure
    reasons = [scales.problem, "so crowded that the count may be too low" * response.is_limited]
    # Of a slide only some patches are known, and most of it may well be glass.
    if card.architecture.is_anomaly_model:
        pass  # To it an unusual image is a defective one, so only the frame check applies.
    elif meter.levels.is_blank and not picture.is_slide:
        is_odd = bool(card.appearance) or meter.levels.is_flat
        if is_odd and not meter.is_like_a_blank_training_image(chosen.exposure):
            reasons.append("blank")
    elif meter.is_negative:
        reasons.append(_FAULTS["inverted"])
    elif chosen.exposure and chosen.exposure.is_held_back:
        reasons.append("too dim and noisy")
    elif chosen.exposure and chosen.exposure.colours:
        reasons.append("grey, where the training images were in colour")
    elif departure and departure.worst > 1 and not meter.levels.is_blank:
        reasons.append(_FAULTS[departure.likeliest] if departure.likeliest else _UNLIKE)
    elif meter.is_in_doubt and _is_stretched(meter, chosen, response):
        reasons.append("very dim, and brightened by a guess")
    elif _is_a_guess(card, scales, chosen, response, is_settled):
        reasons.append(f"its scale of {scales.scale_at(chosen.zoom):.2g} is a guess")
    if card.verdict and not (any(reasons) or picture.is_slide):
        limits = card.frame_limits or FrameLimits()
        steps = card.preprocessing
        reasons.append(
            picture.memo.get("frame", str, lambda: limits.warning(picture.sample, steps))
        )
    return "; ".join(filter(None, reasons))


def _is_stretched(meter: ExposureMeter, chosen: Adjustment, response: Summary) -> bool:
    """Whether the image was brightened far, and the scores can't show that to be right.

    On a black ground they never can, since brightened bleed-through looks like the real signal.
    """
    usual = meter.correction.gain if meter.correction else 1
    is_on_black = meter.levels.median < _BLACK_GROUND * meter.levels.peak
    is_far = bool(chosen.exposure and chosen.exposure.gain >= _GREAT_GAIN * usual)
    return is_far and (is_on_black or response.confidence < SURE)


def _is_a_guess(
    card: ModelCard, scales: ScaleOptions, chosen: Adjustment, response: Summary, is_settled: bool
) -> bool:
    """Whether the chosen scale is only a guess, since the evidence for it is weak."""
    if scales.reason:
        return False
    if chosen.zoom not in scales.likely:
        # A label map has no objects whose scores would confirm what its appearance suggests.
        is_confirmed = response.confidence >= (CREDIBLE if card.appearance else SURE)
        is_confirmed |= bool(card.appearance) and is_settled
        return not (is_confirmed and TASKS[card.task].has_instances)
    zooms = [zoom[0] for zoom in scales.likely]
    # An image pyramid finds objects at either of two such scales.
    matters = max(zooms) > 1.5 * min(zooms) * 2 ** (card.architecture.image_levels - 1)
    return matters and not is_settled


class WarningLog:
    """Logs the warnings of the first few images, and counts them all."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, name: str, warning: str) -> None:
        self.count += bool(warning)
        if warning and self.count <= _MOST_NAMED:
            rest = " Further such images are not named here." * (self.count == _MOST_NAMED)
            logger.warning("Don't trust the result for %s: %s.%s", name, warning, rest)
