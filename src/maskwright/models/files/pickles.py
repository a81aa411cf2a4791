"""Pickled weights: PyTorch's two formats, and detectron2's arrays. No code in a file is run."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

# What training scripts keep beside the weights: their arguments, paths, and NumPy's numbers.
_BYSTANDERS = [
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
    *(f"pathlib{m}.{kind}Path" for m in ("", "._local") for kind in ("Posix", "Windows")),
]
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def unpickled(path: Path) -> Any:
    """Load a pickle of weights without running its code, as containers of tensors and
    `Pickled`s."""
    if zipfile.is_zipfile(path):
        stand_ins: list[Any] = [(_Skipped, name) for name in _BYSTANDERS]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    with path.open("rb") as file:
        first = _Unpickler(file, _ARRAY_PARTS).load()
        return _legacy_checkpoint(file) if first == _LEGACY_MAGIC else first


class Pickled:
    """Stand-in for an array or a tensor, which is built without its library's unpickling."""

    def tensor(self) -> Tensor | None:
        raise NotImplementedError


class _Skipped:
    """Stand-in for a pickled object that is not needed, so that not even its code runs."""

    def __init__(self, *_: object) -> None: ...

    __setstate__ = __init__


class _Unpickler(pickle.Unpickler):
    """An unpickler that builds only plain containers and the allowed `parts`."""

    def __init__(self, file: IO[bytes], parts: dict[str, Any]) -> None:
        super().__init__(file, encoding="latin1")
        self._parts = parts
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if not (found := self._parts.get(f"{module.replace('._core', '.core')}.{name}")):
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")
        return found

    def persistent_load(self, reference: Any) -> Any:
        _, dtype, key, _, _, view = reference
        return self.storages.setdefault(key, _Storage(dtype)), view[1] if view else 0


class _Array(Pickled):
    """Stand-in for a pickled NumPy array, which rebuilds it as a tensor."""

    _values: Tensor | None = None

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, kind, fortran, content = state
        content = content.encode("latin1") if isinstance(content, str) else content
        self._values = _from_buffer(content, kind, shape, "F" if fortran else "C")

    def tensor(self) -> Tensor | None:
        return self._values


class _ArrayType:
    """Stand-in for a pickled dtype."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


def _from_buffer(content: bytes, kind: _ArrayType, shape: Any, order: Any) -> Tensor:
    array = np.frombuffer(content, kind.code).reshape(shape, order=order)
    return torch.from_numpy(array.astype(np.float32))


@dataclass
class _Storage:
    """The values behind one or more tensors. They follow the pickle that names them."""

    dtype: torch.dtype
    values: Any = None


class _View(Pickled):
    """Stand-in for a tensor pickled before PyTorch 1.6: a strided view of a `_Storage`."""

    def __init__(self, source: tuple[_Storage, int], offset: int, *layout: Any) -> None:
        self._storage, self._layout = source[0], (*layout[:2], source[1] + offset)

    def tensor(self) -> Tensor:
        return self._storage.values.as_strided(*self._layout)


def _legacy_checkpoint(file: IO[bytes]) -> Any:
    """Read the rest of a checkpoint in the format before PyTorch 1.6, without running its code.

    After the magic number come four pickles: a version, the machine, the content, and its storages'
    keys. Then each storage is its length in eight bytes, and its values.
    """
    readers = [_Unpickler(file, _TENSOR_PARTS) for _ in range(4)]
    *_, content, keys = (reader.load() for reader in readers)
    data, start = np.fromfile(file, np.uint8), 0
    for storage in (readers[2].storages[key] for key in keys):
        size = int.from_bytes(data[start : start + 8].tobytes(), "little") * storage.dtype.itemsize
        start += 8 + size
        if start > len(data):
            raise EOFError
        values = torch.from_numpy(data[start - size : start].copy())
        storage.values = values.view(storage.dtype) if size else values.to(storage.dtype)
    return content


_CONTAINERS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}
_ARRAY_PARTS = _CONTAINERS | {
    "numpy.dtype": _ArrayType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _Skipped,
    "numpy.core.numeric._frombuffer": _from_buffer,
}
_TENSOR_PARTS = _CONTAINERS | {
    **dict.fromkeys(_BYSTANDERS, _Skipped),
    **{
        f"{module}.{name}": _Skipped
        for module in ("__builtin__", "builtins")
        for name in ("set", "bytearray", "complex")
    },
    **{f"torch.{name}": _Skipped for name, it in vars(torch).items() if type(it) is torch.dtype},
    **dict.fromkeys(["collections.Counter", "torch.Size", "torch.device"], _Skipped),
    **dict.fromkeys(["torch.Tensor", "torch.serialization._get_layout"], _Skipped),
    "torch._utils._rebuild_sparse_tensor": _Skipped,
    **dict.fromkeys(["torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"], _View),
    "torch._utils._rebuild_parameter": lambda view, *_: view,
    # These two are for a parameter and a tensor that were given attributes.
    "torch._utils._rebuild_parameter_with_state": lambda view, *_: view,
    "torch._tensor._rebuild_from_type_v2": lambda build, _, arguments, __: build(*arguments),
    "torch.ByteStorage": torch.uint8,
    "torch.CharStorage": torch.int8,
    **{
        f"torch.{name}Storage": getattr(torch, name.lower())
        for name in ("Bool", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")
    },
}
