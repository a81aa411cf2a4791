"""The tensors of matterport's Mask R-CNN, under our names and in our layout."""

from collections.abc import Sequence
from string import ascii_lowercase

import torch
from torch import Tensor

from maskwright.families.rcnn.heads.poolers import flattened
from maskwright.interop.converter import Converter
from maskwright.models.network import State

_NORM_EPS = 1e-3
X_FIRST = [1, 0, 3, 2]
"""Their deltas are y, x, height, width."""


class Layers(Converter):
    """Moves matterport's tensors, as `files.read_weights` gives them, to our network's names.

    Args:
        pixel_std: what our input is divided by, in grey levels. Theirs is divided by nothing.
        rpn_std: their RPN_BBOX_STD_DEV, which is worked into the RPN's last layer.
    """

    def __init__(self, state: State, pixel_std: float, rpn_std: Sequence[float]) -> None:
        super().__init__(state)
        self._backbone()
        stem = "backbone.body.conv1.weight"
        self.ours[stem] = self.ours[stem] * pixel_std
        for level in range(4):
            self.put(f"neck.lateral.{level}", *self.take(f"fpn_c{level + 2}p{level + 2}"))
            self.put(f"neck.smooth.{level}", *self.take(f"fpn_p{level + 2}"))
        self._rpn(torch.tensor(rpn_std))
        self._box_head()
        self._mask_head()

    def _backbone(self) -> None:
        self.put_backbone_layer("conv1", "bn1", "conv1", "bn_conv1")
        for stage in range(2, 6):
            for block, letter in enumerate(ascii_lowercase):
                ours, branch = f"layer{stage - 1}.{block}", f"{stage}{letter}_branch"
                if f"res{branch}2a.weight" not in self.theirs:
                    break
                for n, step in enumerate("abc", 1):
                    theirs = f"res{branch}2{step}", f"bn{branch}2{step}"
                    self.put_backbone_layer(f"{ours}.conv{n}", f"{ours}.bn{n}", *theirs)
                if not block:
                    shortcut = f"{ours}.downsample.0", f"{ours}.downsample.1"
                    self.put_backbone_layer(*shortcut, f"res{branch}1", f"bn{branch}1")
        self.adapt_norm_eps(_NORM_EPS)

    def _rpn(self, std: Tensor) -> None:
        self.put("rpn.hidden", *self.take("rpn_conv_shared"))
        # A softmax over background and object is the sigmoid of their difference.
        self.put("rpn.scores", *(part[1::2] - part[::2] for part in self.take("rpn_class_raw")))
        weight, bias = self.take("rpn_bbox_pred")
        std = std.repeat(len(bias) // 4)
        self.put("rpn.deltas", _x_first(weight * std[:, None, None, None]), _x_first(bias * std))

    def _box_head(self) -> None:
        for n, ours in enumerate(("first", "second"), 1):
            weight, bias = self.folded(f"mrcnn_class_conv{n}", f"mrcnn_class_bn{n}", _NORM_EPS)
            self.put(f"roi_heads.head.{ours}", flattened(weight), bias)
        self.put("roi_heads.head.scores", *self.take("mrcnn_class_logits"))
        self.put("roi_heads.head.deltas", *(_x_first(p[4:]) for p in self.take("mrcnn_bbox_fc")))

    def _mask_head(self) -> None:
        names = [(f"mrcnn_mask_conv{n}", f"mrcnn_mask_bn{n}") for n in range(1, 5)]
        convolutions = [self.folded(*pair, _NORM_EPS) for pair in names]
        self.put_mask_head(convolutions, "mrcnn_mask_deconv", "mrcnn_mask", slice(1, None))


def _x_first(deltas: Tensor) -> Tensor:
    return deltas.unflatten(0, (-1, 4))[:, X_FIRST].flatten(0, 1)
