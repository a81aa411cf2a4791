"""The numbers of each preset that don't come from the data, as far as all families share them."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A network's backbone and width, and the sizes and rates that it is trained at."""

    backbone: str
    as_published: bool
    """Keep every stage and level of the published networks, whether the objects need it or not."""
    width: int
    """Of the pyramid."""
    vgg_head_width: int
    """Of the layers that stand for VGG's fully connected ones."""
    small_object: int
    """The size, in pixels, that images are scaled to give the small objects."""
    shortest_image: int
    longest_whole_image: int
    crop: int
    tile: int
    lr: float
    """For a batch of two; it grows with the square root of the batch."""
    backbone_lr_share: float
    """Pretrained weights need a gentler rate than new ones."""
    muon_lr_share: float


PRESETS = {
    "fast": Preset(
        backbone="resnet18",
        as_published=False,
        width=64,
        vgg_head_width=512,
        small_object=16,
        shortest_image=320,
        longest_whole_image=416,
        crop=256,
        tile=1024,
        lr=1e-3,
        backbone_lr_share=0.3,
        muon_lr_share=2.0,
    ),
    "paper": Preset(
        backbone="resnet50",
        as_published=True,
        width=256,
        vgg_head_width=4096,
        small_object=32,
        shortest_image=800,
        longest_whole_image=1344,
        crop=800,
        tile=1344,
        lr=1e-4,
        backbone_lr_share=0.5,
        muon_lr_share=0.0,
    ),
}
PRESETS["accurate"] = replace(PRESETS["fast"])
