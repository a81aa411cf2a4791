"""Paths, atomic writes, and guards against overwriting a user's files."""

import errno
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from maskwright.core.errors import MaskwrightError, WriteError

Location = str | os.PathLike[str]
_HELD_OPEN = (5, 32)
"""Windows' errors for renaming onto, and away from, a file that another program has open."""
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2, 4)


def as_paths(locations: Location | Sequence[Location]) -> list[Path]:
    """Turn one path or several into a list of `Path`s."""
    several = [locations] if isinstance(locations, str | os.PathLike) else locations
    return [Path(location) for location in several]


def files_in(path: Path) -> list[Path]:
    """List the files at any depth below a folder, sorted; or `path` itself if it is a file."""
    return [
        file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()
    ]


def claim_folder(folder: Path, marker: str, names: Sequence[str]) -> None:
    """Create and mark an output folder, refusing if a user's own files have these `names`."""
    require_ours(folder, marker, names)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / marker).touch()


def require_ours(folder: Path, marker: str, names: Sequence[str]) -> None:
    """Raise MaskwrightError if the folder holds any of `names` but lacks our `marker` file."""
    if not (folder / marker).exists():
        for name in names:
            if (folder / name).exists():
                raise MaskwrightError(
                    f"{folder / name} exists, and this command didn't write it, so it won't be "
                    "overwritten. Choose another --out."
                )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn an OSError in this block into a WriteError that names `path` and the cure."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        cure = "Make sure that you may write there, and that no other program has it open."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None):
            cure = "Make room on its disk, or choose another --out."
        named = WriteError(f"{path} can't be written ({error.strerror or error}). {cure}")
        named.errno = error.errno
        raise named from error


def rename(source: Path, target: Path) -> None:
    """Move `source` onto `target`, retrying for seconds while Windows says that one is open."""
    for pause in _PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _HELD_OPEN:
                raise
        time.sleep(pause)
    source.replace(target)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write a file atomically: yield a temporary path, which replaces `path` on success."""
    scratch = path.with_name(f"{path.name}.partial")
    try:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        yield scratch
        if scratch.stat().st_mode != usual_mode:  # safetensors makes its files private
            scratch.chmod(usual_mode)
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        rename(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a first Ctrl-C back until the block is done, so that no file is left half written."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    pressed = False

    def hold(*_: object) -> None:
        nonlocal pressed
        pressed = True
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            usual(signal.SIGINT, None)
