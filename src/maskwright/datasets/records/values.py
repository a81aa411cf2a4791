"""Numbers, flags and class names from the loosely typed values of annotation files."""

import re
import unicodedata
from typing import Any

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
"""What reading a value of the wrong shape raises."""


def explain(error: Exception) -> str:
    """One of `MALFORMED`, in a user's words."""
    if isinstance(error, KeyError):
        return f"it has no {error}"
    if isinstance(error, ValueError):
        return str(error)
    return f"a value is missing or of the wrong kind ({error})"


def number(value: Any) -> float:
    """A number, also if it was saved as text, or with a decimal comma."""
    try:
        return float(value)
    except (TypeError, ValueError):
        # In 1,234 the comma may as well mark thousands.
        if isinstance(value, str) and re.fullmatch(r"(?![1-9]\d{0,2},\d{3}$)-?\d+,\d+", value):
            return float(value.replace(",", "."))
        raise ValueError(f"{value!r:.40} is not a number") from None


def is_set(flag: Any) -> bool:
    """A yes or no, however it is value_name."""
    return bool(flag) and str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def class_name(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError("its class is not a name")
    # Control characters would garble a terminal, and XML can't hold them.
    return unicodedata.normalize("NFC", re.sub("[\0-\x1f\x7f-\x9f]+", " ", str(value))).strip()
