"""A film's section of the page: growth, paths, lineage trees and speeds."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.results.summaries import FilmSummary, Growth, Paths, Population
from maskwright.report.drawing.colours import class_colour, css
from maskwright.report.pages.charts import Axis, chart, histogram
from maskwright.report.pages.series.lineages import founders_of, lineage_trees

_MOST_POINTS, _MOST_PATHS, _MOST_CLASSES = 400, 1500, 6


def film_section(film: FilmSummary) -> dict[str, Any]:
    """Gather what the template shows of a film."""
    unit, per = film.time_unit
    times, tracks = film.times / per, film.tracks
    clock = Axis.up_to(f"time ({unit})", times[-1], smallest_step=unit == "frames")
    shown = sorted(film.populations, key=lambda own: -own.counts.sum())[:_MOST_CLASSES]
    return {
        "film": film,
        "unit": unit,
        "duration": times[-1] - times[0],
        "classes": [_class_section(film, own, clock, unit, per) for own in shown],
        "paths": film.paths and _paths(film.paths, founders_of(tracks)),
        "trees": lineage_trees(tracks, film.frames, times, clock),
    }


def _class_section(
    film: FilmSummary, own: Population, clock: Axis, unit: str, per: int
) -> dict[str, Any]:
    """Gather one class's curves and histograms."""
    times, tracks = film.times / per, own.tracks
    speeds = tracks.get(film.speed_name, np.zeros(0)) * per
    speeds = speeds[np.isfinite(speeds)]
    cycles = (
        tracks.get("cycle_length_h", np.zeros(0)) * 3600
        if film.is_timed
        else tracks["cycle_length"]
    )
    cycles = cycles[np.isfinite(cycles)] / per
    speed_unit = f"{film.unit or 'pixels'} per {unit.replace('frames', 'frame')}"
    spreads = {f"mean speed ({speed_unit})": speeds, f"cycle length ({unit})": cycles}
    return {
        "population": own,
        "count": _curve(clock, "count", times, own.counts, own.count_growth, per),
        "amount": _curve(clock, film.amount_name, times, own.amounts, own.amount_growth, per),
        "speed": (float(np.median(speeds)), speed_unit) if len(speeds) else None,
        "cycles": len(cycles),
        "histograms": [histogram(name, each) for name, each in spreads.items() if len(each) > 1],
    }


def _curve(
    clock: Axis, name: str, times: NDArray[Any], values: NDArray[Any], fit: Growth | None, per: int
) -> dict[str, Any]:
    """Lay out a quantity over time, with the exponential fit if it grows."""
    every = math.ceil(len(times) / _MOST_POINTS)
    points = np.column_stack([times, np.nan_to_num(values)])[::every]
    lines, doubling = [("measured", points)], None
    if fit and math.isfinite(fit.doubling_times[0]):
        doubling = [time / per for time in fit.doubling_times]
        fitted = fit.start * np.exp(fit.rate * per * points[:, 0])
        lines.append(("exponential fit", np.column_stack([points[:, 0], fitted])))
    top = Axis.up_to(name, max(line[:, 1].max() for _, line in lines), name == "count")
    return {"chart": chart(clock, top, lines), "doubling": doubling, "is_fitted": bool(fit)}


def _paths(paths: Paths, founders: dict[int, int]) -> dict[str, Any]:
    """Lay out the longest-lived paths, each in the colour of its family."""
    shown = sorted(paths.lines, key=lambda track: -len(paths.lines[track]))[:_MOST_PATHS]
    lines = [
        {
            "track": track,
            "colour": css(class_colour(founders[track] - 1)),
            "points": paths.lines[track].round(1).tolist(),
        }
        for track in shown
    ]
    return {"picture": paths.picture, "size": paths.size, "lines": lines}
