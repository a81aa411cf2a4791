"""Kaggle's CSV table of masks: a row has an image, and each run's start (from 1) and length."""

from contextlib import suppress

import numpy as np

from maskwright.core.images import ImageError, read_image
from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.images.probing import image_size
from maskwright.datasets.files.parsing import Header
from maskwright.datasets.files.sniffing import evenly_sampled, peek
from maskwright.datasets.formats.lines import tables
from maskwright.datasets.formats.lines.tables import IMAGE_COLUMNS, Row
from maskwright.datasets.formats.masks.mask_images import components
from maskwright.datasets.formats.rasters import from_runs
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.mask_store import PackedBitmap

SUFFIXES = (".csv", ".tsv")
_RUN_COLUMNS = ("encodedpixels", "encoded_pixels", "rle_mask", "mask_rle", "rle", "encoding")
_ROW_MAJOR_COLUMNS = ("annotation", "segmentation")
"""The headers of the competitions whose runs go along rows, and not down columns."""
_JOINT_COLUMNS = ("imageid_classid", "image_label")
_SAMPLED_MASKS = 12


def sniff(text: str, path: str) -> bool:
    return bool(_run_column(tables.header_in(text)))


def find(folder: Folder) -> list[str]:
    return tables.find_tables(folder, "csv-runs", SUFFIXES)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "line"
    for file in files:
        with draft.reading_file(file):
            _read_file(folder, file, draft)


def _run_column(header: Header) -> str:
    return tables.first_of((*_RUN_COLUMNS, *_ROW_MAJOR_COLUMNS), header.columns)


def _read_file(folder: Folder, file: str, draft: Draft) -> None:
    header = tables.header_in(peek(file))
    if not (run_key := _run_column(header)):
        raise ValueError("its first line must name the columns ImageId and EncodedPixels")
    is_joint = tables.first_of(IMAGE_COLUMNS, header.columns) in _JOINT_COLUMNS
    size_keys = tables.size_columns(header.columns)
    table = tables.Table(file, header, [run_key, *size_keys], draft, has_own_classes=is_joint)

    def names(row: Row) -> tuple[str, str]:
        """The name of the image and, where `a.jpg_3` holds both, that of the class."""
        name = row.get(table.image_key, "")
        return name.rpartition("_")[::2] if is_joint else (name, "")

    masks = []
    for image, line, row in tables.with_images(
        folder, file, draft, table.rows(), lambda row: names(row)[0]
    ):
        draft.declare_size(image, *map(row.get, size_keys))
        if (runs := row.get(run_key, "").strip("[] ")).lower() not in (*tables.BLANKS, "-1"):
            masks.append((image, line, table.class_and_kind(row, names(row)[1]), runs))
    paths = {image: draft.entries[image].name for image, *_ in masks if draft.entries[image].used}
    sizes = {image: size for image, path in paths.items() if (size := image_size(path))}
    masks = [mask for mask in masks if mask[0] in sizes]
    sample = [(paths[image], runs) for image, *_, runs in evenly_sampled(masks, _SAMPLED_MASKS)]
    by_rows = _runs_along_rows(sample, file, draft, usually=run_key in _ROW_MAJOR_COLUMNS)
    splits, scattered = draft.options.masks_as == "components", 0
    for at, (image, line, (name, kind), runs) in enumerate(masks):
        with draft.reading_object(image, line):
            # Runs wrap at the size that they were made for, which validation compares.
            width, height = map(int, draft.entries[image].declared or sizes[image])
            parts = [bitmap := _decode(runs, width, height, by_rows)]
            if bitmap.area and splits:
                parts = components(bitmap)
            elif bitmap.area and at < 100:
                scattered += len(components(bitmap)) > 1
            for part in parts:
                draft.add(image, draft.label(name), line, raster=PackedBitmap.of(part), kind=kind)
    if scattered > min(len(masks), 100) / 5:
        detail = "a row is taken as one object, though many cover separate regions. "
        detail += "--masks-as components makes an object of each region"
        draft.note_once(detail, file, Problem.UNSURE_INTERPRETATION)


def _decode(text: str, width: int, height: int, by_rows: bool) -> Bitmap:
    words = text.replace(",", " ").split()
    if len(words) % 2 or not all(word.isdecimal() and len(word) < 12 for word in words):
        raise ValueError("its runs are not pairs of whole numbers, a start and a length")
    pairs = np.array(words, np.int64).reshape(-1, 2)
    starts, lengths = pairs[np.argsort(pairs[:, 0])].T
    starts = starts - (0 not in starts)  # A few tables count from 0.
    edges = np.column_stack([starts, starts + lengths]).ravel()
    return from_runs(np.diff(edges, prepend=0).tolist(), width, height, by_rows)


def _runs_along_rows(sample: list[tuple[str, str]], file: str, draft: Draft, usually: bool) -> bool:
    """Decide whether runs go along rows or down columns, by decoding a sample both ways.

    The right order gives short borders, which lie on edges in the image.
    """
    borders, contrasts = np.zeros((2, 2))
    for path, runs in sample:
        with suppress(ImageError, ValueError):
            pixels = read_image(path).mean(2, dtype=np.float32)
            for by_rows in (False, True):
                bitmap = _decode(runs, pixels.shape[1], pixels.shape[0], by_rows)
                mask = np.zeros(pixels.shape, bool)
                mask[bitmap.region] = bitmap.pixels
                steps = [np.abs(np.diff(pixels, axis=a))[np.diff(mask, axis=a)] for a in (0, 1)]
                borders[int(by_rows)] += len(steps[0]) + len(steps[1])
                contrasts[int(by_rows)] += steps[0].sum() + steps[1].sum()
    for evidence, margin in ((borders[::-1], 1.2), (contrasts, 1.5)):
        if evidence.max() > margin * evidence.min():
            return bool(evidence.argmax())
    if sample:
        order = "along rows" if usually else "down columns"
        detail = f"the runs are taken to go {order}. Look at them with check --report; if they are "
        detail += f"transposed, name their column {'EncodedPixels' if usually else 'annotation'}"
        draft.note_once(detail, file, Problem.UNSURE_INTERPRETATION)
    return usually
