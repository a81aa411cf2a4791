"""The tensors of torchvision's R-CNNs, under our names and in our layout."""

import re
from collections.abc import Sequence
from itertools import count, takewhile

from maskwright.families.rcnn.heads.poolers import flattened
from maskwright.interop.converter import Converter, Layer
from maskwright.models.network import State

POOLED_SIZE = 7

_BEFORE_0_13 = {
    r"(backbone\.fpn\.\w+_blocks\.\d)\.(weight|bias)": r"\1.0.\2",
    r"(rpn\.head\.conv)\.(weight|bias)": r"\1.0.0.\2",
    **{rf"(roi_heads\.mask_head)\.mask_fcn{n + 1}\.(\w+)": rf"\1.{n}.0.\2" for n in range(4)},
}


class Layers(Converter):
    """Moves the tensors of a torchvision state dict to our network's names and layouts.

    Args:
        class_rows: the outputs of their class layers that are classes; the rest are background.
    """

    def __init__(self, state: State, class_rows: Sequence[int], backbone_eps: float) -> None:
        super().__init__({_current_name(name): tensor for name, tensor in state.items()})
        self.class_rows = list(class_rows)
        self._backbone(backbone_eps)
        for level in range(4):
            self.put(f"neck.lateral.{level}", *self._folded(f"backbone.fpn.inner_blocks.{level}"))
            self.put(f"neck.smooth.{level}", *self._folded(f"backbone.fpn.layer_blocks.{level}"))
        self.rpn_convolutions = self._rpn()
        self.box_convolutions = self._box_head()
        if convolutions := self._convolutions("roi_heads.mask_head"):
            last = "roi_heads.mask_predictor"
            self.put_mask_head(
                convolutions, f"{last}.conv5_mask", f"{last}.mask_fcn_logits", self.class_rows
            )
        self.mask_convolutions = len(convolutions)
        layers = (f"roi_heads.keypoint_head.{position}" for position in count(0, 2))
        if hidden := [*map(self.take, takewhile(lambda n: f"{n}.bias" in self.theirs, layers))]:
            self.put_keypoint_head(hidden, "roi_heads.keypoint_predictor.kps_score_lowres")

    def _backbone(self, eps: float) -> None:
        for name in [name for name in self.theirs if name.startswith("backbone.body.")]:
            self.ours[name] = self.theirs.pop(name)
        self.adapt_norm_eps(eps)

    def _rpn(self) -> int:
        *earlier, last = self._convolutions("rpn.head.conv") or [self._folded("rpn.head.conv.0")]
        self.put_run("rpn.earlier", earlier)
        self.put("rpn.hidden", *last)
        self.put("rpn.scores", *self.take("rpn.head.cls_logits"))
        self.put("rpn.deltas", *self.take("rpn.head.bbox_pred"))
        return len(earlier) + 1

    def _box_head(self) -> int:
        theirs, ours = "roi_heads.box_head", "roi_heads.head"
        convolutions = self._convolutions(theirs)
        self.put_run(f"{ours}.hidden", convolutions)
        weight, bias = self.take(f"{theirs}.{len(convolutions) + 1 if convolutions else 'fc6'}")
        by_place = weight.unflatten(1, (-1, POOLED_SIZE, POOLED_SIZE))
        self.put(f"{ours}.first", flattened(by_place), bias)
        if not convolutions:
            self.put(f"{ours}.second", *self.take(f"{theirs}.fc7"))

        scores = self.take("roi_heads.box_predictor.cls_score")
        backgrounds = [row for row in range(len(scores[0])) if row not in self.class_rows]
        self.put(f"{ours}.scores", *(part[backgrounds + self.class_rows] for part in scores))
        deltas = (p.unflatten(0, (-1, 4)) for p in self.take("roi_heads.box_predictor.bbox_pred"))
        self.put(f"{ours}.deltas", *(part[self.class_rows].flatten(0, 1) for part in deltas))
        return len(convolutions)

    def _convolutions(self, holder: str) -> list[Layer]:
        blocks = (f"{holder}.{position}" for position in count())
        return [
            self._folded(b) for b in takewhile(lambda b: f"{b}.0.weight" in self.theirs, blocks)
        ]

    def _folded(self, block: str) -> Layer:
        """Take a block's convolution, with the batch norm that follows it in v2 folded in."""
        return self.folded(f"{block}.0", f"{block}.1")


def _current_name(name: str) -> str:
    for old, new in _BEFORE_0_13.items():
        if found := re.fullmatch(old, name):
            return found.expand(new)
    return name
