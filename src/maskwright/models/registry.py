"""Building the network of any model in `core/options/model_table.py`."""

import torch

from maskwright.core.options.model_table import MODELS
from maskwright.models.architecture import Architecture
from maskwright.models.layers.fusing import fuse
from maskwright.models.network import Network, State
from maskwright.models.prompted.sam import Sam


def build_network(
    architecture: Architecture, classes: int, pretrained: State | None = None, seed: int = 0
) -> Network:
    """Build a new network on the CPU. The caller's random state is neither used nor changed."""
    toolkit = architecture.toolkit
    build = toolkit.network if toolkit else MODELS[architecture.model].part("network:build")
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        network = build(architecture, classes, pretrained)
        fuse(network)
        network.to(memory_format=torch.channels_last)
        if architecture.sam:  # beside the network, for the predictor to call
            network.sam = Sam(architecture.sam)
    return network
