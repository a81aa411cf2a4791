"""The upper half of the task record: how a task's predictions are merged, drawn and written."""

from collections.abc import Callable
from typing import Any, NamedTuple

from PIL import Image

from maskwright.core.tasks import BOXES, LABEL_MAPS, MASKS
from maskwright.inference.tiling.join_label_maps import join_label_maps
from maskwright.inference.tiling.join_objects import join_objects
from maskwright.report import overlay, splash


class Handling(NamedTuple):
    """What is done with one task's predictions.

    Args:
        join: merges the predictions of an image's tiles.
        overlay: draws them, for `--style overlay`.
        splash: the same, for `--style splash`.
        writer: of the file that is always written; named as in `writers/registry.py`.
    """

    join: Callable[..., Any]
    overlay: Callable[..., Image.Image]
    splash: Callable[..., Image.Image]
    writer: str


_OBJECTS = Handling(join_objects, overlay.draw_instances, splash.splash_instances, "standard:coco")
_PIXELS = Handling(join_label_maps, overlay.draw_label_map, splash.splash_label_map, "standard:png")
HANDLING = {BOXES.name: _OBJECTS, MASKS.name: _OBJECTS, LABEL_MAPS.name: _PIXELS}
