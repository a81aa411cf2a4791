"""What the kernels of dense convolution share: how they see maps and weights, and scratch space."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from maskwright.ops.cpu import threads
from maskwright.ops.cpu.compiler import Array, helper, kernel
from maskwright.ops.cpu.dense import panels
from maskwright.ops.cpu.dense.panels import FLOAT, LANES, PANEL
from maskwright.ops.cpu.rows import clear


class Grid(NamedTuple):
    """A raw strided view of (N, H, W, C) floats: its address, its shape, and steps in bytes.

    Whoever makes it keeps its memory alive.
    """

    start: int
    items: int
    """The number of images or, for weights, of output channels."""
    height: int
    width: int
    channels: int
    step: int
    row_step: int
    column_step: int
    channel_step: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Grid":
        """Make a view of an (N, C, H, W) tensor that is contiguous in the channels-last format."""
        items, channels, height, width = tensor.shape
        size = channels * FLOAT
        steps = height * width * size, width * size, size, FLOAT
        return cls(tensor.data_ptr(), items, height, width, channels, *steps)

    def strided(self, top: int, left: int, stride: int) -> "Grid":
        """Return the view of every `stride`-th cell: `[:, top::stride, left::stride]`."""
        return self._replace(
            start=self.start + top * self.row_step + left * self.column_step,
            height=len(range(top, self.height, stride)),
            width=len(range(left, self.width, stride)),
            row_step=stride * self.row_step,
            column_step=stride * self.column_step,
        )

    def flipped(self) -> "Grid":
        """Flip weights in y and x and swap inputs with outputs, for a transposed convolution."""
        start, outputs, height, width, inputs, step, down, across, input_step = self
        start += (height - 1) * down + (width - 1) * across
        return Grid(start, inputs, height, width, outputs, input_step, -down, -across, step)


class Window(NamedTuple):
    """A convolution's window: its size, stride, dilation and padding."""

    height: int
    width: int
    stride: int
    dilation: int
    top: int
    """The padding above, as `left` is the padding on the left."""
    left: int


class Epilogue(NamedTuple):
    """What follows a convolution: the addresses of gain, bias and shortcut (or 0), and a ReLU."""

    gain: int = 0
    bias: int = 0
    shortcut: int = 0
    """The address of a map to add, which is laid out as the target is."""
    relu: int = 0


@helper
def cell(grid: Grid, image: int, y: int, x: int) -> int:
    """Return the address of a cell of the map, or zero if it is off the map."""
    inside = (y >= 0) & (y < grid.height) & (x >= 0) & (x < grid.width)
    return inside * (grid.start + image * grid.step + y * grid.row_step + x * grid.column_step)


@helper
def some_channels(grid: Grid, first: int, count: int) -> Grid:
    """Return the view of `count` channels, from channel `first` on."""
    start, items, height, width, _, step, down, across, channel_step = grid
    start += first * channel_step
    return Grid(start, items, height, width, count, step, down, across, channel_step)


@helper
def tap(grid: Grid, window: Window, places: Array, place: int, row: int, column: int) -> int:
    """Return the address of one cell of the window at a place, or zero if it is padding."""
    y = places[place, 1] * window.stride + row * window.dilation - window.top
    x = places[place, 2] * window.stride + column * window.dilation - window.left
    return cell(grid, places[place, 0], y, x)


@helper
def list_taps(
    taps: Array, grid: Grid, window: Window, places: Array, place: int, zeros: int
) -> None:
    """Fill `taps` with the addresses of a window's cells, and with `zeros` for padding."""
    for row in range(window.height):
        for column in range(window.width):
            found = tap(grid, window, places, place, row, column)
            taps[row * window.width + column] = found if found else zeros


@helper
def finish_cell(
    out: int, sums: int, target: Grid, epilogue: Epilogue, first: int, count: int
) -> None:
    """Apply the epilogue to `count` channels' sums, from `first` on, and store them at `out`."""
    skipped = first * FLOAT
    gain = (epilogue.gain != 0) * (epilogue.gain + skipped)
    bias = (epilogue.bias != 0) * (epilogue.bias + skipped)
    shortcut = (epilogue.shortcut != 0) * (epilogue.shortcut + out - target.start + skipped)
    panels.finish(
        out + skipped, sums, gain, bias, shortcut, 0.0 if epilogue.relu else -np.inf, count
    )


def list_places(grid: Grid, window: Window, height: int, width: int, *, skip_zeros: bool) -> Array:
    """List the output positions to compute, as (P, 3) rows of image, y and x.

    With `skip_zeros`, those whose windows hold only zeros may be left out.
    """
    places = np.empty((grid.items * height * width, 3), np.int32)
    count = _list_places(
        places, grid, window, height, width, skip_zeros and grid.channels % LANES == 0
    )
    return places[:count]


@kernel
def _list_places(
    places: Array, grid: Grid, window: Window, height: int, width: int, skip_zeros: bool
) -> int:
    kept = image = y = x = 0
    while image < grid.items:
        places[kept, 0], places[kept, 1], places[kept, 2] = image, y, x
        blank, index = skip_zeros, 0
        while blank and index < window.height * window.width:
            row = tap(grid, window, places, kept, index // window.width, index % window.width)
            end = row + grid.channels * FLOAT
            while blank and 0 < row < end:
                blank, row = panels.is_zero(row), row + PANEL
            index += 1
        kept, x = kept + (not blank), x + 1
        if x == width:
            x, y = 0, y + 1
        if y == height:
            y, image = 0, image + 1
    return kept


@helper
def pack(out: int, tap_step: int, weights: Grid, gain: int, first: int) -> None:
    """Pack the weights of 16 outputs, from `first` on, as one panel for each tap and input.

    `gain` is zero, or the address of a factor for each input.
    """
    lanes = min(LANES, weights.items - first)
    transposed = 0
    if lanes == LANES and weights.channel_step == FLOAT and not gain:
        transposed = weights.channels & -8
    for index in range(weights.height * weights.width):
        source = cell(weights, first, index // weights.width, index % weights.width)
        for half in range(2):
            for channel in range(0, transposed, 8):
                panels.transpose(
                    out + channel * PANEL + half * PANEL // 2,
                    source + half * 8 * weights.step + channel * FLOAT,
                    weights.step,
                )
        for channel in range(transposed, weights.channels):
            factor = panels.read(gain + channel * FLOAT) if gain else np.float32(1)
            column, panel = source + channel * weights.channel_step, out + channel * PANEL
            if lanes == LANES and weights.step == FLOAT:
                panels.scale(panel, column, factor, 0)
            else:
                clear(panel, PANEL)
                lane = 0
                while lane < lanes:
                    value = panels.read(column + lane * weights.step)
                    panels.write(panel + lane * FLOAT, factor * value)
                    lane += 1
        out += tap_step


def even_chunk_size(total: int, most: int, multiple: int = panels.ROWS) -> int:
    """Return the chunk size that splits `total` evenly into chunks of up to about `most`."""
    chunks = -(-total // most)
    return -(-total // (chunks * multiple)) * multiple


_spare_shared: list[Tensor] = []
_spare_private: list[Tensor] = []


@contextmanager
def scratch(size: int, spare: list[Tensor] = _spare_shared) -> Iterator[int]:
    """Lend a buffer of `size` bytes, by its address. Buffers are reused to avoid page faults."""
    memory = None
    with suppress(IndexError):
        memory = spare.pop()
    if memory is None or memory.nbytes < size:
        memory = torch.empty(size, dtype=torch.uint8, device="cpu")
        memory.numpy().fill(0)  # by NumPy, since this may be one of PyTorch's own threads
    yield memory.data_ptr()
    spare.append(memory)


def run_with_scratch(
    compiled: Callable[..., None], work: int, pieces: int, size: int, *arguments: Any
) -> None:
    """Run a kernel over `pieces` on several threads, each with `size` bytes of scratch.

    It is called as `compiled(first, last, scratch, *arguments)`.
    """

    def run_task(task: int, tasks: int) -> None:
        with scratch(size, _spare_private) as memory:
            compiled(pieces * task // tasks, pieces * (task + 1) // tasks, memory, *arguments)

    each = min(-(-pieces // torch.get_num_threads()), 1 + (work >> 26), 8)
    threads.run(run_task, work, tasks_per_thread=each)


def run_alone(
    compiled: Callable[..., None], work: int, pieces: int, size: int, *arguments: Any
) -> None:
    """Run a kernel as `run_with_scratch` does, but on the calling thread alone."""
    with scratch(size, _spare_private) as memory:
        compiled(0, pieces, memory, *arguments)
