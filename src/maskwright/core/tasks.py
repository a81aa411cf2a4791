"""The task record: what differs between boxes, instance masks and label maps.

A task's name is what `Dataset.task` and `ModelCard.task` hold, and no code compares it: look up
`TASKS[name]` and use what it supplies. The layers above hold the rest of each record:
what it decides of a plan is in `planning/`, how its predictions are merged, drawn and written is in
`inference/tasks/`, and how they are judged is in `evaluation/review.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

Task = Literal["boxes", "masks", "label_maps"]
"""What a dataset's labels hold, or what a model predicts."""


@dataclass(frozen=True)
class TaskSpec:
    """What one task's labels hold, what messages call them, and how they are scored.

    Args:
        noun: what messages call the labels.
        targets: the field of `Sample` that holds them. Tasks with equal targets can be merged
            and scored against each other.
        unit: what the amount of a class is counted in.
        metrics: the values of `--metric` that fit, the default first.
        trains: the tasks of the models that can learn from these labels, the default first.
        has_masks: whether instances come with masks.
        has_scores: whether each prediction has a score, by which a person can filter it later.
        has_background: whether one of the classes stands for everything that has no label.
        classes_when_empty: how many classes an image shows that has nothing in it.
        nothing_to_learn: the message for data that shows no more classes than that.
        mask_formats: the formats that hold its labels as one mask image for each image.
    """

    name: Task
    noun: str
    targets: Literal["instances", "label_map"]
    unit: Literal["objects", "pixels"]
    metrics: tuple[str, ...]
    trains: tuple[Task, ...]
    has_masks: bool = False
    has_scores: bool = True
    has_background: bool = False
    classes_when_empty: int = 0
    nothing_to_learn: str = (
        "there is no object {where}, but for crowds, difficult ones and ignore regions. "
        "Label some, or unmark those"
    )
    mask_formats: tuple[str, ...] = ()

    @property
    def has_instances(self) -> bool:
        """Whether there are objects to count, as against a class for every pixel."""
        return self.targets == "instances"


_AP = ("coco", "voc07", "voc12")
BOXES = TaskSpec("boxes", "boxes", "instances", "objects", _AP, ("boxes",))
MASKS = replace(
    BOXES,
    name="masks",
    noun="instance masks",
    metrics=(*_AP, "dsb"),
    trains=("masks", "boxes"),
    has_masks=True,
    mask_formats=("instance-png",),
)
LABEL_MAPS = TaskSpec(
    *("label_maps", "label maps", "label_map", "pixels", ("iou",), ("label_maps",)),
    has_scores=False,
    has_background=True,
    classes_when_empty=1,
    nothing_to_learn="every pixel {where} is {name} or void. Label a second class, or the "
    "background",
    mask_formats=("label-maps",),
)

TASKS = {task.name: task for task in (BOXES, MASKS, LABEL_MAPS)}


def background_of(classes: Sequence[str]) -> int:
    """The position of a label map's background: the class of that name, or else the first."""
    names = [name.strip("_").lower() for name in classes]
    return names.index("background") if "background" in names else 0
