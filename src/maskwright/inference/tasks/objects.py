"""The handling of boxes and instance masks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import Any, cast

import numpy as np

from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances, joined
from maskwright.inference.adjustment import Response
from maskwright.inference.pixel_scores import PixelEvidence
from maskwright.inference.tasks.duplicates import DuplicateFilter, without_duplicates
from maskwright.inference.tasks.handling import Handling, Shown
from maskwright.inference.tasks.sam_masks import with_sam_masks
from maskwright.inference.tiling.join_objects import TileMerger, TilePieces, join_objects
from maskwright.inference.tiling.tiles import Tile
from maskwright.metrics.scorer import confidences
from maskwright.models.batch import Batch
from maskwright.models.fitted import HeatDetections
from maskwright.models.network import Detections
from maskwright.models.prompted import Sam
from maskwright.report.drawing.overlay import draw_instances
from maskwright.report.drawing.overview import ObjectOverview
from maskwright.report.drawing.splash import splash_instances

FAINTEST_SCORE = 0.01
"""An image whose detections all score lower has a highest score of 0."""


class ObjectHandling(Handling[Detections, Instances]):
    """Turns each tile's `Detections` into an image's `Instances`, with every object once."""

    overlay, splash, overview = draw_instances, splash_instances, ObjectOverview
    writer, tile_record = "standard:predictions_json", TilePieces
    _was_empty = False

    @property
    def skips_blank_tiles(self) -> bool:
        # An anomaly model's heat map, and a verdict, need every tile.
        return not (self.card.architecture.is_anomaly_model or self.card.verdict)

    @staticmethod
    def measure(measurer: Any, found: Instances) -> Any:
        return measurer.objects(found)

    def finished(self, output: Detections, shown: Shown, min_score: float) -> Detections:
        """Replace the masks by SAM's, if the model has SAM."""
        if not (self.card.architecture.sam and len(output.boxes)):
            return output
        pixels, window, size, exposure = shown
        if exposure and pixels.dtype == np.uint8:  # SAM stretches deeper pixels by itself
            values, window = exposure.brightness(pixels, window, size)
            pixels = (255 * values.clip(0, 1)).round().astype(np.uint8)
        return with_sam_masks(cast(Sam, self.network.sam), output, pixels, window, size)

    def respond(self, response: Response, output: Detections, size: Size) -> None:
        response.is_limited |= output.limited

    def gather(
        self, evidence: PixelEvidence, tile: Tile, output: Detections, batch: Callable[[], Batch]
    ) -> None:
        if isinstance(output, HeatDetections):
            evidence.add_heat(tile, output.heat)

    def is_limited(self, output: Detections) -> bool:
        return output.limited

    def joined(
        self, outputs: Iterable[tuple[Tile, Detections]], size: Size, min_score: float
    ) -> Instances:
        return without_duplicates(join_objects(outputs, size), self.card, size, min_score)

    def with_highest_score(
        self,
        run: Callable[..., Instances],
        min_score: float,
        evidence: PixelEvidence,
        response: Response,
    ) -> tuple[Instances, float | None]:
        if self.card.architecture.is_anomaly_model:  # Its faint objects cost next to nothing.
            found = run(self.faintest_score(min_score), evidence=evidence, response=response)
            return found[confidences(found) >= min_score], _highest_score(found)
        # An image with nothing above the threshold needs a look for faint objects, and any other
        # a look without them. The last image's kind tells which to try first.
        faintest, responses = self.faintest_score(min_score), defaultdict[float, Response](Response)
        look = cache(lambda at: run(at, response=responses[at]))
        is_empty = self._was_empty and _highest_score(look(faintest)) < min_score
        self._was_empty = is_empty = is_empty or not len(look(min_score))
        # Whether a limit binds depends on the threshold, so the order must not choose the response.
        found = look(at := faintest if is_empty else min_score)
        response.extend(responses[at])
        return found[:0] if is_empty else found, _highest_score(found)

    def faintest_score(self, min_score: float | None) -> float:
        return min(min_score or 0, FAINTEST_SCORE)

    def slide_tile(
        self, tile: Tile, output: Detections, size: Size
    ) -> tuple[TilePieces, int | None]:
        return TilePieces.of(tile, output, size).pasted(), None if len(output.boxes) else 0

    def slide_parts(
        self, records: Iterable[tuple[Tile, TilePieces | int]], size: Size, min_score: float
    ) -> Iterator[Instances]:
        """Merge a slide's tiles, and yield `Instances` for each finished row of them, with every
        object once."""
        merger, duplicates = TileMerger(size), DuplicateFilter(self.card, size, min_score)
        for _, row in groupby(records, lambda seen: seen[0].place[1]):
            first = merger.piece_count
            for tile, found in row:
                if not isinstance(found, int):
                    merger.add(tile, found)
            finished = merger.take(before=first)
            if finished := duplicates.passed(finished, min(merger.top(), tile.window[1])):
                yield finished
        yield duplicates.passed(merger.take())

    def slide_results(
        self, parts: Iterable[Instances], size: Size
    ) -> Iterator[tuple[Instances, bool, float | None]]:
        band, highest = Instances(scores=[]), None
        for band in parts:
            if len(band):
                highest = max(highest or 0, _highest_score(band))
            yield band, False, highest
        yield band[:0], True, highest

    def whole_slide(self, parts: Iterable[Instances], size: Size, name: str) -> Instances:
        return joined(list(parts))


def _highest_score(found: Instances) -> float:
    return 0.0 if found.scores is None else float(found.scores.max(initial=0))
