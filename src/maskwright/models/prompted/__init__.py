"""SAM 2.1, which outlines the object that a box or a click points at."""

from maskwright.models.architecture import SamConfig
from maskwright.models.prompted.boxes import masks_from_boxes
from maskwright.models.prompted.embedding import Embedding, Outlines
from maskwright.models.prompted.sam import Sam
from maskwright.models.prompted.weights import pretrained_sam

__all__ = ["Embedding", "Outlines", "Sam", "SamConfig", "masks_from_boxes", "pretrained_sam"]
