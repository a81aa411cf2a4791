"""A quicker start for the commands that need torch, by means that a library may not use."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from maskwright.api.waiting import loading_torch

_DYNAMO, _DYNAMO_UTILS = "torch._dynamo", "torch._dynamo.utils"


def import_torch() -> None:
    """Import torch and timm. Their million objects are no garbage, so the collector skips them."""
    if "timm" in sys.modules:
        return
    gc.disable()
    try:
        with loading_torch():
            import_module("timm")
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def without_dynamo() -> Iterator[None]:
    """For a block that compiles nothing, put off importing TorchDynamo, a third of all start-up.

    torchvision and torch import it only to exempt functions from compiling, and for one helper of
    a compiled path. If anything more is asked of it, the real one is imported after all.
    """
    if _DYNAMO not in sys.modules:
        sys.modules[_DYNAMO] = _Deferred(_DYNAMO, disable=_unchanged)
        sys.modules[_DYNAMO_UTILS] = _Deferred(_DYNAMO_UTILS, is_compile_supported=_is_supported)
    try:
        yield
    finally:
        _drop_deferred()


class _Deferred(ModuleType):
    """A module's stand-in, which gives way to it for any attribute but those that it was given."""

    def __init__(self, name: str, **attributes: Any) -> None:
        super().__init__(name)
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        # `import` and `inspect` probe every module. Only a submodule's import needs the real one.
        if name.startswith("__") and (self.__name__, name) != (_DYNAMO, "__path__"):
            raise AttributeError(name)
        return getattr(_real(self.__name__), name)


def _drop_deferred() -> None:
    for name in (_DYNAMO, _DYNAMO_UTILS):
        if isinstance(sys.modules.get(name), _Deferred):
            del sys.modules[name]


def _real(name: str) -> ModuleType:
    _drop_deferred()
    return import_module(name)


def _unchanged(function: Any = None, *_: Any, **__: Any) -> Any:
    return function or _unchanged


def _is_supported(device_type: str) -> bool:
    return _real(_DYNAMO_UTILS).is_compile_supported(device_type)
