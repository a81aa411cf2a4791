"""Reading matterport's two files: Keras's HDF5 weights, and the text of `config.display()`."""

import re
from pathlib import Path
from typing import Any

import h5py
import torch

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.parsing import read_text
from maskwright.interop.converter import READS
from maskwright.interop.settings import Settings
from maskwright.models.network import State

_LAYER = re.compile(
    r"((?:bn_)?conv1|(?:res|bn)\d[a-z]_branch\w+?|fpn_\w+?|rpn_(?!model)\w+?|mrcnn_\w+?)(?:_\d+)?"
)
"""TensorFlow numbers the layers of a process's second model."""
_PARTS = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_LAYOUTS = {4: (3, 2, 0, 1), 2: (1, 0)}
_MOST_VALUES = 10**9
_SETTING = re.compile(r"^[ \t]*([A-Z][A-Z_]+)[ \t=]+((?:[^[\n#]|\[[^]]*\])*)", re.MULTILINE)
"""A key and its value, which may go on over several lines inside brackets."""


def read_weights(path: Path) -> State:
    """Read a Keras .h5 file's tensors as "layer.part", in PyTorch's layout and with its names for
    the parts.

    However deep a whole-model save or a wrapper for several GPUs has nested a layer, it is the
    outermost group with one of matterport's names.
    """
    if not path.is_file():
        raise MaskwrightError(f"There is no file {path}. Give the .h5 file of the weights.")
    datasets: dict[str, Any] = {}
    tensors: State = {}
    try:
        with h5py.File(path, "r", locking=False) as file:
            file.get("model_weights", file).visititems(datasets.__setitem__)
            datasets = {n: d for n, d in datasets.items() if isinstance(d, h5py.Dataset)}
            if sum(dataset.size for dataset in datasets.values()) > _MOST_VALUES:
                raise MaskwrightError(f"{path} is far larger than any Mask R-CNN. {READS}")
            for name, dataset in datasets.items():
                if dataset.external or dataset.is_virtual:
                    raise OSError("it refers to other files")
                tensor = torch.from_numpy(dataset[...].astype("float32"))
                if (key := _key(name)) in tensors:
                    raise MaskwrightError(f"{path} holds several models: it has {key} twice.")
                tensors[key] = tensor.permute(_LAYOUTS.get(tensor.ndim, (*range(tensor.ndim),)))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, AttributeError) as error:
        raise MaskwrightError(
            f"{path} is cut off, damaged or no file of Keras weights ({error}). If it is a copy, "
            "copy it again."
        ) from error
    return tensors


def _key(name: str) -> str:
    *groups, last = name.split("/")
    layer = next((found[1] for found in map(_LAYER.fullmatch, groups) if found), "/".join(groups))
    part = re.sub(r"(_\d+)?(:\d+)?$", "", last)
    return f"{layer}.{_PARTS.get(part, part)}"


def read_config(path: Path | None) -> Settings:
    """Read matterport's settings from the lines of a file that have a key and a value.

    Other lines are skipped, so a whole log serves, or a config class.
    """
    if path is None:
        return Settings({}, None)
    try:
        text = "\n".join(read_text(str(path)).splitlines())
    except (OSError, ValueError) as error:
        raise MaskwrightError(f"--config {path} can't be read: {error}.") from None
    values: dict[str, set[str]] = {}
    for key, value in _SETTING.findall(text):
        value = re.sub(r"^(?:np|numpy)\.array\((.*)\)$", r"\1", " ".join(value.split()))
        if re.fullmatch(r"\d{1,9}( ?\+ ?\d{1,9})+", value):  # as in NUM_CLASSES = 1 + 80
            value = str(sum(map(int, value.split("+"))))
        # NumPy prints arrays without commas.
        values.setdefault(key, set()).add(re.sub(r"(?<=[\d.]) (?=[-\d])", ", ", value))
    if not any(key.startswith(("IMAGE_", "RPN_", "DETECTION_", "NUM_CLASSES")) for key in values):
        raise MaskwrightError(
            f"--config {path} has none of matterport's settings. Give the text that "
            "config.display() prints, with lines such as: RPN_ANCHOR_SCALES (32, 64, 128, 256, 512)"
        )
    return _Printed({key: min(found) for key, found in values.items()}, path, values)


class _Printed(Settings):
    """Settings read from a log. A key that the log gives two different values is refused."""

    def __init__(self, values: dict[str, str], file: Path, every: dict[str, set[str]]) -> None:
        super().__init__(values, file)
        self.every = every

    def get(self, key: str, default: Any, hint: Any) -> Any:
        if len(found := sorted(self.every.get(key, ()))) > 1:
            raise MaskwrightError(
                f"{self.file} gives {key} both as {found[0]} and as {found[1]}. Keep only the "
                "config that you detect with."
            )
        return super().get(key, default, hint)
