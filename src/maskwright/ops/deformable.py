"""Deformable convolution, with and without modulation."""

import torch
from torch import Tensor

from maskwright.ops import exporting
from maskwright.ops.arguments import FAR, Size, feature_map, pair, shaped_like, widened
from maskwright.ops.backends import backend_for, uncompiled
from maskwright.ops.cpu import deformable as cpu
from maskwright.ops.reference import Taps, in_chunks, table_of, weighted_cells


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = (1, 1),
    padding: Size = (0, 0),
    dilation: Size = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """Compute a deformable convolution as torchvision does: each of T taps has an offset.

    Args:
        input: (N, C, H, W). It fades to zero over one cell beyond each edge.
        offset: (N, 2 * E * T, H', W'), in cells, y before x, for E equal shares of the channels.
        weight: (O, C / groups, kernel height, kernel width).
        mask: (N, E * T, H', W'), a factor for each tap. No sigmoid is applied.
    """
    features = widened(feature_map(input))
    strides, dilations = pair(stride, "stride"), pair(dilation, "dilation")
    pads = pair(padding, "padding", minimum=0)
    if exporting.under_way():
        return exporting.deform_conv2d(
            input, offset, weight, bias, (strides, pads, dilations), mask
        )
    offset, weight = offset.to(features.dtype), weight.to(features.dtype)
    bias, mask = (None if part is None else part.to(features.dtype) for part in (bias, mask))
    if weight.ndim != 4 or offset.ndim != 4:
        raise ValueError("weight and offset must have four dimensions")
    y, x = (
        _base_positions(features, size, *geometry)
        for size, *geometry in zip(
            input.shape[2:], weight.shape[2:], strides, pads, dilations, strict=True
        )
    )
    _check_shapes(features, offset, weight, bias, mask, (len(y), len(x)))

    backend = backend_for("deform_conv2d", input.device)
    if backend != "numba":  # The kernel skips wild offsets as it meets them.
        offset = offset.where(offset.abs() <= FAR, -FAR)
    if backend == "torchvision":
        import torchvision

        arguments = features, offset, weight, bias, strides, pads, dilations, mask
        return shaped_like(input, torchvision.ops.deform_conv2d(*arguments))

    # A row for each output pixel: offsets (M, E, T, yx) and factors (M, E, T).
    taps = weight.shape[2] * weight.shape[3]
    offsets = offset.permute(0, 2, 3, 1).flatten(0, 2).unflatten(1, (-1, taps, 2))
    factors = None if mask is None else mask.permute(0, 2, 3, 1).reshape(offsets.shape[:3])
    groups = input.shape[1] // weight.shape[1]
    matrices = weight.permute(0, 2, 3, 1).flatten(1).unflatten(0, (groups, -1))
    convolve = uncompiled(cpu.convolve) if backend == "numba" else _reference
    out = convolve(features, y, x, offsets, factors, matrices)
    if bias is not None:
        out = out.add_(bias)
    return shaped_like(input, out.view(len(input), len(y), len(x), len(weight)).permute(0, 3, 1, 2))


def _base_positions(
    like: Tensor, size: int, kernel: int, stride: int, padding: int, dilation: int
) -> Tensor:
    """Return the (outputs, kernel) positions of the taps on one axis, before any offset."""
    outputs = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    if min(size, kernel, outputs) < 1:
        raise ValueError(f"a kernel of {kernel} doesn't fit the input {tuple(like.shape)}")
    starts = torch.arange(outputs, device=like.device) * stride - padding
    return (starts[:, None] + torch.arange(kernel, device=like.device) * dilation).to(like.dtype)


def _check_shapes(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    output_size: tuple[int, int],
) -> None:
    images, channels = input.shape[:2]
    outputs, group_channels, height, width = weight.shape
    groups = channels // group_channels if group_channels else 0
    if not groups or channels % group_channels or outputs % groups:
        raise ValueError(f"weight {tuple(weight.shape)} doesn't suit {channels} input channels")
    offset_groups = max(1, offset.shape[1] // (2 * height * width))
    if channels % offset_groups:
        raise ValueError(f"{channels} channels don't divide among {offset_groups} offset groups")
    taps = offset_groups * height * width
    for name, tensor, shape in (
        ("offset", offset, (images, 2 * taps, *output_size)),
        ("mask", mask, (images, taps, *output_size)),
        ("bias", bias, (outputs,)),
    ):
        if tensor is not None and tensor.shape != shape:
            raise ValueError(f"{name} must be {shape}, not {tuple(tensor.shape)}")


def _reference(
    features: Tensor,
    y: Tensor,
    x: Tensor,
    offsets: Tensor,
    factors: Tensor | None,
    matrices: Tensor,
) -> Tensor:
    """Compute a deformable convolution in plain PyTorch, as (M, O) rows of output pixels.

    `matrices` are the weights, as (groups, O / groups, T * C / groups).
    """
    images, channels, height, width = features.shape
    pixels, shares, taps, _ = offsets.shape
    table = table_of([features.reshape(images * shares, channels // shares, height, width)])
    share = torch.arange(shares, device=features.device)[:, None, None]

    def convolve(pixel: Tensor, offsets: Tensor, factors: Tensor) -> Tensor:
        image, row, column = pixel // (len(y) * len(x)), pixel // len(x) % len(y), pixel % len(x)
        rest_y = y[row].repeat_interleave(x.shape[1], 1)[:, None]
        rest_x = x[column].repeat(1, y.shape[1])[:, None]
        samples = weighted_cells(
            table,
            (image[:, None, None, None] * shares + share) * height * width,
            width,
            _zero_padded_taps(rest_y + offsets[..., 0], height),
            _zero_padded_taps(rest_x + offsets[..., 1], width),
        )
        columns = (samples * factors[..., None]).transpose(1, 2).flatten(2)
        by_group = columns.unflatten(2, (len(matrices), -1)).permute(2, 0, 1, 3).flatten(2)
        return (by_group @ matrices.mT).transpose(0, 1).flatten(1)

    if factors is None:
        factors = offsets.new_ones(offsets.shape[:3])
    every_pixel = torch.arange(pixels, device=features.device)
    return in_chunks(convolve, 4 * taps * channels, every_pixel, offsets, factors)


def _zero_padded_taps(positions: Tensor, size: int) -> Taps:
    """Find the two cells and linear weights at each position; off the map is zero."""
    lower = positions.detach().floor()
    cells = torch.stack([lower, lower + 1], -1).long()
    fraction = positions - lower
    return Taps(cells.where(cells < size, -1), torch.stack([1 - fraction, fraction], -1))
