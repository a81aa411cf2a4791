"""What the kernels of dense convolution share: how they see maps and weights, and scratch space."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from maskwright.ops.cpu import panels, threads
from maskwright.ops.cpu.compiler import Array, helper, kernel
from maskwright.ops.cpu.panels import FLOAT, LANES, PANEL
from maskwright.ops.cpu.rows import clear


class Grid(NamedTuple):
    """An (N, H, W, C) float32 array, which whoever makes this keeps alive. Steps are in bytes."""

    start: int
    count: int
    height: int
    width: int
    channels: int
    step: int
    row_step: int
    column_step: int
    channel_step: int

    @classmethod
    def of(cls, cells: Array) -> "Grid":
        return cls(cells.ctypes.data, *cells.shape, *cells.strides)


class Window(NamedTuple):
    """The cells of a map that are read for each place of another."""

    height: int
    width: int
    stride: int
    dilation: int
    top: int
    """Of padding."""
    left: int


class Ending(NamedTuple):
    """What follows the sums: the addresses, or zeros, that `panels.finish` takes."""

    gain: int = 0
    bias: int = 0
    shortcut: int = 0
    """Laid out as the target is."""
    relu: int = 0


@helper
def cell(grid: Grid, image: int, y: int, x: int) -> int:
    """Its address, or zero if it is off the map."""
    inside = (y >= 0) & (y < grid.height) & (x >= 0) & (x < grid.width)
    return inside * (grid.start + image * grid.step + y * grid.row_step + x * grid.column_step)


@helper
def tap(grid: Grid, window: Window, places: Array, place: int, row: int, column: int) -> int:
    y = places[place, 1] * window.stride + row * window.dilation - window.top
    x = places[place, 2] * window.stride + column * window.dilation - window.left
    return cell(grid, places[place, 0], y, x)


@helper
def list_taps(
    taps: Array, grid: Grid, window: Window, places: Array, place: int, zeros: int
) -> None:
    """The addresses of a window's cells, with `zeros` for the padding."""
    for row in range(window.height):
        for column in range(window.width):
            found = tap(grid, window, places, place, row, column)
            taps[row * window.width + column] = found if found else zeros


@helper
def finish_cell(out: int, sums: int, target: Grid, ending: Ending, first: int, count: int) -> None:
    """Write `count` channels of the target's cell at `out`, from channel `first` on."""
    skipped = first * FLOAT
    gain = (ending.gain != 0) * (ending.gain + skipped)
    bias = (ending.bias != 0) * (ending.bias + skipped)
    shortcut = (ending.shortcut != 0) * (ending.shortcut + out - target.start + skipped)
    panels.finish(out + skipped, sums, gain, bias, shortcut, 0.0 if ending.relu else -np.inf, count)


def every_place(images: int, height: int, width: int) -> Array:
    """(P, 3): image, row and column."""
    places = np.empty((images, height, width, 3), np.int32)
    places[..., 0], places[..., 1], places[..., 2] = np.ogrid[:images, :height, :width]
    return places.reshape(-1, 3)


def live_places(grid: Grid, window: Window, height: int, width: int) -> Array:
    """The places whose windows hold anything but zeros."""
    places = every_place(grid.count, height, width)
    return places if grid.channels % LANES else places[: _keep_live(places, grid, window)]


@kernel
def _keep_live(places: Array, grid: Grid, window: Window) -> int:
    kept = 0
    for place in range(len(places)):
        blank, index = True, 0
        while blank and index < window.height * window.width:
            row = tap(grid, window, places, place, index // window.width, index % window.width)
            end = row + grid.channels * FLOAT
            while blank and 0 < row < end:
                blank, row = panels.is_zero(row), row + PANEL
            index += 1
        for axis in range(3):
            places[kept, axis] = places[place, axis]
        kept += not blank
    return kept


@helper
def pack(out: int, tap_step: int, weights: Grid, gain: int, first: int) -> None:
    """Weights for sixteen outputs from `first` on, as a panel for each tap and input.

    `gain` is zero, or the address of a factor for each input.
    """
    lanes = min(LANES, weights.count - first)
    turned = 0
    if lanes == LANES and weights.channel_step == FLOAT and not gain:
        turned = weights.channels & -8
    for index in range(weights.height * weights.width):
        source = cell(weights, first, index // weights.width, index % weights.width)
        for half in range(2):
            for channel in range(0, turned, 8):
                panels.transpose(
                    out + channel * PANEL + half * PANEL // 2,
                    source + half * 8 * weights.step + channel * FLOAT,
                    weights.step,
                )
        for channel in range(turned, weights.channels):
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


def even_share(total: int, most: int, multiple: int = panels.ROWS) -> int:
    """The size of the fewest equal chunks that are no larger than about `most`."""
    chunks = -(-total // most)
    return -(-total // (chunks * multiple)) * multiple


_spare_shared: list[Array] = []
_spare_private: list[Array] = []


@contextmanager
def scratch(size: int, spare: list[Array] = _spare_shared) -> Iterator[int]:
    """The address of so many bytes. They are lent again and again, to spare the page faults."""
    try:
        memory = spare.pop()
    except IndexError:
        memory = np.empty(0, np.uint8)
    if len(memory) < size + PANEL:
        memory = np.zeros(size + PANEL, np.uint8)
    yield memory.ctypes.data + -memory.ctypes.data % PANEL
    spare.append(memory)


def run_with_scratch(
    compiled: Callable[..., None], work: int, pieces: int, size: int, *arguments: Any
) -> None:
    """Call `compiled(first, last, scratch, *arguments)` on ranges that cover all the pieces."""

    def run_task(task: int, tasks: int) -> None:
        with scratch(size, _spare_private) as memory:
            compiled(pieces * task // tasks, pieces * (task + 1) // tasks, memory, *arguments)

    each = min(-(-pieces // torch.get_num_threads()), 1 + (work >> 26), 8)
    threads.run(run_task, work, tasks_per_thread=each)
