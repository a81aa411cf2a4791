"""The task record: what differs between boxes, instance masks, keypoints and label maps.

A task's name is what `Dataset.task` and `ModelCard.task` hold, and no code compares it: look up
`TASKS[name]` and use what it supplies. The layers above hold the rest of each record:
what it decides of a plan is in `planning/`, how its predictions are merged, drawn and written is in
`inference/tasks/`, and how they are judged is in `evaluation/review.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

Task = Literal["boxes", "masks", "keypoints", "masks_and_keypoints", "label_maps"]
"""What a dataset's labels hold, or what a model predicts."""
ANOMALY_CLASS = "anomaly"
"""An anomaly model's class for a defect of no labelled kind."""
FEWEST_SOUND = 3
"""The empty images that an anomaly model needs."""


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
        has_keypoints: whether they come with the points of a `Skeleton`.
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
    has_keypoints: bool = False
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
KEYPOINTS = replace(
    BOXES, name="keypoints", noun="keypoints", trains=("keypoints", "boxes"), has_keypoints=True
)
MASKS_AND_KEYPOINTS = replace(
    MASKS,
    name="masks_and_keypoints",
    noun="instance masks and keypoints",
    trains=("masks_and_keypoints", "keypoints", "masks", "boxes"),
    has_keypoints=True,
)
LABEL_MAPS = TaskSpec(
    name="label_maps",
    noun="label maps",
    targets="label_map",
    unit="pixels",
    metrics=("iou",),
    trains=("label_maps",),
    has_scores=False,
    has_background=True,
    classes_when_empty=1,
    nothing_to_learn="every pixel {where} is {name} or void. Label a second class, or the "
    "background",
    mask_formats=("label-maps",),
)

OBJECT_TASKS = (BOXES, MASKS, KEYPOINTS, MASKS_AND_KEYPOINTS)
TASKS = {task.name: task for task in (*OBJECT_TASKS, LABEL_MAPS)}


def task_of_objects(*, masks: bool, keypoints: bool) -> TaskSpec:
    """Look up the task of objects that have boxes, and perhaps masks and keypoints."""
    return next(t for t in OBJECT_TASKS if (t.has_masks, t.has_keypoints) == (masks, keypoints))


def shared_task(a: TaskSpec, b: TaskSpec) -> TaskSpec:
    """Find the task of what two tasks with equal targets both have."""
    return next(TASKS[name] for name in a.trains if name in b.trains)


def covering_task(tasks: Sequence[TaskSpec]) -> TaskSpec:
    """Find the least task that has all that any of these, of equal targets, has."""
    return next(t for t in TASKS.values() if all(each.name in t.trains for each in tasks))


def background_of(classes: Sequence[str]) -> int:
    """The position of a label map's background: the class of that name, or else the first."""
    names = [name.strip("_").lower() for name in classes]
    return names.index("background") if "background" in names else 0
