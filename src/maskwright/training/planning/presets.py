"""The presets: the numbers that don't come from the data."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A network's widths and limits, and the sizes and rates that it is trained at."""

    backbone: str
    as_published: bool
    """Keep every stage and level of the published networks, whether the objects need it or not."""
    width: int
    """Of the pyramid and the mask head."""
    box_head_width: int
    vgg_head_width: int
    """Of the layers that stand for VGG's fully connected ones."""
    decoder_width: int
    segnet_basic_width: int
    mask_convolutions: int
    refining_width: int
    """Of the mask head's second stage; 0 for none."""
    outputs_by_class: bool
    level_size: float
    training_proposals: int
    proposals: int
    regions_sampled: int
    jittered_copies: int
    score_by_overlap: bool
    iterative_refinement: bool
    """Needs one box for all classes."""

    small_object: int
    """The size, in pixels, that images are scaled to give the small objects."""
    small_object_on_one_map: int = 32
    """The same without a pyramid: two cells of the one map."""
    shortest_image: int
    longest_whole_image: int
    finest_image: int
    """The longer side of photographs whose objects vary in size, if they have the pixels."""
    magnified: bool
    """Prediction also looks at such photographs at twice that size."""
    mirrored: bool
    """Also predict on the mirror image."""
    crop: int
    tile: int
    rate: float
    """For a batch of two; it grows with the square root of the batch."""
    backbone_rate_share: float
    """Pretrained weights need a gentler rate than new ones."""
    orthogonal_rate_share: float


PRESETS = {
    "fast": Preset(
        backbone="resnet18",
        as_published=False,
        width=64,
        box_head_width=256,
        vgg_head_width=512,
        decoder_width=64,
        segnet_basic_width=32,
        mask_convolutions=3,
        refining_width=32,
        outputs_by_class=False,
        level_size=8,
        training_proposals=300,
        proposals=300,
        regions_sampled=128,
        jittered_copies=2,
        score_by_overlap=True,
        iterative_refinement=True,
        small_object=16,
        shortest_image=320,
        longest_whole_image=416,
        finest_image=512,
        magnified=False,
        mirrored=False,
        crop=256,
        tile=1024,
        rate=1e-3,
        backbone_rate_share=0.3,
        orthogonal_rate_share=2.0,
    ),
    "paper": Preset(
        backbone="resnet50",
        as_published=True,
        width=256,
        box_head_width=1024,
        vgg_head_width=4096,
        decoder_width=128,
        segnet_basic_width=64,
        mask_convolutions=4,
        refining_width=0,
        outputs_by_class=True,
        level_size=14,
        training_proposals=2000,
        proposals=1000,
        regions_sampled=512,
        jittered_copies=0,
        score_by_overlap=False,
        iterative_refinement=False,
        small_object=32,
        shortest_image=800,
        longest_whole_image=1344,
        finest_image=0,
        magnified=False,
        mirrored=False,
        crop=800,
        tile=1344,
        rate=1e-4,
        backbone_rate_share=0.5,
        orthogonal_rate_share=0.0,
    ),
}
PRESETS["accurate"] = replace(PRESETS["fast"], finest_image=640, magnified=True, mirrored=True)


def with_small_views(preset: Preset, has_instances: bool) -> Preset:
    """For a network whose every pixel is dear: smaller crops of smaller images."""
    if has_instances:
        return replace(
            preset, crop=160, small_object_on_one_map=20, longest_whole_image=192, finest_image=0
        )
    return replace(preset, crop=128, small_object=5, shortest_image=256)
