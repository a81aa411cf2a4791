"""The parts of a network's config that all families share. The model file stores a config whole."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from maskwright.core.labels.tasks import Task
from maskwright.core.options.model_table import MODELS
from maskwright.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    """The config of the backbone: which model it is, and how it is cut, frozen and deformed."""

    name: str
    """A timm model, or pvanet."""
    channels: int
    frozen_norm: bool
    """Batch norm keeps the statistics that it came with, as suits pretrained weights."""
    max_stride: int = 32
    dilated: bool = False
    """The stages past `max_stride` are kept, with dilation in the place of their stride."""
    deformable: Literal["none", "v1", "v2"] = "none"
    deformed_strides: list[int] | None = None
    """The strides of the stages that are deformable. Default: v1's last one, v2's last three."""
    hyper_feature: bool = False
    """PVANet's last map is its last three stages, joined at stride 16."""


@dataclass(frozen=True, kw_only=True)
class NeckConfig:
    """The config of the neck: an FPN, or a single map in its place."""

    pyramid: bool
    strides: list[int]
    width: int | None
    """None passes a single map on as it is."""


@dataclass(frozen=True, kw_only=True)
class Dinov2Config:
    """The config of a frozen DINOv2, whose features the neck adds to the backbone's."""

    width: int = 384
    """384 is DINOv2-small, and 768 is DINOv2-base."""
    taps: list[int]
    """The blocks, counted from 1, whose outputs are read."""
    patches: int
    """Along every 32 pixels."""
    input_statistics: list[list[float]] = field(default_factory=list)
    """The mean and deviation that the images come standardised by, if they aren't DINOv2's own."""

    def fed_with(self, mean: list[float], std: list[float]) -> "Dinov2Config":
        """Return the config for input images that were standardised by this mean and deviation."""
        is_own = (mean, std) == (IMAGENET_MEAN, IMAGENET_STD)
        return replace(self, input_statistics=[] if is_own else [mean, std])


@dataclass(frozen=True, kw_only=True)
class SamConfig:
    """The sizes of a Segment Anything 2.1 model. The defaults are SAM 2.1-tiny's."""

    trunk_width: int = 96
    stages: list[int] = field(default_factory=lambda: [1, 2, 7, 2])
    """Blocks in each of Hiera's four stages."""
    global_blocks: list[int] = field(default_factory=lambda: [5, 7, 9])
    """Those that attend to the whole image, and not within windows."""
    width: int = 256


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """The conventions of the toolkit that a model was imported from.

    `interop/NAME/conventions.py` extends it as `Conventions`, with that toolkit's own settings.
    """

    name: str
    is_fine_tuned: bool = False
    """A fine-tuned model keeps only the conventions that its weights depend on."""
    network: ClassVar[Callable[..., Any]]
    """Builds the network, in place of the family's `build`."""
    preprocessing: ClassVar[type[Preprocessing]]
    """Resizes images as the toolkit does, until the model is fine-tuned."""

    def adapt_backbone(self, body: Any) -> None:
        """Change a new timm model to the toolkit's variant of it."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Base class of every family's config: the model's name, and its shared parts."""

    model: str
    backbone: BackboneConfig
    neck: NeckConfig | None = None
    dinov2: Dinov2Config | None = None
    sam: SamConfig | None = None
    """In prediction, SAM draws the masks of a detector's boxes."""
    toolkit: Toolkit | None = None
    flipped_classes: list[int] = field(default_factory=list)
    """The class that each class becomes in a mirror image. Empty if none changes."""
    output_formats: ClassVar[tuple[str, ...]] = ()
    """The names of the formats that `predict` always writes for it, besides its task's."""
    is_anomaly_model: ClassVar[bool] = False
    """It scores how unusual each place is, as a heat map. So to it an unusual image is a finding,
    and no reason to try another scale or exposure."""
    has_catch_all_class: ClassVar[bool] = False
    """Its last class is for objects of any kind that the others don't name."""

    @property
    def task(self) -> Task:
        """What the network predicts."""
        return MODELS[self.model].task

    @property
    def shrink(self) -> int:
        """How many times smaller than the scaled image the one is that the backbone sees."""
        return 1

    @property
    def image_levels(self) -> int:
        """How many sizes of an image the network looks at, each half of the one before."""
        return 1

    @property
    def training_zoom(self) -> tuple[float, float]:
        """The smallest and the largest zoom that training shows the scaled image at."""
        return 1.0, 1.0

    @property
    def prediction_cost(self) -> float:
        """The time to predict on a pixel, as a share of the time to train on one."""
        return 0.5

    @property
    def takes_int8(self) -> bool:
        """Whether networks of this kind are known to score as well in 8 bits as in float32."""
        return False

    @staticmethod
    def encoding_cost(patches: float) -> float:
        """The share that DINOv2 adds to `prediction_cost`, with so many patches along 32 pixels."""
        return 0.65 * patches**2

    def quick(self) -> Self:
        """Return the config for `--quick`: without SAM and test-time augmentation."""
        return replace(self, sam=None)

    def with_fewer_passes(self, largest_object: float) -> dict[str, Self | None]:
        """Name each pass over an image that may be needless, with the config that lacks it; or
        with None if it can't be left out for objects of up to so many scaled pixels."""
        return {}

    def for_fine_tuning(self) -> Self:
        """Return the config to fine-tune with: without SAM, and without those imported conventions
        that the weights don't depend on."""
        toolkit = self.toolkit and replace(self.toolkit, is_fine_tuned=True)
        return replace(self, sam=None, toolkit=toolkit)

    def limit_warning(self) -> str:
        """The warning, to follow an image's name, that a limit may have cut its count short."""
        return "is too crowded for this model, so its count may be too low."
