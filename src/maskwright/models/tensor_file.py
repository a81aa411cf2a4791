"""Safetensors files that say what they are and which format version wrote them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import replacing

FORMAT_VERSION = 1


class DamagedFileError(MaskwrightError):
    pass


def write(path: Path, kind: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    header = {"format_version": FORMAT_VERSION, "kind": kind, **facts}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as scratch:
        try:
            # One key, since the order of several would differ from one save to the next.
            save_file(plain, scratch, {"maskwright": json.dumps(header)})
        except SafetensorError as error:
            raise OSError(error) from error


def read(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("maskwright", "{}"))
            _require_readable(path, kind, header)
            # Copies, so that the file isn't held open and can be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return tensors, {k: v for k, v in header.items() if k not in ("format_version", "kind")}
    except (SafetensorError, ValueError) as error:
        raise DamagedFileError(
            f"{path} is cut off, damaged or no maskwright {kind} ({error}). "
            "If it is a copy, copy it again."
        ) from error


def _require_readable(path: Path, kind: str, header: Mapping[str, Any]) -> None:
    if header.get("format_version", 0) > FORMAT_VERSION:
        raise MaskwrightError(
            f"{path} was written by a newer maskwright (format {header['format_version']}; this "
            f"one reads up to {FORMAT_VERSION}). Upgrade maskwright to open it."
        )
    if header.get("kind") != kind:
        raise MaskwrightError(
            f"{path} is not a maskwright {kind}. Give a run's folder, or its model.safetensors."
        )
