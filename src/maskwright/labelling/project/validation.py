"""Choosing the validation images, which judge every round and are never trained on.

`files` are the keys of the files that are in the folder now. Others count for nothing.
"""

from collections.abc import Callable, Container

from maskwright.datasets.formats.project.stored import Split
from maskwright.labelling.project.listing import file_key
from maskwright.labelling.project.store import Project, Summary

_FEWEST_FINISHED, _SHARE, _MOST = 3, 0.2, 50
Chooser = Callable[[dict[str, Split | None], int], list[str]]
"""From each image's split so far and the number wanted in all, the keys that should validate."""


def validation_keys(project: Project, files: Container[str]) -> list[str]:
    """Return the sorted keys of the validation images."""
    return sorted(key for key, each in _used(project, files).items() if each.split == "val")


def room_for_validation(project: Project, files: Container[str]) -> int:
    """Return how many never-trained images should be added to bring validation to its share."""
    used = _used(project, files)
    wanted = min(max(round(_SHARE * len(used)), 1), _MOST) - len(validation_keys(project, files))
    fresh = sum(each.split is None and bool(each.counts) for each in used.values())
    return max(min(wanted, fresh), 0) if len(used) >= _FEWEST_FINISHED else 0


def settle_splits(project: Project, files: Container[str], widen: bool, choose: Chooser) -> None:
    """Give each finished image a permanent split. Validation is chosen once, unless widened."""
    splits = {key: each.split for key, each in _used(project, files).items()}
    so_far, room = len(validation_keys(project, files)), room_for_validation(project, files)
    held_out = choose(splits, so_far + room) if room and (widen or not so_far) else []
    for key, split in splits.items():
        if split is None:
            project.set_split(key, "val" if key in held_out else "train")


def shares_a_stack(project: Project, files: Container[str]) -> bool:
    """Whether some file has planes both in training and in validation."""
    used = _used(project, files).items()
    training = {file_key(key) for key, each in used if each.split == "train"}
    return not training.isdisjoint(map(file_key, validation_keys(project, files)))


def has_outlines_of(project: Project, keys: list[str], round: int) -> bool:
    """Whether these images hold proposals of that round which were accepted as they came."""
    objects = (item for key in keys if (labels := project.labels(key)) for item in labels.objects)
    return any(item.round == round and not item.edited for item in objects)


def _used(project: Project, files: Container[str]) -> dict[str, Summary]:
    """Return the summaries of the wholly or partly finished images that are in the folder."""
    summaries = project.summaries.items()
    return {key: each for key, each in summaries if each.is_used and file_key(key) in files}
