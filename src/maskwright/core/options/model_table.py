"""Every model, by name. A new one is a file in `models/` and a line here.

Builders are named and not imported, so that `--help` lists the models without torch.
`models/segmentation/semantic_fpn.py` is a small example. A model for boxes or masks is given the
`Architecture` of an R-CNN, by `training/planning/network.py`.
"""

from typing import NamedTuple

from maskwright.core.tasks import Task


class ModelSpec(NamedTuple):
    """What a model predicts, what builds it, and what the plan must know to configure it.

    Args:
        builder: "module:name" under `maskwright.models`, of a `Network` class or a function. It
            is called with the `Architecture`, the class count, and pretrained weights or None.
        encoder: the default backbone of a label-map model that has no neck, or "none" if it
            makes its own layers. Without it, the plan gives the preset's backbone and a neck.
        decoder_width: the field of the preset that gives a label-map model's decoder its width.
    """

    task: Task
    builder: str
    encoder: str | None = None
    decoder_width: str | None = "decoder_width"


_RCNN, _SEGNET = "detection.generalized_rcnn:GeneralizedRCNN", "segmentation.segnet"

# The first model of each task is its default.
MODELS = {
    "mask-rcnn": ModelSpec("masks", _RCNN),
    "faster-rcnn": ModelSpec("boxes", _RCNN),
    "rfcn": ModelSpec("boxes", _RCNN),
    "semantic-fpn": ModelSpec("label_maps", "segmentation.semantic_fpn:semantic_fpn"),
    "segnet": ModelSpec("label_maps", f"{_SEGNET}:segnet", "vgg16_bn", None),
    "segnet-basic": ModelSpec(
        "label_maps", f"{_SEGNET}:segnet_basic", "none", "segnet_basic_width"
    ),
    "deconvnet": ModelSpec("label_maps", f"{_SEGNET}:deconvnet", "vgg16_bn", "vgg_head_width"),
}


def default_model(task: Task) -> str:
    return next(name for name, spec in MODELS.items() if spec.task == task)
