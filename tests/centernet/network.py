import torch
from torch import nn
from torch.nn import functional as F

from maskwright.models import boxes
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.network import ClassLayer, Detections, convolutions, initialised
from maskwright.models.observation import note_guesses


class CenterNet(BackboneNetwork):
    """A heat map of object centres for each class, and a box for each cell of the finest level."""

    def __init__(self, config, classes, pretrained):
        super().__init__(config, pretrained)
        self.config, self.stride, width = config, self.neck.strides[0], self.neck.channels
        self.hidden = convolutions(width, width, 1)
        self.heat = initialised(nn.Conv2d(width, classes, 1), std=0.01)
        self.deltas = initialised(nn.Conv2d(width, 4, 1), std=0.01)
        nn.init.constant_(self.heat.bias, -2)

    def _heads(self, images):
        """(B, classes, h, w) logits, (B, cells, 4) deltas, and each cell's (cells, 4) usual box."""
        finest, *coarser = self.pyramid(images)
        hidden = self.hidden(sum((F.interpolate(c, finest.shape[2:]) for c in coarser), finest))
        rows, columns = (torch.arange(side, device=images.device) for side in hidden.shape[2:])
        centres = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * self.stride
        half = self.config.usual_side / 2
        usual = torch.cat([centres - half, centres + half], 1)
        return self.heat(hidden).float(), self.deltas(hidden).float().flatten(2).mT, usual

    def losses(self, batch):
        logits, deltas, usual = self._heads(batch.images)
        heat_loss = box_loss = 0
        for n, is_real in enumerate(boxes.has_area(batch.truth.boxes)):
            true, labels = batch.truth.boxes[n][is_real], batch.truth.labels[n][is_real]
            squares = (usual[None] - true[:, None]).unflatten(2, (2, 2)).mean(2).square().sum(2)
            cells, count = squares.argmin(1), max(len(true), 1)
            peaks = torch.exp((squares.amin(1, keepdim=True) - squares) / (2 * self.stride**2))
            own = logits[n].flatten(1)
            wanted = torch.zeros_like(own).index_add(0, labels, peaks).clamp(max=1)
            bce = F.binary_cross_entropy_with_logits(own, wanted, reduction="none")
            heat_loss += (bce * (own.sigmoid() - wanted).square()).sum() / count
            box_loss += (deltas[n, cells] - boxes.encode(true, usual[cells])).abs().sum() / count
        return {"heat": heat_loss, "box": box_loss}

    def predict(self, batch, min_score):
        logits, deltas, usual = self._heads(batch.images)
        heat = (logits.sigmoid() * (logits == F.max_pool2d(logits, 3, 1, 1))).flatten(1)
        found = []
        for n, size in enumerate(batch.sizes):
            scores, places = heat[n].topk(min(self.config.detections, heat.shape[1]))
            note_guesses(scores)
            labels, cells = places // len(usual), places % len(usual)
            corners = boxes.clip(boxes.decode(deltas[n, cells], usual[cells]), size)
            is_kept = (scores >= min_score) & boxes.has_area(corners)
            found.append(Detections(corners, scores, labels, None).picked(is_kept))
        return found

    def class_layers(self):
        return [ClassLayer(self.heat)]

    def output_layers(self):
        return [self.heat, self.deltas]


build = CenterNet
