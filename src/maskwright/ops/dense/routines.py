"""One layer's forward and backward pass by each routine."""

from itertools import product
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from maskwright.ops.cpu import direct, grids, weight_gradient, winograd
from maskwright.ops.cpu.compiler import Array, channels_last, empty_channels_last
from maskwright.ops.cpu.grids import Ending, Grid, Window
from maskwright.ops.cpu.panels import LANES

Routine = Literal["pytorch", "direct", "winograd"]
Pair = tuple[int, int]


class Geometry(NamedTuple):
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
        height, width = weight.shape[2:]
        return Window(height, width, self.stride[0], self.dilation[0], *self.padding)


def own_routine(weight: Tensor, geometry: Geometry) -> Routine:
    """The best of ours that can do this layer, or else PyTorch's."""
    if weight.shape[2:] == (3, 3) and geometry == Geometry(padding=(1, 1)) and _in_panels(weight):
        return "winograd"
    (stride, across), _, (dilation, sideways) = geometry
    is_square = stride == across and dilation == sideways
    return "direct" if is_square and 1 in (stride, dilation) else "pytorch"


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
    if routine != "pytorch":
        tiled = routine == "winograd"
        return _Convolution.apply(features, weight, gain, bias, shortcut, geometry, relu, tiled)
    out = F.conv2d(features, weight, bias if gain is None else None, *geometry)
    if gain is not None:
        out = out * gain[:, None, None]
        if bias is not None:
            out += bias[:, None, None]
    if shortcut is not None:
        out += shortcut
    return out.relu_() if relu else out


class _Convolution(torch.autograd.Function):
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
        tiled: bool,
    ) -> Tensor:
        height, width = geometry.output_size(features, weight)
        out = _empty(features, len(features), len(weight), height, width)
        gain, bias = (None if row is None else row.contiguous() for row in (gain, bias))
        if shortcut is not None:
            shortcut = shortcut.permute(0, 2, 3, 1).contiguous()
        ending = Ending(_start(gain), _start(bias), _start(shortcut), int(relu))
        arrays = channels_last(features), channels_last(weight), channels_last(out)
        source, weights, target = map(Grid.of, arrays)
        if out.numel() and tiled:
            tiles = grids.every_place(len(out), *_in_tiles(target))
            winograd.convolve(source, weights, 0, target, ending, tiles)
        elif out.numel():
            places = grids.every_place(len(out), height, width)
            direct.convolve(source, weights, 0, target, ending, places, geometry.window(weight))
        ctx.save_for_backward(features, weight, out if relu else None)
        ctx.gain, ctx.geometry, ctx.tiled = gain, geometry, tiled
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, activated = ctx.saved_tensors
        if activated is not None:
            masked = _empty(gradient, *gradient.shape)
            gradient = torch.ops.aten.threshold_backward(gradient, activated, 0, grad_input=masked)
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        layer = features, weight, ctx.gain, gradient, ctx.geometry, ctx.tiled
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
    tiled: bool,
) -> Tensor:
    """A convolution of the gradient with the weights turned round, wherever it isn't zero."""
    out = _empty(features, *features.shape)
    incoming, cells = channels_last(gradient), channels_last(out)
    turned = channels_last(weight).transpose(3, 1, 2, 0)
    source = Grid.of(incoming)
    if tiled:
        rows, columns = _in_tiles(source)
        tiles = grids.live_places(source, winograd.WINDOW, rows, columns)
        if len(tiles) < len(out) * rows * columns:
            out.zero_()
        if len(tiles):
            weights = Grid.of(turned[:, ::-1, ::-1])
            winograd.convolve(source, weights, _start(gain), Grid.of(cells), Ending(), tiles)
        return out

    phases = [
        (part, taps, window, grids.live_places(source, window, *part.shape[1:3]))
        for part, taps, window in _phases(cells, turned, geometry)
    ]
    if sum(len(places) for *_, places in phases) < out[:, 0].numel():
        out.zero_()
    for part, taps, window, places in phases:
        if len(places):
            weights, target = Grid.of(taps), Grid.of(part)
            direct.convolve(source, weights, _start(gain), target, Ending(), places, window)
    return out


def _phases(cells: Array, turned: Array, geometry: Geometry) -> list[tuple[Array, Array, Window]]:
    """With a stride of s, every s-th row and column of the input meets only every s-th tap."""
    (stride, _), (top, left), (dilation, _) = geometry
    phases = []
    for row, column in product(range(stride), repeat=2):
        taps = turned[:, row::stride, column::stride][:, ::-1, ::-1]
        y, x = (row - top) % stride, (column - left) % stride
        height, width = taps.shape[1:3]
        above = (height - 1) * dilation - (y + top - row) // stride
        beside = (width - 1) * dilation - (x + left - column) // stride
        if taps.size:
            window = Window(height, width, 1, dilation, above, beside)
            phases.append((cells[:, y::stride, x::stride], taps, window))
    return phases


def _weight_gradient(
    features: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    gradient: Tensor,
    geometry: Geometry,
    tiled: bool,
) -> Tensor:
    if not _in_panels(weight):
        out = torch.nn.grad.conv2d_weight(features, weight.shape, gradient, *geometry)
        return out if gain is None else out * gain[:, None, None, None]
    out = torch.empty_like(weight, memory_format=torch.channels_last)
    arrays = channels_last(features), channels_last(gradient), channels_last(out)
    source, incoming, target = map(Grid.of, arrays)
    window = winograd.WINDOW if tiled else geometry.window(weight)
    filled = weight_gradient.correlate(source, incoming, _start(gain), target, window)
    return out if filled else out.zero_()


def _empty(like: Tensor, *shape: int) -> Tensor:
    return empty_channels_last(like, shape) if all(shape) else like.new_empty(shape)


def _in_panels(weight: Tensor) -> bool:
    return weight.shape[0] % LANES == 0 and weight.shape[1] % LANES == 0


def _in_tiles(grid: Grid) -> Pair:
    return -(-grid.height // winograd.TILE), -(-grid.width // winograd.TILE)


def _start(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
