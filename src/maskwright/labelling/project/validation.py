"""Choosing the validation images, which judge every round and are never trained on.

`files` are the keys of the files that are in the folder now. Others count for nothing.
"""

import statistics
from collections import Counter
from collections.abc import Container

from maskwright.labelling.project.listing import file_key
from maskwright.labelling.project.store import Project, Summary

_FEWEST_FINISHED, _SHARE, _MOST = 3, 0.2, 50


def validation_keys(project: Project, files: Container[str]) -> list[str]:
    return sorted(key for key, each in _used(project, files).items() if each.split == "val")


def more_validation(project: Project, files: Container[str]) -> list[str]:
    """The images that would bring validation to its share. None has been trained on."""
    used = _used(project, files)
    wanted = min(max(round(_SHARE * len(used)), 1), _MOST) - len(validation_keys(project, files))
    fresh = [key for key, each in used.items() if each.split is None and each.counts]
    if len(used) < _FEWEST_FINISHED or wanted <= 0 or not fresh:
        return []
    training = (each for each in used.values() if each.split in (None, "train"))
    taught = Counter(number for each in training for number in each.counts)
    typical = statistics.mean(used[key].counts.total() for key in fresh)
    planes = Counter(map(file_key, used))

    def rank(key: str) -> tuple[int, float, str]:
        """First those with no other plane to give them away, then a typical number of objects."""
        return planes[file_key(key)], abs(used[key].counts.total() - typical), key

    chosen: list[str] = []
    for key in sorted(fresh, key=rank):
        # Every class stays in training.
        if len(chosen) < wanted and all(taught[number] > 1 for number in used[key].counts):
            chosen.append(key)
            taught.subtract(used[key].counts.keys())
    return chosen


def settle_splits(project: Project, files: Container[str], widen: bool) -> None:
    """Give each finished image its split, for good. Validation is chosen once, unless widened."""
    is_open = widen or not validation_keys(project, files)
    held_out = more_validation(project, files) if is_open else []
    for key, summary in _used(project, files).items():
        if summary.split is None:
            project.set_split(key, "val" if key in held_out else "train")


def shares_a_stack(project: Project, files: Container[str]) -> bool:
    """Whether some file has planes both in training and in validation."""
    training = {
        file_key(key) for key, each in _used(project, files).items() if each.split == "train"
    }
    return not training.isdisjoint(map(file_key, validation_keys(project, files)))


def has_outlines_of(project: Project, keys: list[str], round: int) -> bool:
    """Whether these images hold proposals of that round which were accepted as they came."""
    objects = (item for key in keys if (labels := project.labels(key)) for item in labels.objects)
    return any(item.round == round and not item.edited for item in objects)


def _used(project: Project, files: Container[str]) -> dict[str, Summary]:
    summaries = project.summaries.items()
    return {key: each for key, each in summaries if each.is_used and file_key(key) in files}
