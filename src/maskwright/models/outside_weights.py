"""The one loader of weights that another program saved. No code in the file is run."""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.models.network import State

SAVE_AGAIN = (
    "Save the weights alone, with torch.save(model.state_dict(), FILE), and give that file."
)
KERAS_SUFFIXES = (".h5", ".hdf5")
_TENSORFLOW_SUFFIXES = (".keras", ".npy", ".pb", ".index", ".meta", ".tflite")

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


class _ArrayUnpickler(pickle.Unpickler):
    """Unpickler of detectron2's .pkl files. It builds dictionaries and NumPy arrays, no more."""

    def find_class(self, module: str, name: str) -> Any:
        if not (found := _ARRAY_PARTS.get(f"{module.replace('._core', '.core')}.{name}")):
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")
        return found


class _Array:
    """Stand-in for a pickled array, which takes its state without NumPy's unpickling."""

    tensor: Tensor | None = None

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, kind, fortran, content = state
        content = content.encode("latin1") if isinstance(content, str) else content
        self.tensor = _from_buffer(content, kind, shape, "F" if fortran else "C")


class _ArrayType:
    """Stand-in for a pickled dtype."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


def _from_buffer(content: bytes, kind: _ArrayType, shape: Any, order: Any) -> Tensor:
    array = np.frombuffer(content, kind.code).reshape(shape, order=order)
    return torch.from_numpy(array.astype(np.float32))


_ARRAY_PARTS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "numpy.dtype": _ArrayType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _Skipped,
    "numpy.core.numeric._frombuffer": _from_buffer,
}


def refuse_tensorflow(path: Path) -> None:
    if path.suffix.lower() in KERAS_SUFFIXES:
        raise MaskwrightError(
            f"{path} holds Keras weights. If they are of matterport's Mask R-CNN, make a model of "
            f"them first: maskwright import {path} --out MODEL.safetensors"
        )
    if path.suffix.lower() in _TENSORFLOW_SUFFIXES or path.suffix.startswith(".data-0"):
        raise MaskwrightError(
            f"{path} holds TensorFlow or Keras weights of a kind that doesn't load here: only "
            "matterport's .h5 files do. Train again: from ImageNet, which is the default, or from "
            "COCO with --init coco."
        )


def read_tensors(path: Path) -> State:
    """Every tensor, by its keys in the nested dictionaries, joined with dots."""
    refuse_tensorflow(path)
    if not path.is_file():
        raise MaskwrightError(f"There is no file {path}. Give a .pth, .pt or .safetensors file.")
    try:
        stored = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
        return dict(_flattened(stored, []))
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


def _unpickled(path: Path) -> Any:
    if path.suffix.lower() == ".pkl" and not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()
    stand_ins: list[Any] = [(_Skipped, name) for name in _BYSTANDERS]
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def _flattened(stored: Any, keys: list[str]) -> Iterator[tuple[str, Tensor]]:
    stored = stored.tensor if isinstance(stored, _Array) else stored
    if isinstance(stored, Tensor):
        yield ".".join(keys), stored.detach()
    elif isinstance(stored, Mapping):
        for key, value in stored.items():
            yield from _flattened(value, [*keys, str(key)])
