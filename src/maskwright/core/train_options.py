"""Every option of `train`: the flags, their help, the Python keywords and the TOML keys.

None always means "not given": the plan decides.
"""

import math
import reprlib
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

from maskwright.core.errors import MaskwrightError
from maskwright.core.memory import parse_size
from maskwright.core.read_options import ReadOptions
from maskwright.core.spelling import require_fields, suggestion

SETTINGS_FILE = "settings.toml"
ModelName = Literal[
    "mask-rcnn", "faster-rcnn", "rfcn", "semantic-fpn", "segnet", "segnet-basic", "deconvnet"
]
Freeze = Literal["none", "stem", "stage1", "stage2", "stage3", "backbone", "neck"]


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: ModelName | None = None
    """The kind of network. The default follows the labels."""
    preset: Literal["fast", "paper"] | None = None
    """fast: for a laptop, the default on a CPU. paper: as published, the default on a GPU."""
    backbone: str | None = None
    """Any timm model that yields feature maps, such as resnet50 or convnext_tiny."""
    backbone_weights: str | None = None
    """imagenet (downloaded once), none, or a file of timm weights."""
    init: str | None = None
    """Fine-tune this run folder or model file; or coco, the best start for everyday objects."""
    neck: Literal["fpn", "none"] | None = None
    """A feature pyramid, or one map at stride 16."""
    pooler: Literal["align", "pool", "deformable"] | None = None
    """How the box head reads a region."""
    deformable: Literal["none", "v1", "v2"] | None = None
    """Deformable convolutions in the later stages of a ResNet or VGG."""
    max_stride: int | None = None
    """Leave out the backbone's stages that are coarser than this: 16 or 32."""
    anchor_sizes: list[float] | None = None
    """Anchor sizes in pixels after scaling, smallest first."""
    anchor_ratios: list[float] | None = None
    """Anchor heights divided by their widths."""
    detections: int | None = None
    """Objects to make room for in an image or tile. The room grows when they fill it."""


@dataclass(frozen=True, kw_only=True)
class BudgetOptions:
    minutes: float | None = None
    """End the whole command in this time."""
    steps: int | None = None
    """Train for this many steps."""
    epochs: float | None = None
    """Train for this many passes over the images."""


@dataclass(frozen=True, kw_only=True)
class LearningOptions:
    image_size: int | None = None
    """Bring the longer side of every image to this many pixels."""
    scale: float | None = None
    """Scale every image by this factor."""
    crop: int | None = None
    """Train on square crops of this many pixels after scaling; 0 for whole images."""
    batch_size: int | None = None
    """Images a step, over all devices."""
    lr: float | None = None
    """The highest learning rate."""
    augment: Literal["none", "flip", "full"] | None = None
    """How to vary the training images. full: flips, zoom and colour."""
    freeze: Freeze | None = None
    """Keep the network fixed up to and including this part; neck trains the heads alone."""
    ohem: bool | None = None
    """Train the box head on the regions that it gets most wrong."""
    class_balance: Literal["none", "sqrt", "median"] | None = None
    """Class weights for label maps: median frequency, its square root, or none."""
    seed: int | None = None
    """Fixes every random draw."""
    val: str | None = None
    """A dataset to validate on. Default: the dataset's own split, else a seeded one."""
    val_fraction: float | None = None
    """The share of the images to hold out for validation; 0 turns validation off."""


@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    device: str | None = None
    """cpu, cuda, cuda:1 or mps. Default: the fastest here."""
    devices: int | None = None
    """How many GPUs, or CPU processes, to train on."""
    memory_limit: str | None = None
    """The most memory to use, such as 3GB; with GPUs, on each card. Default: what is free."""
    precision: Literal["float32", "bfloat16", "float16"] | None = None
    """What the layers compute in. Default: 16 bits on an NVIDIA card, else float32."""
    checkpoint_steps: int | None = None
    """Save the training state every so many steps. Default: by time."""
    tensorboard: bool | None = None
    """Also log the losses and scores for TensorBoard, in the run's folder."""


_MAY_BE_ZERO = {"crop", "seed", "val_fraction"}
# Giving one option of a group replaces whatever a file said about the others.
_ALTERNATIVES = ({"minutes", "steps", "epochs"}, {"image_size", "scale"}, {"val", "val_fraction"})


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ReadOptions, MachineOptions, LearningOptions, BudgetOptions, ModelOptions):
    def __post_init__(self) -> None:
        super().__post_init__()
        for group in (ModelOptions, BudgetOptions, LearningOptions, MachineOptions):
            for name, hint in get_type_hints(group).items():
                if (value := getattr(self, name)) is not None:
                    object.__setattr__(self, name, _checked(name, value, get_args(hint)[0]))
        if self.image_size and self.scale:
            raise MaskwrightError("--image-size and --scale both set the scale; give only one.")
        if self.val and self.val_fraction:
            raise MaskwrightError("--val and --val-fraction both choose images; give only one.")
        if self.val_fraction and self.val_fraction >= 1:
            raise MaskwrightError("--val-fraction must be below 1, such as 0.1.")
        if self.memory_limit:
            try:
                parse_size(self.memory_limit)
            except ValueError as error:
                raise MaskwrightError(f"--memory-limit: {error}.") from None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Options by name, spelt with dashes or underscores."""
        values = {name.replace("-", "_"): value for name, value in values.items()}
        require_fields(values, cls)
        return cls(**values)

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
        except MaskwrightError as error:
            raise MaskwrightError(f"{path}: {error}") from None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def over(self, defaults: Self) -> Self:
        """These options, and for those that aren't given, the `defaults`."""
        given = self.given()
        replaced = {name for group in _ALTERNATIVES if group & given.keys() for name in group}
        return self.of({k: v for k, v in defaults.given().items() if k not in replaced} | given)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as a plain `kind`, or a refusal."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays, as a sweep makes them
        value = value.tolist()
    ending = "."
    if get_origin(kind) is Literal:
        if value in get_args(kind):
            return value
        wanted, ending = f"one of {', '.join(get_args(kind))}", suggestion(value, get_args(kind))
    elif get_origin(kind) is list:
        if isinstance(value, list | tuple) and value:
            return [_checked(name, item, float) for item in value]
        wanted = "a list of numbers"
    elif kind in (int, float):
        is_number = isinstance(value, int | float) and math.isfinite(value) and kind(value) == value
        if is_number and (value > 0 or (value == 0 and name in _MAY_BE_ZERO)):
            return kind(value)
        wanted = "a whole number" if kind is int else "a number"
        wanted += " from 0 up" if name in _MAY_BE_ZERO else " above 0"
    elif isinstance(value, kind) or (kind is str and isinstance(value, Path)):
        return kind(value)
    else:
        wanted = "text" if kind is str else "true or false"
    raise MaskwrightError(f"{flag(name)} must be {wanted}, not {reprlib.repr(value)}{ending}")
