"""The numbers of each preset that only an R-CNN has."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class RCNNPreset:
    """The sizes of an R-CNN's heads, and its limits, under one preset."""

    box_head_width: int
    mask_head_width: int
    mask_convolutions: int
    refining_width: int
    outputs_by_class: bool
    level_size: float
    training_proposals: int
    proposals: int
    regions_sampled: int
    foreground_share: float
    jittered_copies: int
    finest_image: int
    """The longer side of photographs whose objects vary in size, if they have the pixels."""
    magnified: bool = False
    """Prediction also looks at such photographs at twice that size."""
    hflip: bool = False
    """Prediction also looks at the mirror image."""


RCNN_PRESETS = {
    "fast": RCNNPreset(
        box_head_width=256,
        mask_head_width=64,
        mask_convolutions=3,
        refining_width=32,
        outputs_by_class=False,
        level_size=8,
        training_proposals=300,
        proposals=300,
        regions_sampled=128,
        foreground_share=0.5,
        jittered_copies=2,
        finest_image=512,
    ),
    "paper": RCNNPreset(
        box_head_width=1024,
        mask_head_width=256,
        mask_convolutions=4,
        refining_width=0,
        outputs_by_class=True,
        level_size=14,
        training_proposals=2000,
        proposals=1000,
        regions_sampled=512,
        foreground_share=0.25,
        jittered_copies=0,
        finest_image=0,
    ),
}
RCNN_PRESETS["accurate"] = replace(
    RCNN_PRESETS["fast"], finest_image=640, magnified=True, hflip=True
)
