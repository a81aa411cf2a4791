"""Writing CSV files as their rows come, with names that stay text in a spreadsheet."""

import csv
import math
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from maskwright.core.files import writing_to
from maskwright.datasets.formats.writer import short
from maskwright.inference.writers.result import Result

Row = Sequence[object]
_TO_HUNDREDTHS = ("x0", "y0", "x1", "y1", "area", "centroid_x", "centroid_y")
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?"
)
_NOT_TAKEN_AS_TYPED = re.compile(
    r"\s*[-=+@'].*|[\t\r].*|\s*(true|false)\s*"  # Formulas, our own mark, and truth values.
    r"|(?!(0|[1-9][0-9]{0,10})\Z)"  # A plain whole number is shown as it is.
    rf"(?=\D*\d)([-+\d\s.,:/%$€£¥()]|(?<=[\d.])e(?=[-+]?\d)|[ap]m|{_MONTH})+",
    re.IGNORECASE | re.DOTALL,
)


def as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would take for a formula, number or
    date."""
    return f"'{name}" if _NOT_TAKEN_AS_TYPED.fullmatch(name) else name


class CsvFile:
    """An open CSV file that is flushed after each batch of rows."""

    def __init__(self, path: Path, header: Row, encoding: str = "utf-8") -> None:
        self.path = path
        with writing_to(path):
            self._file = path.open("w+", encoding=encoding, errors="replace", newline="")
        self.add_rows([header])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with writing_to(self.path):
            self._file.close()

    def add_rows(self, rows: Iterable[Row]) -> None:
        with writing_to(self.path):
            csv.writer(self._file).writerows(rows)
            self._file.flush()


class Spreadsheet(CsvFile):
    """A table whose rows start with their image, and which gains columns as inputs bring them.

    A later image may have frames, more channels or a pixel size. The earlier rows then stay blank
    in those columns.

    Args:
        names: of the columns after `image` that it has at least.
        titles: for columns that are headed by something other than their name.
    """

    def __init__(self, path: Path, names: Sequence[str], titles: Mapping[str, str] = {}) -> None:
        self._names, self._titles = ["image", *names], titles
        # Excel takes a file for UTF-8 only if it starts with a byte order mark.
        super().__init__(path, self._header(), "utf-8-sig")

    def add(self, result: Result, columns: Mapping[str, Any]) -> None:
        """Append a result's rows, given as columns of equal length, after its image's name and
        frame."""
        image = result.source.name.as_posix()
        if result.place and result.place.series.name != image:
            columns = {**columns, "series": [result.place.series.name] * _length(columns)}
        self.add_for(image, columns, result.moment)

    def add_for(
        self, image: str, columns: Mapping[str, Any], moment: Mapping[str, float] = {}
    ) -> None:
        """Append the rows of an image, or of a whole film or volume, after its name."""
        rows, start = _length(columns), {"image": as_text(image), **moment}
        cells: dict[str, list[Any]] = {name: [value] * rows for name, value in start.items()}
        for name, values in columns.items():
            cells[name] = [_cell(name, value) for value in np.asarray(values, object).tolist()]
        if not cells.keys() <= set(self._names):
            self._widen(list(cells))
        self.add_rows(zip(*(cells.get(name, [""] * rows) for name in self._names), strict=True))

    def _header(self) -> list[str]:
        return [self._titles.get(name) or as_text(name) for name in self._names]

    def _widen(self, names: Sequence[str]) -> None:
        """Rewrite the file with the new columns in `names`, each after the one that it follows
        there."""
        old = self._names.copy()
        for at, name in enumerate(names):
            if name not in self._names:
                self._names.insert(self._names.index(names[at - 1]) + 1, name)
        with (
            writing_to(self.path),
            tempfile.TemporaryFile(
                "w+", encoding="utf-8", newline="", dir=self.path.parent
            ) as wide,
        ):
            self._file.seek(0)
            rows = csv.DictReader(self._file, old)
            next(rows)
            csv.writer(wide).writerow(self._header())
            csv.DictWriter(wide, self._names).writerows(rows)
            wide.seek(0)
            self._file.seek(0)
            shutil.copyfileobj(wide, self._file)


def _length(columns: Mapping[str, Any]) -> int:
    return len(next(iter(columns.values())))


def _cell(name: str, value: Any) -> object:
    if isinstance(value, str):
        return as_text(value)
    if value is None or math.isnan(value):
        return ""
    if name in _TO_HUNDREDTHS:
        return short(value)
    if name in ("score", "highest_score", "fraction"):
        return f"{value:.{6 if name == 'fraction' else 5}f}"
    return int(value) if float(value).is_integer() else f"{value:.8g}"
