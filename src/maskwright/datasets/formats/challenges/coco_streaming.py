"""Parsing a large COCO file's annotations a piece at a time.

Whole, train2017 makes 2.5 GB of Python lists and floats. In pieces, each is freed as soon as
it has been packed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from maskwright.datasets.files.parsing import parse_json, read_json_bytes

PIECE_BYTES = 1 << 18
_START = re.compile(rb'"annotations"\s*:\s*\[')
_GAP = re.compile(rb"}\s*,\s*(?={)")


@dataclass(frozen=True)
class Annotations:
    """A lazily parsed list: the annotations from byte `start` to `end`, and then `last`."""

    file: str
    data: bytes
    start: int
    end: int
    last: Any

    def __iter__(self) -> Iterator[Any]:
        at, done = self.start, 0
        while at < self.end:
            gap = _GAP.search(self.data, min(at + PIECE_BYTES, self.end), self.end)
            end = gap.end() if gap else self.end
            try:
                text = self.data[at:end].rstrip().removesuffix(b",")
                piece = parse_json(b"[%b]" % text, self.file)
            except ValueError:
                # The cut fell inside an annotation, or the file is damaged. The whole tells which.
                yield from parse_json(self.data, self.file)["annotations"][done:]
                return
            yield from piece
            at, done = end, done + len(piece)
        yield self.last


def read_document(file: str) -> Any:
    """Parse a COCO file, with a lazy `Annotations` in place of a long list of them."""
    data = read_json_bytes(file)
    start, last = _START.search(data), data.rfind(b'"image_id"')
    if start and last - start.end() > PIECE_BYTES and not _START.search(data, start.end()):
        gaps = [*_GAP.finditer(data, last - PIECE_BYTES, last)]
        for gap in gaps[-1:]:
            try:
                rest = parse_json(data[: start.end()] + data[gap.end() :], file)
                (final,) = rest["annotations"]
                if rest["images"] and rest["categories"]:
                    notes = Annotations(file, data, start.end(), gap.end(), final)
                    return rest | {"annotations": notes}
            except (ValueError, LookupError, TypeError):
                pass  # The layout is unusual, or the file is damaged.
    return parse_json(data, file)
