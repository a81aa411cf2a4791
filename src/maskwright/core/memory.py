"""Sizes in bytes, as people write them."""

import re

_UNITS = {"MB": 10**6, "GB": 10**9, "TB": 10**12, "MIB": 2**20, "GIB": 2**30, "TIB": 2**40}


def parse_size(text: str) -> int:
    """Bytes in "3GB", "1.5 GiB" or "500M". Raises ValueError for anything else."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([MGT]I?)B?\s*", text.upper())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 3GB or 500MB")
    return round(float(match[1]) * _UNITS[f"{match[2]}B"])


def format_size(size: float) -> str:
    return f"{size / 1e9:.1f}GB" if size >= 1e9 else f"{size / 1e6:.0f}MB"
