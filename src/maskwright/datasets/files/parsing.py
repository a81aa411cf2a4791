"""Parsing JSON, XML, YAML, CSV and text files, within limits on size and nesting."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

import jiter
import yaml
from defusedxml import DefusedXmlException, ElementTree

from maskwright.core.errors import MaskwrightError

MAX_JSON_BYTES = 4 << 30
MAX_TEXT_BYTES = 256 << 20
MAX_YAML_BYTES = 4 << 20
MAX_NESTING = 200
MAX_GROWTH = 12
"""Parsing a file may take this many times its size, or `_FREE_BYTES` if that is more."""
_FREE_BYTES = 256 << 20
_COMMENT = re.compile(r"#(?!\d|[0-9a-f]{6})")  # "#8 screw" and "#ff0000" are names.


def read_bytes(path: str, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Read a file, and refuse one that can't be opened or is over `limit` bytes."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as this)
            if (size := os.fstat(file.fileno()).st_size) > limit:
                raise MaskwrightError(
                    f"{path}: at {size >> 20:,} MB it is past the limit of {limit >> 20:,} MB for "
                    "a file of its kind. Split it into several."
                )
            return file.read()
    except OSError as error:
        raise ValueError(f"it can't be opened ({error.strerror})") from None


def _check_memory(path: str, data: bytes, costs: dict[bytes, int]) -> None:
    """Refuse a file that would take too much memory to parse.

    `costs` has the bytes of memory that each occurrence of a character adds.
    """
    if len(data) * max(costs.values()) <= _FREE_BYTES:
        return
    import psutil

    needed = sum(data.count(mark) * cost for mark, cost in costs.items())
    if needed > max(_FREE_BYTES, min(MAX_GROWTH * len(data), psutil.virtual_memory().available)):
        raise MaskwrightError(
            f"{path}: its {len(data) >> 20:,} MB would take about {needed >> 20:,} MB of memory, "
            f"past the limit of {MAX_GROWTH} times a file's size, or of what is free. Split it "
            "into several files."
        )


def read_text(path: str, limit: int = MAX_TEXT_BYTES) -> str:
    return _decoded(read_bytes(path, limit))


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is in another encoding. Save the file as UTF-8") from None


class Header(NamedTuple):
    """A table's separator, the number of its header's line, and its columns.

    `columns` maps each column's key, in lower case and with _ for a space, to its own spelling.
    """

    separator: str
    line: int
    columns: dict[str, str]


def read_table(path: str, columns: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Read a CSV file's numbered rows, under the first line that names one of `columns`."""
    text = read_text(path)
    return table_rows(text, header) if (header := find_header(text, columns)) else iter(())


def table_rows(text: str, header: Header) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the numbered rows under a header. A cell past its end has a key like "column 7"."""
    keys = list(header.columns)
    for at, cells in csv_rows(text, header.separator):
        if at > header.line:
            keys += [f"column {column + 1}" for column in range(len(keys), len(cells))]
            yield at, dict(zip(keys, cells, strict=False))


def find_header(text: str, wanted: Collection[str]) -> Header | None:
    """Find the first line that has one of the `wanted` keys among its cells."""
    for separator in ",;\t|":
        for at, cells in islice(csv_rows(text[: 1 << 16], separator), 10):
            keys = ["_".join(cell.lower().lstrip("#").split()) for cell in cells]
            if len(keys) > 1 and not {*keys}.isdisjoint(wanted):
                columns: dict[str, str] = {}
                for number, (key, cell) in enumerate(zip(keys, cells, strict=True), 1):
                    if key in columns:
                        key = cell = f"{cell} column {number}".strip()
                    columns[key] = cell
                return Header(separator, at, columns)
    return None


def csv_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Parse CSV text, and yield the rows that are not blank with their line numbers."""
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    # The module's limit on a cell is the whole process's, and below one large mask's runs.
    usual = csv.field_size_limit(MAX_TEXT_BYTES)
    try:
        for row in lines:
            if any(cells := [cell.strip() for cell in row]):
                yield lines.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {lines.line_num} is not valid CSV ({error})") from None
    finally:
        csv.field_size_limit(usual)


def read_lines(path: str) -> list[tuple[int, str]]:
    """Read a text file's lines that are neither blank nor comments, with their numbers."""
    _check_memory(path, data := read_bytes(path), {b"\n": 200})
    lines = (line.strip(" \t\xa0\x1a\ufeff") for line in _decoded(data).splitlines())
    return [(at, line) for at, line in enumerate(lines, 1) if line and not _COMMENT.match(line)]


def read_json(path: str) -> Any:
    return parse_json(read_json_bytes(path), path)


def read_json_bytes(path: str) -> bytes:
    """Read a JSON file as UTF-8 bytes with no byte order mark, without parsing it."""
    data = read_bytes(path, MAX_JSON_BYTES)
    return data if data.isascii() else _decoded(data).encode()


def parse_json(data: bytes, path: str) -> Any:
    """Parse JSON. Raises ValueError with the cause, in words for the user."""
    _check_memory(path, data, {b"[": 72, b"{": 200, b",": 12, b".": 24, b'"': 16})
    # jiter is several times as fast as json on polygons, and stops at 200 levels of nesting.
    try:
        return jiter.from_json(data, cache_mode="keys")
    except ValueError as error:
        cause = str(error).replace("recursion limit", f"the limit of {MAX_NESTING} levels is")
        raise ValueError(f"it is not valid JSON: {cause}") from None


def read_xml(path: str) -> Element:
    """Parse an XML file, and never expand entities. Raises ValueError with the cause."""
    _check_memory(path, data := read_bytes(path), {b"<": 72, b"=": 96})
    # Entities are declared in a DOCTYPE, which is ASCII in all but UTF-16. Without one, the parser
    # that is written in C is as safe, and far faster.
    parse = ElementTree.fromstring if b"<!D" in data or b"\0" in data else fromstring
    try:
        root: Element = parse(data.lstrip())
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are never expanded") from None
    except ParseError as error:
        raise ValueError(f"it is not valid XML in the encoding it declares: {error}") from None
    except (ValueError, LookupError):
        raise ValueError('it must be saved as UTF-8, and declare encoding="UTF-8"') from None
    level = [root]
    for _ in range(MAX_NESTING):
        if not (level := [child for element in level for child in element]):
            return root
    raise ValueError(f"it is nested past the limit of {MAX_NESTING} levels")


def read_yaml(path: str) -> Any:
    """Parse a YAML file with every scalar as text, so that a class called `no` is not False."""
    try:
        text = read_text(path, MAX_YAML_BYTES)
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise ValueError(f"it is nested past the limit of {MAX_NESTING} levels")
            if "python/" in (getattr(event, "tag", None) or ""):
                raise ValueError("it has a Python tag, which is never expanded")
        return yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"it is not valid YAML{where}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
