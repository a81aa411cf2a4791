"""The page that `check --report` writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.sample import Sample
from maskwright.core.preprocessing import for_display
from maskwright.report.drawing.overlay import draw_instances, draw_label_map
from maskwright.report.pages.page import inline, write_page

_PICTURE_SIDE = 1024


@dataclass(frozen=True)
class Notice:
    """One kind of problem, found `count` times."""

    outcome: str
    headline: str
    examples: list[str]
    count: int


@dataclass(frozen=True)
class Contents:
    """What the page shows of a dataset. `counts` is by split, then by class, in `unit`s.

    `point_counts` has, for each of the skeleton's points, how often it is unlabelled, hidden and
    visible.
    """

    classes: Sequence[str]
    unit: str
    counts: dict[str, list[int]]
    object_sides: NDArray[Any]
    objects_per_image: NDArray[Any]
    samples: Sequence[Sample]
    skeleton: Skeleton | None = None
    point_counts: Sequence[Sequence[int]] = ()


def write(
    path: Path, title: str, summary: str, notices: Sequence[Notice], contents: Contents | None
) -> None:
    """Write the HTML report of a dataset: its problems, counts, histograms and sample images."""
    histograms, pictures, classes = {}, [], []
    if contents:
        if len(contents.object_sides):
            histograms["Object size: the side of a square as large as its box, in pixels"] = (
                _doubling_bins(contents.object_sides)
            )
            histograms["Objects in an image"] = _doubling_bins(contents.objects_per_image)
        pictures = [_picture(sample, contents) for sample in contents.samples]
        by_class = zip(contents.classes, zip(*contents.counts.values(), strict=True), strict=True)
        classes = [(name, counts, sum(counts)) for name, counts in by_class]
    write_page(
        path,
        "dataset.html",
        title=title,
        summary=summary,
        notices=notices,
        contents=contents,
        classes=classes,
        histograms=histograms,
        pictures=pictures,
    )


def _doubling_bins(values: NDArray[Any]) -> list[tuple[str, int]]:
    """Histogram values into labelled bins 0, 1, 2-3, 4-7..., from the first that is used."""
    bins = np.frexp(np.round(values))[1]
    counts = np.bincount(bins).tolist()
    labels = (f"{2 ** (at - 1)}-{2**at - 1}" if at > 1 else str(at) for at in range(len(counts)))
    return list(zip(labels, counts, strict=True))[bins.min() :]


def _picture(sample: Sample, contents: Contents) -> dict[str, str]:
    image, classes = for_display(sample.read_image()), contents.classes
    if sample.instances is None:
        drawn = draw_label_map(image, sample.read_label_map(), classes, longest_side=_PICTURE_SIDE)
    else:
        drawn = draw_instances(
            image, sample.instances, classes, longest_side=_PICTURE_SIDE, skeleton=contents.skeleton
        )
    return {"source": inline(drawn), "name": PurePath(sample.name).name, "path": sample.name}
