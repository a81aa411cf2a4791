"""A CSV table with a row for each box, as TensorFlow's tutorials, Kaggle and Roboflow have it."""

import re
from collections.abc import Collection, Iterator
from typing import Literal

from maskwright.core.images import IMAGE_SUFFIXES
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.parsing import csv_rows, read_table, read_text
from maskwright.datasets.files.sniffing import first_lines, peek
from maskwright.datasets.formats.lines import tables
from maskwright.datasets.formats.lines.tables import IMAGE_COLUMNS, Row
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.values import number

SUFFIXES = (".csv", ".tsv")
Meaning = Literal["corners", "corner and size", "centre and size"]
_SIZES = ("w h", "bbox_width bbox_height", "box_width box_height", "width height")
_CORNERS = ("xmin ymin", "x_min y_min", "left top", "bbox_x bbox_y", "box_x box_y", "x y")
_CENTRES = ("x_center y_center", "center_x center_y", "xcenter ycenter", "cx cy", "xc yc")
_LAYOUTS: dict[str, Meaning] = {
    "xmin ymin xmax ymax": "corners",
    "x_min y_min x_max y_max": "corners",
    "x0 y0 x1 y1": "corners",
    "x1 y1 x2 y2": "corners",
    "left top right bottom": "corners",
    **{f"{at} {size}": "centre and size" for at in _CENTRES for size in _SIZES},
    **{f"{at} {size}": "corner and size" for at in _CORNERS for size in _SIZES},
    "bbox": "corner and size",
}
_IMAGE = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_BARE_ROW = re.compile(rf'(?i).+(?:{_IMAGE})"?([,;\t])(?:\s*"?[-\d.]*"?\s*\1){{4}}[^,;\t]*')
"""keras-retinanet's table has no header: the image, two corners and the class."""


def sniff(text: str, path: str) -> bool:
    return bool(_layout(tables.header_in(text)) or any(map(_BARE_ROW.fullmatch, first_lines(text))))


def find(folder: Folder) -> list[str]:
    return tables.find_tables(folder, "csv-boxes", SUFFIXES)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "line"
    largest = 0.0
    for file in files:
        with draft.reading_file(file):
            largest = max(largest, _read_file(folder, file, draft))
    # Open Images gives fractions of the image's size, under the usual headers.
    draft.in_fractions = 0 < largest <= 1.5


def _layout(header: Collection[str]) -> str:
    if "x3" in header:  # Four corners, of which two make no box.
        return ""
    return next((keys for keys in _LAYOUTS if all(key in header for key in keys.split())), "")


def _bare_rows(file: str) -> Iterator[tuple[int, Row]]:
    if not (first := next(filter(None, map(_BARE_ROW.fullmatch, first_lines(peek(file)))), None)):
        raise ValueError(
            "its first line must name columns such as filename,class,xmin,ymin,xmax,ymax"
        )
    for line, cells in csv_rows(read_text(file), first[1]):
        if line > 4 or len(cells) > 5:  # What comes before the table is a title.
            yield line, dict(zip(("path", "x1", "y1", "x2", "y2", "class"), cells, strict=False))


def _read_file(folder: Folder, file: str, draft: Draft) -> float:
    """Returns the largest coordinate."""
    rows = read_table(file, IMAGE_COLUMNS)
    if not _layout(header := tables.header_in(peek(file))):
        rows, header = _bare_rows(file), ["path", "x1", "y1", "x2", "y2", "class"]
    layout, (image_key, class_key) = _layout(header), tables.columns_of(header)
    if layout == "bbox" or layout.startswith("x y "):
        detail = "x and y are taken as a box's top left corner, and the other two as its size. If "
        detail += "not, name the columns x_center,y_center,w,h or xmin,ymin,xmax,ymax"
        draft.note_once(detail, file, Problem.UNSURE_INTERPRETATION)
    size_keys = [
        tables.first_of((f"image_{side}", f"img_{side}", *{side} - {*layout.split()}), header)
        for side in ("width", "height")
    ]
    largest = 0.0
    for image, line, row in tables.with_images(
        folder, file, draft, rows, lambda r: r.get(image_key, "")
    ):
        draft.declare_size(image, *(row.get(key) for key in size_keys))
        with draft.reading_object(image, line):
            cells = [row[key] for key in layout.split()]
            if layout == "bbox":
                cells = re.split(r"[\s,;]+", cells[0].strip("[]() "))
            if any(cell.lower() not in ("", "nan", "na") for cell in cells):  # Else it is empty.
                box = _box(list(map(number, cells)), _LAYOUTS[layout])
                draft.add(
                    image, draft.label(row.get(class_key, "") if class_key else ""), line, box
                )
                largest = max(largest, *box)
    return largest


def _box(values: list[float], meaning: Meaning) -> list[float]:
    if len(values) != 4:
        raise ValueError(f"its box has {len(values)} numbers, not 4")
    if meaning == "corners":
        return values
    x, y, width, height = values
    if meaning == "centre and size":
        x, y = x - width / 2, y - height / 2
    return [x, y, x + width, y + height]
