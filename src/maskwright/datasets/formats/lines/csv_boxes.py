"""A CSV table with a row for each box, as TensorFlow's tutorials, Kaggle and Roboflow have it."""

import csv
import math
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Literal

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import IMAGE_SUFFIXES
from maskwright.core.labels.instances import Kind
from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder
from maskwright.datasets.files.parsing import Header, find_header, table_rows
from maskwright.datasets.files.paths import suffix_of
from maskwright.datasets.files.sniffing import first_lines, peek
from maskwright.datasets.formats.lines import tables
from maskwright.datasets.formats.lines.tables import BLANKS, Table
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import enclosing_box, rectangle, rotated
from maskwright.datasets.records.values import number

SUFFIXES = (".csv", ".tsv")
Meaning = Literal["corners", "four corners", "corner and size", "centre and size"]
_SIZES = ("w h", "bbox_width bbox_height", "box_width box_height", "bbox_w bbox_h", "width height")
_CORNERS = (
    *("xmin ymin", "x_min y_min", "left top", "bbox_x bbox_y", "box_x box_y", "bx by"),
    *("x0 y0", "x1 y1", "x y"),
)
_CENTRES = (
    *("x_center y_center", "center_x center_y", "xcenter ycenter", "cx cy", "xc yc"),
    *("x_centre y_centre", "centre_x centre_y"),
)
_LAYOUTS: dict[str, Meaning] = {
    "x1 y1 x2 y2 x3 y3 x4 y4": "four corners",
    "x0 y0 x1 y1 x2 y2 x3 y3": "four corners",
    "xmin ymin xmax ymax": "corners",
    "x_min y_min x_max y_max": "corners",
    "x0 y0 x1 y1": "corners",
    "x1 y1 x2 y2": "corners",
    "xtl ytl xbr ybr": "corners",
    "left top right bottom": "corners",
    "bbox-1 bbox-0 bbox-3 bbox-2": "corners",  # scikit-image puts rows first.
    **{f"{at} {size}": "centre and size" for at in _CENTRES for size in _SIZES},
    **{f"{at} {size}": "corner and size" for at in _CORNERS for size in _SIZES},
    "bbox": "corner and size",
}
_ANGLE_COLUMN = re.compile(
    r"(?:rotation_)?(?:angle|rotation|theta)[_(\[]*(deg|rad)?(?:rees|ians)?\W?"
)
_MASK_COLUMNS = ("mask", "mask_path", "maskpath", "mask_file", "mask_name", "mask_filename")
_BARE_LAYOUTS = {
    "innnn[nw]$|innnnw": "path x1 y1 x2 y2 class",  # keras-retinanet
    "[nw]nnnninn$": "class left top w h path image_width image_height",  # makesense.ai
    "innwnnnn$": "path width height class x1 y1 x2 y2",  # TensorFlow's tutorials
    "iwnnnn$": "path class x1 y1 x2 y2",
    "innnn[nw]i$": "path x1 y1 x2 y2 class mask",  # keras-maskrcnn
}
"""The columns of a table with no header, by its cells: an image, a number or a word. Last wins."""


def sniff(text: str, path: str) -> bool:
    return bool(_header_in(text))


def find(folder: Folder) -> list[str]:
    return tables.find_tables(folder, "csv-boxes", SUFFIXES)


def tables_of_masks(folder: Folder) -> list[str]:
    """List the folder's tables if one of them names a mask file in each row, and else none."""
    files = find(folder)
    return files if any(_mask_column(peek(file)) for file in files) else []


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "line"
    largest = 0.0
    for file in files:
        with draft.reading_file(file):
            largest = max(largest, _read_file(folder, file, draft))
    # Open Images gives fractions of the image's size, under the usual headers.
    draft.in_fractions = 0 < largest <= 1.5


def _layout(columns: Collection[str]) -> str:
    """Return the keys of the columns that hold the box, or nothing if there are none."""
    if not columns or "x5" in columns:
        return ""
    fitting = (keys for keys in _LAYOUTS if all(key in columns for key in keys.split()))
    # Two corners of a longer outline make no box.
    return next((keys for keys in fitting if ("x3" in columns) <= ("x3" in keys)), "")


def _header_in(text: str) -> Header | None:
    """Find the header of a table of boxes, or make one on line 0 that fits a table with none."""
    if _layout((header := tables.header_in(text)).columns):
        return header
    with suppress(ValueError):
        other = find_header(text, {keys.split()[0] for keys in _LAYOUTS})
        if other and _layout(other.columns) and tables.image_column(other.columns):
            return other
    for line in first_lines(text):
        for separator in ",;\t|" if any(map(line.lower().__contains__, IMAGE_SUFFIXES)) else "":
            row = next(csv.reader([line], delimiter=separator))
            # Spreadsheets pad rows with blank cells, but an image with no objects has five.
            while len(row) > 6 and not row[-1].strip():
                row.pop()
            cells = "".join(map(_kind_of_cell, row))
            fitting = [keys for shape, keys in _BARE_LAYOUTS.items() if re.match(shape, cells)]
            if fitting:
                return Header(separator, 0, {key: key for key in fitting[-1].split()})
    return None


def _kind_of_cell(cell: str) -> str:
    cell = cell.strip(' "')
    if suffix_of(cell) in IMAGE_SUFFIXES:
        return "i"
    return "n" if re.fullmatch(r"[-+]?[\d.,]*(?:[eE][-+]?\d+)?", cell) else "w"


def _mask_column(text: str) -> str:
    """The key of a column that names another mask file in every row, or else nothing."""
    header = _header_in(text)
    if header and (key := tables.first_of(_MASK_COLUMNS, header.columns)):
        with suppress(ValueError):
            names = [row.get(key, "") for _, row in table_rows(text[:8192], header)]
            names = [name for name in names if suffix_of(name) in IMAGE_SUFFIXES]
            return key if 0 < len(names) == len({*names}) else ""
    return ""


def _read_file(folder: Folder, file: str, draft: Draft) -> float:
    """Add a table's images and objects. Returns the largest coordinate of its boxes."""
    if not (header := _header_in(text := peek(file))):
        raise ValueError(
            "its first line must name columns such as filename,class,xmin,ymin,xmax,ymax"
        )
    layout, mask_key = _layout(header.columns), _mask_column(text)
    keys, meaning = layout.split(), _LAYOUTS[layout]
    if layout == "bbox" or layout.startswith("x y "):
        detail = "x and y are taken as a box's top left corner, and the other two as its size. If "
        detail += "not, name the columns x_center,y_center,w,h or xmin,ymin,xmax,ymax"
        draft.note_once(detail, file, Problem.UNSURE_INTERPRETATION)
    size_keys = tables.size_columns(header.columns.keys() - keys)
    # Tools turn a box that is given by a corner about different points, so that angle is refused.
    angles = filter(_ANGLE_COLUMN.fullmatch, header.columns if meaning == "centre and size" else ())
    angle_key = next((key for key in angles if not draft.fields.is_ignored(key)), "")
    used = filter(None, [*keys, *size_keys, angle_key, mask_key])
    table = Table(file, header, used, draft)
    radians_per_unit = _radians_per_unit(table, angle_key, keys) if angle_key else 0
    rows = table.rows() if header.line else _bare_rows(table, meaning)
    largest, masked = 0.0, []
    for image, line, row in tables.with_images(
        folder, file, draft, rows, lambda row: row.get(table.image_key, "")
    ):
        draft.declare_size(image, *map(row.get, size_keys))
        with draft.reading_object(image, line):
            if not (box := _box([row[key] for key in keys], meaning)):
                continue  # The row stands for an image with no objects.
            name, kind = table.class_and_kind(row)
            if mask_key and row.get(mask_key):
                masked.append((image, line, draft.label(name), kind, row[mask_key]))
                continue
            if radians_per_unit and row.get(angle_key, "").lower() not in BLANKS:
                radians = number(row[angle_key]) * radians_per_unit
                box = enclosing_box(rotated(rectangle(box), radians))
            draft.add(image, draft.label(name), line, box, kind=kind)
            largest = max(largest, *box)
    _add_masks(folder, file, draft, masked)
    return largest


def _box(cells: list[str], meaning: Meaning) -> list[float]:
    """Convert a row's box cells to x0, y0, x1, y1; to nothing if they are blank."""
    if len(cells) == 1:
        cells = re.split(r"[\s,;]+", cells[0].strip("[]() "))
    if all(cell.lower() in BLANKS for cell in cells):
        return []
    values = list(map(number, cells))
    if meaning == "four corners":
        return enclosing_box(values)
    if len(values) != 4:
        raise ValueError(f"its box has {len(values)} numbers, not 4")
    if meaning == "corners":
        return values
    x, y, width, height = values
    if meaning == "centre and size":
        x, y = x - width / 2, y - height / 2
    return [x, y, x + width, y + height]


def _bare_rows(table: Table, meaning: Meaning) -> list[tuple[int, tables.Row]]:
    """Read the rows of a table with no header, and refuse boxes that can't be two corners."""
    rows = list(table.rows())
    start = max("".join(_kind_of_cell(row.get("path", "")) for _, row in rows[:4]).find("i"), 0)
    cure = "Give it a first line that names its columns, such as filename,x,y,w,h,class or "
    cure += "filename,xmin,ymin,xmax,ymax,class."
    for _, title in rows[:start]:
        if sum(map(bool, title.values())) >= len(table.header.columns):
            raise MaskwrightError(
                f"{table.file}: no box is known in the columns {some(title.values())}. {cure}"
            )
    swapped = []
    for _, row in rows[start:] if meaning == "corners" else ():
        with suppress(LookupError, ValueError):
            x0, y0, x1, y1 = (number(row[key]) for key in ("x1", "y1", "x2", "y2"))
            swapped.append(x1 <= x0 or y1 <= y0)
    if sum(swapped) > len(swapped) / 10:
        raise MaskwrightError(
            f"{table.file} has no header, and in {sum(swapped):,} of {len(swapped):,} rows the "
            f"last two numbers of the box can't be its far corner. They may be its size. {cure}"
        )
    return rows[start:]


def _radians_per_unit(table: Table, key: str, box_keys: list[str]) -> float:
    """Decide whether a column's angles are degrees or radians. Returns that unit in radians."""
    angles, largest = set(), 0.0
    for _, row in table.rows():
        with suppress(LookupError, ValueError):
            angles.add(abs(number(row[key])))
            largest = max(largest, *(number(row[side]) for side in box_keys))
    name, angles = table.header.columns[key], {angle for angle in angles if angle > 0}
    if angles and largest <= 1.5:
        raise MaskwrightError(
            f"{table.file}: boxes in fractions of the image can't be turned by {name}. Give them "
            "in pixels."
        )
    if "rad" in key:
        return 1
    if "deg" in key or not angles or max(angles) > 2 * math.pi + 0.01:
        return math.pi / 180
    raise MaskwrightError(
        f"{table.file}: the column {name} may be in degrees or in radians, since its largest value "
        f"is {max(angles):g}. Name it angle_degrees or angle_radians."
    )


def _add_masks(
    folder: Folder, file: str, draft: Draft, rows: list[tuple[int, int, int, Kind, str]]
) -> None:
    """Add the objects of rows that name a mask file, each an (image, line, label, kind, name)."""
    finder, found = ImageFinder(folder, file, folder.split_of_list(file)), []
    for image, line, label, kind, name in rows:
        if len(match := finder.named(name)) == 1:
            found.append((match[0], image, line, label, kind))
        else:
            draft.reject(image, line, ValueError(f"no single file is its mask, {name:.200}"))
    cuts = mask_images.cut([path for path, *_ in found], folder.root, "whole") if found else []
    for cut, (_, image, line, label, kind) in zip(cuts, found, strict=True):
        if mask_images.accept(draft, image, cut):
            draft.add(image, label, line, raster=cut.pieces[0].mask, kind=kind)
