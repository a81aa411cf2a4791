"""Fitting a run into the memory that there is, before step one and before every later step."""

import logging
import math

import numpy as np
import torch

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.resampling import Size
from maskwright.core.memory import format_size, parse_size
from maskwright.datasets import Dataset
from maskwright.planning.plan import Plan
from maskwright.runtime import memory, mps
from maskwright.training.data.sampler import BatchSampler
from maskwright.training.distributed.context import DistributedContext
from maskwright.training.distributed.launcher_link import LauncherLink
from maskwright.training.engine.train_step import TrainStep
from maskwright.training.memory.footprint import Footprint, MicroBatching

logger = logging.getLogger(__name__)
_LIBRARIES = 150_000_000
"""Code and scratch space that the first steps bring in: compiled kernels, thread pools."""
_DECODING_COPIES = 3
_CROPS = (1536, 1280, 1024, 896, 768, 640, 512, 384, 256, 192, 128)
_LARGEST_KEPT_STEP = 1.5e9
_GRAPH_ROOM = 2
"""In steps' worth of memory."""


class MemoryManager:
    """Chooses the micro-batch size, activation checkpointing, crop and image cache that fit the
    memory limit, and shrinks the step when memory runs short. `close` undoes what it set."""

    def __init__(
        self, train_step: TrainStep, dist: DistributedContext, plan: Plan, dataset: Dataset
    ) -> None:
        self.train_step, self.dist, self.dataset = train_step, dist, dataset
        self.on_gpu = dist.device.type == "cuda"
        self.sharers = 1 if self.on_gpu else dist.local_world_size
        limit = plan.settings.memory_limit
        link = None if self.on_gpu else LauncherLink.inherited()
        self.launcher = link.launcher_bytes() if link else 0
        self.limit = (parse_size(limit) - self.launcher) / self.sharers if limit else math.inf
        self._gpu_cap = torch.cuda.get_per_process_memory_fraction() if self.on_gpu else 1.0
        if self.on_gpu and limit:
            total = torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(min(self.limit / total, 1.0))
        self.share = math.ceil(plan.recipe.batch_size / dist.world_size)
        self.footprint = Footprint.of(train_step, plan.card.architecture.backbone.channels)
        self.batching = self.planned = MicroBatching(self.share, False)
        nominal = plan.card.preprocessing.nominal_sizes(dataset.sizes, dataset.pixel_metres)
        sizes = np.unique(nominal, axis=0).tolist()
        self.largest_image = max(math.prod(plan.card.preprocessing.scaled(s)) for s in sizes)
        self.canvas: Size = (0, 0)
        self.cache_bytes = self.feature_bytes = 0
        """For decoded images, on the host; and for DINOv2's features, on the device."""

    def close(self) -> None:
        self.train_step.capture(False)
        memory.tune_allocator()
        memory.release_freed_memory()
        if self.on_gpu:
            torch.cuda.set_per_process_memory_fraction(self._gpu_cap)

    def fit(self, plan: Plan, stored: MicroBatching | None) -> Plan:
        """Choose the micro-batching that fits in memory, and return the plan, with smaller crops as
        a last resort.

        A resumed run has its micro-batching `stored`.
        """
        memory.release_freed_memory()
        # The optimiser's two moments, and the decoding of the largest image, are still to come.
        steps = plan.card.preprocessing
        depth = max((np.dtype(name).itemsize for name in steps.ranges), default=1)
        decoding = self.dataset.sizes.prod(1).max() * len(steps.mean) * depth
        moments = 0 if stored else 2 * self.footprint.trainable
        later = moments + _LIBRARIES + _DECODING_COPIES * int(decoding)
        room = min(self.dist.all_gather(self._headroom())) - later
        first = stored or self.batching
        first = MicroBatching(min(first.micro_batch, self.share), first.recompute)

        whole = max(BatchSampler(self.dataset, plan).largest_canvas())
        crops = [] if stored else [side for side in _CROPS if side < whole]
        for candidate in (plan, *map(plan.cropped, crops)):
            self.canvas = BatchSampler(self.dataset, candidate).largest_canvas()
            batching: MicroBatching | None = first
            while batching:
                if (need := self._need(candidate, batching)) <= room:
                    self._adopt(batching, room - need, self._used() + later + need)
                    if candidate is not plan:
                        logger.warning(
                            "Even so it only fits on crops of %d pixels, which show the model "
                            "less. More memory or a smaller scale would avoid that.",
                            candidate.recipe.crop,
                        )
                    return candidate
                batching = batching.smaller() if candidate is plan else None
            first = MicroBatching(1, True)
        least = (self._used() + later + need) * self.sharers * 1.03 + self.launcher
        have = (self._used() + self._headroom()) * self.sharers + self.launcher
        raise MaskwrightError(
            f"This model doesn't fit in {format_size(have)}, even in the smallest "
            f"micro-batches. The smallest limit that would do is --memory-limit "
            f"{format_size(math.ceil(least / 1e8) * 1e8)}. Or choose a smaller --backbone, or "
            "--preset fast."
        )

    def is_short(self) -> bool:
        """Whether too little memory is free for the next step. Never on a GPU, which raises an
        error instead."""
        if self.on_gpu:
            return False
        # The estimate errs high, and a run that just fitted must not stop over a few megabytes.
        need = 0.9 * self.footprint.step(self.batching, self.canvas, self.share)
        mps.trim_cache(self.dist.device, 2 * need)
        return self._headroom() < need and not self.has_room_for(int(need))

    def has_room_for(self, size: int) -> bool:
        memory.release_freed_memory()
        return self._headroom() >= size

    def shrink(self) -> bool:
        """Switch to smaller micro-batches or to recomputing. Returns False if nothing smaller is
        left."""
        if self.train_step.graphs:
            self.train_step.capture(False)
            logger.warning("Memory has become short. Training goes on without CUDA graphs.")
            return True
        if not (smaller := self.batching.smaller()):
            return False
        self.batching = smaller
        self.train_step.recompute(smaller.recompute)
        logger.warning("Memory has become short. Training goes on with %s.", smaller)
        self._mention_batch_norm()
        return True

    def _need(self, plan: Plan, batching: MicroBatching) -> int:
        predicting = self.footprint.prediction(min(self.largest_image, plan.card.tile**2))
        # Validating and saving happen while a step's gradient waits.
        waiting = self.footprint.trainable + max(predicting, self.footprint.saving)
        return max(self.footprint.step(batching, self.canvas, self.share), waiting)

    def _adopt(self, batching: MicroBatching, spare: float, peak: float) -> None:
        self.batching = self.planned = batching
        self.train_step.recompute(batching.recompute)
        free = memory.available_bytes() / self.dist.local_world_size if self.on_gpu else spare
        self.cache_bytes = int(free / 3)
        step = self.footprint.step(batching, self.canvas, self.share)
        # Graphs keep their memory, and validation or the next capture needs as much beside it.
        has_room = spare > _GRAPH_ROOM * step and not batching.recompute
        self.train_step.capture(has_room and self.train_step.can_capture())
        self.feature_bytes = int((spare - _GRAPH_ROOM * step * has_room) / 2)
        # Reusing freed blocks saves a page fault for every 4 kB of every step, but leaves gaps
        # that add a tenth to the peak. So it is not for the largest steps, or without room.
        keep = not self.on_gpu and step < min(spare, _LARGEST_KEPT_STEP)
        memory.tune_allocator(*((None, (1 << 31) - 1) if keep else (1 << 20, 1 << 24)))
        logger.info("Memory: about %s and a cache of images, with %s.", format_size(peak), batching)
        self._mention_batch_norm()

    def _mention_batch_norm(self) -> None:
        is_split = self.batching.micro_batch < self.share or self.dist.world_size > 1
        if self.train_step.has_batch_norm and is_split:
            logger.info(
                "Batch norm sees only those images together, so the result differs a little from "
                "that of a whole batch."
            )

    def _used(self) -> int:
        return torch.cuda.memory_reserved() if self.on_gpu else memory.resident_bytes()

    def _headroom(self) -> float:
        free = torch.cuda.mem_get_info()[0] if self.on_gpu else memory.available_bytes()
        free += mps.cached_bytes(self.dist.device)
        return min(free / self.sharers, self.limit - self._used())
