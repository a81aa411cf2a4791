"""How much memory there is, and sizes as people write them."""

import re
from pathlib import Path

import psutil

_UNITS = {"MB": 10**6, "GB": 10**9, "TB": 10**12, "MIB": 2**20, "GIB": 2**30, "TIB": 2**40}
# Where each version of Linux control groups is mounted, and its names for the limit, the use,
# and the part of the use that is file cache and can be dropped.
_CONTROL_GROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def parse_size(text: str) -> int:
    """Bytes in "3GB", "1.5 GiB" or "500M". Raises ValueError for anything else."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([MGT]I?)B?\s*", text.upper())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 3GB or 500MB")
    return round(float(match[1]) * _UNITS[f"{match[2]}B"])


def format_size(size: float) -> str:
    return f"{size / 1e9:.1f}GB" if size >= 1e9 else f"{size / 1e6:.0f}MB"


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    """What this process could still take, within the limits of its container or batch job."""
    return min([psutil.virtual_memory().available, *_control_group_headroom()])


def _control_group_headroom(root: Path = Path("/")) -> list[int]:
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return []
    headroom = []
    for line in membership.read_text(encoding="utf-8").splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _CONTROL_GROUPS:
            continue
        mount, limit_file, use_file, prefix = _CONTROL_GROUPS[controller]
        group = Path(name.lstrip("/"))
        for folder in (root / mount.lstrip("/") / part for part in (group, *group.parents)):
            try:
                limit, use, statistics = (
                    (folder / file).read_text(encoding="ascii")
                    for file in (limit_file, use_file, "memory.stat")
                )
                cache = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", statistics, re.MULTILINE)
                headroom.append(int(limit) - int(use) + sum(map(int, cache)))
            except (OSError, ValueError):  # not visible from here, or "max"
                continue
    return headroom
