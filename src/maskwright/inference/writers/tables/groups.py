"""`groups.csv`: a row for each group of images, films or volumes, such as a well or a treatment.

The replicate is the image, the film or the volume, and never the object: the objects of one image
are not independent. So each measure is taken for each replicate, and then averaged.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from maskwright.core.results.summaries import FilmSummary, Population, VolumeSummary
from maskwright.datasets.files.paths import natural_key
from maskwright.inference.tracking.detections import Array
from maskwright.inference.writers.result import Job, Result, Write
from maskwright.inference.writers.tables.csv_files import Spreadsheet

_MOST_CLASSES, _MOST_CHANNELS = 20, 8
_Measures = dict[str, float]
_ABSENT: _Measures = {"first_count": 0, "last_count": 0, "divisions": 0}


@contextmanager
def groups(job: Job) -> Iterator[Write]:
    replicates: list[tuple[str, str, _Measures]] = []
    sums: dict[str, float] = defaultdict(float)

    def write(result: Result) -> None:
        if result.place:
            return
        for name, value in _sums(result, list(job.card.classes)).items():
            sums[name] += value  # A slide comes in several results.
        if result.is_last:
            replicates.append((result.source.group, "images", _of_image(sums)))
            sums.clear()

    try:
        yield write
    finally:
        films = job.findings.films
        tracked = sorted({own.name for film in films for own in film.populations} - {""})
        replicates += [(film.group, "films", _of_film(film, tracked)) for film in films]
        volumes = job.findings.volumes
        found = {name for one in volumes for name in one.classes}
        classes = [name for name in job.card.classes if name in found]
        replicates += [(one.group, "volumes", _of_volume(one, classes)) for one in volumes]
        _write_table(job, replicates)


def _write_table(job: Job, replicates: list[tuple[str, str, _Measures]]) -> None:
    names = sorted({group for group, _, _ in replicates}, key=natural_key)
    columns, values = job.findings.groups, job.findings.replicates
    columns["group"] = names
    for group, kind, measures in replicates:
        columns.setdefault(kind, [0] * len(names))[names.index(group)] += 1
        for measure, value in measures.items():
            if math.isfinite(value):
                values.setdefault(measure, {name: [] for name in names})[group].append(value)
    for measure, by_group in values.items():
        columns[measure] = [np.mean(own) if own else math.nan for own in by_group.values()]
        deviations = (
            np.std(own, ddof=1) if len(own) > 1 else math.nan for own in by_group.values()
        )
        columns[f"{measure}_sd"] = list(deviations)
    with Spreadsheet(job.out / "groups.csv", [], {"image": "group"}) as table:
        for at, name in enumerate(names):
            table.add_for(name, {key: [own[at]] for key, own in columns.items() if key != "group"})


def _sums(result: Result, classes: list[str]) -> _Measures:
    """Count a result's objects, and sum their areas and mean intensities."""
    table, sums = result.table, {"count": float(len(result.table.objects))}
    if 1 < len(classes) <= _MOST_CLASSES:
        counts = np.bincount(table.objects.labels, minlength=len(classes))
        sums |= {f"count_{name}": count for name, count in zip(classes, counts, strict=True)}
    names = [f"area_{table.pixel_size.unit}2" if table.pixel_size else "area"]
    names += [name for name in table.columns if name.startswith("mean_intensity_")][:_MOST_CHANNELS]
    return sums | {name: float(np.nansum(table.columns[name])) for name in names}


def _of_image(sums: _Measures) -> _Measures:
    measures, count = _Measures(), sums["count"] or math.nan
    for name, value in sums.items():
        if name.startswith("area"):
            measures |= {f"total_{name}": value, f"mean_{name}": value / count}
        else:
            measures[name] = value if name.startswith("count") else value / count
    return measures


def _of_film(film: FilmSummary, classes: list[str]) -> _Measures:
    """Sum up each class of a film. The measures have the class's name if there are several."""
    found, measures = {own.name: own for own in film.populations}, _Measures()
    for name in classes or [""]:
        end = f"_{name}" * (len(classes) > 1)
        own = _of_population(film, found[name]) if name in found else _ABSENT
        measures |= {key + end: value for key, value in own.items()}
    return measures


def _of_population(film: FilmSummary, own: Population) -> _Measures:
    unit, per = ("_h", 3600) if film.is_timed else ("", 1)
    doubling = own.count_growth.doubling_times[0] if own.count_growth else math.nan
    nothing = np.zeros(0)
    return {
        "first_count": own.counts[0],
        "last_count": own.counts[-1],
        "divisions": own.divisions,
        f"doubling_time{unit}": doubling / per,
        f"median_cycle_length{unit}": _median(own.tracks.get(f"cycle_length{unit}", nothing)),
        film.speed_name.replace("mean", "median"): _median(
            own.tracks.get(film.speed_name, nothing)
        ),
    }


def _of_volume(volume: VolumeSummary, classes: list[str]) -> _Measures:
    """Count and sum up a volume's bodies, and those of each class if there are several."""
    parts, measures = {"": volume.volumes}, _Measures()
    if 1 < len(classes) <= _MOST_CLASSES:
        parts |= {f"_{name}": volume.volumes[volume.classes == name] for name in classes}
    for end, own in parts.items():
        measures[f"bodies{end}"] = len(own)
        measures[f"total_{volume.volume_name}{end}"] = own.sum()
        measures[f"median_{volume.volume_name}{end}"] = _median(own)
    return measures


def _median(values: Array) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else math.nan
