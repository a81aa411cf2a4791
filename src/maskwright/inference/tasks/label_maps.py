"""The handling of label maps."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import MAX_PIXELS
from maskwright.core.images.resampling import Size
from maskwright.core.labels.tasks import background_of
from maskwright.inference.adjustment import Response
from maskwright.inference.journal.packing import packed, unpacked
from maskwright.inference.pixel_scores import NO_BACKGROUND, PixelEvidence, thresholded
from maskwright.inference.tasks.handling import Handling, Shown
from maskwright.inference.tiling.join_label_maps import core_bands, join_label_maps
from maskwright.inference.tiling.tiles import Tile
from maskwright.models.batch import Batch, canvas_for
from maskwright.models.observation import FAINTEST_GUESS
from maskwright.report.drawing.overlay import draw_label_map
from maskwright.report.drawing.overview import LabelMapOverview
from maskwright.report.drawing.splash import splash_label_map

logger = logging.getLogger(__name__)
Labels = NDArray[np.int16]
_Block = tuple[int, int, Labels]
_Bands = list[tuple[int, bytes]]
"""The labels of a tile's core in packed bands, each with the y of its top row."""
_RESPONSE_GRID = 8
"""In scaled pixels."""


class LabelMapHandling(Handling[Tensor, Labels]):
    """Turns each tile's (classes, h, w) logits into an image's label map."""

    overlay, splash, overview = draw_label_map, splash_label_map, LabelMapOverview
    writer, tile_record = "standard:label_images", _Bands
    _ignored_score: float | None = None

    @staticmethod
    def measure(measurer: Any, found: Labels) -> Any:
        return measurer.regions(found)

    def finished(self, output: Tensor, shown: Shown, min_score: float) -> Tensor:
        """Work the threshold into the logits, and warn if the model has no background for it to act
        on."""
        if not (
            self.card.has_background or min_score in (self.card.min_score, self._ignored_score)
        ):
            logger.warning("--min-score has no effect, since %s.", NO_BACKGROUND)
            self._ignored_score = min_score
        return thresholded(output, self.card, min_score)

    def respond(self, response: Response, output: Tensor, size: Size) -> None:
        cell = canvas_for([size])[0] / output.shape[2]
        width, height = (math.ceil(side / cell) for side in size)
        step = max(round(_RESPONSE_GRID / cell), 1)
        probabilities = output[:, :height:step, :width:step].softmax(0).cpu().numpy()
        if self.card.has_background:  # Finding nothing at all is no sign of a good scale.
            scores = np.delete(probabilities, background_of(self.card.classes), 0).max(0, initial=0)
            response.guesses.append(scores[scores >= FAINTEST_GUESS])
        else:
            response.certainties.append(float(probabilities.max(0).mean()))

    def gather(
        self, evidence: PixelEvidence, tile: Tile, output: Tensor, batch: Callable[[], Batch]
    ) -> None:
        is_sampled = evidence.is_sampled
        evidence.add(
            tile, output, self.network.sampled_logits(batch().images) if is_sampled else None
        )

    def joined(
        self, outputs: Iterable[tuple[Tile, Tensor]], size: Size, min_score: float
    ) -> Labels:
        return join_label_maps(outputs, size)

    def with_highest_score(
        self,
        run: Callable[..., Labels],
        min_score: float,
        evidence: PixelEvidence,
        response: Response,
    ) -> tuple[Labels, float | None]:
        return run(min_score, evidence=evidence, response=response), evidence.highest_score

    def slide_tile(self, tile: Tile, output: Tensor, size: Size) -> tuple[_Bands, int | None]:
        bands, shown = [], set[int]()
        for y, band in core_bands(tile, output):
            shown |= {int(band.min()), int(band.max())}
            bands.append((y, packed(band)))
        return bands, shown.pop() if len(shown) == 1 else None

    def slide_parts(
        self, records: Iterable[tuple[Tile, _Bands | int]], size: Size, min_score: float
    ) -> Iterator[_Block]:
        """Yield a slide's label map in rectangles that cover it once, each as x, y and labels."""
        for tile, found in records:
            left, top, right, bottom = tile.core
            if isinstance(found, int):
                yield left, top, np.broadcast_to(np.int16(found), (bottom - top, right - left))
            else:
                yield from ((left, y, unpacked(band)) for y, band in found)

    def slide_results(
        self, parts: Iterable[_Block], size: Size
    ) -> Iterator[tuple[Any, bool, None]]:
        """Yield the slide's whole label map as one zarr array, which is held in compressed
        chunks."""
        import zarr

        empty = zarr.create_array({}, shape=size[::-1], chunks=(512, 512), dtype="int16")
        yield _filled(empty, parts), True, None

    def whole_slide(self, parts: Iterable[_Block], size: Size, name: str) -> Labels:
        if math.prod(size) > MAX_PIXELS:
            raise MaskwrightError(
                f"The label map of {name} is too large for one array. Give the slide to "
                "maskwright.predict, which writes it to a file."
            )
        return _filled(np.zeros(size[::-1], np.int16), parts)


def _filled(zeros: Any, blocks: Iterable[_Block]) -> Any:
    for x, y, labels in blocks:
        if labels.any():
            zeros[y : y + labels.shape[0], x : x + labels.shape[1]] = labels
    return zeros
