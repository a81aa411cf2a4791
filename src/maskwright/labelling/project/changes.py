"""A change to one image's labels, and the rule that keeps two tabs from spoiling each other's.

The page's `sync/changes.js` follows the same rule, to show a change before it is saved.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.formats.project.stored import Id, ImageLabels, LabelledObject, Mark, Record


class ConflictError(MaskwrightError):
    """A change was made to labels that another tab has changed since."""

    def __init__(self) -> None:
        super().__init__("Another tab has changed the same labels. This one now shows them.")


class Additions(Record, frozen=True):
    """New marks, by the list that they go in."""

    objects: tuple[LabelledObject, ...] = ()
    regions: tuple[Mark, ...] = ()
    rejected: tuple[Mark, ...] = ()
    accepted: tuple[Mark, ...] = ()


class Change(Record, frozen=True):
    """Marks to add, and the ids of marks to remove. Its own `id` shows when it is sent twice."""

    add: Additions = msgspec.field(default_factory=Additions)
    remove: tuple[Id, ...] = ()
    id: Id | None = None


_LISTS = Additions.__struct_fields__


def applied(change: Change, labels: ImageLabels) -> ImageLabels:
    """Return the labels after a change. A change that was applied already leaves them as they are.

    Changes to different marks both take effect. One whose marks another has replaced is refused
    whole, and the first decision on a proposal stands.
    """
    present, removed = {*_ids(labels)}, {*change.remove}
    if present >= {*_ids(change.add)} and present.isdisjoint(removed):
        return labels
    add = _undecided(change.add, {m.id for m in (*labels.accepted, *labels.rejected)} - removed)
    if not removed <= present or not (present - removed).isdisjoint(_ids(add)):
        raise ConflictError
    kept = {name: [m for m in getattr(labels, name) if m.id not in removed] for name in _LISTS}
    _refuse_doubles(add.objects, kept["objects"])
    return replace(labels, **{name: [*kept[name], *getattr(add, name)] for name in _LISTS})


def _ids(marks: ImageLabels | Additions) -> Iterator[str]:
    """Yield the ids of the marks in all four lists."""
    return (mark.id for name in _LISTS for mark in getattr(marks, name))


def _undecided(add: Additions, decided: set[str]) -> Additions:
    """Drop decisions on proposals that are decided already, and the objects made from them."""
    late = {mark.id for mark in add.accepted} & decided
    if any(item.edited for item in add.objects if item.proposal in late):
        raise ConflictError
    return replace(
        add,
        objects=tuple(item for item in add.objects if item.proposal not in late),
        rejected=tuple(mark for mark in add.rejected if mark.id not in decided),
        accepted=tuple(mark for mark in add.accepted if mark.id not in decided),
    )


def _refuse_doubles(added: tuple[LabelledObject, ...], kept: list[LabelledObject]) -> None:
    """Raise if an added object equals another. Readers would drop it, but the page would not."""
    masks: dict[object, list[object]] = {}
    for at, item in enumerate([*kept, *added]):
        points = frozenset((each.id, *map(round, each.at), each.hidden) for each in item.points)
        alike = masks.setdefault((*map(round, item.box), item.class_id, item.kind, points), [])
        if at >= len(kept) and item.mask in alike:
            raise MaskwrightError("The same object is there already.")
        alike.append(item.mask)
