"""`--tensorboard`: writing the run's metrics as TensorBoard event files too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maskwright.core.errors import MaskwrightError


def require_tensorboard() -> None:
    try:
        import tensorboard  # noqa: F401
    except ImportError:
        raise MaskwrightError(
            "--tensorboard needs TensorBoard. Install it with: pip install tensorboard"
        ) from None


class TensorBoardLogger:
    """Writes scalars as TensorBoard events, and hides those already written after `last_step`."""

    def __init__(self, folder: Path, last_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), flush_secs=10, purge_step=last_step + 1)

    def log(self, record: Mapping[str, Any]) -> None:
        for name, value in record.items():
            if name != "step" and isinstance(value, int | float):
                tag = f"val/{name[4:]}" if name.startswith("val_") else f"train/{name}"
                self._writer.add_scalar(tag, value, record["step"])

    def close(self) -> None:
        self._writer.close()
