"""Lineage trees, as coordinates that a template turns into SVG."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.report.drawing.colours import class_colour, css
from maskwright.report.pages.charts import WIDTH, Axis

_MOST_ROWS, _ROW_HEIGHT = 160, 10
Tracks = Mapping[str, NDArray[Any]]
"""The columns of tracks.csv, in which a mother comes before her daughters."""


def founders_of(tracks: Tracks) -> dict[int, int]:
    """Find each track's earliest ancestor, which may be itself."""
    founders: dict[int, int] = {}
    for track, parent in zip(tracks["track"].tolist(), tracks["parent"].tolist(), strict=True):
        founders[track] = founders[int(parent)] if parent > 0 else track
    return founders


def lineage_trees(
    tracks: Tracks, frames: NDArray[Any], times: NDArray[Any], clock: Axis
) -> dict[str, Any]:
    """Lay out the largest families along the time axis, with a row for each last descendant."""
    numbers, daughters = tracks["track"].tolist(), defaultdict(list)
    for track, parent in zip(numbers, tracks["parent"].tolist(), strict=True):
        if parent > 0:
            daughters[int(parent)].append(track)
    starts, ends = (
        dict(zip(numbers, np.interp(tracks[end], frames, times) * WIDTH / clock.top, strict=True))
        for end in ("first_frame", "last_frame")
    )
    sizes = Counter(founders_of(tracks).values())
    families = [founder for founder, size in sizes.most_common() if size > 1]
    lines: list[dict[str, Any]] = []
    rows, shown = 0.0, 0
    for founder in families:
        if shown and rows + sizes[founder] / 2 > _MOST_ROWS:
            break
        members, waiting, heights = [], [founder], {}
        while waiting:
            members.append(track := waiting.pop())
            waiting += reversed(daughters[track])
        for leaf in (track for track in members if not daughters[track]):
            heights[leaf] = (rows := rows + 1) * _ROW_HEIGHT
        for track in reversed(members):
            fork = [heights[daughter] for daughter in daughters[track]]
            heights.setdefault(track, sum(fork) / max(len(fork), 1))
            end = starts[daughters[track][0]] if fork else ends[track]
            lines.append(
                {
                    "track": track,
                    "colour": css(class_colour(founder - 1)),
                    "x": (round(starts[track], 1), round(end, 1)),
                    "y": heights[track],
                    "fork": fork,
                    "is_founder": track == founder,
                }
            )
        rows, shown = rows + 0.6, shown + 1
    return {
        "lines": lines,
        "size": (WIDTH, round((rows + 0.4) * _ROW_HEIGHT)),
        "axis": {"title": clock.title, "ticks": clock.ticks(WIDTH)},
        "shown": shown,
        "families": len(families),
    }
