from dataclasses import dataclass

from maskwright.models.architecture import Architecture


@dataclass(frozen=True, kw_only=True)
class Config(Architecture):
    usual_side: float
    """In scaled pixels. Box sides are predicted as the logarithm of their ratio to it."""
    detections: int
