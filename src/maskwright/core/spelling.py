"""Help with mistyped words."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from maskwright.core.errors import MaskwrightError


def suggestion(word: object, known: Sequence[str]) -> str:
    """The end of a sentence that refuses `word`: the known word that is close, or a full stop."""
    close = difflib.get_close_matches(str(word), known, 1)
    return f"; did you mean {close[0]}?" if close else "."


def require_fields(names: Iterable[str], options: type[Any]) -> None:
    """Refuse a name that is no field of the dataclass `options`."""
    known = [field.name for field in fields(options)]
    for name in names:
        if name not in known:
            raise MaskwrightError(
                f"There is no option {name}{suggestion(name, known)} "
                "The options are the flags that --help lists."
            )
