"""The stage of `predict` that gives each film's results their tracks, a few frames behind."""

from dataclasses import replace

import numpy as np

from maskwright.inference.sources.series import Series
from maskwright.inference.tracking.detections import Detections
from maskwright.inference.tracking.tracker import Tracked, Tracker
from maskwright.inference.writers.result import Result


class Following:
    """Takes a run's measured results in order, and gives them back in the same order.

    Those of a film are held until their tracks are settled. Volumes are not tracked here, since
    their bodies are known only once all their slices are.
    """

    def __init__(self) -> None:
        self._series: Series | None = None
        self._tracker = Tracker[Result]()

    def add(self, result: Result) -> list[Result]:
        """Take the next result, and return those that are ready to be written."""
        place = result.place
        ready = [] if place and place.series == self._series else self.finish()
        if not place or place.series.slices:
            return [*ready, result]
        self._series = place.series
        found = Detections.of_table(result.table, result.sure_score)
        settled = self._tracker.add(found, result.time_in_steps, result)
        return [*ready, *map(_with_tracks, settled)]

    def finish(self) -> list[Result]:
        """End the present film, and return its results that were still held."""
        tracker, self._tracker, self._series = self._tracker, Tracker(), None
        return [*map(_with_tracks, tracker.finish())]


def _with_tracks(frame: Tracked[Result]) -> Result:
    """Add the track numbers to a result, and drop its faint objects that are on no track."""
    result, ids, parents = frame
    table, found = result.table, result.found
    if not (kept := ids > 0).all():
        columns = {name: values[kept] for name, values in table.columns.items()}
        columns["object"] = np.arange(kept.sum()) + 1
        table, found = replace(table, objects=table.objects[kept], columns=columns), found[kept]
    table = replace(table, numbers=ids[kept], columns=table.columns | {"track": ids[kept]})
    return replace(result, found=found, measurements=table, parents=parents)
