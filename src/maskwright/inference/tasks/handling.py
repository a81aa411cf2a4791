"""`Handling`: what a task supplies, to turn a network's outputs into results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from PIL import Image

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window
from maskwright.inference.adjustment import Response
from maskwright.inference.brightness.exposure import Exposure
from maskwright.inference.pixel_scores import PixelEvidence
from maskwright.inference.tiling.tiles import Tile
from maskwright.models.batch import Batch
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network
from maskwright.report.drawing.overview import LabelMapOverview

Output = TypeVar("Output")
"""What the network gives for one tile."""
Prediction = TypeVar("Prediction")
"""The result for a whole image, in its own pixels."""


class Shown(NamedTuple):
    """What the network is shown in one pass: a window on some pixels, scaled to `size`."""

    pixels: Pixels
    window: Window
    size: Size
    exposure: Exposure | None


class Handling(ABC, Generic[Output, Prediction]):
    """Turns one model's outputs into results; each task has a subclass. The class attributes need
    no model.

    Attributes:
        overlay: draws a prediction, for `--style overlay`.
        splash: the same, for `--style splash`.
        overview: draws a slide's, in either style.
        writer: of the file that is always written; named as in `writers/registry.py`.
        tile_record: the type of what `slide_tile` makes, by which the journal decodes it.
    """

    overlay: ClassVar[Callable[..., Image.Image]]
    splash: ClassVar[Callable[..., Image.Image]]
    overview: ClassVar[type[LabelMapOverview]]
    writer: ClassVar[str]
    tile_record: ClassVar[Any]

    def __init__(self, card: ModelCard, network: Network) -> None:
        self.card, self.network = card, network

    @staticmethod
    @abstractmethod
    def measure(measurer: Any, found: Prediction) -> Any:
        """Measure a prediction with a `Measurer`, and return what is kept with its columns."""

    @property
    def skips_blank_tiles(self) -> bool:
        """Whether a large image's blank tiles may be left out. A slide's always are."""
        return False

    @abstractmethod
    def finished(self, output: Output, shown: Shown, min_score: float) -> Output:
        """Post-process one tile's output, as by applying the threshold or adding SAM's masks."""

    @abstractmethod
    def respond(self, response: Response, output: Output, size: Size) -> None:
        """Add one tile's output to the `Response`, by which the image's scale and exposure are
        judged."""

    def gather(
        self, evidence: PixelEvidence, tile: Tile, output: Output, batch: Callable[[], Batch]
    ) -> None:
        """Add a tile's output to the evidence. `batch` makes the tile's input again."""

    def is_limited(self, output: Output) -> bool:
        """Whether a limit may have kept something out of a tile's output."""
        return False

    @abstractmethod
    def joined(
        self, outputs: Iterable[tuple[Tile, Output]], size: Size, min_score: float
    ) -> Prediction:
        """Merge the outputs of an image's tiles."""

    @abstractmethod
    def with_highest_score(
        self,
        run: Callable[..., Prediction],
        min_score: float,
        evidence: PixelEvidence,
        response: Response,
    ) -> tuple[Prediction, float | None]:
        """Predict by `run`, and also find the image's highest score, even below the threshold."""

    def faintest_score(self, min_score: float | None) -> float | None:
        """The lowest threshold to predict with, so that an image's highest score can be read from
        the result."""
        return min_score

    @abstractmethod
    def slide_tile(self, tile: Tile, output: Output, size: Size) -> tuple[Any, int | None]:
        """Reduce the output for a slide's tile to the compact `tile_record` that `slide_parts`
        takes.

        Also returns the one class on the tile if it is empty (0 for a detector), and else None.
        """

    @abstractmethod
    def slide_parts(
        self, records: Iterable[tuple[Tile, Any]], size: Size, min_score: float
    ) -> Iterator[Any]:
        """Merge a slide's tiles, and yield its parts from the top down as they are finished.

        A tile that was skipped has the class on it in place of a record.
        """

    @abstractmethod
    def slide_results(
        self, parts: Iterable[Any], size: Size
    ) -> Iterator[tuple[Any, bool, float | None]]:
        """Yield a slide's parts as writers take them: each with whether it is the last, and with
        the highest score so far."""

    @abstractmethod
    def whole_slide(self, parts: Iterable[Any], size: Size, name: str) -> Prediction:
        """Put a slide's parts together in memory."""
