"""The processes that train one model together. Alone, a process is a team of one."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from maskwright.core.errors import MaskwrightError

T = TypeVar("T")
_PATIENCE = timedelta(hours=1)
"""For a process that is alive but busy, such as the first while it checks a large dataset."""
_VALUES_AT_ONCE = 1 << 23


class DistributedError(MaskwrightError):
    """Another process is gone."""


def under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def require_devices(device: torch.device, processes: int) -> None:
    if device.type != "cpu" and processes > (cards := torch.accelerator.device_count()):
        raise MaskwrightError(
            f"{processes} processes need a device each, but this machine has {cards}. Lower "
            "--devices, or torchrun's --nproc-per-node."
        )


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    size: int = 1
    on_this_machine: int = 1

    @classmethod
    @contextmanager
    def joined(cls, device: torch.device) -> Iterator["DistributedContext"]:
        """The team that torchrun started, if it did."""
        if device.type == "cuda":
            own = torch.cuda.current_device() if device.index is None else device.index
            index = int(os.environ.get("LOCAL_RANK", "0")) if under_torchrun() else own
            require_devices(device, index + 1)
            device = torch.device("cuda", index)
            torch.cuda.set_device(device)
        if not under_torchrun():
            yield cls(device)
            return
        backend, neighbours = "gloo", int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        if device.type == "cuda":
            # Gloo carries the small agreements, and notices a dead peer at once.
            backend = "cpu:gloo,cuda:nccl" if distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(backend, timeout=_PATIENCE)
        try:
            yield cls(device, distributed.get_rank(), distributed.get_world_size(), neighbours)
        finally:
            distributed.destroy_process_group()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def slots(self) -> slice:
        """This process's places in a batch, or in any list of work."""
        return slice(self.rank, None, self.size)

    def from_leader(self, work: Callable[[], T]) -> T:
        """Only the first process does the work. All get its result, or its refusal."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except MaskwrightError as error:
                outcome[1] = error
        with self._talking():
            distributed.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    def gathered(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with self._talking():
                distributed.all_gather_object(values, value)
        return values

    def sum_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        if self.size == 1:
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
            with self._talking():
                distributed.all_reduce(flat)
            for gradient, total in zip(
                bucket, flat.split([g.numel() for g in bucket]), strict=True
            ):
                gradient.copy_(total.view(gradient.shape))

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise DistributedError(
                f"Process {self.rank} of {self.size} lost touch with another, which has probably "
                "died. Start the same command again with --resume."
            ) from error
