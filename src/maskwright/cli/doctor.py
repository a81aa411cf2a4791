"""The `doctor` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from maskwright.cli import display

if TYPE_CHECKING:
    from maskwright.api.doctor import Diagnosis

_VERDICTS = {True: "agrees", False: "FAILS", None: "-"}


def doctor(*, json: bool = False) -> int:
    """Show versions, devices and memory, and check every operator on every device.

    Args:
        json: Print the result as JSON.
    """
    from maskwright.api.doctor import doctor as diagnose

    diagnosis = diagnose()
    if json:
        display.show_json({"ok": diagnosis.ok, **asdict(diagnosis)})
    else:
        _show(diagnosis)
    return 0 if diagnosis.ok else 1


def _show(diagnosis: "Diagnosis") -> None:
    from maskwright.core.memory import format_size

    display.show(", ".join(f"{name} {version}" for name, version in diagnosis.versions.items()))
    for device in diagnosis.devices:
        memory = f"{format_size(device.available_bytes)} of {format_size(device.total_bytes)} free"
        precision = f"trains in {device.training_precision}"
        display.show(f"{device.name}: {device.description}, {memory}, {precision}")
    for problem in diagnosis.unusable_cards:
        display.show(problem)
    display.show(f"Triton kernels: {diagnosis.triton}")
    rows = [
        (row.operator, row.device, row.backend, _VERDICTS[row.forward], _VERDICTS[row.backward])
        for row in diagnosis.operators
    ]
    display.show("")
    display.show(display.table(["operator", "device", "back end", "forward", "backward"], rows))
    display.show("")
    if diagnosis.ok:
        display.show("Every operator agrees with its reference.")
        return
    for row in diagnosis.operators:
        if not row.ok:
            cause = row.error or "it disagrees with its reference"
            display.show(f"{row.operator} fails on {row.device}: {cause}")
    if any(row.backend == "triton" and not row.ok for row in diagnosis.operators):
        display.show("The Triton kernels are optional, and need a C compiler: turn them off.")
    display.show(
        "Don't train on a device that fails. Reinstall torch, torchvision and numba together; "
        "if that doesn't help, report this output as a bug."
    )
