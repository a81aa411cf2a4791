"""A ResNet and two VGGs, made of timm's own layers, that are narrow enough to store runs of.

Importing this file adds them to timm's models. Stored runs name them, so they must never change.
"""

from timm.models import build_model_with_cfg, register_model
from timm.models.resnet import BasicBlock, ResNet
from timm.models.vgg import VGG
from torch import nn


def _register(name, family, stages, **shape):
    def build(pretrained=False, **options):
        maps = options.pop("out_indices", tuple(range(stages)))
        features = {"flatten_sequential": family is VGG, "out_indices": maps}
        options["pretrained_cfg"] = {"first_conv": "conv1.0" if family is ResNet else "features.0"}
        return build_model_with_cfg(
            family, name, pretrained, feature_cfg=features, **shape | options
        )

    # timm tells a model's family by its module.
    build.__name__, build.__module__ = name, family.__module__
    register_model(build)


_STEM = {"stem_type": "deep", "stem_width": 8}
_HEAD = {"norm_layer": nn.BatchNorm2d, "mlp_ratio": 0.001}
_register("resnet_stored", ResNet, 5, block=BasicBlock, layers=[1] * 4, channels=[12] * 4, **_STEM)
_register("vgg_stored_64", VGG, 3, model_cfg=[64, "M", 64, "M"], **_HEAD)
_register("vgg_stored_512", VGG, 3, model_cfg=[64, "M", 512, "M"], **_HEAD)
