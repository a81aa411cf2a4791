"""Finding the usable NVIDIA GPUs, and explaining why any other can't be used."""

import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import torch

_INSTALL_PAGE = "https://pytorch.org/get-started/locally/"
_REINSTALL = (
    "Run `pip uninstall torch torchvision`, then install both for {} with the command from "
    + _INSTALL_PAGE
)
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_JETSON = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def survey_gpus() -> tuple[list[int], list[str]]:
    """Return the indices of the GPUs that work, and a message for each problem found."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own words for the same faults
        if not torch.cuda.is_available():
            return [], [problem] if (problem := _why_cuda_is_missing()) else []
        import torchvision

        if torchvision.__version__.endswith("+cpu"):
            cause = f"The GPU can't be used: torchvision {torchvision.__version__} is CPU-only."
            return [], [f"{cause} {_REINSTALL.format('CUDA')}"]
        problems = [_why_kernels_are_missing(index) for index in range(torch.cuda.device_count())]
    return [index for index, p in enumerate(problems) if not p], [p for p in problems if p]


def _why_cuda_is_missing() -> str | None:
    """Explain why torch sees no CUDA although an NVIDIA GPU is present; else None."""
    is_hidden_on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden_on_purpose:
        return None
    name, driver = _ask_driver() or ("The NVIDIA GPU", None)
    if not driver and not _is_on_the_bus():
        return None
    unusable, cuda = f"{name} can't be used:", torch.version.cuda
    if not cuda:
        cure = _REINSTALL.format("CUDA")
        return f"{unusable} torch {torch.__version__} was built without CUDA. {cure}"
    if not driver:
        return (
            f"{unusable} its driver doesn't answer. Install NVIDIA's driver and restart the "
            "machine; start a container with `--gpus all`."
        )
    try:
        torch.cuda.init()
    except RuntimeError as error:
        if "too old" in str(error):
            return (
                f"{unusable} its driver, {driver}, is too old for the CUDA {cuda} of this torch. "
                f"Update the driver, or else: {_REINSTALL.format('an older CUDA')}"
            )
        return (
            f"{unusable} {str(error).splitlines()[0].rstrip('.')}. Look at CUDA_VISIBLE_DEVICES "
            "if it is set; after a driver update or sleep, restart the machine."
        )
    return None


def _why_kernels_are_missing(index: int) -> str | None:
    """Explain why this build of torch has no kernels for a GPU; None if it has them.

    It goes by the build's list of architectures, since a trial would take memory on every GPU.
    """
    built = [
        (kind, divmod(int(number), 10))
        for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    own = torch.cuda.get_device_capability(index)
    if not built or any(_runs_on(kind, arch, own) for kind, arch in built):
        return None
    is_new = own > max(arch for _, arch in built)
    fault = "a Jetson's, not one" if own in _JETSON else f"too {'new' if is_new else 'old'}"
    cuda = "the newest CUDA" if is_new else "an older CUDA"
    listed = ", ".join(dict.fromkeys(f"{major}.{minor}" for _, (major, minor) in built))
    return (
        f"{torch.cuda.get_device_name(index)} (cuda:{index}) can't be used: its compute "
        f"capability, {own[0]}.{own[1]}, is {fault} for torch "
        f"{torch.__version__}, which was built for {listed}. "
        + ("Install NVIDIA's own build for it." if own in _JETSON else _REINSTALL.format(cuda))
    )


def _runs_on(kind: str, arch: tuple[int, int], own: tuple[int, int]) -> bool:
    """Whether code that was built for compute capability `arch` runs on a GPU of `own`.

    Machine code (sm) runs on later GPUs of its generation, and PTX (compute) on all later ones.

    Jetson's GPUs share machine code with no others, but from CUDA 13.2 on they take it from them.
    """
    is_unified = torch.torch_version.TorchVersion(torch.version.cuda or "0") >= "13.2"
    if kind == "sm" and (arch in _JETSON or (own in _JETSON and not is_unified)):
        return arch == own
    return arch <= own and (kind == "compute" or arch[0] == own[0])


def _ask_driver() -> tuple[str, str] | None:
    """Ask nvidia-smi for the first GPU's name and the driver's version; None if it fails."""
    if not (tool := shutil.which("nvidia-smi")):
        return None
    query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(
            query, stderr=subprocess.DEVNULL, encoding="utf-8", errors="replace", timeout=10
        )
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(r"^(.+), ([\d.]+)$", answer, re.MULTILINE)
    return (found[1], found[2]) if found else None


def _is_on_the_bus() -> bool:
    """Whether Linux lists an NVIDIA GPU on the PCI bus, as it does even with no driver."""
    return any(
        vendor.read_text(encoding="ascii").strip() == _NVIDIA
        and vendor.with_name("class").read_text(encoding="ascii").startswith(_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
