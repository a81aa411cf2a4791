"""What CSV tables of objects share: the columns for image and class, and matching the images."""

from collections.abc import Callable, Collection, Iterable, Iterator

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder
from maskwright.datasets.files.parsing import find_header
from maskwright.datasets.files.paths import name_of
from maskwright.datasets.files.roles import split_named
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem

Row = dict[str, str]
IMAGE_COLUMNS = (
    *("filename", "file_name", "image_name", "imagename", "image_path", "image_id", "imageid"),
    *("image", "img", "img_name", "img_path", "filepath", "file_path", "path", "file", "fname"),
    *("imageid_classid", "image_label", "frame", "id", "name"),
)
_CLASS_COLUMNS = (
    *("class_name", "classname", "label_name", "labelname", "class", "label", "labels"),
    *("category", "category_name", "cell_type", "classid", "class_id", "category_id", "name"),
    "type",
)


def header_in(text: str) -> list[str]:
    """The headers of a table that has a column for the image; else none."""
    try:
        found = find_header(text, IMAGE_COLUMNS)
    except ValueError:
        return []
    return found[2] if found else []


def first_of(names: Iterable[str], header: Collection[str]) -> str:
    return next((name for name in names if name in header), "")


def columns_of(header: Collection[str]) -> tuple[str, str]:
    """The headers of the image and of the class; the latter is empty if there is none."""
    image = first_of(IMAGE_COLUMNS, header)
    return image, first_of((name for name in _CLASS_COLUMNS if name != image), header)


def find_tables(folder: Folder, format: str, suffixes: tuple[str, ...]) -> list[str]:
    """Kaggle's sample submission has the labels' columns, and made-up values."""
    files = folder.files_in(format, *suffixes)
    return [file for file in files if "submission" not in name_of(file).lower()] or files


def with_images(
    folder: Folder,
    file: str,
    draft: Draft,
    rows: Iterable[tuple[int, Row]],
    name_in: Callable[[Row], str],
) -> Iterator[tuple[int, int, Row]]:
    """Each row's image and line number, with the row. An image is added at its first row."""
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
                stated = split_named(row.get("split") or row.get("subset") or row.get("set") or "")
                own_split = stated or split or folder.split_of_match(match)
                by_path[path] = draft.add_match(match, name, file, own_split)
            images[name] = by_path[path]
        yield images[name], line, row
    if not images:
        draft.report(Problem.LABELS_NOT_USED, file, "it has no rows")
