"""Telling a file's format from its two ends, which works on a damaged file too."""

import json
import re
from pathlib import Path

from maskwright.core.images import IMAGE_SUFFIXES

FOREIGN_FORMATS = ("CVAT", "Label Studio")
"""Tools whose own formats are not read, but which export one that is."""

_PEEK_BYTES = 1 << 15
_NUMBER = r"[-+]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf)"
_IMAGE = rf".+?(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"
IMAGE_PAIR = re.compile(rf'"?({_IMAGE})"?[\s,;]+"?({_IMAGE})"?', re.IGNORECASE)
"""A line of a list file: an image and its label map."""

_KITTI_LINE = re.compile(rf"[^\s\d][^:]*?(?:\s+{_NUMBER}){{14,15}}", re.IGNORECASE)
_YOLO_LINE = re.compile(r"-?\d+(?:\.0*(?:e\+0+)?)?(?:[\s,;]+[-+]?[.\d][-+.\de]*+){4}.*")
_COCO_KEY = re.compile(r'"(images|annotations|categories|file_name|image_id|category_id)"\s*:')


def peek(path: str) -> str:
    """The text at both ends of a file."""
    try:
        with Path(path).open("rb") as stream:
            data = stream.read(_PEEK_BYTES)
            if len(data) == _PEEK_BYTES:
                stream.seek(max(stream.seek(0, 2) - _PEEK_BYTES, _PEEK_BYTES))
                data += stream.read()
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), "replace").strip()


def sniff(path: str) -> str | None:
    """A value of `--format`, one of `FOREIGN_FORMATS`, or None."""
    text = peek(path)
    match path[path.rfind(".") :].lower():
        case ".json":
            return _json_format(text)
        case ".xml":
            if re.search(r"<annotation[\s>]", text):
                return "voc"
            return "CVAT" if re.search(r"<annotations>\s*<version>", text) else None
        case ".csv" if re.search("(?i)region.shape.attributes", text[:1000]):
            return "via"
    # The first lines may be a title or a comment.
    for line in text[:4096].splitlines()[:4]:
        line = line.strip()[:1024]
        if _YOLO_LINE.fullmatch(line):
            return "kitti" if Path(path).parent.name == "label_2" else "yolo"
        if _KITTI_LINE.fullmatch(line):
            return "kitti"
        if IMAGE_PAIR.fullmatch(line):
            return "label-maps"
    return None


def _json_format(text: str) -> str | None:
    if re.search(r'"_via_img_metadata"|"shape_attributes"', text):
        return "via"
    if text.startswith("{") and len(set(_COCO_KEY.findall(text))) >= 2:
        return "coco"
    if re.search(r'"(?:shapes|imagePath|imageData)"\s*:', text):
        return "labelme"
    if text.startswith("[") and re.search(r'"(?:result|annotation_id)"\s*:', text):
        return "Label Studio"
    return "via" if '"regions"' in text and '"filename"' in text else None
