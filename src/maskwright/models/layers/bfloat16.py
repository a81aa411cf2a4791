"""Running frozen, pretrained transformers in bfloat16 where the hardware has it."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.models.layers.int8 import is_int8
from maskwright.ops.exporting import is_like_a_graph

_SCORES_AT_ONCE = 1 << 20


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Where it is emulated it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def working_type(device: torch.device) -> torch.dtype:
    """Choose the type to compute in: bfloat16 if it is native, else float32. An export uses
    float32, and so does the model that it is checked against."""
    return torch.bfloat16 if has_bfloat16(device) and not is_like_a_graph() else torch.float32


def lowered(device: torch.device) -> torch.autocast:
    """Autocast to `working_type`."""
    return torch.autocast(device.type, torch.bfloat16, working_type(device) == torch.bfloat16)


def lowered_unless_int8(device: torch.device) -> AbstractContextManager[object]:
    """Autocast to `working_type`, unless this pass runs in 8 bits, which is quicker still."""
    return nullcontext() if is_int8() else lowered(device)


def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention on (batch, heads, length, channels).

    On a CPU, PyTorch's fused kernel is no quicker in bfloat16 than in float32. Plain products, of
    as many scores as stay in the cache, are two to three times as quick.
    """
    if is_int8() and queries.dtype != (dtype := working_type(queries.device)):
        dense = torch.contiguous_format
        parts = (part.to(dtype, memory_format=dense) for part in (queries, keys, values))
        return attention(*parts).float()
    if not queries.is_cpu or queries.dtype != torch.bfloat16 or queries.requires_grad:
        return F.scaled_dot_product_attention(queries, keys, values)
    q, k, v = (part.flatten(0, 1) for part in (queries * queries.shape[3] ** -0.5, keys, values))
    rows = max(_SCORES_AT_ONCE // k.shape[1], 1)
    heads = max(rows // q.shape[1], 1)
    mixed = q.new_empty(q.shape)
    for first in range(0, len(q), heads):
        some = slice(first, first + heads)
        some_keys, some_values = k[some].contiguous().mT, v[some].contiguous()
        for top in range(0, q.shape[1], rows):
            band = some, slice(top, top + rows)
            mixed[band] = (q[band].contiguous() @ some_keys).softmax(2) @ some_values
    return mixed.view(queries.shape)
