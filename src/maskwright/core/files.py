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
    several = [locations] if isinstance(locations, str | os.PathLike) else locations
    return [Path(location) for location in several]


def files_in(path: Path) -> list[Path]:
    """The files at any depth below a folder, in order; or the file `path` itself, if it exists."""
    return [
        file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()
    ]


def claim_folder(folder: Path, marker: str, names: Sequence[str]) -> None:
    """Make sure that these names in the folder are ours to overwrite, and mark it for next time."""
    require_ours(folder, marker, names)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / marker).touch()


def require_ours(folder: Path, marker: str, names: Sequence[str]) -> None:
    """Refuse a folder that holds any of these names without the marker of their writer."""
    if not (folder / marker).exists():
        for name in names:
            if (folder / name).exists():
                raise MaskwrightError(
                    f"{folder / name} exists, and this command didn't write it, so it won't be "
                    "overwritten. Choose another --out."
                )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name `path` in an OSError from this block. A full disk's own error names no file."""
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
    """`Path.replace`, which waits some seconds for a reader, such as a virus scanner, to let go."""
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
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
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
