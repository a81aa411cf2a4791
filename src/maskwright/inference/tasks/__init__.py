"""The upper half of the task record: how predictions are merged, measured, drawn and written."""

from typing import Any

from maskwright.core.tasks import BOXES, LABEL_MAPS, MASKS, Task
from maskwright.inference.tasks.handling import Handling
from maskwright.inference.tasks.label_maps import LabelMapHandling
from maskwright.inference.tasks.objects import ObjectHandling

HANDLING: dict[Task, type[Handling[Any, Any]]] = {
    BOXES.name: ObjectHandling,
    MASKS.name: ObjectHandling,
    LABEL_MAPS.name: LabelMapHandling,
}
