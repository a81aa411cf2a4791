"""What CSV tables of objects share: the columns for image and class, and matching the images."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import IMAGE_SUFFIXES
from maskwright.core.labels.instances import Kind
from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder
from maskwright.datasets.files.parsing import Header, find_header, read_text, table_rows
from maskwright.datasets.files.paths import name_of, suffix_of
from maskwright.datasets.files.roles import split_named
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.fields import is_kind_flag, names_a_class, plain_key
from maskwright.datasets.records.findings import Problem

Row = dict[str, str]
IMAGE_COLUMNS = (
    *("filename", "file_name", "image_name", "imagename", "image_path", "image_id", "imageid"),
    *("image", "img", "img_name", "img_path", "filepath", "file_path", "path", "file", "fname"),
    *("image_file", "image_filename", "imagepath", "img_file", "img_id", "photo", "picture"),
    *("imageid_classid", "image_label", "frame", "id", "name"),
)
BLANKS = ("", "nan", "na", "n/a", "none", "null")
_CLASS_COLUMNS = (
    *("class_name", "classname", "label_name", "labelname", "class", "label", "labels"),
    *("category", "category_name", "cell_type", "classid", "class_id", "category_id", "name"),
    "type",
)
_CLASS_NUMBERS = ("classid", "categoryid", "labelid")
_NAMES_AN_IMAGE = re.compile(
    r"(?:patient|case|sample|scan|slide|tile|source|image|img|photo|picture|frame|sopinstance)"
    r"(?:u?id|(?:file)?(?:name|path)|file)"
)
_SPLIT_COLUMNS = ("split", "subset", "set")
# Those of Open Images, of Kaggle's competitions and of pandas, and what people usually add.
_HARMLESS_COLUMNS = (
    *("", "id", "index", "unnamed0", "boxid", "objectid", "annotationid", *_CLASS_NUMBERS),
    *("area", "score", "confidence", "conf", "source", "isdepiction", "isinside"),
    *("usage", "depth", "pose", "annotator", "user", "author", "date"),
    *("comment", "comments", "note", "notes"),
)
_SAMPLED_ROWS = 5000


class Table:
    """A table of objects. It finds the class's column, and accounts for the others.

    Args:
        used: the keys of the columns that the reader takes, besides the image's and the class's.
        has_own_classes: the reader finds the classes itself.
    """

    def __init__(
        self,
        file: str,
        header: Header,
        used: Iterable[str],
        draft: Draft,
        has_own_classes: bool = False,
    ) -> None:
        self.file, self.header, self._draft, self._text = file, header, draft, read_text(file)
        self.image_key = image_column(header.columns)
        self._settled = {self.image_key, *used, *_SPLIT_COLUMNS}
        self._class_key = None if has_own_classes else self._class_column()
        self._settled |= {key for key in header.columns if plain_key(key) in _HARMLESS_COLUMNS}

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each row, with the number of its line."""
        return table_rows(self._text, self.header)

    def class_and_kind(self, row: Row, name: str = "") -> tuple[str, Kind]:
        """A row's class, or else `name`, and the kind that columns such as `IsGroupOf` give it."""
        spelt, class_key = self.header.columns, self._class_key
        others = {
            spelt.get(key, key): cell
            for key, cell in row.items()
            if key not in self._settled and key != class_key
        }
        name = name if class_key is None else row.get(class_key, "")
        return self._draft.fields.read_attributes(others, self.file, name)

    def _class_column(self) -> str | None:
        """Choose the class's column: by `--class-attribute`, by its name, or by its words."""
        columns, fields = self.header.columns, self._draft.fields
        if chosen := fields.class_in({key: key for key in columns if key}, None):
            return chosen
        spare = [key for key in columns if key not in self._settled and not fields.is_ignored(key)]
        if usual := first_of(_CLASS_COLUMNS, spare):
            return usual
        rows = [row for _, row in islice(self.rows(), _SAMPLED_ROWS)]
        cells = {
            key: [row[key] for row in rows if row.get(key, "").lower() not in BLANKS]
            for key in spare
            if plain_key(key) not in _HARMLESS_COLUMNS and not is_kind_flag(key)
        }
        worded = [key for key in cells if _are_class_names(cells[key])]
        named = [key for key in cells if cells[key] and names_a_class(columns[key])]
        if not (likely := [key for key in named if key in worded] or named or worded):
            return next((key for key in spare if plain_key(key) in _CLASS_NUMBERS), None)
        if len(likely) > 1:
            examples = some(f"{columns[key]} (such as {cells[key][0]:.30})" for key in likely)
            raise MaskwrightError(
                f"{self.file}: the classes may be in any of the columns {examples}. Say which with "
                "--class-attribute, or name them all in --ignore-fields."
            )
        detail = f"the classes are in the column {columns[likely[0]]}. If they are not, name it "
        problem = Problem.INTERPRETATION if named else Problem.UNSURE_INTERPRETATION
        self._draft.note_once(detail + "in --ignore-fields", self.file, problem)
        return likely[0]


def _are_class_names(cells: list[str]) -> bool:
    """Whether a column has a few words, as against numbers, flags, file names or remarks."""
    words = {
        cell
        for cell in cells
        if re.search(r"^[^\W\d]|[^\W\d]{2}", cell)
        and cell.lower() not in ("true", "false", "yes", "no")
        and suffix_of(cell) not in IMAGE_SUFFIXES
    }
    return len({*cells}) / 2 < len(words) <= max(len(cells) / 2, 20)


def header_in(text: str) -> Header:
    """The header of a table that has a column for the image; else one with no columns."""
    try:
        return find_header(text, IMAGE_COLUMNS) or Header(",", 0, {})
    except ValueError:
        return Header(",", 0, {})


def image_column(columns: Collection[str]) -> str:
    """Choose the column of images: by a usual name, or else by one such as `patientId`."""
    usual = first_of(IMAGE_COLUMNS, columns)
    return usual or next((key for key in columns if _NAMES_AN_IMAGE.fullmatch(plain_key(key))), "")


def first_of(names: Iterable[str], columns: Collection[str]) -> str:
    """The first of the names that is among the columns, or else an empty one."""
    return next((name for name in names if name in columns), "")


def size_columns(columns: Collection[str]) -> list[str]:
    """The keys for the image's width and height, among columns that hold no part of a shape."""
    spellings = ("image_{}", "img_{}", "image{}", "original_{}", "{}")
    return [
        first_of((spelling.format(side) for spelling in spellings), columns) or f"image_{side}"
        for side in ("width", "height")
    ]


def find_tables(folder: Folder, format: str, suffixes: tuple[str, ...]) -> list[str]:
    """List a format's tables, without Kaggle's sample submission, whose values are made up."""
    files = folder.files_in(format, *suffixes)
    return [file for file in files if "submission" not in name_of(file).lower()] or files


def with_images(
    folder: Folder,
    file: str,
    draft: Draft,
    rows: Iterable[tuple[int, Row]],
    name_in: Callable[[Row], str],
) -> Iterator[tuple[int, int, Row]]:
    """Add each row's image to the draft, once, and yield the image, the line number and the row."""
    split = folder.split_of_list(file)
    finder = ImageFinder(folder, file, split)
    images: dict[str, int] = {}
    by_path: dict[str, int] = {}
    for line, row in rows:
        if not (name := name_in(row)):
            draft.unreadable_objects += 1
            draft.report(Problem.DAMAGED_OBJECT, file, "it names no image", item=line)
            continue
        if name not in images:
            # A spreadsheet takes the zeros off a name such as 0007.
            padded = (name.zfill(length) for length in range(len(name), 13) if name.isdecimal())
            match = finder.named(name) or next(filter(None, map(finder.named, padded)), [])
            path = match[0] if len(match) == 1 else name
            if path not in by_path:
                stated = split_named(row.get(first_of(_SPLIT_COLUMNS, row) or "split", ""))
                own_split = stated or split or folder.split_of_match(match)
                by_path[path] = draft.add_match(match, name, file, own_split)
            images[name] = by_path[path]
        yield images[name], line, row
    if not images:
        draft.report(Problem.LABELS_NOT_USED, file, "it has no rows")
