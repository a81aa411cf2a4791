"""Parsing and formatting sizes in bytes, such as "3GB"."""

import re

_UNITS = {"MB": 10**6, "GB": 10**9, "TB": 10**12, "MIB": 2**20, "GIB": 2**30, "TIB": 2**40}


def parse_size(text: str) -> int:
    """Parse a size such as "3GB", "1.5 GiB" or "500M" into bytes, or raise ValueError."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([MGT]I?)B?\s*", text.upper())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 3GB or 500MB")
    return round(float(match[1]) * _UNITS[f"{match[2]}B"])


def format_size(size: float) -> str:
    """Format a number of bytes as "1.5GB" or "500MB"."""
    return f"{size / 1e9:.1f}GB" if size >= 1e9 else f"{size / 1e6:.0f}MB"
