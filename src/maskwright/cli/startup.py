"""A quicker start for the commands that need torch, by means that a library may not use."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any

from maskwright.api.waiting import loading_torch

_DYNAMO_UTILS = "torch._dynamo.utils"


def import_torch(*, only_infers: bool) -> None:
    """Import torch and timm. Their million objects are no garbage, so the collector skips them."""
    if "timm" in sys.modules:
        return
    gc.disable()
    try:
        with loading_torch(), _without_dynamo() if only_infers else nullcontext():
            import_module("timm")
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _without_dynamo() -> Iterator[None]:
    """Keep torchvision's import from importing TorchDynamo, which is a third of all start-up.

    It wants only to exempt a function from compiling, which inference never does, and one helper.
    """
    import torch

    disable, compiler = torch.compiler.disable, vars(torch.compiler)
    compiler["disable"] = _unchanged
    sys.modules.setdefault(_DYNAMO_UTILS, _DeferredUtils(_DYNAMO_UTILS))
    try:
        yield
    finally:
        compiler["disable"] = disable
        _drop_deferred()


class _DeferredUtils(ModuleType):
    """Stands in for `torch._dynamo.utils`, and gives way to it when anything is really needed."""

    def is_compile_supported(self, device_type: str) -> bool:
        return _real_utils().is_compile_supported(device_type)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # `import` and `inspect` probe every module.
            raise AttributeError(name)
        return getattr(_real_utils(), name)


def _real_utils() -> ModuleType:
    _drop_deferred()
    return import_module(_DYNAMO_UTILS)


def _drop_deferred() -> None:
    if isinstance(sys.modules.get(_DYNAMO_UTILS), _DeferredUtils):
        del sys.modules[_DYNAMO_UTILS]


def _unchanged(function: Any = None, *_: Any, **__: Any) -> Any:
    return function or _unchanged
