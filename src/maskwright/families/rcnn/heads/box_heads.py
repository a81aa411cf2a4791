"""Box heads: maps and (K, 5) regions in; (K, 1 + classes) logits and (K, sets, 4) deltas out.

Logit 0 is the background. There is one set of deltas for each class, or one for all.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from maskwright import ops
from maskwright.families.rcnn.config import BoxHeadConfig
from maskwright.families.rcnn.heads.poolers import flattened, inclusive, make_pooler
from maskwright.models.network import convolutions, initialised, zeroed


class FullyConnectedHead(nn.Module):
    """Fast R-CNN's box head: two fully connected layers, then class scores and box deltas.

    It is torchvision's TwoMLPHead and FastRCNNPredictor in one.
    """

    def __init__(self, config: BoxHeadConfig, channels: int, strides: Sequence[int], classes: int):
        super().__init__()
        self.pooler = make_pooler(config, strides, channels)
        self.hidden = convolutions(channels, channels, config.convolutions)
        self.first = initialised(nn.Linear(channels * config.pooled_size**2, config.width))
        self.second = None
        if config.second_layer:
            self.second = initialised(nn.Linear(config.width, config.width))
        self.backgrounds = config.backgrounds
        self.scores = initialised(nn.Linear(config.width, config.backgrounds + classes), std=0.01)
        sets = classes if config.boxes_by_class else 1
        self.deltas = initialised(nn.Linear(config.width, 4 * sets), std=0.001)

    def offset_layers(self) -> list[nn.Module]:
        return [*self.pooler.children()]

    def start_from_vgg(self, classifier: dict[str, Tensor]) -> None:
        """Initialise the two hidden layers from a VGG's classifier, if their sizes match."""
        for layer, name in ((self.first, "pre_logits.fc1"), (self.second, "pre_logits.fc2")):
            weight = classifier.get(f"{name}.weight")
            if layer is None or weight is None or flattened(weight).shape != layer.weight.shape:
                return
            layer.load_state_dict({"weight": flattened(weight), "bias": classifier[f"{name}.bias"]})

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.first(flattened(self.hidden(self.pooler(maps, rois)))).relu_()
        if self.second is not None:
            hidden = self.second(hidden).relu_()
        logits = self.scores(hidden).float()
        if self.backgrounds > 1:  # merged into one, which leaves every class its probability
            background = logits[:, : self.backgrounds].logsumexp(1, keepdim=True)
            logits = torch.cat([background, logits[:, self.backgrounds :]], 1)
        return logits, self.deltas(hidden).float().view(-1, self.deltas.out_features // 4, 4)


class PositionSensitiveHead(nn.Module):
    """R-FCN's box head: each part of a region votes from a map of its own, and no layer runs per
    region."""

    def __init__(self, config: BoxHeadConfig, channels: int, strides: Sequence[int], classes: int):
        super().__init__()
        self.size, self.scale = config.pooled_size, 1 / strides[0]
        parts, sets = self.size**2, classes if config.boxes_by_class else 1
        self.hidden = initialised(nn.Conv2d(channels, config.width, 1))
        self.scores = initialised(nn.Conv2d(config.width, (1 + classes) * parts, 1), std=0.01)
        self.deltas = initialised(nn.Conv2d(config.width, 4 * sets * parts, 1), std=0.001)
        deformable = config.pooler == "deformable"
        self.offsets = zeroed(nn.Conv2d(config.width, 2 * parts, 1)) if deformable else None

    def offset_layers(self) -> list[nn.Module]:
        return [self.offsets] if self.offsets else []

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        hidden, rois = self.hidden(maps[0]).relu_(), inclusive(rois)

        def pool(votes: Tensor, offsets: Tensor | None) -> Tensor:
            if self.offsets is None:
                return ops.position_sensitive_pool(votes, rois, self.size, self.scale)
            return ops.deform_roi_pool(
                votes, rois, offsets, self.size, self.scale, group_size=self.size
            )

        offsets = None if self.offsets is None else pool(self.offsets(hidden), None)
        scores = pool(self.scores(hidden), offsets).float().mean((2, 3))
        deltas = pool(self.deltas(hidden), offsets).float().mean((2, 3))
        return scores, deltas.unflatten(1, (-1, 4))
