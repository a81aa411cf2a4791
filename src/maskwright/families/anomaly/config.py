"""The config of an anomaly model."""

from dataclasses import dataclass

from maskwright.core.results.file_names import HEAT_MAPS
from maskwright.models.architecture import Architecture


@dataclass(frozen=True, kw_only=True)
class LevelConfig:
    """One size at which the network looks at an image. Each has a memory and a head of its own."""

    zoom: float
    taps: list[int]
    """The blocks of DINOv2 that are read, counted from 1. Other backbones are read at strides 8
    and 16."""
    window: int
    """The most patches along a side that are encoded together."""
    memory: int
    """How many patches the memory holds, for each tap."""
    neighbours: int = 3
    """A distance is the mean of so many, so that stray patches in the memory excuse nothing."""


@dataclass(frozen=True, kw_only=True)
class Config(Architecture):
    """The levels of an anomaly model, finest first. Its last class is for defects of no labelled
    kind."""

    levels: list[LevelConfig]
    head_width: int
    """0 if no defect was labelled, and there is no head."""
    regions: int
    """The most regions that are outlined in an image."""

    is_anomaly_model = has_catch_all_class = True
    output_formats = (HEAT_MAPS,)
