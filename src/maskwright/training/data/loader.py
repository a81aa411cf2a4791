"""The data loader: each step's batch, made ahead of time by threads."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.datasets import Dataset
from maskwright.models.batch import CANVAS_MULTIPLE, Batch, View, canvas_for
from maskwright.planning.plan import Plan
from maskwright.training.data.augmentation import view_of
from maskwright.training.data.copy_paste import with_objects_of
from maskwright.training.data.feature_cache import FeatureCache
from maskwright.training.data.image_cache import ImageCache
from maskwright.training.data.sampler import BatchSampler, Draw
from maskwright.training.distributed.context import DistributedContext

logger = logging.getLogger(__name__)
_MOST_THREADS = 12
_COPY_PASTE, _DONORS = 1, 2
"""Its stream of random numbers, and the images that a view gets objects from."""


@dataclass(frozen=True)
class LocalBatch:
    """This process's part of a step's batch."""

    views: list[View]
    batch: Batch | None
    """The views, on the host; None if there are none. Its canvas is that of the whole batch, so
    that a view is padded alike however the batch is split."""
    names: list[str]
    """The images of the whole batch."""

    def micro_batches(self, most: int, device: torch.device) -> Iterator[Batch]:
        for part in self.batch.split(most) if self.batch else ():
            yield part.to(device)


class Loader:
    """Prefetches this rank's batches.

    Its workers are threads: Pillow and NumPy work outside the interpreter's lock, all share one
    cache, and a script needs no `__main__` guard.
    """

    def __init__(self, dataset: Dataset, plan: Plan, dist: DistributedContext) -> None:
        self.dataset, self.plan, self.dist = dataset, plan, dist
        self.sampler, self.images = BatchSampler(dataset, plan), ImageCache(dataset, plan)
        on_cpu = dist.device.type == "cpu"  # whose cores the network needs
        spare_cores = (os.cpu_count() or 1) // dist.local_world_size
        threads, self._steps_ahead = (1, 1) if on_cpu else (min(spare_cores + 1, _MOST_THREADS), 3)
        self._pool = ThreadPoolExecutor(threads, "maskwright-loader", self._begin_thread)
        # For each new shape, cuDNN plans its convolutions and a graph is captured.
        self._canvas_sides = _few_sides(self.sampler) if dist.device.type == "cuda" else []
        self._pending: dict[int, Future[LocalBatch]] = {}
        self._unreadable: set[int] = set()
        self.features: FeatureCache | None = None

    def batch_of(self, step: int) -> LocalBatch:
        wanted = range(step, step + 1 + self._steps_ahead)
        self._pending = {s: self._pending.get(s) or self._start(s) for s in wanted}
        local = self._pending.pop(step).result()
        if len(self._unreadable) > len(self.dataset) / 2:
            raise MaskwrightError(
                f"Most of the images, such as {self.dataset.names[min(self._unreadable)]}, can no "
                "longer be read. Put them back, and go on with --resume."
            )
        if self.features and local.batch:  # in this thread, whose cores the encoder needs
            return replace(local, batch=self.features.added_to(local.batch, local.views))
        return local

    def encode_ahead(self, step: int, last_step: float, go_on: Callable[[], bool]) -> None:
        """Fill the cache of DINOv2's features for one epoch in advance, so that all steps take
        about as long."""
        count = int(min(len(self.dataset) // self.plan.recipe.batch_size + 1, last_step - step))
        if self.features and count > 0:
            for ahead in events.track(range(step, step + count), "Encoding images", count):
                if self.features.is_full or not go_on():
                    return
                self.batch_of(ahead)

    def forget(self) -> None:
        """Empty the caches of images and features, to free their memory."""
        self.images.reset(0)
        if self.features:
            self.features.clear()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _begin_thread(self) -> None:
        if self.dist.device.type == "cuda":
            torch.cuda.set_device(self.dist.device)  # or pinning would claim memory on GPU 0

    def _start(self, step: int) -> Future[LocalBatch]:
        draws = self.sampler.of_step(step)
        views = [self._pool.submit(self._view, draw) for draw in draws[self.dist.slots]]
        # Queued behind its views, so it only ever waits for those that other threads have begun.
        return self._pool.submit(self._collect, draws, views)

    def _collect(self, draws: list[Draw], futures: list[Future[View | None]]) -> LocalBatch:
        views = [view for future in futures if (view := future.result())]
        width, height = canvas_for([draw.shown for draw in draws])
        canvas = self._padded(width), self._padded(height)
        batch = Batch.collated(views, self.dist.device, canvas) if views else None
        return LocalBatch(views, batch, [self.dataset.names[draw.index] for draw in draws])

    def _padded(self, side: int) -> int:
        return next((longer for longer in self._canvas_sides if longer >= side), side)

    def _view(self, draw: Draw) -> View | None:
        view, rng = self._single_view(draw), np.random.default_rng([draw.seed, _COPY_PASTE])
        for _ in range(_DONORS if rng.random() < self.plan.recipe.copy_paste else 0):
            if view and (donor := self._single_view(self.sampler.donor(rng))):
                view = with_objects_of(view, donor, rng)
        return view

    def _single_view(self, draw: Draw) -> View | None:
        try:
            image = self.images[draw.index]
        except MaskwrightError as error:
            if draw.index not in self._unreadable:
                logger.warning("%s Training goes on without it.", error)
            self._unreadable.add(draw.index)
            return None
        self._unreadable.discard(draw.index)
        return view_of(image, draw, self.plan)


def _few_sides(sampler: BatchSampler) -> list[int]:
    """Choose up to ten lengths that the sides of a run's canvases can be padded to."""
    largest = sampler.largest_canvas()
    step = CANVAS_MULTIPLE * max(-(-max(largest) // (8 * CANVAS_MULTIPLE)), 4)
    return sorted({*range(step, max(largest), step), *largest})
