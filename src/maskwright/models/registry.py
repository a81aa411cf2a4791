"""Every model, by name. A new one is a file and a line here."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from maskwright.core.sample import Task
from maskwright.core.train_options import ModelName
from maskwright.models.architecture import Architecture
from maskwright.models.backbones.backbone import State
from maskwright.models.detection.generalized_rcnn import GeneralizedRCNN
from maskwright.models.layers.fusing import fuse
from maskwright.models.network import Network
from maskwright.models.segmentation.segnet import deconvnet, segnet, segnet_basic
from maskwright.models.segmentation.semantic_fpn import SemanticFPN


class Entry(NamedTuple):
    task: Task
    build: Callable[[Architecture, int, State | None], Network]


# The first model of each task is its default.
MODELS: dict[ModelName, Entry] = {
    "mask-rcnn": Entry("masks", GeneralizedRCNN),
    "faster-rcnn": Entry("boxes", GeneralizedRCNN),
    "rfcn": Entry("boxes", GeneralizedRCNN),
    "semantic-fpn": Entry("label_maps", SemanticFPN),
    "segnet": Entry("label_maps", segnet),
    "segnet-basic": Entry("label_maps", segnet_basic),
    "deconvnet": Entry("label_maps", deconvnet),
}


def default_model(task: Task) -> ModelName:
    return next(name for name, entry in MODELS.items() if entry.task == task)


def build_network(
    architecture: Architecture, classes: int, pretrained: State | None = None, seed: int = 0
) -> Network:
    """A new network on the CPU. The caller's random state is neither used nor changed."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        network = MODELS[architecture.model].build(architecture, classes, pretrained)
    fuse(network)
    return network.to(memory_format=torch.channels_last)
