"""Another toolkit's config: typed look-ups, with a record of each default that was assumed."""

import ast
import logging
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, ValidationError, convert

from maskwright.core.errors import MaskwrightError
from maskwright.interop.converter import READS

logger = logging.getLogger(__name__)

Amount = Annotated[float, Meta(gt=0, le=1e5)]
Length = Annotated[int, Meta(ge=0, le=100_000)]
Limit = Annotated[int, Meta(gt=0, le=10_000_000)]
Number = Annotated[float, Meta(ge=-1e5, le=1e5)]
Amounts = Annotated[list[Amount], Meta(min_length=1)]
FourAmounts = Annotated[list[Amount], Meta(min_length=4, max_length=4)]


class Settings:
    """Another toolkit's settings by key, with typed look-ups and a record of the defaults
    assumed."""

    def __init__(self, values: Mapping[str, Any], file: Path | None) -> None:
        self.values, self.file = values, file
        self.assumed: dict[str, Any] = {}

    def get(self, key: str, default: Any, hint: Any) -> Any:
        """Return a setting as the type `hint`; or, if it is missing, note and return the toolkit's
        default."""
        if key not in self.values:
            self.assumed[key] = default
            return default
        try:
            return convert(_literal(self.values[key]), hint)
        except ValidationError:
            raise MaskwrightError(
                f"{self.file} gives {key} as {reprlib.repr(self.values[key])}, which can't be "
                f"used. Write a plain value, such as {default}."
            ) from None

    def require(self, key: str, *supported: object) -> None:
        """Refuse a setting that our networks can't follow."""
        if key in self.values and (value := _literal(self.values[key])) not in supported:
            raise MaskwrightError(
                f"{self.file} has {key} {reprlib.repr(value)}, and only "
                f"{' or '.join(map(repr, supported))} can be imported. {READS}"
            )

    def confirm(self, key: str, found: object) -> None:
        """Refuse a config that contradicts what the weights show."""
        if key in self.values and (value := _literal(self.values[key])) != found:
            raise self.of_another_model(f"its {key} is {reprlib.repr(value)}, not {found}")

    def of_another_model(self, how: str) -> MaskwrightError:
        if not self.file:
            return MaskwrightError(f"The weights don't fit the defaults: {how}. Give --config.")
        return MaskwrightError(
            f"{self.file} is not the config of these weights: {how}. Give the one that they were "
            "trained with."
        )

    def report_assumptions(self) -> None:
        if self.assumed:
            logger.warning(
                "%s, so these defaults are assumed. A wrong one gives no error, only worse "
                "results; set any that your model changed in the file of --config.\n%s",
                f"{self.file} leaves settings out" if self.file else "There is no --config",
                "\n".join(f"  {key:<30} {value}" for key, value in self.assumed.items()),
            )


def _literal(value: Any) -> Any:
    """Parse text as the number, list, truth value or None that it spells. Other text stays as it
    is."""
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(value.title() if value.lower() in ("true", "false") else value)
    return [_literal(part) for part in value] if isinstance(value, list | tuple) else value
