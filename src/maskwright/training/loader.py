"""Views for each step, made ahead of time by threads."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from maskwright.core.errors import MaskwrightError
from maskwright.core.preprocessing import Size
from maskwright.datasets import Dataset
from maskwright.models.batch import View, canvas_for
from maskwright.training.augmentation import view_of
from maskwright.training.draws import Draw, Draws
from maskwright.training.plan import Plan
from maskwright.training.prepared import PreparedImages

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Share:
    """This process's part of a step's batch."""

    views: list[View]
    canvas: Size
    """That of the whole batch, so that a view is padded alike however the batch is split."""
    names: list[str]
    """The images of the whole batch."""


class Loader:
    """Threads, not processes: Pillow and NumPy work outside the interpreter's lock, all share
    one cache, and a script needs no `__main__` guard."""

    def __init__(self, dataset: Dataset, plan: Plan, slots: slice, threads: int) -> None:
        self.dataset, self.plan, self.slots = dataset, plan, slots
        self.draws, self.images = Draws(dataset, plan), PreparedImages(dataset, plan)
        self._pool = ThreadPoolExecutor(threads, "maskwright-loader")
        self._steps_ahead = 1 if threads == 1 else 2
        self._pending: dict[int, tuple[list[Draw], list[Future[View | None]]]] = {}
        self._unreadable: set[int] = set()

    def share_of(self, step: int) -> Share:
        wanted = range(step, step + 1 + self._steps_ahead)
        self._pending = {s: self._pending.get(s) or self._start(s) for s in wanted}
        draws, futures = self._pending.pop(step)
        views = [view for future in futures if (view := future.result())]
        if len(self._unreadable) > len(self.dataset) / 2:
            raise MaskwrightError(
                f"Most of the images, such as {self.dataset.names[min(self._unreadable)]}, can no "
                "longer be read. Put them back, and go on with --resume."
            )
        names = [self.dataset.names[draw.index] for draw in draws]
        return Share(views, canvas_for([draw.shown for draw in draws]), names)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _start(self, step: int) -> tuple[list[Draw], list[Future[View | None]]]:
        draws = self.draws.of_step(step)
        return draws, [self._pool.submit(self._view, draw) for draw in draws[self.slots]]

    def _view(self, draw: Draw) -> View | None:
        try:
            image = self.images[draw.index]
        except MaskwrightError as error:
            if draw.index not in self._unreadable:
                logger.warning("%s Training goes on without it.", error)
            self._unreadable.add(draw.index)
            return None
        self._unreadable.discard(draw.index)
        return view_of(image, draw, self.plan)
