"""Gathering a run's findings on films, volumes and groups for the template."""

import math
from typing import Any

import numpy as np

from maskwright.core.results.summaries import MOST_SHOWN, Findings, VolumeSummary
from maskwright.report.pages.charts import Axis, histogram
from maskwright.report.pages.series.films import film_section

_MOST_GROUPS, _MOST_DOTS = 96, 60


def series_sections(findings: Findings) -> dict[str, Any]:
    return {
        "films": [film_section(film) for film in findings.films[:MOST_SHOWN]],
        "film_count": len(findings.films),
        "volumes": [_volume_section(volume) for volume in findings.volumes[:MOST_SHOWN]],
        "volume_count": len(findings.volumes),
        "groups": _comparison(findings) if findings.groups.get("group") else None,
    }


def _volume_section(volume: VolumeSummary) -> dict[str, Any]:
    """Gather the count, the total and the histogram of each class that has bodies."""
    by_class = {name: volume.volumes[volume.classes == name] for name in sorted({*volume.classes})}
    classes = [
        {
            "name": name,
            "count": len(own),
            "total": own.sum(),
            "histogram": histogram(f"{name}: " * (len(by_class) > 1) + volume.volume_name, own),
        }
        for name, own in by_class.items()
    ]
    return {"volume": volume, "classes": classes}


def _comparison(findings: Findings) -> dict[str, Any]:
    """Lay out a row for each group, with each measure's mean, deviation and replicates."""
    columns = findings.groups
    kinds = [kind for kind in ("images", "films", "volumes") if kind in columns]
    tops = {
        measure: Axis.up_to(measure, max(max(own, default=0) for own in by_group.values())).top
        for measure, by_group in findings.replicates.items()
    }

    def cell(measure: str, at: int) -> dict[str, Any] | None:
        own = findings.replicates[measure][columns["group"][at]]
        dots = np.quantile(own, np.linspace(0, 1, _MOST_DOTS)) if len(own) > _MOST_DOTS else own
        mean, deviation = columns[measure][at], columns[f"{measure}_sd"][at]
        shares = [round(100 * max(value, 0) / tops[measure], 1) for value in (mean, *dots)]
        deviation = None if math.isnan(deviation) else deviation
        figures = {"mean": mean, "deviation": deviation, "shares": shares, "known": len(own)}
        return figures if own else None

    rows = [
        (name, [columns[kind][at] for kind in kinds], [cell(measure, at) for measure in tops])
        for at, name in enumerate(columns["group"][:_MOST_GROUPS])
    ]
    return {"kinds": kinds, "measures": list(tops), "rows": rows, "count": len(columns["group"])}
