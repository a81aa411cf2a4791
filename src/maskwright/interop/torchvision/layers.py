"""The tensors of torchvision's Faster and Mask R-CNN, under our names and in our layout."""

import re
from collections.abc import Sequence
from itertools import count, takewhile

import torch
from torch import Tensor

from maskwright.models.detection.poolers import flattened
from maskwright.models.network import State

NORM_EPS = 1e-5
"""Of our frozen norms, and of torchvision's unless it is told otherwise."""
POOLED_SIZE = 7

_BEFORE_0_13 = {
    r"(backbone\.fpn\.\w+_blocks\.\d)\.(weight|bias)": r"\1.0.\2",
    r"(rpn\.head\.conv)\.(weight|bias)": r"\1.0.0.\2",
    **{rf"(roi_heads\.mask_head)\.mask_fcn{n + 1}\.(\w+)": rf"\1.{n}.0.\2" for n in range(4)},
}


class Layers:
    """Converter of a state dict, from `theirs` to `ours`. A missing layer raises KeyError.

    Args:
        class_rows: the outputs of their class layers that are classes; the rest are background.
    """

    def __init__(self, state: State, class_rows: Sequence[int], backbone_eps: float) -> None:
        self.theirs = {
            _current_name(name): tensor.float()
            for name, tensor in state.items()
            if not name.endswith("num_batches_tracked")
        }
        self.ours: State = {}
        self.class_rows = list(class_rows)
        self._backbone(backbone_eps)
        for level in range(4):
            self._put(f"neck.lateral.{level}", *self._folded(f"backbone.fpn.inner_blocks.{level}"))
            self._put(f"neck.smooth.{level}", *self._folded(f"backbone.fpn.layer_blocks.{level}"))
        self.rpn_convolutions = self._rpn()
        self.box_convolutions = self._box_head()
        self.mask_convolutions = self._mask_head()

    def _backbone(self, eps: float) -> None:
        for name in [name for name in self.theirs if name.startswith("backbone.body.")]:
            self.ours[name] = self.theirs.pop(name)
        for name in [name for name in self.ours if name.endswith(".running_var")]:
            # Another epsilon is only another gain.
            variance, gain = self.ours[name].double(), name.replace("running_var", "weight")
            change = ((variance + NORM_EPS) / (variance + eps)).sqrt()
            self.ours[gain] = (self.ours[gain] * change).float()

    def _rpn(self) -> int:
        *earlier, last = self._convolutions("rpn.head.conv") or [self._folded("rpn.head.conv.0")]
        self._put_run("rpn.earlier", earlier)
        self._put("rpn.hidden", *last)
        self._put("rpn.scores", *self._take("rpn.head.cls_logits"))
        self._put("rpn.deltas", *self._take("rpn.head.bbox_pred"))
        return len(earlier) + 1

    def _box_head(self) -> int:
        theirs, ours = "roi_heads.box_head", "roi_heads.head"
        convolutions = self._convolutions(theirs)
        self._put_run(f"{ours}.hidden", convolutions)
        weight, bias = self._take(f"{theirs}.{len(convolutions) + 1 if convolutions else 'fc6'}")
        by_place = weight.unflatten(1, (-1, POOLED_SIZE, POOLED_SIZE))
        self._put(f"{ours}.first", flattened(by_place), bias)
        if not convolutions:
            self._put(f"{ours}.second", *self._take(f"{theirs}.fc7"))

        scores = self._take("roi_heads.box_predictor.cls_score")
        backgrounds = [row for row in range(len(scores[0])) if row not in self.class_rows]
        self._put(f"{ours}.scores", *(part[backgrounds + self.class_rows] for part in scores))
        deltas = (p.unflatten(0, (-1, 4)) for p in self._take("roi_heads.box_predictor.bbox_pred"))
        self._put(f"{ours}.deltas", *(part[self.class_rows].flatten(0, 1) for part in deltas))
        return len(convolutions)

    def _mask_head(self) -> int:
        convolutions = self._convolutions("roi_heads.mask_head")
        if convolutions:
            self._put_run("mask_head.hidden", convolutions)
            weight, bias = self._take("roi_heads.mask_predictor.conv5_mask")
            self._put("mask_head.enlarge", weight.permute(2, 3, 1, 0).flatten(0, 2), bias.repeat(4))
            weight, bias = self._take("roi_heads.mask_predictor.mask_fcn_logits")
            self._put("mask_head.logits", weight[self.class_rows].flatten(1), bias[self.class_rows])
        return len(convolutions)

    def _convolutions(self, holder: str) -> list[tuple[Tensor, Tensor]]:
        blocks = (f"{holder}.{position}" for position in count())
        return [
            self._folded(b) for b in takewhile(lambda b: f"{b}.0.weight" in self.theirs, blocks)
        ]

    def _folded(self, block: str) -> tuple[Tensor, Tensor]:
        """A convolution, with the batch norm that follows it in v2 worked into it."""
        if f"{block}.1.weight" not in self.theirs:
            return self._take(f"{block}.0")
        gain, shift = self._take(f"{block}.1")
        gain = gain * torch.rsqrt(self.theirs.pop(f"{block}.1.running_var") + NORM_EPS)
        weight = self.theirs.pop(f"{block}.0.weight") * gain[:, None, None, None]
        return weight, shift - self.theirs.pop(f"{block}.1.running_mean") * gain

    def _take(self, layer: str) -> tuple[Tensor, Tensor]:
        return self.theirs.pop(f"{layer}.weight"), self.theirs.pop(f"{layer}.bias")

    def _put(self, layer: str, weight: Tensor, bias: Tensor) -> None:
        self.ours |= {f"{layer}.weight": weight, f"{layer}.bias": bias}

    def _put_run(self, holder: str, convolutions: Sequence[tuple[Tensor, Tensor]]) -> None:
        for position, convolution in enumerate(convolutions):
            self._put(f"{holder}.{2 * position}", *convolution)  # each has a ReLU behind it


def _current_name(name: str) -> str:
    for old, new in _BEFORE_0_13.items():
        if found := re.fullmatch(old, name):
            return found.expand(new)
    return name
