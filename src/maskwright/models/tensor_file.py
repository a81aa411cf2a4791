"""Safetensors files that say what they are and which format version wrote them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import replacing
from maskwright.models.integrity import checksum, require_intact
from maskwright.models.stored_names import CURRENT, STORED, respelt_json, respelt_tensor

FORMAT_VERSION = 1


class DamagedFileError(MaskwrightError):
    """A model or checkpoint whose bytes are not those that were written."""


def write(path: Path, kind: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    versions = {package: version(package) for package in ("maskwright", "timm", "torch")}
    facts = respelt_json(dict(facts), STORED)
    header = {"format_version": FORMAT_VERSION, "kind": kind, "versions": versions, "facts": facts}
    plain = {respelt_tensor(n, STORED): t.detach().cpu().contiguous() for n, t in tensors.items()}
    header["checksum"] = checksum(plain)
    with replacing(path) as scratch:
        try:
            # One key, since the order of several would differ from one save to the next.
            save_file(plain, scratch, {"maskwright": json.dumps(header)})
        except SafetensorError as error:
            raise OSError(error) from error


@contextmanager
def reading(path: Path, kind: str) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
    """The file's tensors and facts. If the block can't make sense of them, that is a refusal."""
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
    tensors = {respelt_tensor(name, CURRENT): tensor for name, tensor in stored.items()}
    try:
        yield tensors, respelt_json(header["facts"], CURRENT)
    except (KeyError, TypeError, RuntimeError) as error:
        versions = ", ".join(f"{name} {number}" for name, number in header["versions"].items())
        raise MaskwrightError(
            f"{path} holds something that this installation doesn't know ({str(error)[:200]}). "
            f"It was written with {versions}; install those versions, or newer ones."
        ) from error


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
