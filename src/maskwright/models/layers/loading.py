"""Building a network whose weights are about to be loaded, without making random ones first."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

_FILLS = (nn.init.kaiming_uniform_, nn.init.uniform_, nn.init.normal_, torch.Tensor.normal_)
_WEIGHTS_FOLLOW = ContextVar("weights_follow", default=False)


class _SkipFills(torch.overrides.TorchFunctionMode):
    """Leaves out the random fill of parameters."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FILLS and isinstance(
            first := args[0] if args else kwargs["tensor"], nn.Parameter
        ):
            return first
        return func(*args, **kwargs or {})


@contextmanager
def for_loading() -> Iterator[None]:
    """Leave the parameters that are made in the block undefined. All must be loaded after it."""
    token = _WEIGHTS_FOLLOW.set(True)
    try:
        with _SkipFills():
            yield
    finally:
        _WEIGHTS_FOLLOW.reset(token)


def is_for_loading() -> bool:
    """Whether the network that is being built will have stored weights loaded into it."""
    return _WEIGHTS_FOLLOW.get()
