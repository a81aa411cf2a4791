"""Reading label arrays from `.npy` files, and from Cellpose's pickles without running code."""

import io
import math
import pickle
import pickletools
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from maskwright.datasets.files.parsing import MAX_JSON_BYTES, read_bytes

_MOST_TUPLES = 10_000
"""The most tuples in a pickle. Hashing far more, if nested, would overflow the C stack."""
_MOST_OPCODES = 1_000_000


class _Inert:
    """Stands in for every class and function that a pickle names, and only keeps its input."""

    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing, not even NumPy."""

    def find_class(self, module: str, name: str) -> type[_Inert]:
        return type("Inert", (_Inert,), {})  # A new class, since a pickle can set its attributes.


def read_labels(path: str) -> NDArray[Any]:
    """Read (height, width) labels: the file's array, or the "masks" of the dictionary in it."""
    values, _ = read_array(path)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"its labels have the shape {values.shape}, not height x width")
    return values


def read_array(path: str) -> tuple[NDArray[Any], dict[Any, Any]]:
    """Read a file's labels, of any shape, and the rest of the dictionary that Cellpose saved."""
    stream = io.BytesIO(read_bytes(path, MAX_JSON_BYTES))
    is_first = npy_format.read_magic(stream) == (1, 0)
    read_header = npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    content, saved = stream.read(), {}
    if dtype.hasobject:
        saved = _unpickled(content)
        _, shape, stored, is_fortran, content = saved.pop("masks").state
        dtype = np.dtype(f"{stored.state[1]:.1}{stored.args[0]:.3}")
    if dtype.kind not in "buif" or math.prod(shape) * dtype.itemsize != len(content):
        raise ValueError("it holds no whole array of numbers")
    values = (
        np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C").squeeze()
    )
    if dtype.kind == "b":
        return values * np.uint8(255), saved
    return values.astype(dtype.newbyteorder("=")), saved


def _unpickled(content: bytes) -> dict[Any, Any]:
    """Unpickle Cellpose's dictionary, with an inert stand-in for each array."""
    tuples = 0
    # The unpickler would reserve memory for whatever lengths and positions a damaged file states.
    for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        tuples += opcode.name.startswith("TUPLE")
        is_far = opcode.name.endswith("PUT") and int(argument or 0) > count
        if is_far or tuples > _MOST_TUPLES or count > _MOST_OPCODES:
            raise ValueError("it is not as Cellpose saves it. Save the masks as PNG there")
    saved = _InertUnpickler(io.BytesIO(content), encoding="latin1").load().state[-1][0]
    if not isinstance(saved, dict) or not isinstance(saved.get("masks"), _Inert):
        raise ValueError('it has no array named "masks"')
    return saved
