"""Numbers, flags and class names from the loosely typed values of annotation files."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
"""What reading a value of the wrong shape raises."""

_UUID = "[0-9a-f]{8}-[-0-9a-f]{27}"
_ID_ENDING = re.compile(rf"(?:{_UUID}|(?:^[A-Z]?|[-_ #]|(?<=[a-z]{{2}}))[-_ #.\d]*\d)$")
_NO_CLASSES = ("roi", "polygon", "annotation", "selection", "id")


def explain(error: Exception) -> str:
    """Word one of the `MALFORMED` errors for a user."""
    if isinstance(error, KeyError):
        return f"it has no {error}"
    if isinstance(error, ValueError):
        return str(error)
    return f"a value is missing or of the wrong kind ({error})"


def number(value: Any) -> float:
    """Convert a value to a float, also if it was saved as text or with a decimal comma."""
    try:
        return float(value)
    except (TypeError, ValueError):
        # In 1,234 the comma may as well mark thousands.
        if isinstance(value, str) and re.fullmatch(r"(?![1-9]\d{0,2},\d{3}$)-?\d+,\d+", value):
            return float(value.replace(",", "."))
        raise ValueError(f"{value!r:.40} is not a number") from None


def is_set(flag: Any) -> bool:
    """Whether a flag is true, be it spelt 1, "1.0", "true" or "yes"."""
    return bool(flag) and str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def class_name(value: Any) -> str:
    """Turn a value from a label file into a tidy class name. Raises ValueError if it is none."""
    if not isinstance(value, str | int | float):
        raise ValueError("its class is not a name")
    return _tidied(str(value))


@lru_cache(4096)
def _tidied(name: str) -> str:
    # Control characters would garble a terminal, and XML can't hold them.
    return unicodedata.normalize("NFC", re.sub("[\0-\x1f\x7f-\x9f]+", " ", name)).strip()


def classes_in_names(names: Sequence[str]) -> list[str]:
    """Extract the class from each name, as `cell` from `cell-12`. All are empty for mere ids."""
    words = [_ID_ENDING.sub("", class_name(name)[:200]) for name in names]
    words = ["" if word.lower() in _NO_CLASSES or len(word) < 2 else word for word in words]
    named = [word for word in words if word]
    are_classes = len(named) > len(words) / 2 and len(set(named)) <= max(len(named) / 2, 4)
    return words if are_classes else [""] * len(words)
