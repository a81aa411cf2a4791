"""DeepLabCut's `CollectedData` tables: a row for each image, two columns for each point.

Lightning Pose keeps its labels in the same layout.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from math import isnan, nan
from typing import NamedTuple

from maskwright.core.labels.keypoints import VISIBLE, Skeleton
from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder
from maskwright.datasets.files.parsing import csv_rows, read_text, read_yaml
from maskwright.datasets.files.paths import name_of, parent_of, stem_of
from maskwright.datasets.files.roles import split_named
from maskwright.datasets.files.sniffing import peek
from maskwright.datasets.formats.lines.tables import BLANKS
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.poses import Pose
from maskwright.datasets.records.values import MALFORMED, class_name, explain, number

SUFFIXES = (".csv", ".tsv")
PIXEL_CENTRE = 0.5
"""Added to DeepLabCut's coordinates, whose 0 is the first pixel's centre and not its edge."""
ANIMAL, LANDMARKS = "animal", "landmarks"
"""The class of the individuals, and that of the points which belong to none (`uniquebodyparts`)."""

_HEADER = re.compile(r"""(?i)(?:^|[\r\n])[ "]*bodyparts[ "]*([,;\t])""")
_LEVELS = ("scorer", "individuals", "bodyparts", "coords")
_NO_INDIVIDUAL = "single"
_BY_PRODUCT = re.compile(
    r"(?:^|/)(?:labeled-data/[^/]*_labeled|(?:training-datasets|evaluation-results|dlc-models)[^/]*)/"
)
"""The folders in which DeepLabCut keeps drawings of the labels, merged copies and results."""


class _Config(NamedTuple):
    """What a project's `config.yaml` says: whose labels count, and which points are joined."""

    scorer: str = ""
    edges: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class _Layout:
    """The meaning of a DeepLabCut table's columns, as its header rows give it.

    Attributes:
        index_width: how many cells name the image: one path, or its three parts.
        columns: by individual and then by point, each scorer's columns of x and y.
    """

    index_width: int
    scorers: list[str]
    columns: dict[str, dict[str, dict[str, tuple[int, int]]]]


def sniff(text: str, path: str) -> bool:
    return bool(_HEADER.search(text))


def find(folder: Folder) -> list[str]:
    files = [file for file in folder.files_in("deeplabcut", *SUFFIXES) if not _is_predicted(file)]
    return [file for file in files if not _BY_PRODUCT.search(folder.relative(file))] or files


def _is_predicted(file: str) -> bool:
    """Whether a table is a model's output. Labels that were mended from one may keep its scores."""
    return not name_of(file).startswith("CollectedData") and "likelihood" in peek(file)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "line"
    draft.accounted.update(folder.files_in("deeplabcut", *SUFFIXES), folder.files(".h5"))
    draft.accounted.update(f for f in folder.all_files() if _BY_PRODUCT.search(folder.relative(f)))
    paths = {file: folder.nearby(file, ["config.yaml"], above_root=2) for file in files}
    configs = {path: _config(path, draft) for path in dict.fromkeys(paths.values())}
    for file in files:
        config = configs[paths[file]]
        chosen = f"{parent_of(file)}/CollectedData_{config.scorer}.csv"
        if file != chosen and chosen in files and "/labeled-data/" in file:
            detail = f"config.yaml names {config.scorer} as the scorer"
            draft.report(Problem.FILE_PASSED_OVER, file, detail)
            continue
        with draft.reading_file(file):
            _read_file(folder, file, config, draft)


def _config(file: str | None, draft: Draft) -> _Config:
    if file is None:
        return _Config()
    try:
        values = read_yaml(file)
        chains = (map(class_name, chain) for chain in values.get("skeleton") or ())
        edges = tuple(pair for chain in chains for pair in pairwise(chain))
        return _Config(str(values.get("scorer", "")), edges)
    except MALFORMED as error:
        draft.report(Problem.LABELS_NOT_USED, file, f"{explain(error)}, so no points are joined")
        return _Config()


def _read_file(folder: Folder, file: str, config: _Config, draft: Draft) -> None:
    text = read_text(file)
    if not (found := _HEADER.search(text)):
        raise ValueError("it has no row of bodyparts")
    rows = csv_rows(text, separator := found[1])
    layout = _layout(rows, config.scorer, file, draft)
    skeletons = {who: _skeleton([*points], config) for who, points in layout.columns.items()}
    split = _split_of(folder, file, layout.scorers)
    finder = ImageFinder(folder, file, split)
    for line, cells in rows:
        if not (name := "/".join(filter(None, cells[: layout.index_width]))):
            draft.unreadable_objects += 1
            draft.report(Problem.DAMAGED_OBJECT, file, "it names no image", item=line)
            continue
        match = finder.named(name)
        image = draft.add_match(match, name, file, split or _split_of(folder, "".join(match[:1])))
        if separator != ",":  # A spreadsheet that writes decimal commas.
            cells = [cell.replace(",", ".") for cell in cells]
        _add_row(draft, image, line, cells, layout, skeletons)


def _layout(rows: Iterator[tuple[int, list[str]]], scorer: str, file: str, draft: Draft) -> _Layout:
    """Read the header off the rows. Of several scorers, `scorer` alone counts if it is one."""
    levels: dict[str, list[str]] = {}
    for _, cells in islice(rows, 10):
        levels[cells[0].lower()] = cells
        if "coords" in levels:
            break
    else:
        raise ValueError("its header has no row of coords")
    width = len(levels["coords"])
    header = ([*levels.get(level, ()), *[""] * width][:width] for level in _LEVELS)
    axes: dict[tuple[str, str, str], dict[str, int]] = defaultdict(dict)
    for at, (by, individual, point, axis) in islice(enumerate(zip(*header, strict=True)), 1, None):
        if (axis := axis.lower()) in ("x", "y"):
            if not point or axes[by, individual, class_name(point)].setdefault(axis, at) != at:
                raise ValueError(f"column {at + 1} has no bodypart, or repeats {point} {axis}")
        elif axis not in ("", "likelihood"):
            draft.fields.pass_over("the header", axis, point, file)
    if not axes:
        raise ValueError("its row of coords has no x and y")
    scorers = list(dict.fromkeys(by for by, _, _ in axes))
    columns: dict[str, dict[str, dict[str, tuple[int, int]]]] = defaultdict(dict)
    for (by, individual, point), own in axes.items():
        if len(own) < 2:
            raise ValueError(f"{point} has a column of {''.join(own)}, but not both x and y")
        if by == scorer or scorer not in scorers:
            columns[individual].setdefault(point, {})[by] = own["x"], own["y"]
    if scorer in scorers and len(scorers) > 1:
        draft.note_once(f"of {some(scorers)}, only {scorer} counts, as config.yaml says", file)
    return _Layout(min(min(own.values()) for own in axes.values()), scorers, columns)


def _skeleton(names: list[str], config: _Config) -> Skeleton:
    # A new project's skeleton joins placeholders, which many people leave in the file.
    edges = [(names.index(a), names.index(b)) for a, b in config.edges if {a, b} <= {*names}]
    return Skeleton.from_names(names, edges)


def _split_of(folder: Folder, file: str, scorers: list[str] | None = None) -> str | None:
    """Find the split of an image, or of a table with these scorers, by its path.

    The name of a video or of a scorer is no split, even if it is `test1` or `Val`.
    """
    above = re.sub(r"/labeled-data/.*", "/labeled-data", file)
    ending = stem_of(file).removeprefix("CollectedData_")
    is_telling = scorers is not None and ending not in scorers
    return folder.split_of(above) or (split_named(ending) if is_telling else None)


def _add_row(
    draft: Draft,
    image: int,
    line: int,
    cells: list[str],
    layout: _Layout,
    skeletons: dict[str, Skeleton],
) -> None:
    is_blank = True
    for individual, points in layout.columns.items():
        item = f"{line}, {individual}" if individual else line
        try:
            values = [v for name, by in points.items() for v in _point(name, by, cells)]
        except ValueError as error:
            # Left in, the image would teach that this animal is background.
            draft.entries[image].lost = True
            draft.report_on(image, Problem.DAMAGED_ROW, str(error), item)
            return
        if any(values):
            is_blank = False
            is_landmark = individual == _NO_INDIVIDUAL and len(layout.columns) > 1
            label = draft.label(LANDMARKS if is_landmark else ANIMAL)
            draft.add(image, label, item, pose=Pose(skeletons[individual], values))
    if is_blank:
        draft.mark_unlabelled(image, "skip")


def _point(name: str, columns: dict[str, tuple[int, int]], cells: list[str]) -> tuple[float, ...]:
    """Read a point's x, y and visibility from whichever scorer has labelled it."""
    places = {}
    for scorer, pair in columns.items():
        texts = (cells[at] if at < len(cells) else "" for at in pair)
        x, y = (nan if text.lower() in BLANKS else number(text) for text in texts)
        if isnan(x) != isnan(y):
            raise ValueError(f"{name} has only one of x and y")
        if not isnan(x):
            places[x + PIXEL_CENTRE, y + PIXEL_CENTRE, VISIBLE] = scorer
    if len(places) > 1:
        raise ValueError(
            f"{' and '.join(places.values())} put {name} in different places. Keep one scorer's "
            "columns, or name that scorer in config.yaml"
        )
    return next(iter(places), (0, 0, 0))
