"""What differs between predicting objects and predicting label maps."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PIL import Image

from maskwright.core.sample import Task
from maskwright.inference.tiling.join_label_maps import join_label_maps
from maskwright.inference.tiling.join_objects import join_objects
from maskwright.report import overlay, splash

Draw = Callable[[Any, Any, Sequence[str]], Image.Image]


class Handling(NamedTuple):
    join: Callable[..., Any]
    draw: Draw
    draw_on_frame: Draw
    splash: Draw


_OBJECTS = Handling(
    join_objects, overlay.draw_instances, overlay.draw_instances_on_frame, splash.splash_instances
)
HANDLING: dict[Task, Handling] = {
    "boxes": _OBJECTS,
    "masks": _OBJECTS,
    "label_maps": Handling(
        join_label_maps,
        overlay.draw_label_map,
        overlay.draw_label_map_on_frame,
        splash.splash_label_map,
    ),
}
