"""What differs between objects and label maps: how they are merged, measured, drawn and written."""

from typing import Any

from maskwright.core.labels.tasks import LABEL_MAPS, OBJECT_TASKS, Task
from maskwright.inference.tasks.handling import Handling
from maskwright.inference.tasks.label_maps import LabelMapHandling
from maskwright.inference.tasks.objects import ObjectHandling

HANDLING: dict[Task, type[Handling[Any, Any]]] = {
    **{task.name: ObjectHandling for task in OBJECT_TASKS},
    LABEL_MAPS.name: LabelMapHandling,
}
