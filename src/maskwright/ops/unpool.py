"""SegNet's pooling and unpooling. PyTorch's own kernels serve, on every device."""

import torch
from torch import Tensor

from maskwright.ops import exporting
from maskwright.ops.arguments import Size, pair


def max_pool_with_argmax(
    input: Tensor, kernel_size: Size = 2, stride: Size | None = None
) -> tuple[Tensor, Tensor]:
    """Max-pool an (N, C, H, W) map with TensorFlow's SAME padding, to ceil(H / stride) rows.

    Returns the maxima and where they were, as y * W + x. On a tie the first wins, and padding never
    does. The stride is by default the kernel size.
    """
    kernel = pair(kernel_size, "kernel_size")
    strides = kernel if stride is None else pair(stride, "stride")
    if exporting.under_way():
        return exporting.max_pool_with_argmax(input, kernel, strides)
    padding, dropped = [], []
    for size, window, step in zip(input.shape[-2:], kernel, strides, strict=True):
        total = max((size - 1) // step * step + window - size, 0)
        # `ceil_mode` adds the odd cell at the far end, unless the stride is 1. Then both ends get
        # one, and the first output is dropped.
        extra = total % 2 if step == 1 else 0
        padding.append(total // 2 + extra)
        dropped.append(extra)
    values, indices = torch.nn.functional.max_pool2d_with_indices(
        input, kernel, strides, padding, ceil_mode=True
    )
    top, left = dropped
    return values[..., top:, left:], indices[..., top:, left:]


def max_unpool(input: Tensor, indices: Tensor, output_size: Size) -> Tensor:
    """Undo max pooling: put each value at its index in a map of zeros.

    `output_size` is (H, W), or the whole shape of the map that was pooled.
    """
    if exporting.under_way():
        return exporting.max_unpool(input, indices, output_size)
    size = pair(output_size if isinstance(output_size, int) else output_size[-2:], "output_size")
    # The functional form also wants the window, only to check the size against other padding rules.
    return torch.ops.aten.max_unpool2d(input, indices, size).to(input.dtype)
