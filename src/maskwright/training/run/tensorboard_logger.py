"""`--tensorboard`: the numbers of the metrics, once more as event files."""

from collections.abc import Mapping
from functools import partial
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
    def __init__(self, folder: Path, last_step: int) -> None:
        require_tensorboard()
        from torch.utils.tensorboard import SummaryWriter

        self._open = partial(SummaryWriter, str(folder), flush_secs=10)
        self._writer = self._open(purge_step=last_step + 1)

    def rewind(self, last_step: int) -> None:
        """Hide the later steps, since they will be taken again."""
        self.close()
        self._writer = self._open(purge_step=last_step + 1)

    def log(self, record: Mapping[str, Any]) -> None:
        for name, value in record.items():
            if name != "step" and isinstance(value, int | float):
                tag = (
                    name.replace("val_", "val/", 1) if name.startswith("val_") else f"train/{name}"
                )
                self._writer.add_scalar(tag, value, record["step"])

    def close(self) -> None:
        self._writer.close()
