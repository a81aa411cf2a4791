"""The parts of a path.

Paths are absolute strings with forward slashes: Path objects for the 100,000 files of a large
set would take longer than reading its annotations.
"""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def suffix_of(path: str) -> str:
    return name_of(path)[len(stem_of(path)) :].lower()


def folded(text: str) -> str:
    """Normalise a name's case and accents, so that it compares as on Windows and macOS."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).casefold()


def natural_key(name: str) -> list[str | int]:
    """Return a sort key that puts `2.png` before `10.png`."""
    parts = re.split(r"([0-9]+)", name.lower())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def fitting(paths: Iterable[str], pattern: str) -> list[str]:
    """Pick the paths that fit a pattern, in which `*` stands for any text, slashes too."""
    literal = re.sub(r"[?[]", r"[\g<0>]", pattern)
    return [path for path in paths if fnmatchcase(path, literal)]
