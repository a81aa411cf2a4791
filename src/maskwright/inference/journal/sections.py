"""The journal's files. A *section* holds the memos of an image, or of a few frames or tiles.

Records are only appended, each with a checksum. Whatever a kill or a second writer leaves of a
section, the worst outcome is that something is computed again.
"""

import struct
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from maskwright.core.files import writing_to
from maskwright.inference.journal.packing import (
    compressed,
    decompressed,
    digest_of,
    packed,
    unpacked,
)
from maskwright.inference.memo import Memo

SECTION_LENGTH = 4
"""The frames or tiles of a section, which is also what a process takes on at a time."""
_HEAD = struct.Struct("<QI")
"""The length and the CRC-32 of what follows: the run's tag, the key's digest and the value."""
_TAG_BYTES, _KEY_BYTES = 8, 16


class Run(NamedTuple):
    """A run's random tag, in hexadecimal, and whether it takes up the records of earlier runs."""

    tag: str
    resumes: bool


class Section:
    """One file of records. It is read when it is first used, and threads may share it."""

    def __init__(self, file: Path, run: Run) -> None:
        self._file, self._tag, self._resumes = file, bytes.fromhex(run.tag), run.resumes
        self._lock = threading.Lock()
        self._records: dict[bytes, bytes] | None = None
        self._cut_at: int | None = None

    def read(self, key: bytes) -> bytes | None:
        with self._lock:
            return self._loaded().get(key)

    def append(self, key: bytes, value: bytes) -> None:
        body = self._tag + key + value
        # A run goes on without its journal, if someone deletes that.
        with self._lock, writing_to(self._file), suppress(FileNotFoundError):
            self._loaded()[key] = value
            with self._file.open("ab") as stream:
                if self._cut_at is not None:
                    stream.truncate(self._cut_at)
                    self._cut_at = None
                stream.write(_HEAD.pack(len(body), zlib.crc32(body)) + body)

    def _loaded(self) -> dict[bytes, bytes]:
        """Read the records up to the first that is damaged, or of a run that is not taken up."""
        if self._records is not None:
            return self._records
        self._records, data, at = {}, b"", 0
        with suppress(OSError):
            data = self._file.read_bytes()
        while (start := at + _HEAD.size) <= len(data):
            length, checksum = _HEAD.unpack_from(data, at)
            body = data[start : start + length]
            is_sound = len(body) == length > 0 and zlib.crc32(body) == checksum
            if not (is_sound and (self._resumes or body.startswith(self._tag))):
                break
            value_at = _TAG_BYTES + _KEY_BYTES
            self._records[body[_TAG_BYTES:value_at]], at = body[value_at:], start + length
        self._cut_at = at if at < len(data) else None
        return self._records


@dataclass(frozen=True)
class SectionMemo(Memo):
    """A memo that keeps its values in a section, under keys that begin with `scope`."""

    section: Section
    scope: object

    def recall(self, key: object, kind: Any) -> Any:
        if stored := self.section.read(digest_of((self.scope, key))):
            with suppress(msgspec.DecodeError):  # The code has changed, but not its version.
                return unpacked(memoryview(decompressed(stored)), kind)
        return None

    def keep(self, key: object, value: object) -> None:
        self.section.append(digest_of((self.scope, key)), compressed(packed(value)))

    def within(self, scope: object) -> Memo:
        return replace(self, scope=digest_of((self.scope, scope)))
