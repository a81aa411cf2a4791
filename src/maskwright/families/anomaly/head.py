"""The head that learns labelled defects from frozen features, one patch at a time."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SOUND, UNKNOWN = -1, -2
"""The labels of a patch with no defect, and of one that is ignored or at a defect's edge."""
_DEFECTIVE, _USUAL, _HARD = 48, 112, 96
"""The patches of each kind in a batch. The hard ones are the sound ones that score highest."""
_HARD_SHARE, _MININGS = 0.02, 6
_DROPOUT, _WEIGHT_DECAY = 0.3, 0.1


class DefectHead(nn.Module):
    """A perceptron that gives each patch a logit for being defective, and then one for each
    class."""

    def __init__(self, features: int, width: int, classes: int) -> None:
        super().__init__()
        self.mean, self.std = nn.Buffer(torch.zeros(features)), nn.Buffer(torch.ones(features))
        self.hidden, self.logits = nn.Linear(features, width), nn.Linear(width, 1 + classes)

    def forward(self, features: Tensor, kept: Tensor | None = None) -> Tensor:
        """Compute (N, 1 + classes) logits. `kept` is dropout's factor for each feature."""
        inputs = (features - self.mean) / self.std
        return self.logits(self.hidden(inputs if kept is None else inputs * kept).relu()).float()

    def loss(self, features: Tensor, labels: Tensor, kept: Tensor | None = None) -> Tensor:
        """Cross-entropy for being defective, plus that for the class of the patches that are."""
        logits, is_defect = self(features, kept), labels >= 0
        classes = F.cross_entropy(logits[:, 1:], labels, ignore_index=SOUND, reduction="sum")
        defects = F.binary_cross_entropy_with_logits(logits[:, 0], is_defect.float())
        return defects + classes / len(labels)

    def standardise(self, features: Tensor) -> None:
        """Measure the mean and deviation of the inputs, on an even sample of these."""
        std, mean = torch.std_mean(features[:: len(features) // 4096 + 1].float(), 0)
        self.mean.copy_(mean)
        self.std.copy_(std + 0.1 * std.mean() + 1e-6)

    @torch.enable_grad()
    def learn(
        self,
        patches: tuple[Tensor, Tensor, Tensor],
        lr: float,
        generator: torch.Generator,
        progress: Callable[[int, float], float],
    ) -> None:
        """Train by AdamW with hard-negative mining, until `progress` reaches 1.

        Args:
            patches: their features, their labels, and how often to draw each defective one.
            progress: is told of each step and its loss, and returns the share of the budget spent.
        """
        (features, labels, odds), device = patches, self.mean.device
        defective, sound = (labels >= 0).nonzero()[:, 0], (labels == SOUND).nonzero()[:, 0]
        optimiser = torch.optim.AdamW(self.parameters(), lr, weight_decay=_WEIGHT_DECAY)
        hard, step, minings, spent = sound, 0, 1, 0.0

        def some(rows: Tensor, count: int) -> Tensor:
            return rows[torch.randint(len(rows), (count,), generator=generator)]

        while spent < 1:
            if spent * _MININGS >= minings:
                with torch.no_grad():
                    scores = [self(features[rows].to(device))[:, 0] for rows in sound.split(4096)]
                top = torch.cat(scores).topk(int(_HARD_SHARE * len(sound)) + 1).indices
                hard, minings = sound[top.cpu()], int(spent * _MININGS) + 1
            drawn = torch.multinomial(odds[defective], _DEFECTIVE, True, generator=generator)
            rows = torch.cat([defective[drawn], some(sound, _USUAL), some(hard, _HARD)])
            kept = torch.rand(len(rows), features.shape[1], generator=generator) > _DROPOUT
            batch = features[rows].float(), labels[rows], kept / (1 - _DROPOUT)
            loss = self.loss(*(each.to(device) for each in batch))
            optimiser.param_groups[0]["lr"] = lr * (1 - spent)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            spent = progress(step := step + 1, loss.item())
