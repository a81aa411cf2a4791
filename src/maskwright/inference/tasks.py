"""What differs between predicting objects and predicting label maps."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from maskwright.core.sample import Task
from maskwright.inference.join_label_maps import join_label_maps
from maskwright.inference.join_objects import join_objects
from maskwright.inference.outputs import Write, label_map_files, predictions_json
from maskwright.models.model_file import ModelCard
from maskwright.report.overlay import draw_instances, draw_label_map


class Handling(NamedTuple):
    join: Callable[..., Any]
    draw: Callable[[Any, Any, Sequence[str]], Image.Image]
    writer: Callable[[Path, ModelCard], AbstractContextManager[Write]]


_OBJECTS = Handling(join_objects, draw_instances, predictions_json)
HANDLING: dict[Task, Handling] = {
    "boxes": _OBJECTS,
    "masks": _OBJECTS,
    "label_maps": Handling(join_label_maps, draw_label_map, label_map_files),
}
