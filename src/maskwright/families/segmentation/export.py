"""The export of a segmentation model, whose graph gives one label map and so has no limits."""

from maskwright.core.errors import MaskwrightError
from maskwright.models.model_file import ModelCard


def limits_of(card: ModelCard, rows: int | None = None) -> None:
    """Refuse a number of rows, since a label map has none."""
    if rows:
        raise MaskwrightError("--detections doesn't apply to label maps. Leave it out.")
