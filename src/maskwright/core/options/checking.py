"""Checking options against their type hints, alike for flags, TOML files and Python keywords."""

import difflib
import os
import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from msgspec import Meta, ValidationError, convert

from maskwright.core.errors import MaskwrightError

# A description completes the sentence "--flag must be ...".
Count = Annotated[int, Meta(gt=0, description="a whole number above 0")]
Natural = Annotated[int, Meta(ge=0, description="a whole number from 0 up")]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max, description="a number above 0")]
Positives = Annotated[list[Positive], Meta(min_length=1, description="a list of numbers above 0")]
Share = Annotated[float, Meta(ge=0, le=1, description="from 0 to 1")]
_DESCRIPTIONS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Base of a frozen dataclass whose fields are checked, and made plain, on creation."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = checked(field.name, getattr(self, field.name), field.type)
            object.__setattr__(self, field.name, value)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Make options from a mapping of names, with dashes or underscores. Unknown names are
        refused."""
        values = {name.replace("-", "_"): value for name, value in values.items()}
        known = [field.name for field in fields(cls)]
        for name in values:
            if name not in known:
                raise MaskwrightError(
                    f"There is no option {name}{suggestion(name, known)} "
                    "The options are the flags that --help lists."
                )
        return cls(**values)


def checked(name: str, value: Any, hint: Any) -> Any:
    """Convert `value` to the type `hint`, or raise an error that names the flag."""
    value = _plain(value)
    if value is False and bool not in (hint, *get_args(hint)):
        value = 0  # as in `crop = false`
    try:
        # 100.0 may stand for 100, but text is never taken for a number.
        return convert(value, hint, strict=isinstance(value, str))
    except ValidationError:
        if type(None) in get_args(hint):
            hint = get_args(hint)[0]
    wanted, ending = _DESCRIPTIONS.get(hint, "a list of names or numbers"), "."
    if get_origin(hint) is Annotated:
        wanted = hint.__metadata__[0].description
    elif get_origin(hint) is Literal:
        known = [*map(str, get_args(hint))]
        wanted, ending = f"one of {', '.join(known)}", suggestion(value, known)
    raise MaskwrightError(f"{flag(name)} must be {wanted}, not {reprlib.repr(value)}{ending}")


def one_of(names: Iterable[str]) -> Any:
    """The `Literal` type of these names, such as the keys of a table."""
    return Literal[tuple(names)]


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def suggestion(word: object, known: Sequence[str]) -> str:
    """Suggest the known word nearest to `word`, as "; did you mean X?", or else return "."."""
    close = difflib.get_close_matches(str(word), known, 1)
    return f"; did you mean {close[0]}?" if close else "."


def _plain(value: Any) -> Any:
    """Convert paths to text, and NumPy's numbers and arrays to Python's."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
