"""Every option of `train`: the flags, their help, the Python keywords and the TOML keys.

None always means "not given": the plan decides.
"""

import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from maskwright.core.errors import MaskwrightError
from maskwright.core.memory import parse_size
from maskwright.core.options.checking import (
    Count,
    Natural,
    Positive,
    Positives,
    Share,
    flag,
    one_of,
)
from maskwright.core.options.model_table import MODELS
from maskwright.core.options.read_options import ReadOptions

SETTINGS_FILE = "settings.toml"
if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = one_of(MODELS)
Freeze = Literal["none", "stem", "stage1", "stage2", "stage3", "backbone", "neck"]


@dataclass(frozen=True, kw_only=True)
class MainOptions:
    """The options that matter most, which the help shows first."""

    minutes: Positive | None = None
    """End the whole command in this time."""
    preset: Literal["fast", "accurate", "paper"] | None = None
    """fast: quick to train and to predict. accurate: adds large pretrained models, and grows
    with the budget; the default on a GPU. paper: the network as published."""
    init: str | None = None
    """Fine-tune this run folder or model file; or coco, for everyday objects."""


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options for the network's architecture and first weights."""

    model: ModelName | None = None
    """The kind of network. The default follows the labels; anomaly needs none."""
    backbone: str | None = None
    """Any timm model that yields feature maps, such as resnet50 or convnext_tiny; or pvanet."""
    backbone_weights: str | None = None
    """imagenet or dinov2 (downloaded once), none, or a file of timm weights."""
    neck: Literal["fpn", "none"] | None = None
    """A feature pyramid, or one map at stride 16."""
    pooler: Literal["align", "pool", "deformable"] | None = None
    """How the box head reads a region."""
    deformable: Literal["none", "v1", "v2"] | None = None
    """Deformable convolutions in the later stages of a ResNet or VGG."""
    max_stride: Count | None = None
    """Leave out the backbone's stages that are coarser than this: 16 or 32."""
    anchor_sizes: Positives | None = None
    """Anchor sizes in pixels after scaling, smallest first."""
    anchor_ratios: Positives | None = None
    """Anchor heights divided by their widths."""
    detections: Count | None = None
    """Objects to make room for in an image or tile. The room grows when they fill it."""


@dataclass(frozen=True, kw_only=True)
class BudgetOptions:
    """The options that set how long to train, besides `minutes`."""

    steps: Count | None = None
    """Train for this many steps."""
    epochs: Positive | None = None
    """Train for this many passes over the images."""


@dataclass(frozen=True, kw_only=True)
class LearningOptions:
    """The options for scaling, augmentation, optimisation and validation."""

    image_size: Count | None = None
    """Bring the longer side of every image to this many pixels."""
    scale: Positive | None = None
    """Scale every image by this factor."""
    image_levels: Literal[1, 2, 3, 4] | None = None
    """Look for objects at so many sizes: the scaled image, half of that, and so on. Of three or
    more, training leaves out the first unless the small objects need it."""
    crop: Natural | None = None
    """Train on square crops of this many pixels after scaling; 0 for whole images."""
    batch_size: Count | None = None
    """Images a step, over all devices."""
    lr: Positive | None = None
    """The highest learning rate."""
    augment: Literal["none", "flip", "full"] | None = None
    """How to vary the training images. full: zoom, colour, and the flips that suit them."""
    freeze: Freeze | None = None
    """Keep the network fixed up to and including this part; neck trains the heads alone."""
    ohem: bool | None = None
    """Train the box head on the regions that it gets most wrong."""
    class_balance: Literal["none", "sqrt", "median"] | None = None
    """Class weights for label maps: median frequency, its square root, or none."""
    seed: Natural | None = None
    """Fixes every random draw."""
    val: str | None = None
    """A dataset to validate on. Default: the dataset's own split, else a seeded one."""
    val_fraction: Share | None = None
    """The share of the images to hold out for validation; 0 turns validation off."""
    max_miss_rate: Share | None = None
    """Store the threshold that lets at most this share of the defective images pass, such as 0.05,
    and hold out enough of them to choose it. The model then gives verdicts."""
    false_alarm_rate: Share | None = None
    """For an anomaly model: the share of sound images that fail, on average. Default: 0.05."""
    group_by: str | None = None
    """Keep the shots of one specimen on one side of the split: folder, prefix (the file's name up
    to its last _, -, space or dot), or a regular expression for the part of the path that names
    it."""


@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    """The options for devices, memory, precision and logging."""

    device: str | None = None
    """cpu, cuda, cuda:1 or mps. Default: the fastest here."""
    devices: Count | None = None
    """How many GPUs, or CPU processes, to train on."""
    memory_limit: str | None = None
    """The most memory to use, such as 3GB; on each GPU, if any. Default: what is free."""
    precision: Literal["float32", "bfloat16", "float16"] | None = None
    """What the layers compute in. Default: 16 bits on an NVIDIA GPU, else float32."""
    checkpoint_steps: Count | None = None
    """Save the training state every so many steps. Default: by time."""
    tensorboard: bool | None = None
    """Also log the losses and scores for TensorBoard, in the run's folder."""


# Giving one option of a group replaces whatever a file said about the others.
_ALTERNATIVES = (
    {"minutes", "steps", "epochs"},
    {"image_size", "scale"},
    {"val", "val_fraction"},
    {"max_miss_rate", "false_alarm_rate"},
)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(
    ReadOptions, MachineOptions, LearningOptions, BudgetOptions, ModelOptions, MainOptions
):
    """All the options of `train`, checked."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size and self.scale:
            raise MaskwrightError("--image-size and --scale both set the scale; give only one.")
        if self.val and self.val_fraction:
            raise MaskwrightError("--val and --val-fraction both choose images; give only one.")
        if self.val_fraction and self.val_fraction >= 1:
            raise MaskwrightError("--val-fraction must be below 1, such as 0.1.")
        for name in ("max_miss_rate", "false_alarm_rate"):
            if getattr(self, name) in (0, 1):
                raise MaskwrightError(f"{flag(name)} must lie between 0 and 1, such as 0.05.")
        if self.max_miss_rate and self.false_alarm_rate:
            raise MaskwrightError(
                "--max-miss-rate and --false-alarm-rate both set the threshold; give only one."
            )
        if self.max_miss_rate and self.val_fraction == 0:
            raise MaskwrightError("--max-miss-rate needs held-out images; drop --val-fraction 0.")
        if self.memory_limit:
            try:
                parse_size(self.memory_limit)
            except ValueError as error:
                raise MaskwrightError(f"--memory-limit: {error}.") from None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            return cls.of(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise MaskwrightError(f"{path} can't be read: {error.strerror}.") from None
        except ValueError as error:
            raise MaskwrightError(
                f"{path} is not TOML in UTF-8: {error}. Write lines such as: "
                "model = 'mask-rcnn', with Windows paths in single quotes."
            ) from None
        except RecursionError:
            raise MaskwrightError(
                f"{path} is nested too deeply to be options. Write lines such as: model = 'rfcn'."
            ) from None
        except MaskwrightError as error:
            raise MaskwrightError(f"{path}: {error}") from None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def over(self, defaults: Self) -> Self:
        """Merge two sets of options: these win, and `defaults` fills in those that aren't given."""
        given = self.given()
        replaced = {name for group in _ALTERNATIVES if group & given.keys() for name in group}
        return self.of({k: v for k, v in defaults.given().items() if k not in replaced} | given)
