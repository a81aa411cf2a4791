"""Every model, by name. A new family is a folder in `families/` and a line here.

Families are named and not imported, so that `--help` lists the models without torch.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from maskwright.core.labels.tasks import TASKS, Task
from maskwright.core.options.read_options import Unlabelled


class ModelSpec(NamedTuple):
    """What a model predicts, and the package of its family."""

    task: Task
    family: str
    is_fitted: bool = False
    """It is fitted in one pass by its family's `fitting:fit`, and not by the training loop."""
    extends: tuple[str, ...] = ()
    """The models that it adds a head to. `--init` makes it from one, if the labels ask for it."""
    unlabelled: Unlabelled | None = None
    """Its default for `--unlabelled`."""

    def part(self, name: str) -> Any:
        """Import a part of the family, such as "config:Config". `families` lists the parts."""
        return resolve_name(f"{self.family}.{name}")


_RCNN, _SEGMENTATION = "maskwright.families.rcnn", "maskwright.families.segmentation"

# The first model of each task is its default.
MODELS = {
    "mask-rcnn": ModelSpec("masks", _RCNN),
    "faster-rcnn": ModelSpec("boxes", _RCNN),
    "rfcn": ModelSpec("boxes", _RCNN),
    "keypoint-rcnn": ModelSpec(
        "keypoints", "maskwright.families.keypoints", extends=("mask-rcnn", "faster-rcnn")
    ),
    "anomaly": ModelSpec(
        "masks", "maskwright.families.anomaly", is_fitted=True, unlabelled="empty"
    ),
    "semantic-fpn": ModelSpec("label_maps", _SEGMENTATION),
    "segnet": ModelSpec("label_maps", _SEGMENTATION),
    "segnet-basic": ModelSpec("label_maps", _SEGMENTATION),
    "deconvnet": ModelSpec("label_maps", _SEGMENTATION),
}
TOOLKITS = {
    name: f"maskwright.interop.{name}.conventions:Conventions"
    for name in ("torchvision", "detectron2", "matterport")
}
"""For each toolkit whose models can be imported, its subclass of `Toolkit`."""


def default_model(task: Task) -> str:
    """The model that is trained for a task unless `--model` names another."""
    return next(name for t in TASKS[task].trains for name, spec in MODELS.items() if spec.task == t)
