"""The series of an image file, which QuPath and Fiji open as images of their own."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from maskwright.core.images import ImageError, is_tiff, naming
from maskwright.core.images.tags.layout import pictures_in
from maskwright.core.images.tags.ome_sets import open_own_part
from maskwright.core.wording import some
from maskwright.datasets.files.paths import folded, stem_of
from maskwright.datasets.records.fields import plain_key

_PREVIEW = re.compile(r"(?i)(?:label|macro|overview|thumbnail)(?: image)?")


class Series(NamedTuple):
    """A series: its number in the file, QuPath's name for it, and which planes are its own.

    Attributes:
        planes: as the file's reader counts them. There are none for a preview, which is not read.
        axes: the lengths of the axes along which they lie.
    """

    number: int
    name: str
    planes: range
    axes: dict[str, int]


def series_in(path: str, axes: dict[str, int]) -> list[Series]:
    """List a file's series, given the axes of all its planes. Most files have one, with no name."""
    names, read = [""], [0]
    with suppress(ImageError), naming(path), Path(path).open("rb") as stream:
        if is_tiff(stream) and (file := open_own_part(stream)[0]).is_ome:
            pictures = set(map(id, pictures_in(file)))
            read = [at for at, series in enumerate(file.series) if id(series) in pictures] or [0]
            names = [series.name for series in file.series]
    count = math.prod(axes.values()) // len(read)
    lengths = [(axis, n if at else n // len(read)) for at, (axis, n) in enumerate(axes.items())]
    planes = {number: range(at * count, (at + 1) * count) for at, number in enumerate(read)}
    keys = list(map(plain_key, names))
    return [
        Series(
            number,
            name if keys[number] and keys.count(keys[number]) == 1 else f"Series {number}",
            planes.get(number, range(0)),
            {axis: length for axis, length in lengths if length > 1},
        )
        for number, name in enumerate(names)
    ]


def series_for(label_file: str, image: str, axes: dict[str, int], is_needed: bool) -> Series | None:
    """Find the series that a label file is named after, as `a.ome.tif - Well 2.geojson` is.

    Returns None for labels of the whole file. Raises ValueError if the series is unknown, or if it
    `is_needed` and the name has none.
    """
    own, stem = folded(stem_of(image)).removesuffix(".ome"), stem_of(label_file)
    wanted = stem[len(own) :].partition(" - ")[2] if folded(stem).startswith(own) else ""
    if not wanted and not (is_needed and axes):
        return None
    every = series_in(image, axes)
    usable = [series for series in every if series.planes]
    # A word such as "annotations" may follow the name.
    for name in filter(None, (wanted, re.sub(r"[-_ .][a-zA-Z]+$", "", wanted))):
        named = [series for series in every if plain_key(series.name) == plain_key(name)]
        named += [series for series in every if f"series{series.number}" == plain_key(name)]
        if named and named[0].planes:
            return named[0]
        if named or _PREVIEW.fullmatch(name):
            raise ValueError(f"it is for the series {name}, a preview that is not read")
    if len(usable) == 1:
        return None
    raise ValueError(
        f"its name doesn't say which of the image's series it is for: "
        f'{some(series.name for series in usable)}. End it as in " - {usable[0].name}"'
    )
