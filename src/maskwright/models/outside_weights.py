"""The one loader of weights that another program saved. No code in the file is run."""

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.models.network import State
from maskwright.models.tensor_file import refuse_tensorflow

SAVE_AGAIN = (
    "Save the weights alone, with torch.save(model.state_dict(), FILE), and give that file."
)

# What training scripts keep beside the weights: their arguments, paths, and NumPy's numbers.
_BYSTANDERS = [
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
    *(f"pathlib{m}.{kind}Path" for m in ("", "._local") for kind in ("Posix", "Windows")),
]


class _Skipped:
    """Stand-in for a pickled object that is not needed, so that not even its code runs."""

    def __init__(self, *_: object) -> None: ...

    __setstate__ = __init__


def read_tensors(path: Path) -> State:
    """Every tensor, by its keys in the nested dictionaries, joined with dots."""
    refuse_tensorflow(path)
    if not path.is_file():
        raise MaskwrightError(f"There is no file {path}. Give a .pth, .pt or .safetensors file.")
    try:
        stored = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
    except Exception as error:  # on bytes that aren't theirs, the readers raise nearly every type
        asked = re.search(r"GLOBAL (\S+)", str(error))
        if asked and isinstance(error, pickle.UnpicklingError):
            raise MaskwrightError(
                f"{path} holds a Python object ({asked[1]}), and opening it would run code. "
                f"{SAVE_AGAIN}"
            ) from None
        raise MaskwrightError(
            f"{path} is cut off, damaged or no file of PyTorch weights. If it is a copy, copy it "
            f"again. Otherwise: {SAVE_AGAIN}"
        ) from error
    return dict(_flattened(stored, []))


def _unpickled(path: Path) -> Any:
    stand_ins: list[Any] = [(_Skipped, name) for name in _BYSTANDERS]
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def _flattened(stored: Any, keys: list[str]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(stored, Tensor):
        yield ".".join(keys), stored.detach()
    elif isinstance(stored, Mapping):
        for key, value in stored.items():
            yield from _flattened(value, [*keys, str(key)])
