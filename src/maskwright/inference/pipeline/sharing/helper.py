"""`Helper`: claims work that is still free, and puts its results in the journal for the writer."""

import logging
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

from maskwright.core.errors import MaskwrightError, WriteError
from maskwright.core.images import ImageError, ImageReader, may_be_stack
from maskwright.inference.adaptation.groups import Group
from maskwright.inference.journal.journal import Memos
from maskwright.inference.journal.packing import unpacked
from maskwright.inference.journal.sections import SECTION_LENGTH
from maskwright.inference.pipeline.answering import Answerer, Setup
from maskwright.inference.pipeline.measuring import RunMeasurer
from maskwright.inference.pipeline.outputs import Outputs
from maskwright.inference.pipeline.sharing.crew import Crew
from maskwright.inference.slides import SlideRun
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.source import Plane
from maskwright.inference.streams import Streams
from maskwright.inference.writers.pictures import draw_ahead
from maskwright.inference.writers.result import Result
from maskwright.runtime.devices import refusing_when_full

logger = logging.getLogger(__name__)
GROUPS_NOTE = "groups"
"""What the writer's searches have found, so that the others try the scales that it will ask for."""


def task_of(input: Input, number: int) -> str:
    """Name the task that holds an input's plane or tile with this number."""
    return f"{input.name.as_posix()} {number // SECTION_LENGTH}"


class Helper(Answerer):
    """Predicts on, measures and draws its share of the inputs. It writes no results.

    Attributes:
        position: that of the input in hand, among all. It has passed every earlier one.
    """

    def __init__(self, setup: Setup, streams: Streams, crew: Crew, outputs: Outputs) -> None:
        super().__init__(setup, streams)
        self._crew, self._job, self.position = crew, outputs.job, 0
        self._measurer = outputs.measurer and RunMeasurer(self._job.card, self._job.options)
        self._in_hand: dict[Input, list[int]] = {}
        self._lock, self._groups_note = threading.Lock(), b""

    def steps(self, inputs: Sequence[Input]) -> Generator[None, None, None]:
        """Work through the inputs, and yield after each image, frame or tile."""
        positions = {input: at for at, input in enumerate(inputs)}
        chosen = (one for one in inputs if self._has_parts(one) or self.takes(one, 0))
        for input, opened in self.each(chosen, len(inputs)):
            self.position = positions[input]
            try:
                with refusing_when_full(f"{input.path} is too large."), opened as results:
                    for result in results:
                        self._prepare(result)
                        yield
            except WriteError:
                raise
            except MaskwrightError as error:  # The writer will meet it too, and tell the user.
                logger.debug("%s", error)
            self._finish(input)
            yield
        self.position = len(inputs)

    def takes(self, input: Input, number: int) -> bool:
        """Claim the section that begins with this plane or tile, or tell whether it was claimed."""
        with self._lock:
            if not number % SECTION_LENGTH and number not in self._in_hand.get(input, ()):
                if not self._crew.claim(task_of(input, number)):
                    return False
                self._in_hand.setdefault(input, []).append(number)
            return number - number % SECTION_LENGTH in self._in_hand.get(input, ())

    def _has_parts(self, input: Input) -> bool:
        """Whether an input has frames or tiles, which are claimed only when their turn comes."""
        if may_be_stack(str(input.path)):
            with suppress(ImageError), ImageReader(input.path, self.setup.channels) as reader:
                return bool(reader.axes) or (reader.is_slide and not self.setup.whole)
        return input.is_video

    def _on_slide(self, input: Input, plane: Plane, memos: Memos) -> Iterator[Result]:
        """Put this process's share of a slide's tiles in the journal. The results are empty."""
        setup, name = self.setup, str(input.path)
        views = self.adapter.by_views(plane.seen, plane.origin, name, memos.of(0, "views"))
        min_score = setup.options.min_score
        run = SlideRun(setup.predictor, plane.seen, min_score, self.streams, views.adjustment)
        numbers = {tile: number for number, tile in enumerate(run.tiles)}
        own = ((tile, memos.of(n)) for tile, n in numbers.items() if self.takes(input, n))
        for tile, _, _ in run.answers(own):
            self._finish(input, numbers[tile] + 1)
            yield Result(input, "slide", plane.pixels, plane.seen, None)

    def _prepare(self, result: Result) -> None:
        """Measure and draw a result, so that the writer finds that done."""
        if result.kind == "slide":
            return
        result = self._measurer.for_one_input()(result) if self._measurer else result
        draw_ahead(self._job, result)
        self._finish(result.source, result.frame.number + 1 if result.frame else None)
        if (note := self._crew.note(GROUPS_NOTE)) and note != self._groups_note:
            self._groups_note = note
            self.adapter.groups |= unpacked(note, dict[str, Group])

    def _finish(self, input: Input, before: int | None = None) -> None:
        """Hand in an input's sections: all, or those that end before this plane or tile."""
        with self._lock:
            starts = self._in_hand.get(input, [])
            while starts and (before is None or starts[0] + SECTION_LENGTH <= before):
                self._crew.finish(task_of(input, starts.pop(0)))
            if not starts:
                self._in_hand.pop(input, None)
