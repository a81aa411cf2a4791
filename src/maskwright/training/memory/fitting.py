"""Fitting a run into the memory that there is, before step one and before every later step."""

import ctypes
import logging
import math
import os
import platform

import numpy as np
import psutil
import torch

from maskwright.core.errors import MaskwrightError
from maskwright.core.memory import available_bytes, format_size, parse_size, resident_bytes
from maskwright.core.preprocessing import Size
from maskwright.datasets import Dataset
from maskwright.training.data.sampler import BatchSampler
from maskwright.training.distributed.context import DistributedContext
from maskwright.training.engine.budget import STARTED_VARIABLE
from maskwright.training.engine.train_step import TrainStep
from maskwright.training.memory.footprint import Footprint, Pieces
from maskwright.training.planning.plan import Plan

logger = logging.getLogger(__name__)
_LIBRARIES = 150_000_000
"""Code and scratch space that the first steps bring in: compiled kernels, thread pools."""
_DECODING_COPIES = 3
_CROPS = (1536, 1280, 1024, 896, 768, 640, 512, 384, 256, 192, 128)
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_LARGEST_KEPT_STEP = 1.5e9


class Memory:
    def __init__(
        self, learner: TrainStep, team: DistributedContext, plan: Plan, dataset: Dataset
    ) -> None:
        self.learner, self.team, self.dataset = learner, team, dataset
        self.on_gpu = team.device.type == "cuda"
        self.sharers = 1 if self.on_gpu else team.on_this_machine
        limit = plan.settings.memory_limit
        launched = STARTED_VARIABLE in os.environ and not self.on_gpu
        self.launcher = psutil.Process(os.getppid()).memory_info().rss if launched else 0
        self.limit = (parse_size(limit) - self.launcher) / self.sharers if limit else math.inf
        if self.on_gpu and limit:
            total = torch.cuda.mem_get_info(team.device)[1]
            torch.cuda.set_per_process_memory_fraction(min(self.limit / total, 1.0), team.device)
        self.share = math.ceil(plan.recipe.batch_size / team.size)
        self.footprint = Footprint.of(learner, plan.card.architecture.backbone.channels)
        self.pieces = self.planned = Pieces(self.share, False)
        sizes = np.unique(dataset.sizes, axis=0).tolist()
        self.largest_image = max(math.prod(plan.card.preprocessing.scaled(s)) for s in sizes)
        self.canvas: Size = (0, 0)
        self.cache_bytes = 0

    def fit(self, plan: Plan, stored: Pieces | None) -> Plan:
        """Choose the pieces, and as a last resort crops. A resumed run has `stored` pieces."""
        _release()
        # The optimiser's two moments, and the decoding of the largest image, are still to come.
        steps = plan.card.preprocessing
        depth = max((np.dtype(name).itemsize for name in steps.ranges), default=1)
        decoding = self.dataset.sizes.prod(1).max() * len(steps.mean) * depth
        moments = 0 if stored else 2 * self.footprint.trainable
        later = moments + _LIBRARIES + _DECODING_COPIES * int(decoding)
        room = min(self.team.gathered(self._headroom())) - later
        first = (
            Pieces(min(stored.micro_batch, self.share), stored.recompute) if stored else self.pieces
        )

        whole = max(BatchSampler(self.dataset, plan).largest_canvas())
        crops = [] if stored else [side for side in _CROPS if side < whole]
        for candidate in (plan, *map(plan.cropped, crops)):
            self.canvas = BatchSampler(self.dataset, candidate).largest_canvas()
            pieces: Pieces | None = first
            while pieces:
                if (need := self._need(candidate, pieces)) <= room:
                    self._adopt(pieces, room - need, self._used() + later + need)
                    if candidate is not plan:
                        logger.warning(
                            "Even so it only fits on crops of %d pixels, which show the model "
                            "less. More memory or a smaller scale would avoid that.",
                            candidate.recipe.crop,
                        )
                    return candidate
                pieces = pieces.smaller() if candidate is plan else None
            first = Pieces(1, True)
        least = (self._used() + later + need) * self.sharers * 1.03 + self.launcher
        have = (self._used() + self._headroom()) * self.sharers + self.launcher
        raise MaskwrightError(
            f"This model doesn't fit in {format_size(have)}, even in the smallest "
            f"pieces. The smallest limit that would do is --memory-limit "
            f"{format_size(math.ceil(least / 1e8) * 1e8)}. Or choose a smaller --backbone, or "
            "--preset fast."
        )

    def is_short(self) -> bool:
        """Whether the next step might get the process killed. A card raises an error instead."""
        if self.on_gpu:
            return False
        # The estimate errs high, and a run that just fitted must not stop over a few megabytes.
        need = 0.9 * self.footprint.step(self.pieces, self.canvas, self.share)
        if self._headroom() < need:
            _release()
        return self._headroom() < need

    def shrink(self) -> bool:
        """Go on in smaller pieces, if there are any."""
        if not (smaller := self.pieces.smaller()):
            return False
        self.pieces = smaller
        self.learner.recompute(smaller.recompute)
        logger.warning("Memory has become short. Training goes on with %s.", smaller)
        self._mention_batch_norm()
        return True

    def _need(self, plan: Plan, pieces: Pieces) -> int:
        predicting = self.footprint.prediction(min(self.largest_image, plan.card.tile**2))
        # Validating and saving happen while a step's gradient waits.
        waiting = self.footprint.trainable + max(predicting, self.footprint.saving)
        return max(self.footprint.step(pieces, self.canvas, self.share), waiting)

    def _adopt(self, pieces: Pieces, spare: float, peak: float) -> None:
        self.pieces = self.planned = pieces
        self.learner.recompute(pieces.recompute)
        self.cache_bytes = int(
            (available_bytes() / self.team.on_this_machine if self.on_gpu else spare) / 3
        )
        step = self.footprint.step(pieces, self.canvas, self.share)
        _keep_freed_memory(not self.on_gpu and step < min(spare, _LARGEST_KEPT_STEP))
        logger.info("Memory: about %s and a cache of images, with %s.", format_size(peak), pieces)
        self._mention_batch_norm()

    def _mention_batch_norm(self) -> None:
        is_split = self.pieces.micro_batch < self.share or self.team.size > 1
        if self.learner.has_live_norm and is_split:
            logger.info(
                "Batch norm sees only those images together, so the result differs a little from "
                "that of a whole batch."
            )

    def _used(self) -> int:
        return torch.cuda.memory_reserved(self.team.device) if self.on_gpu else resident_bytes()

    def _headroom(self) -> float:
        free = torch.cuda.mem_get_info(self.team.device)[0] if self.on_gpu else available_bytes()
        return min(free / self.sharers, self.limit - self._used())


def _keep_freed_memory(keep: bool) -> None:
    """Reusing freed blocks saves a page fault for every 4 kB of every step, but leaves gaps that
    add a tenth to the peak. So it is not for the largest steps, and only with memory to spare."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0 if keep else 1 << 16)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1 if keep else 1 << 24)


def _release() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
