"""Renaming, selecting and ordering classes, by `--class-map` and `--classes`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from maskwright.core.instances import NO_CLASS, Kind
from maskwright.datasets.records.draft import BACKGROUND_NAMES, IGNORE, UNNAMED, Draft, ObjectTable
from maskwright.datasets.records.findings import Problem, some
from maskwright.datasets.records.values import class_name


def rename_classes(table: ObjectTable) -> list[str]:
    """Apply `--class-map` and `--classes`: the new name of each of the draft's classes.

    Rows of a dropped class are no longer kept, and those of an ignored one become don't-care.
    Merged classes share one label.
    """
    draft = table.draft
    renamings = {class_name(old): class_name(new) for old, new in draft.options.renamings.items()}
    olds = list(draft.classes)
    real = [name for name in olds if name != IGNORE]
    chosen = draft.given_classes.names if draft.given_classes and not draft.named_by_user else None
    if chosen and len(chosen) == 1 and real in ([""], [UNNAMED]):
        renamings.setdefault(UNNAMED, chosen[0])
    has_objects = not any(entry.label_map is not None for entry in draft.entries[:1])

    news = []
    for label, old in enumerate(olds):
        new = renamings.get(old or UNNAMED, old or UNNAMED)
        if not old and len(real) > 1 and UNNAMED not in renamings:
            table.report(Problem.NO_CLASS, table.labels == label)
            new = IGNORE
        is_unwanted = chosen and not {old, new} & {*chosen} and new != IGNORE
        if is_unwanted or (new in BACKGROUND_NAMES and has_objects):
            new = ""
        if not new and (count := np.count_nonzero(table.labels == label)):
            draft.report(Problem.CLASSES_LEFT_OUT, "", f"{old} ({count:,})")
        news.append(new)

    firsts = {name: label for label, name in reversed(list(enumerate(news)))}
    table.labels = np.array([firsts[name] for name in news], np.int64)[table.labels]
    table.kept &= table.labels != firsts.get("", -1)
    table.kinds[table.labels == firsts.get(IGNORE, -1)] = Kind.DONT_CARE
    return news


@dataclass(frozen=True)
class Classes:
    """The final class list. `positions` maps the draft's labels, then NO_CLASS, into `names`."""

    names: tuple[str, ...]
    ids: dict[str, int]
    positions: NDArray[np.int64]


def final_classes(draft: Draft, news: list[str], used_labels: set[int]) -> Classes:
    """The classes in use: in the user's order, or that of their ids, or by name."""
    ids: dict[str, int] = {}
    for old, new in zip(draft.classes, news, strict=True):
        if old in draft.ids and (new not in ids or old == new):
            ids[new] = draft.ids[old]
    used = {news[label] for label in used_labels} | {*(ids if draft.keeps_numbered else ())}
    used -= {"", IGNORE}
    given = draft.given_classes.names if draft.given_classes else []
    names = sorted(used, key=lambda name: (name not in ids, ids.get(name, 0), name))
    if draft.keeps_unused:
        names = [name for name in dict.fromkeys(news) if name not in ("", IGNORE)]
    elif not draft.named_by_user:
        names.sort(key=lambda name: given.index(name) if name in given else len(given))
    unused = [
        name for name in dict.fromkeys(news) if name not in (*names, "", IGNORE, "background")
    ]
    if unused and used:
        draft.report(Problem.UNUSED_CLASSES, "", some(unused))
    places = {name: place for place, name in enumerate(names)}
    positions = np.array([*(places.get(name, NO_CLASS) for name in news), NO_CLASS], np.int64)
    return Classes(tuple(names), {name: ids[name] for name in names if name in ids}, positions)
