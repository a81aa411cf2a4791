"""Data-parallel training: the process group, and the all-reduce of gradients."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from maskwright.core.errors import MaskwrightError
from maskwright.runtime.devices import choose_device, devices_for

T = TypeVar("T")
STORE_VARIABLE = "MASKWRIGHT_STORE"
"""The URL of the file through which the processes of `--devices` find each other."""
_PATIENCE = timedelta(hours=1)
"""For a process that is alive but busy, such as the first while it checks a large dataset."""
_VALUES_AT_ONCE = 1 << 23


class DistributedError(MaskwrightError):
    """A collective failed, because another rank is gone."""


def under_torchrun() -> bool:
    """Whether this process is one rank of a job that torchrun or `--devices` started."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@dataclass(frozen=True)
class DistributedContext:
    """Rank, world size and collectives of a torchrun job; rank 0 of 1 without torchrun."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1

    @classmethod
    @contextmanager
    def joined(cls, device_name: str | None) -> Iterator["DistributedContext"]:
        """Choose this rank's device, make it current, and join any process group."""
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        if under_torchrun():
            own = int(os.environ.get("LOCAL_RANK", "0"))
            device_name = str(devices_for(device_name, max(neighbours, own + 1))[own])
        device, backend = choose_device(device_name), "gloo"
        with ExitStack() as undo:
            if device.type == "cuda":
                undo.enter_context(torch.cuda.device(device))
                undo.callback(torch.cuda.empty_cache)
                undo.callback(gc.collect)  # a network with hooks holds itself
                # Gloo carries the small agreements, and notices a dead peer at once.
                backend = "cpu:gloo,cuda:nccl" if distributed.is_nccl_available() else backend
            if not under_torchrun():
                yield cls(device)
                return
            rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
            meeting = os.environ.get(STORE_VARIABLE, "env://")
            try:
                distributed.init_process_group(backend, meeting, _PATIENCE, world_size, rank)
            except RuntimeError as error:
                raise DistributedError(
                    f"Process {rank} of {world_size} can't reach the others: {error}\nBetween "
                    "machines, set GLOO_SOCKET_IFNAME on each to the network interface that the "
                    "others reach it by, such as eth0."
                ) from None
            undo.callback(distributed.destroy_process_group)
            yield cls(device, rank, world_size, neighbours)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def slots(self) -> slice:
        """The slice of a batch, or of any list of work, that this process handles."""
        return slice(self.rank, None, self.world_size)

    def run_on_main(self, work: Callable[[], T]) -> T:
        """Do the work on rank 0, and broadcast its result or its refusal."""
        if self.world_size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = work()
            except MaskwrightError as error:
                outcome[1] = error
        with self._collective():
            distributed.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    def all_gather(self, value: T) -> list[T]:
        """Collect one value from every process, in the order of their ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with self._collective():
                distributed.all_gather_object(values, value)
        return values

    def all_reduce_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Sum each gradient over all ranks, in buckets. This stands in for DDP's hooks."""
        if self.world_size == 1:
            return
        buckets: list[list[torch.Tensor]] = [[]]
        for parameter in parameters:
            if parameter.grad is None:  # none of this process's images could be read
                parameter.grad = torch.zeros_like(parameter)
            if sum(gradient.numel() for gradient in buckets[-1]) > _VALUES_AT_ONCE:
                buckets.append([])
            buckets[-1].append(parameter.grad)
        for bucket in buckets:
            flat = torch.cat([gradient.flatten() for gradient in bucket])
            with self._collective():
                distributed.all_reduce(flat)
            totals = flat.split([gradient.numel() for gradient in bucket])
            for gradient, total in zip(bucket, totals, strict=True):
                gradient.copy_(total.view(gradient.shape))

    @contextmanager
    def _collective(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise DistributedError(
                f"Process {self.rank} of {self.world_size} lost touch with another, which has "
                "probably died. Start the same command again with --resume."
            ) from error
