"""The two roles in a crew: the writer, which waits for each task, and the others, which help it."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.inference.adaptation import adapter
from maskwright.inference.journal.packing import packed
from maskwright.inference.journal.sections import SECTION_LENGTH
from maskwright.inference.pipeline import measuring
from maskwright.inference.pipeline.answering import Answerer, Setup
from maskwright.inference.pipeline.outputs import Outputs
from maskwright.inference.pipeline.sharing.crew import Crew
from maskwright.inference.pipeline.sharing.helper import GROUPS_NOTE, Helper, task_of
from maskwright.inference.sources import video
from maskwright.inference.sources.inputs import Input
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.inference.writers.result import Result
from maskwright.runtime.process import borrowing

logger = logging.getLogger(__name__)
_PAUSE = 0.02
_SAID_BY_THE_WRITER = {module.__name__: logging.ERROR for module in (measuring, adapter, video)}


class Writer(Answerer):
    """Gives the results in order, from the journal once the crew has put them there.

    While it would have to wait, it helps. What the journal lacks in the end, it computes itself.
    """

    def __init__(
        self, setup: Setup, streams: Streams, crew: Crew, outputs: Outputs, inputs: Sequence[Input]
    ) -> None:
        super().__init__(setup, ONE_STREAM)
        self._helper, self._crew = Helper(setup, streams, crew, outputs), crew
        self._steps = self._helper.steps(inputs)
        self._positions = {input: at for at, input in enumerate(inputs)}
        self._dead, self._search_count = set[str](), 0

    def close(self) -> None:
        self._steps.close()
        self._helper.close()
        super().close()

    def each(
        self, inputs: Iterable[Input], length: int
    ) -> Iterator[tuple[Input, AbstractContextManager[Iterable[Result]]]]:
        """Open each input only when its turn has come, and its first task is done."""
        for input in inputs:
            self.wait_for(input, 0)
            yield from super().each([input], 1)

    def wait_for(self, input: Input, number: int) -> None:
        """Return when the task that begins with this plane or tile is done, or nobody does it."""
        if number % SECTION_LENGTH:
            return
        if self._search_count != self.adapter.search_count:
            self._search_count = self.adapter.search_count
            self._crew.post(GROUPS_NOTE, packed(self.adapter.groups_of_images()))
        while (owner := self._crew.owner_of(task_of(input, number))) is not None:
            if owner and not self._crew.is_alive(owner):
                if owner not in self._dead:
                    self._dead.add(owner)
                    logger.warning("One of the processes has died. The others take on its work.")
                return
            if not owner and self._helper.position > self._positions[input]:
                return
            with events.listening(None), borrowing(log_levels=_SAID_BY_THE_WRITER):
                if next(self._steps, True):
                    time.sleep(_PAUSE)


def assist(
    setup: Setup, streams: Streams, crew: Crew, outputs: Outputs, inputs: Sequence[Input]
) -> bool:
    """Help until the run is finished. Returns True sooner if the writer has died, and this process
    is to take its place."""
    with (
        crew.present(),
        closing(Helper(setup, streams, crew, outputs)) as helper,
        closing(helper.steps(inputs)) as steps,
        events.listening(None),
    ):
        while not crew.outcome:
            if not next(steps, True):
                continue
            writer = crew.note("writer").decode()
            if writer and not crew.is_alive(writer) and crew.claim(f"succeed {writer}"):
                crew.post("writer", crew.name.encode())
                return True
            time.sleep(10 * _PAUSE)
    if crew.outcome != "finished":
        raise MaskwrightError("The process that writes the results has stopped, and says why.")
    return False
