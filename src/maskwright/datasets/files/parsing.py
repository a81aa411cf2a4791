"""Parsing JSON, XML, YAML, CSV and text files, within limits on size and nesting."""

import csv
import io
import json
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import jiter
import yaml
from defusedxml import DefusedXmlException, ElementTree

from maskwright.core.errors import MaskwrightError

MAX_JSON_BYTES = 4 << 30
MAX_TEXT_BYTES = 256 << 20
MAX_YAML_BYTES = 4 << 20
MAX_NESTING = 200
_COMMENT = re.compile(r"#(?!\d|[0-9a-f]{6})")  # "#8 screw" and "#ff0000" are names.


def _read_bytes(path: str, limit: int) -> bytes:
    try:
        if (size := Path(path).stat().st_size) > limit:
            raise MaskwrightError(
                f"{path}: at {size >> 20:,} MB it is past the limit of {limit >> 20:,} MB for a "
                "file of its kind. Split it into several."
            )
        return Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"it can't be opened ({error.strerror})") from None


def read_text(path: str, limit: int = MAX_TEXT_BYTES) -> str:
    data = _read_bytes(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"it must be saved as UTF-8 text, which line {line} is not") from None


def read_table(path: str, columns: Collection[str]) -> list[tuple[int, dict[str, str]]]:
    """A CSV file's numbered rows, under the first line that names one of `columns`.

    Headers are in lower case, with _ for a space.
    """
    text = read_text(path)
    for separator in ",;\t|":
        lines = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            for cells in islice(lines, 10):
                header = ["_".join(cell.lower().lstrip("#").split()) for cell in cells]
                if len(header) > 1 and not {*header}.isdisjoint(columns):
                    rows = ((lines.line_num, [cell.strip() for cell in row]) for row in lines)
                    return [
                        (at, dict(zip(header, row, strict=False))) for at, row in rows if any(row)
                    ]
        except csv.Error as error:
            raise ValueError(f"line {lines.line_num} is not valid CSV ({error})") from None
    return []


def read_lines(path: str) -> list[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    lines = (line.strip(" \t\xa0\x1a\ufeff") for line in read_text(path).splitlines())
    return [(at, line) for at, line in enumerate(lines, 1) if line and not _COMMENT.match(line)]


def read_json(path: str) -> Any:
    return parse_json(read_json_bytes(path))


def read_json_bytes(path: str) -> bytes:
    """The file in UTF-8."""
    return read_text(path, MAX_JSON_BYTES).encode()


def parse_json(data: bytes) -> Any:
    # jiter is several times as fast as json on polygons, and stops at 200 levels of nesting.
    try:
        return jiter.from_json(data, cache_mode="keys")
    except ValueError as error:
        cause = str(error).replace("recursion limit", f"the limit of {MAX_NESTING} levels is")
        raise ValueError(f"it is not valid JSON: {cause}") from None


def read_xml(path: str) -> Element:
    data = _read_bytes(path, MAX_TEXT_BYTES)
    try:
        root: Element = ElementTree.fromstring(data.lstrip())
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
    """Every scalar stays text: no tag is acted on, and a class called `no` is not False."""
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
