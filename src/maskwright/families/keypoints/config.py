"""The config of a Keypoint R-CNN."""

from dataclasses import dataclass, field, replace
from typing import Self

from maskwright.core.labels.tasks import Task, task_of_objects
from maskwright.families.rcnn import config as rcnn
from maskwright.models.architecture import BackboneConfig


@dataclass(frozen=True, kw_only=True)
class TopDownConfig:
    """The config of a keypoint head that reads a crop of each object with its own backbone."""

    keypoints: int
    backbone: BackboneConfig
    width: int
    """Of the decoder at stride 8. It is twice as wide at stride 16, and half as wide at 4."""
    crop_size: list[int]
    """The width and height that each object is resized to."""
    padding: float
    """A crop shows at least this many times the object's box."""
    detector_shrink: int
    """The detector sees the image this many times smaller than the head does."""
    crops_sampled: int
    """From each training image."""
    max_rotation: float
    """Of a training crop, in degrees either way."""
    flipped: list[int] = field(default_factory=list)
    """Each point's partner, if prediction also reads each crop's mirror image."""
    erased_share: float = 0.0
    """Of the training views, those that the detector sees with the objects painted out."""
    classes_without_points: list[int] = field(default_factory=list)
    """The classes whose objects often have no labelled point, and so need none to be found."""


@dataclass(frozen=True, kw_only=True)
class Config(rcnn.Config):
    """The config of a detector that has either a `keypoint_head` or a `top_down` one."""

    top_down: TopDownConfig | None = None

    @property
    def task(self) -> Task:
        return task_of_objects(masks=bool(self.mask_head), keypoints=True).name

    @property
    def shrink(self) -> int:
        return self.top_down.detector_shrink if self.top_down else 1

    def quick(self) -> Self:
        top_down = self.top_down and replace(self.top_down, flipped=[])
        return replace(super().quick(), top_down=top_down)
