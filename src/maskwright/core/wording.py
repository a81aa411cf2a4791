"""Counts, lists and commands, as messages spell them."""

import re
from collections.abc import Iterable


def counted(number: int, noun: str, plural: str = "") -> str:
    """Spell a number with its noun, as in "1 image" and "1,200 images"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def figure(value: float, digits: int = 4) -> str:
    """Spell a measurement with so many significant digits, or as a whole number if it is large."""
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def some(words: Iterable[object], most: int = 12) -> str:
    """Join words with commas for a message, and only count those past the first `most`."""
    texts = [str(word) for word in words]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def command_line(*words: object) -> str:
    """Spell a `maskwright` command in backticks, quoted so that any system's shell takes it."""
    texts = map(str, words)
    quoted = (text if re.fullmatch(r"[\w/:.+-]+", text) else f'"{text}"' for text in texts)
    return f"`maskwright {' '.join(quoted)}`"
