"""What this machine has, and whether every operator is right on it."""

import platform
from dataclasses import dataclass
from importlib.metadata import version

import psutil
import torch

from maskwright.ops.agreement import Trial, agreement, trials
from maskwright.ops.backends import TRITON_VARIABLE, backend_for, objection_to_triton
from maskwright.runtime.devices import training_precision
from maskwright.runtime.gpus import survey_gpus
from maskwright.runtime.memory import available_bytes

_PACKAGES = ("maskwright", "torch", "torchvision", "timm", "numba", "numpy")


@dataclass(frozen=True)
class Device:
    """A device that a network can run on, with its memory in bytes."""

    name: str
    description: str
    total_bytes: int
    available_bytes: int
    training_precision: str = "float32"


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
    """The result of `doctor`: versions, devices, and a check of each operator on each device."""

    versions: dict[str, str]
    devices: tuple[Device, ...]
    operators: tuple[OperatorCheck, ...]
    unusable_cards: tuple[str, ...] = ()
    """The cause and the cure, for NVIDIA GPUs that are present but not among the devices."""
    triton: str = ""
    """Whether the Triton kernels are in use, and why."""

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.operators)


def doctor() -> Diagnosis:
    """Run every operator forward and backward on every device, and compare with its reference."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    gpus, problems = survey_gpus()
    devices = _devices(gpus)
    checks = tuple(
        _check(operator, trial, torch.device(device.name))
        for operator, trial in trials().items()
        for device in devices
    )
    return Diagnosis(versions, devices, checks, tuple(problems), _triton_status(gpus))


def _triton_status(gpus: list[int]) -> str:
    if not gpus:
        return f"off; {TRITON_VARIABLE}=1 turns them on for NVIDIA GPUs"
    objection = objection_to_triton(torch.device("cuda", gpus[0]))
    return f"off; {objection}" if objection else f"on, by {TRITON_VARIABLE}=1"


def _devices(gpus: list[int]) -> tuple[Device, ...]:
    processor = f"{platform.system()} {platform.machine()}, {torch.get_num_threads()} threads"
    devices = [Device("cpu", processor, psutil.virtual_memory().total, available_bytes())]
    for index in gpus:
        free, total = torch.cuda.mem_get_info(index)
        gpu = torch.device("cuda", index)
        precision = str(training_precision(gpu)).removeprefix("torch.")
        devices.append(Device(str(gpu), torch.cuda.get_device_name(index), total, free, precision))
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
