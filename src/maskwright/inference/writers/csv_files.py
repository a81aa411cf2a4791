"""Writing a CSV file as its rows come."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Row = Sequence[object]


@contextmanager
def csv_file(path: Path, header: Row, encoding: str) -> Iterator[Callable[[Iterable[Row]], None]]:
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:

        def add(rows: Iterable[Row]) -> None:
            csv.writer(file).writerows(rows)
            file.flush()

        add([header])
        yield add
