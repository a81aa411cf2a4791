"""A convolution's forward and backward pass by each routine: PyTorch's, direct or Winograd."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from maskwright.ops.cpu.compiler import empty_channels_last
from maskwright.ops.cpu.dense import direct, grids, max_pool, weight_gradient, winograd
from maskwright.ops.cpu.dense.grids import Epilogue, Grid, Window
from maskwright.ops.cpu.dense.panels import LANES

Routine = Literal["pytorch", "onednn", "direct", "pointwise", "winograd"]
"""A way to compute a convolution. For 1x1, "direct" leaves the weights' gradient to BLAS."""
Pair = tuple[int, int]

_HUGE_PAGES_FROM = 1 << 20
"""The number of floats from which a buffer is allocated in huge pages."""


class Geometry(NamedTuple):
    """A convolution's stride, padding and dilation, each as (y, x)."""

    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)

    def output_size(self, features: Tensor, weight: Tensor) -> list[int]:
        return [
            (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
            for size, taps, stride, padding, dilation in zip(
                features.shape[2:], weight.shape[2:], *self, strict=True
            )
        ]

    def window(self, weight: Tensor) -> Window:
        """Describe the convolution's window in the form that the CPU kernels take."""
        height, width = weight.shape[2:]
        return Window(height, width, self.stride[0], self.dilation[0], *self.padding)


def own_routines(weight: Tensor, geometry: Geometry, training: bool = True) -> list[Routine]:
    """List those of our routines that can compute this layer, and may be the fastest."""
    if weight.shape[2:] == (3, 3) and geometry == Geometry(padding=(1, 1)) and in_panels(weight):
        return ["winograd"]
    if training and _is_pointwise(weight, geometry) and in_panels(weight):
        return ["direct", "pointwise"]
    (stride, across), _, (dilation, sideways) = geometry
    is_square = stride == across and dilation == sideways
    return ["direct"] if is_square and 1 in (stride, dilation) else []


def convolve(
    routine: Routine,
    features: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    bias: Tensor | None,
    shortcut: Tensor | None,
    geometry: Geometry,
    relu: bool,
) -> Tensor:
    """Compute a convolution with its gain, bias, shortcut and ReLU, by the given routine."""
    if routine not in ("pytorch", "onednn"):
        return _Convolution.apply(features, weight, gain, bias, shortcut, geometry, relu, routine)
    learns = weight.requires_grad and torch.is_grad_enabled()  # so the product would be saved
    if gain is not None and not (
        features.is_cpu and learns and not torch.is_autocast_enabled("cpu")
    ):
        # Applied to the output, a float32 gain would undo autocast, and cost a pass of its own.
        weight, gain = weight * gain[:, None, None, None], None
    features, geometry = padded_if_tiny(features, geometry)
    if routine == "onednn":
        stride, padding, dilation = geometry
        out = torch.mkldnn_convolution(features, weight, bias, padding, stride, dilation, 1)
    else:
        out = F.conv2d(features, weight, bias if gain is None else None, *geometry)
    if gain is not None:
        out = out * gain[:, None, None]
        if bias is not None:
            out += bias[:, None, None]
    if shortcut is not None:
        out += shortcut
    return out.relu_() if relu else out


def padded_if_tiny(features: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:
    """Pad a tiny map explicitly under CPU autocast, and return it with its new geometry.

    In bfloat16, oneDNN leaves the gradient of a tap that meets only padding uninitialised.
    """
    y, x = geometry.padding
    at_risk = torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")
    if not at_risk or min(features.shape[2:]) > max(y, x) * max(geometry.stride):
        return features, geometry
    return F.pad(features, (x, x, y, y)), geometry._replace(padding=(0, 0))


def multiply(routine: Routine, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear` by the given routine; ours treat it as a 1x1 convolution."""
    if routine == "pytorch":
        return F.linear(features, weight, bias)
    column = features.reshape(1, -1, 1, weight.shape[1]).permute(0, 3, 1, 2)
    out = convolve(routine, column, weight[..., None, None], None, bias, None, Geometry(), False)
    # As matmul does: a ReLU in place on a view would make autograd copy the gradient twice.
    shape = *features.shape[:-1], len(weight)
    return torch.ops.aten._unsafe_view(out.permute(0, 2, 3, 1), shape)


def window_maxima(features: Tensor, side: int, stride: int, padding: int) -> Tensor:
    """Compute `F.max_pool2d` without a gradient. The channels must be a multiple of 16."""
    size = ((length + 2 * padding - side) // stride + 1 for length in features.shape[2:])
    features, out = channels_last(features), empty_map(features, *features.shape[:2], *size)
    max_pool.pool(Grid.of(features), Grid.of(out), Window(side, side, stride, 1, padding, padding))
    return out


class _Convolution(torch.autograd.Function):
    """Autograd function of a fused convolution."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        gain: Tensor | None,
        bias: Tensor | None,
        shortcut: Tensor | None,
        geometry: Geometry,
        relu: bool,
        routine: Routine,
    ) -> Tensor:
        height, width = geometry.output_size(features, weight)
        out = empty_map(features, len(features), len(weight), height, width)
        gain, bias = (None if row is None else row.contiguous() for row in (gain, bias))
        shortcut = None if shortcut is None else channels_last(shortcut)
        epilogue = Epilogue(_address(gain), _address(bias), _address(shortcut), int(relu))
        tensors = channels_last(features), channels_last(weight), out
        source, weights, target = map(Grid.of, tensors)
        if out.numel() and routine == "winograd":
            tiles = grids.list_places(source, winograd.WINDOW, *_in_tiles(target), skip_zeros=False)
            winograd.convolve(source, weights, 0, target, epilogue, tiles)
        elif out.numel():
            window = geometry.window(weight)
            places = grids.list_places(source, window, height, width, skip_zeros=False)
            direct.convolve(source, weights, 0, target, epilogue, places, window)
        ctx.save_for_backward(features, weight, out if relu else None)
        ctx.gain, ctx.geometry, ctx.routine = gain, geometry, routine
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, activated = ctx.saved_tensors
        if activated is not None:
            masked = empty_map(gradient, *gradient.shape)
            gradient = torch.ops.aten.threshold_backward(gradient, activated, 0, grad_input=masked)
        gradient = channels_last(gradient)
        layer = features, channels_last(weight), ctx.gain, gradient, ctx.geometry, ctx.routine
        needed = ctx.needs_input_grad
        return (
            _features_gradient(*layer) if needed[0] else None,
            _weight_gradient(*layer) if needed[1] else None,
            None,
            gradient.sum((0, 2, 3)) if needed[3] else None,
            gradient if needed[4] else None,
            *[None] * 3,
        )


def _features_gradient(
    features: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    gradient: Tensor,
    geometry: Geometry,
    routine: Routine,
) -> Tensor:
    """Compute a convolution's input gradient, skipping where the incoming one is zero."""
    out = empty_map(features, *features.shape)
    source, weights, target = map(Grid.of, (gradient, weight, out))
    if routine == "winograd":
        rows, columns = _in_tiles(source)
        tiles = grids.list_places(source, winograd.WINDOW, rows, columns, skip_zeros=True)
        if len(tiles) < target.items * rows * columns:
            out.zero_()
        if len(tiles):
            winograd.convolve(source, weights.flipped(), _address(gain), target, Epilogue(), tiles)
        return out

    phases = [
        (
            part,
            taps,
            window,
            grids.list_places(source, window, part.height, part.width, skip_zeros=True),
        )
        for part, taps, window in _phases(target, weights, geometry)
    ]
    if sum(len(places) for *_, places in phases) < target.items * target.height * target.width:
        out.zero_()
    for part, taps, window, places in phases:
        if len(places):
            direct.convolve(source, taps, _address(gain), part, Epilogue(), places, window)
    return out


def _phases(cells: Grid, weights: Grid, geometry: Geometry) -> Iterator[tuple[Grid, Grid, Window]]:
    """Split a strided convolution's input gradient into convolutions of stride 1.

    With a stride of s, every s-th row and column of the input meets only every s-th tap.
    """
    (stride, _), (top, left), (dilation, _) = geometry
    for row, column in product(range(stride), repeat=2):
        y, x = (row - top) % stride, (column - left) % stride
        part, taps = cells.strided(y, x, stride), weights.strided(row, column, stride)
        above = (taps.height - 1) * dilation - (y + top - row) // stride
        beside = (taps.width - 1) * dilation - (x + left - column) // stride
        if taps.height and taps.width and part.height and part.width:
            yield part, taps.flipped(), Window(taps.height, taps.width, 1, dilation, above, beside)


def _weight_gradient(
    features: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    gradient: Tensor,
    geometry: Geometry,
    routine: Routine,
) -> Tensor:
    """Compute a convolution's gradient for its weights."""
    if routine == "direct" and _is_pointwise(weight, geometry):
        # One matrix product as they lie in memory, with nothing to gather.
        upstream, cells = (t.permute(0, 2, 3, 1).flatten(0, 2) for t in (gradient, features))
        out = (upstream.T @ cells)[..., None, None]
        return out if gain is None else out.mul_(gain[:, None, None, None])
    if not in_panels(weight):
        out = conv2d_weight(features, weight.shape, gradient, *geometry)
        return out if gain is None else out * gain[:, None, None, None]
    out = torch.empty_like(weight, memory_format=torch.channels_last)
    features = channels_last(features)
    source, incoming = Grid.of(features), Grid.of(gradient)
    window = winograd.WINDOW if routine == "winograd" else geometry.window(weight)
    filled = weight_gradient.correlate(source, incoming, _address(gain), out, window)
    return out if filled else out.zero_()


def empty_map(like: Tensor, *shape: int) -> Tensor:
    if math.prod(shape) >= _HUGE_PAGES_FROM:
        return empty_channels_last(like, shape)
    return torch.empty(
        shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last
    )


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def _is_pointwise(weight: Tensor, geometry: Geometry) -> bool:
    return weight.shape[2:] == (1, 1) and geometry == Geometry()


def in_panels(weight: Tensor) -> bool:
    """Whether a layer's input and output channels are both multiples of 16, a panel."""
    return weight.shape[0] % LANES == 0 and weight.shape[1] % LANES == 0


def _in_tiles(grid: Grid) -> Pair:
    return -(-grid.height // winograd.TILE), -(-grid.width // winograd.TILE)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
