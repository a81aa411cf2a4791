"""What `predict` prints of the films and volumes that it measured."""

import math
from collections.abc import Iterator

from maskwright.core.results.summaries import MOST_SHOWN, FilmSummary, Findings, VolumeSummary
from maskwright.core.wording import counted, figure


def answers(findings: Findings) -> list[str]:
    """Return a line for each class of a film and of a volume, up to `MOST_SHOWN` lines."""
    lines = [line for film in findings.films for line in _film_lines(film)]
    lines += [line for each in findings.volumes if not each.is_film for line in _volume_lines(each)]
    more = len(lines) - MOST_SHOWN
    return lines if more <= 0 else [*lines[:MOST_SHOWN], f"The tables have {more:,} more."]


def _film_lines(film: FilmSummary) -> Iterator[str]:
    unit, per = film.time_unit
    for own in film.populations:
        name = f"{film.name}, {own.name}" if len(film.populations) > 1 else film.name
        divisions = f" and {counted(own.divisions, 'division')}" if own.divisions else ""
        line = (
            f"Film {name}: the count is {own.counts[0]:,.0f} at first and {own.counts[-1]:,.0f} at "
            f"last, with {counted(len(own.tracks['track']), 'track')}{divisions}."
        )
        if own.count_growth and math.isfinite(own.count_growth.doubling_times[0]):
            time, low, high = (figure(each / per, 3) for each in own.count_growth.doubling_times)
            line += f" It doubles in {time} {unit} (95% interval {low} to {high})."
        yield line


def _volume_lines(volume: VolumeSummary) -> Iterator[str]:
    unit = volume.volume_name.partition("_")[2] or "voxels"
    classes = sorted(set(volume.classes.tolist()))
    for each in classes or [""]:
        name = f"{volume.name}, {each}" if len(classes) > 1 else volume.name
        own = volume.classes == each
        bodies, total = counted(int(own.sum()), "body", "bodies"), volume.volumes[own].sum()
        cut = f" The edge cuts {count:,}." if (count := int(volume.on_edge[own].sum())) else ""
        yield f"Volume {name}: {bodies}, of {figure(total)} {unit} in all.{cut}"
