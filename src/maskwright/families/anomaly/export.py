"""The sizes of an exported anomaly model's outputs."""

from dataclasses import dataclass
from typing import Any, ClassVar

from maskwright.families.anomaly.config import Config
from maskwright.families.anomaly.regions import MASK_SIZE
from maskwright.models.model_file import ModelCard
from maskwright.models.network import GraphLimits


@dataclass(frozen=True, kw_only=True)
class _Limits(GraphLimits):
    """A row for each region that is outlined, and the heat map."""

    counts_objects = False
    own_outputs: ClassVar[dict[str, list[int | str]]] = {
        "heat_map": ["patch_rows", "patch_columns"]
    }

    def apply(self, network: Any, pixels: int) -> None:
        network.most_regions = self.rows


def limits_of(card: ModelCard, rows: int | None = None) -> GraphLimits:
    """Make room for `rows` regions, or else for as many as the model outlines."""
    assert isinstance(card.architecture, Config)
    return _Limits(rows=rows or card.architecture.regions, mask_size=MASK_SIZE)
