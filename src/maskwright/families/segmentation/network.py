"""Choosing the network of a segmentation model."""

from maskwright.families.segmentation import segnet
from maskwright.families.segmentation.config import Config
from maskwright.families.segmentation.dinov2_fpn import Dinov2FPN
from maskwright.families.segmentation.semantic_fpn import SemanticFPN
from maskwright.models.network import Network, State

_UNPOOLING = {
    "segnet": segnet.segnet,
    "segnet-basic": segnet.segnet_basic,
    "deconvnet": segnet.deconvnet,
}


def build(config: Config, classes: int, pretrained: State | None) -> Network:
    """Build the network that the config describes."""
    semantic_fpn = Dinov2FPN if config.dinov2 else SemanticFPN
    return _UNPOOLING.get(config.model, semantic_fpn)(config, classes, pretrained)
