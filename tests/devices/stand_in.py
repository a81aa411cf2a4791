"""A second device for a machine that has none: PyTorch's PrivateUse1 back end, written in Python.

Its tensors hold real values, in the host's memory, and the CPU's kernels compute on them. As on a
GPU, they refuse to mix with the CPU's tensors or to become NumPy arrays. Once `install` has run, it
is the process's default accelerator for good, so it is only for a process of its own.
"""

from functools import partial

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "standin"
aten = torch.ops.aten
_HOST = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET = aten.set_.source_Storage_storage_offset
_VIEWS = "as_strided", "view", "_reshape_alias", "unfold"
_TAKE_HOST_INDICES = "index", "_index_put_impl_", "_copy_from"
_libraries = []


class _Module(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Module())
    every, own = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([every, own])
    every.fallback(_on_host, "PrivateUse1")
    kernels = {
        "convolution_overrideable": lambda *given: _on_host(aten.convolution.default, *given),
        "convolution_backward_overrideable": _convolution_backward,
        "_copy_from": _copy,
    }
    kernels |= {name: partial(getattr(aten, name).default.redispatch, _HOST) for name in _VIEWS}
    for name, kernel in kernels.items():
        own.impl(name, kernel, "PrivateUse1")
    torch.Generator = _HostGenerator
    torch.UntypedStorage.clone = _cloned


class _HostGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu")


def _is_ours(tensor):
    return tensor.device.type == NAME


def _host_view(tensor):
    if not _is_ours(tensor):
        return tensor
    place = tensor.untyped_storage().host, tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype, device="cpu").set_(*place)


def _device_storage(host):
    place = host.data_ptr(), torch.device(NAME, 0), host.nbytes()
    storage = torch._C._construct_storage_from_data_pointer(*place)
    storage.host = host  # which keeps the memory alive
    return storage


def _cloned(storage, clone=torch.UntypedStorage.clone):
    return _device_storage(clone(storage.host)) if _is_ours(storage) else clone(storage)


def _device_view(tensor, into=None):
    storage = _device_storage(tensor.untyped_storage())
    into = torch._C._acc.create_empty_tensor((0,), tensor.dtype) if into is None else into
    return _SET.redispatch(
        _HOST, into, storage, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _on_host(op, *arguments, **keywords):
    """Run an operator with the CPU's kernel, on the memory of our tensors."""
    if op._opname == "set_":
        return op.redispatch(_HOST, *arguments, **keywords)
    tensors = [each for each in tree_leaves((arguments, keywords)) if torch.is_tensor(each)]
    checked = tensors
    if op._opname in _TAKE_HOST_INDICES:  # but the host's values can't be picked by our indices
        checked = [each for each in arguments if torch.is_tensor(each)]
    if any(not _is_ours(each) and each.ndim for each in checked):
        raise RuntimeError(f"{op} expected all tensors on one device, but found {NAME} and cpu")
    views = {id(each): _host_view(each) for each in tensors}
    arguments, keywords = tree_map_only(torch.Tensor, lambda t: views[id(t)], (arguments, keywords))
    arguments = [*map(_rewrapped, arguments, op._schema.arguments)]
    if "device" in keywords:
        keywords |= {"device": "cpu"}
    with torch._C._AutoDispatchBelowAutograd():
        result = op(*arguments, **keywords)
    given = {id(views[id(each)]): each for each in tensors}
    for each in filter(_is_ours, tensors):  # An output may have been resized.
        view = views[id(each)]
        if (view.shape, view.stride(), view.data_ptr()) != (
            each.shape,
            each.stride(),
            each.data_ptr(),
        ):
            _device_view(view, each)
    return tree_map_only(
        torch.Tensor, lambda t: given[id(t)] if id(t) in given else _device_view(t), result
    )


def _rewrapped(value, declared):
    """The dispatcher hands over a number where the caller's was wrapped in a tensor."""
    is_bare = isinstance(declared.type, torch.TensorType) and not torch.is_tensor(value)
    return torch.tensor(value, device="cpu") if is_bare and value is not None else value


def _copy(source, target, non_blocking=False):
    with torch._C._AutoDispatchBelowAutograd():
        _host_view(target).copy_(_host_view(source))
    return target


def _convolution_backward(gradient, features, weight, *rest):
    given = gradient, features, weight, [len(weight)], *rest
    return _on_host(aten.convolution_backward.default, *given)
