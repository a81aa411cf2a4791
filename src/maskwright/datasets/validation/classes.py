"""Renaming, selecting and ordering classes, by `--class-map` and `--classes`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import NO_CLASS, Kind
from maskwright.core.wording import some
from maskwright.datasets.records.draft import BACKGROUND_NAMES, IGNORE, UNNAMED, Draft, ObjectTable
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.values import class_name


def rename_classes(table: ObjectTable) -> list[str]:
    """Apply `--class-map` and `--classes`, and return the new name of each class of the draft.

    Rows of a dropped class are no longer kept, and those of an ignored one become don't-care.
    Merged classes share one label.
    """
    draft = table.draft
    renamings = {class_name(old): class_name(new) for old, new in draft.options.renamings.items()}
    old_names = list(draft.classes)
    real = [name for name in old_names if name != IGNORE]
    chosen = draft.given_classes.names if draft.given_classes and not draft.named_by_user else None
    if chosen and len(chosen) == 1 and real in ([""], [UNNAMED]):
        renamings.setdefault(UNNAMED, chosen[0])
    has_objects = not any(entry.label_map is not None for entry in draft.entries[:1])

    new_names = []
    for label, old in enumerate(old_names):
        new = renamings.get(old or UNNAMED, old or UNNAMED)
        if not old and len(real) > 1 and UNNAMED not in renamings:
            table.report(Problem.NO_CLASS, table.labels == label)
            new = IGNORE
        is_unwanted = chosen and not {old, new} & {*chosen} and new != IGNORE
        if is_unwanted or (new in BACKGROUND_NAMES and has_objects):
            new = ""
        if not new and (count := np.count_nonzero(table.labels == label)):
            draft.report(Problem.CLASSES_LEFT_OUT, "", f"{old} ({count:,})")
        new_names.append(new)

    firsts = {name: label for label, name in reversed(list(enumerate(new_names)))}
    table.labels = np.array([firsts[name] for name in new_names], np.int64)[table.labels]
    table.kept &= table.labels != firsts.get("", -1)
    table.kinds[table.labels == firsts.get(IGNORE, -1)] = Kind.DONT_CARE
    return new_names


@dataclass(frozen=True)
class Classes:
    """The final class list. `positions` maps the draft's labels, then NO_CLASS, into `names`."""

    names: tuple[str, ...]
    ids: dict[str, int]
    positions: NDArray[np.int64]


def final_classes(draft: Draft, new_names: list[str], used_labels: set[int]) -> Classes:
    """List the classes in use: in the user's order, or that of their ids, or by name."""
    ids: dict[str, int] = {}
    for old, new in zip(draft.classes, new_names, strict=True):
        if old in draft.ids and (new not in ids or old == new):
            ids[new] = draft.ids[old]
    used = {new_names[label] for label in used_labels} | {*(ids if draft.keeps_numbered else ())}
    used -= {"", IGNORE}
    given = draft.given_classes.names if draft.given_classes else []
    names = sorted(used, key=lambda name: (name not in ids, ids.get(name, 0), name))
    if draft.keeps_unused:
        names = [name for name in dict.fromkeys(new_names) if name not in ("", IGNORE)]
    elif not draft.named_by_user:
        names.sort(key=lambda name: given.index(name) if name in given else len(given))
    unused = [
        name for name in dict.fromkeys(new_names) if name not in (*names, "", IGNORE, "background")
    ]
    if unused and used:
        draft.report(Problem.UNUSED_CLASSES, "", some(unused))
    places = {name: place for place, name in enumerate(names)}
    positions = np.array([*(places.get(name, NO_CLASS) for name in new_names), NO_CLASS], np.int64)
    return Classes(tuple(names), {name: ids[name] for name in names if name in ids}, positions)
