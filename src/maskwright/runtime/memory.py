"""This machine's memory: what is used and free, and how the C allocator treats freed blocks."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

# Where each version of Linux control groups is mounted, and its names for the limit, the use,
# and the part of the use that is file cache and can be dropped.
_CONTROL_GROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    """Return the memory that this process could still take, within any cgroup's limit."""
    return min([psutil.virtual_memory().available, *_control_group_headroom()])


def release_freed_memory() -> None:
    """Have glibc return freed heap memory to the system. Elsewhere, do nothing."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def tune_allocator(mmap_from: int | None = 1 << 25, trim_from: int = 1 << 26) -> None:
    """Set when glibc's malloc returns freed memory to the system.

    Blocks of `mmap_from` bytes or more (None: no block) are mapped apart, so that freeing gives
    them back. The heap shrinks once `trim_from` bytes at its end are free.

    glibc can't tell its settings. The defaults here are those that it works up to by itself.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 1 << 16 if mmap_from else 0)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, mmap_from or 1 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, trim_from)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc keep freed memory during the block, so that reusing it costs no page faults."""
    tune_allocator(trim_from=1 << 29)
    try:
        yield
    finally:
        tune_allocator()
        release_freed_memory()


def _control_group_headroom(root: Path = Path("/")) -> list[int]:
    """Return the bytes left under each Linux cgroup limit on this process."""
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
