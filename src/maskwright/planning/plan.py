"""The plan: everything that is decided before a run starts."""

from dataclasses import dataclass, field, replace
from typing import Any

from maskwright.core.options.train_options import Freeze, TrainOptions
from maskwright.models.model_file import ModelCard


@dataclass(frozen=True)
class Hardware:
    """What the plan needs to know of the machine: whether it has a GPU, and how fast it is."""

    accelerated: bool
    devices: int
    speed: float = 1.0
    """Of all the CPU's cores that train, as a multiple of two cores of a laptop."""
    widest_dinov2: int = 768
    """The width of the largest DINOv2 whose weights can be fetched; 0 if none can."""
    reaches_sam: bool = True
    reaches_larger_backbone: bool = True


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The hyperparameters of training: optimiser, sampling and augmentation."""

    seed: int
    batch_size: int
    lr: float
    """The peak learning rate."""
    backbone_lr_share: float
    muon_lr_share: float = 0.0
    """Muon's learning rate for the hidden layers outside the backbone, as a share of `lr`;
    0 leaves them to AdamW."""
    muon_backbone: bool = False
    """The backbone is not pretrained, so Muon serves its layers too."""
    freeze: Freeze
    crop: int
    """The side of the training crops, in scaled pixels; 0 for whole images."""
    centred_share: float
    """Of the crops, those that are placed on an object."""
    empty_share: float
    """Of the images drawn, those that have no object."""
    hflip: bool
    vflip: bool
    transpose: bool
    """With both flips, this gives every quarter turn."""
    jitter: bool
    """Scale jitter and colour jitter."""
    stretch: float = 1.0
    """Aspect jitter: the largest factor by which an image's width changes against its height."""
    class_weights: list[float] | None
    encodes_reflections: bool = False
    """DINOv2 encodes each reflection of an image. Otherwise one encoding is reflected."""
    copy_paste: float = 0.0
    """The share of the views that get objects from other images."""
    tries_sam: bool = False
    """At the end, SAM's masks are scored against the model's own, and kept if they are better."""


@dataclass(frozen=True)
class Plan:
    """Everything that is decided before a run starts. A checkpoint stores it whole."""

    settings: TrainOptions
    card: ModelCard
    recipe: Recipe
    asked: dict[str, Any] = field(compare=False)
    """The options as they were given, a few of which the plan may have had to overrule."""

    def cropped(self, side: int) -> "Plan":
        """The same plan on smaller views, in training and in prediction."""
        tile = min(self.card.tile, 2 * side)
        card = replace(self.card, tile=tile, tile_overlap=min(self.card.tile_overlap, tile // 3))
        settings = replace(self.settings, crop=side // card.architecture.shrink)
        return replace(self, settings=settings, card=card, recipe=replace(self.recipe, crop=side))
