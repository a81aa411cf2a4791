"""Choosing the validation images, which judge every round and are never trained on."""

import statistics
from collections import Counter

from maskwright.labelling.project.store import Project

_FEWEST_FINISHED, _SHARE, _MOST = 3, 0.2, 50


def validation_keys(project: Project) -> list[str]:
    summaries = project.summaries.items()
    return sorted(key for key, each in summaries if each.is_used and each.split == "val")


def more_validation(project: Project) -> list[str]:
    """The images that would bring validation to its share. None has been trained on."""
    used = {key: each for key, each in project.summaries.items() if each.is_used}
    wanted = min(max(round(_SHARE * len(used)), 1), _MOST) - len(validation_keys(project))
    fresh = [key for key, each in used.items() if each.split is None and each.counts]
    if len(used) < _FEWEST_FINISHED or wanted <= 0 or not fresh:
        return []
    training = (each for each in used.values() if each.split in (None, "train"))
    taught = Counter(number for each in training for number in each.counts)
    typical = statistics.mean(used[key].counts.total() for key in fresh)
    chosen: list[str] = []
    # Images with a typical number of objects go first, and every class stays in training.
    for key in sorted(fresh, key=lambda key: (abs(used[key].counts.total() - typical), key)):
        if len(chosen) < wanted and all(taught[number] > 1 for number in used[key].counts):
            chosen.append(key)
            taught.subtract(used[key].counts.keys())
    return chosen


def settle_splits(project: Project, widen: bool) -> None:
    """Give each finished image its split, for good. Validation is chosen once, unless widened."""
    held_out = more_validation(project) if widen or not validation_keys(project) else []
    for key, summary in project.summaries.items():
        if summary.is_used and summary.split is None:
            project.set_split(key, "val" if key in held_out else "train")
