"""Reading the order of frames and slices from the names of their files."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from maskwright.datasets.files.paths import natural_key
from maskwright.inference.sources.series import Role

_FIELD = re.compile(
    r"(?<!\d)(?P<date>(?:19|20)\d\d[-_y]?[01]\d[-_m]?[0-3]\dd?[-_ T]?[0-2]\d[-_.h]?[0-5]\d"
    r"(?:[-_.m]?[0-5]\d)?)(?!\d)|(?P<lapse>\d+d\d\dh\d\dm)|\d+",
    re.ASCII | re.IGNORECASE,
)
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("t", "tp", "time", "timepoint", "frame"), "time"),
    **dict.fromkeys(("z", "slice", "section", "plane"), "depth"),
    **dict.fromkeys(("c", "ch", "channel", "w", "well", "s", "site", "series"), "series"),
    **dict.fromkeys(("p", "pos", "position", "xy", "field", "fov"), "series"),
}
"""By the word before a number, what the number counts."""
_SPARSEST = 4
"""Numbers whose range is more than this many times their count only give an order."""


class Field(NamedTuple):
    """A number in a file's name. A date, or a time such as 01d04h30m, is one, in seconds."""

    value: int
    text: str
    role: Role | None
    is_clock: bool


class Axis(NamedTuple):
    """The positions of numbered files along time or depth.

    Args:
        positions: each file's, from 0. Missing numbers leave theirs unused.
        step: how far apart the numbers of neighbouring positions are. 0 if they only give an order.
        seconds: each file's from the first, if the names are times.
        role: what the names say that the numbers count.
    """

    positions: list[int]
    step: int
    seconds: list[float] | None
    role: Role | None
    first: int

    @property
    def length(self) -> int:
        return max(self.positions) + 1

    @property
    def missing(self) -> list[int]:
        """The numbers that no file has."""
        unused = sorted(set(range(self.length)) - set(self.positions))
        return [self.first + position * self.step for position in unused]


class Numbered(NamedTuple):
    """The files of one series, with an axis for each role that was asked for and that they have.

    Args:
        pattern: what their stems share, with `*` for the numbers that count.
    """

    files: list[Path]
    pattern: str
    axes: dict[Role, Axis]


def numbered_series(files: Sequence[Path], roles: Sequence[Role]) -> Iterator[Numbered]:
    """Sort files into series: those of a folder whose names differ only in the numbers that count
    time or depth, as `roles` asks."""
    alike: dict[object, dict[Path, list[Field]]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: natural_key(str(file))):
        words = _FIELD.sub("/", file.stem).lower()
        alike[file.parent, words, file.suffix.lower()][file] = _fields(file.stem)
    for named in alike.values():
        columns = list(zip(*named.values(), strict=True))
        counting = _counting(columns, roles)
        others = [at for at in range(len(columns)) if at not in counting.values()]
        parts: dict[object, list[Path]] = defaultdict(list)
        for file, fields in named.items():
            parts[tuple(fields[at].value for at in others)].append(file)
        # Other numbers that change with every file, such as a counter, part no series.
        is_marked = any(columns[at][0].role and len(set(columns[at])) > 1 for at in others)
        in_step = len(parts) == len(named) and not is_marked
        for members in [list(named)] if in_step else parts.values():
            axes = {role: _axis([named[f][at] for f in members]) for role, at in counting.items()}
            axes = {role: axis for role, axis in axes.items() if axis.length > 1}
            if axes:
                yield Numbered(members, _pattern(members[0].stem, members, named), axes)


def _fields(stem: str) -> list[Field]:
    fields = []
    for found in _FIELD.finditer(stem):
        word = re.search(r"([a-z]*)[-_ =.]?$", stem[: found.start()].lower())
        seconds = _seconds(found) if found.lastgroup else None
        value = int(re.sub(r"\D", "", found[0])) if seconds is None else seconds
        role = "time" if seconds is not None else _ROLES.get(word[1] if word else "")
        fields.append(Field(value, found[0], role, seconds is not None))
    return fields


def _seconds(found: re.Match[str]) -> int | None:
    """Convert a date or a lapse of time to seconds. None if it is no real date."""
    if found["lapse"]:
        days, hours, minutes = map(int, re.findall(r"\d+", found[0]))
        return ((days * 24 + hours) * 60 + minutes) * 60
    try:
        moment = datetime.strptime(re.sub(r"\D", "", found[0]).ljust(14, "0"), "%Y%m%d%H%M%S")
    except ValueError:
        return None
    return int(moment.replace(tzinfo=UTC).timestamp())


def _counting(columns: list[tuple[Field, ...]], roles: Sequence[Role]) -> dict[Role, int]:
    """Choose the number in the names that counts each role.

    It is the one that is marked so, as by `t` or `z`; else the unmarked one with the most values;
    else, for a single role, one that is marked with the other.
    """
    variety = {at: len({field.value for field in column}) for at, column in enumerate(columns)}
    free = sorted((at for at in variety if variety[at] > 1), key=lambda at: (-variety[at], -at))
    chosen: dict[Role, int] = {}
    for role in roles:
        if marked := [at for at in free if columns[at][0].role == role]:
            chosen[role] = marked[0]
    others = [at for at in free if not columns[at][0].role]
    if len(roles) == 1:
        others += [at for at in free if columns[at][0].role in ("time", "depth")]
    if others and (lacking := [role for role in roles if role not in chosen]):
        chosen[lacking[0]] = others[0]
    return chosen


def _axis(fields: Sequence[Field]) -> Axis:
    values = sorted({field.value for field in fields})
    step = math.gcd(*(b - a for a, b in pairwise(values)))
    is_clock = all(field.is_clock for field in fields)
    if is_clock or values[-1] - values[0] >= _SPARSEST * len(values) * step:
        step, ranks = 0, {value: rank for rank, value in enumerate(values)}
    else:
        ranks = {value: (value - values[0]) // step for value in values}
    seconds = [float(field.value - values[0]) for field in fields] if is_clock else None
    return Axis([ranks[field.value] for field in fields], step, seconds, fields[0].role, values[0])


def _pattern(stem: str, members: Sequence[Path], named: dict[Path, list[Field]]) -> str:
    """Put `*` in a stem for each number that differs among the members."""
    columns = zip(*(named[file] for file in members), strict=True)
    varies = iter([len({field.value for field in column}) > 1 for column in columns])
    return _FIELD.sub(lambda found: "*" if next(varies) else found[0], stem)
