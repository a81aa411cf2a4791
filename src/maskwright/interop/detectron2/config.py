"""Reading detectron2's `config.yaml`, with the files that its `_BASE_` names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.parsing import read_yaml
from maskwright.interop.settings import Settings

_MOST_BASES = 8
_DUMP = "Give the config.yaml that training wrote beside the weights, or the text of cfg.dump()."


def read_config(path: Path | None) -> Settings:
    """Read detectron2's config and its bases, as settings with dotted keys such as
    MODEL.RPN.NMS_THRESH."""
    values: dict[str, Any] = {}
    file = path
    for _ in range(_MOST_BASES):
        if file is None:
            return Settings(values, path)
        own = _own_values(file)
        base = own.pop("_BASE_", None)
        values, file = own | values, file.parent / str(base) if base else None
    raise MaskwrightError(f"--config {path} has a circle of _BASE_ files. {_DUMP}")


def _own_values(file: Path) -> dict[str, Any]:
    if file.suffix.lower() == ".py":
        raise MaskwrightError(f"{file} is a lazy config, which is code and is never run. {_DUMP}")
    try:
        document = read_yaml(str(file))
    except (OSError, ValueError) as error:
        raise MaskwrightError(f"The config {file} can't be read: {error}. {_DUMP}") from None
    if not isinstance(document, dict) or not document.keys() & {"MODEL", "INPUT", "TEST", "_BASE_"}:
        raise MaskwrightError(f"{file} has none of detectron2's settings. {_DUMP}")
    return dict(_dotted(document, "", 3))


def _dotted(section: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict) and depth > 1:
            yield from _dotted(value, f"{prefix}{key}.", depth - 1)
        else:
            yield f"{prefix}{key}", value
