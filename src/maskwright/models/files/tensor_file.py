"""Safetensors files that say what they are and which format version wrote them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import replacing
from maskwright.models.files.integrity import checksum, require_intact
from maskwright.models.files.migration import from_format_1

FORMAT_VERSION = 2


class DamagedFileError(MaskwrightError):
    """A model or checkpoint whose bytes are not those that were written."""


def write(path: Path, kind: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    """Write tensors with their facts and a checksum. `kind` is "model" or "checkpoint"."""
    versions = {package: version(package) for package in ("maskwright", "timm", "torch")}
    header = {"format_version": FORMAT_VERSION, "kind": kind, "versions": versions, "facts": facts}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header["checksum"] = checksum(plain)
    with replacing(path) as scratch:
        try:
            # One key, since the order of several would differ from one save to the next.
            save_file(plain, scratch, {"maskwright": json.dumps(header)})
        except SafetensorError as error:
            raise OSError(error) from error


@contextmanager
def reading(path: Path, kind: str) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
    """Read a file's tensors and facts, in the current format whichever it was written in.

    If the block can't make sense of them, its error becomes a refusal that names the versions.
    """
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("maskwright", "{}"))
            _require_readable(path, kind, header)
            # Copies, so that the file isn't held open and can be replaced.
            stored = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        require_intact(path, stored, header.get("checksum"))
    except (SafetensorError, ValueError) as error:
        raise DamagedFileError(
            f"{path} is cut off, damaged or no maskwright {kind} ({error}). "
            "If it is a copy, copy it again; if it is another toolkit's, run `maskwright import`."
        ) from error
    try:
        is_old = header["format_version"] == 1
        yield from_format_1(stored, header["facts"]) if is_old else (stored, header["facts"])
    except (KeyError, TypeError, RuntimeError, ImportError, ValidationError) as error:
        versions = ", ".join(f"{name} {number}" for name, number in header["versions"].items())
        raise MaskwrightError(
            f"{path} holds something that this installation doesn't know ({str(error)[:200]}). "
            f"It was written with {versions}; install those versions, or newer ones."
        ) from error


def require_all_read(stored: Mapping[str, Any], record: Any) -> None:
    """Raise KeyError for a stored field that the decoded record lacks, as a newer release's may."""
    for name, value in stored.items():
        if is_dataclass(part := vars(record)[name]) and isinstance(value, dict):
            require_all_read(value, part)


def _require_readable(path: Path, kind: str, header: Mapping[str, Any]) -> None:
    if header.get("format_version", 0) > FORMAT_VERSION:
        raise MaskwrightError(
            f"{path} was written by a newer maskwright (format {header['format_version']}; this "
            f"one reads up to {FORMAT_VERSION}). Upgrade maskwright to open it."
        )
    if header.get("kind") != kind:
        raise MaskwrightError(
            f"{path} is not a maskwright {kind}. Give a run's folder, or its model.safetensors. "
            "Weights from other toolkits go through `maskwright import` first."
        )
