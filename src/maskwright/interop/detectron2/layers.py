"""The tensors of detectron2's R-CNNs, under our names and in our layout."""

from collections.abc import Sequence
from itertools import count, takewhile

import torch
from torch import Tensor

from maskwright.families.rcnn.heads.poolers import flattened
from maskwright.interop.converter import Converter, Layer
from maskwright.models.network import State

BODY, RPN = "backbone.bottom_up", "proposal_generator.rpn_head"
_MODULATED_OUTPUTS = 27


class Layers(Converter):
    """Moves the tensors of a detectron2 state dict to our network's names and layouts.

    Args:
        ratios: how many aspect ratios each anchor size has.
        rpn_weights: their RPN.BBOX_REG_WEIGHTS, which are worked into the RPN's last layer.
        input_gains: by channel of their input, the factor on it that ours lacks.
        bgr: whether their input's channels are in the opposite order to ours.
    """

    def __init__(
        self,
        state: State,
        ratios: int,
        rpn_weights: Sequence[float],
        input_gains: Sequence[float],
        bgr: bool,
    ) -> None:
        super().__init__({n: t for n, t in state.items() if ".anchor_generator." not in n})
        self.deformed_strides: list[int] = []
        self.modulated = False
        self._backbone()
        stem = self.ours["backbone.body.conv1.weight"] * torch.tensor(input_gains)[:, None, None]
        self.ours["backbone.body.conv1.weight"] = stem.flip(1) if bgr else stem
        for level in range(4):
            self.put(f"neck.lateral.{level}", *self._layer(f"backbone.fpn_lateral{level + 2}"))
            self.put(f"neck.smooth.{level}", *self._layer(f"backbone.fpn_output{level + 2}"))
        self.rpn_convolutions = self._rpn(ratios, torch.tensor(rpn_weights))
        self.box_convolutions = self._box_head()
        masks = "roi_heads.mask_head"
        if convolutions := self._run(f"{masks}.mask_fcn", 1):
            self.put_mask_head(convolutions, f"{masks}.deconv", f"{masks}.predictor")
        self.mask_convolutions = len(convolutions)
        if hidden := self._run("roi_heads.keypoint_head.conv_fcn", 1):
            self.put_keypoint_head(hidden, "roi_heads.keypoint_head.score_lowres")

    def _backbone(self) -> None:
        self._resnet_layer("conv1", "bn1", f"{BODY}.stem.conv1")
        for stage in range(2, 6):
            for block in count():
                ours, theirs = f"layer{stage - 1}.{block}", f"{BODY}.res{stage}.{block}"
                if f"{theirs}.conv1.weight" not in self.theirs:
                    break
                for n in (1, 2, 3):
                    self._resnet_layer(f"{ours}.conv{n}", f"{ours}.bn{n}", f"{theirs}.conv{n}")
                shortcut = f"{ours}.downsample.0", f"{ours}.downsample.1"
                self._resnet_layer(*shortcut, f"{theirs}.shortcut")
                if f"{theirs}.conv2_offset.weight" in self.theirs:
                    self._deformable(f"backbone.body.{ours}.conv2", f"{theirs}.conv2_offset")
                    self.deformed_strides += [] if block else [2**stage]

    def _resnet_layer(self, ours: str, our_norm: str, theirs: str) -> None:
        if f"{theirs}.weight" in self.theirs:
            self.put_backbone_layer(ours, our_norm, theirs, f"{theirs}.norm")

    def _deformable(self, ours: str, offsets: str) -> None:
        weight, bias = self.take(offsets)
        self.put(f"{ours}.offsets", weight, bias)
        self.modulated = len(bias) == _MODULATED_OUTPUTS
        if self.modulated:  # their taps are scaled by a sigmoid, and ours by twice that
            self.ours[f"{ours}.weight"] = self.ours[f"{ours}.weight"] / 2

    def _rpn(self, ratios: int, weights: Tensor) -> int:
        def by_ratio(outputs: Tensor, each: int) -> Tensor:
            """Reorder a layer's outputs from their anchors' order, size by size, to ours, ratio by
            ratio."""
            return outputs.unflatten(0, (-1, ratios, each)).transpose(0, 1).flatten(0, 2)

        *earlier, last = self._run(f"{RPN}.conv.conv", 0) or [self.take(f"{RPN}.conv")]
        self.put_run("rpn.earlier", earlier)
        self.put("rpn.hidden", *last)
        self.put("rpn.scores", *(by_ratio(p, 1) for p in self.take(f"{RPN}.objectness_logits")))
        weight, bias = (by_ratio(part, 4) for part in self.take(f"{RPN}.anchor_deltas"))
        weights = weights.repeat(len(bias) // 4)
        self.put("rpn.deltas", weight / weights[:, None, None, None], bias / weights)
        return len(earlier) + 1

    def _box_head(self) -> int:
        theirs, ours = "roi_heads.box_head", "roi_heads.head"
        convolutions = self._run(f"{theirs}.conv", 1)
        self.put_run(f"{ours}.hidden", convolutions)
        weight, bias = self.take(f"{theirs}.fc1")
        channels = len(self.ours["neck.smooth.0.bias"])
        self.pooled_size = round((weight.shape[1] / channels) ** 0.5)
        by_place = weight.unflatten(1, (channels, self.pooled_size, self.pooled_size))
        self.put(f"{ours}.first", flattened(by_place), bias)
        if f"{theirs}.fc2.weight" in self.theirs:
            self.put(f"{ours}.second", *self.take(f"{theirs}.fc2"))
        # Their background comes last.
        scores = self.take("roi_heads.box_predictor.cls_score")
        self.put(f"{ours}.scores", *(part.roll(1, 0) for part in scores))
        self.put(f"{ours}.deltas", *self.take("roi_heads.box_predictor.bbox_pred"))
        return len(convolutions)

    def _run(self, stem: str, first: int) -> list[Layer]:
        names = (f"{stem}{n}" for n in count(first))
        return [self._layer(n) for n in takewhile(lambda n: f"{n}.weight" in self.theirs, names)]

    def _layer(self, name: str) -> Layer:
        return self.folded(name, f"{name}.norm")
