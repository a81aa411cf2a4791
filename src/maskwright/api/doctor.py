"""What this machine has, and whether every operator is right on it."""

import platform
from dataclasses import dataclass
from importlib.metadata import version

import psutil
import torch

from maskwright.core.memory import available_bytes
from maskwright.ops.agreement import Trial, agreement, trials
from maskwright.ops.backends import backend_for

_PACKAGES = ("maskwright", "torch", "torchvision", "timm", "numba", "numpy")


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    total_bytes: int
    available_bytes: int


@dataclass(frozen=True)
class OperatorCheck:
    """Whether an operator agrees with its reference. `backward` is None if it has no gradient."""

    operator: str
    device: str
    backend: str
    forward: bool
    backward: bool | None
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.forward and self.backward is not False


@dataclass(frozen=True)
class Diagnosis:
    versions: dict[str, str]
    devices: tuple[Device, ...]
    operators: tuple[OperatorCheck, ...]

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.operators)


def doctor() -> Diagnosis:
    """Run every operator forward and backward on every device, and compare with its reference."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    devices = _devices()
    checks = tuple(
        _check(operator, trial, torch.device(device.name))
        for operator, trial in trials().items()
        for device in devices
    )
    return Diagnosis(versions, devices, checks)


def _devices() -> tuple[Device, ...]:
    processor = f"{platform.system()} {platform.machine()}, {torch.get_num_threads()} threads"
    devices = [Device("cpu", processor, psutil.virtual_memory().total, available_bytes())]
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        free, total = torch.cuda.mem_get_info(index)
        devices.append(Device(f"cuda:{index}", torch.cuda.get_device_name(index), total, free))
    if torch.backends.mps.is_available():
        total = torch.mps.recommended_max_memory()
        devices.append(Device("mps", "Apple GPU", total, min(total, available_bytes())))
    return tuple(devices)


def _check(operator: str, trial: Trial, device: torch.device) -> OperatorCheck:
    subject = operator, str(device), backend_for(operator, device)
    try:
        return OperatorCheck(*subject, *agreement(trial, device))
    except Exception as error:  # An operator that can't run is a finding like any other.
        backward = False if trial.leaves else None
        return OperatorCheck(*subject, False, backward, f"{type(error).__name__}: {error}")
