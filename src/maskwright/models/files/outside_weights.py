"""The one loader of weights that another program saved. No code in the file is run."""

import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.models.files.pickles import Pickled, unpickled
from maskwright.models.network import State

SAVE_AGAIN = (
    "Save the weights alone, with torch.save(model.state_dict(), FILE), and give that file."
)
KERAS_SUFFIXES = (".h5", ".hdf5")
_TENSORFLOW_SUFFIXES = (".keras", ".npy", ".pb", ".index", ".meta", ".tflite")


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
    """Read every tensor in a file of weights. Nested keys are joined with dots."""
    refuse_tensorflow(path)
    if not path.is_file():
        raise MaskwrightError(f"There is no file {path}. Give a .pth, .pt or .safetensors file.")
    try:
        stored = load_file(path) if path.suffix.lower() == ".safetensors" else unpickled(path)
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


def _flattened(stored: Any, keys: list[str]) -> Iterator[tuple[str, Tensor]]:
    stored = stored.tensor() if isinstance(stored, Pickled) else stored
    if isinstance(stored, Tensor):
        yield ".".join(keys), stored.detach()
    elif isinstance(stored, Mapping):
        for key, value in stored.items():
            yield from _flattened(value, [*keys, str(key)])
