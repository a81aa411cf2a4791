"""The gradient of a convolution's weights, directly or by Winograd's transforms.

For a chunk of places at a time, the threads first share out the places, to gather the source's
windows and the incoming gradient into panels; and then the weights, to sum over the places. In a
narrow layer, each thread does both for places of its own.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from maskwright.ops.cpu import threads
from maskwright.ops.cpu.compiler import Array, kernel
from maskwright.ops.cpu.dense import grids, panels, winograd
from maskwright.ops.cpu.dense.grids import Grid, Window
from maskwright.ops.cpu.dense.panels import ABREAST, FLOAT, LANES, PANEL
from maskwright.ops.cpu.dense.winograd import TILE, VALUES, from_tile, from_window, to_weights
from maskwright.ops.cpu.rows import address, clear

_GATHERED_BYTES = 4_000_000 // ABREAST
"""The most bytes that are gathered at once, so that they stay in the second-level cache."""
_MIN_PLACES = 96
_NARROW, _MIN_SHARES = 64, 4
"""A layer is narrow up to this many output times input panels, and is split this many ways."""
_DEPTH = 192
"""How many places are summed at once, so that their panels stay in the first-level cache."""


def correlate(source: Grid, gradient: Grid, gain: int, out: Tensor, window: Window) -> bool:
    """Compute the weights' gradient into `out`; return False, unfilled, if it is all zeros.

    The channels of both maps must be multiples of 16.

    `gain` is zero, or the address of a factor for each output.
    """
    tiled = window is winograd.WINDOW
    side = TILE if tiled else 1
    own = Window(side, side, side, 1, 0, 0)
    height, width = -(-gradient.height // side), -(-gradient.width // side)
    places = grids.list_places(gradient, own, height, width, skip_zeros=True)
    if not len(places):
        return False
    values = window.height * window.width
    lefts = gradient.channels // LANES * (VALUES if tiled else 1)
    rights = source.channels // LANES * values
    fewest = min(_MIN_PLACES, source.channels)
    most = max(_GATHERED_BYTES // ((lefts + rights) * PANEL), fewest)
    outputs, inputs = gradient.channels // LANES, source.channels // LANES

    def sum_over(places: Array, out: Grid, run: Callable[..., None], team: int) -> None:
        chunk = grids.even_chunk_size(len(places), most, 2)
        step = (chunk + 1) * PANEL
        abreast = ABREAST if outputs * -(-inputs // ABREAST) >= team else 1
        with grids.scratch((lefts + rights) * step) as left:
            right = left + lefts * step
            for start in range(0, len(places), chunk):
                some = places[start : start + chunk]
                run(
                    _gather,
                    len(some) * (lefts + rights) * 8 * LANES,
                    len(some),
                    max(source.channels, gradient.channels) * FLOAT,
                    *(left, right, step, source, window, gradient, own, some),
                )
                run(
                    _sum,
                    len(some) * rights * LANES * gradient.channels,
                    outputs * -(-inputs // abreast),
                    (values + 1) * (abreast * LANES + 1) * PANEL,
                    *(left, right, step, len(some), values, int(tiled), gain, out, start, abreast),
                )

    count = max(_MIN_SHARES, torch.get_num_threads())
    if outputs * inputs > _NARROW or len(places) < count * fewest:
        sum_over(places, Grid.of(out), grids.run_with_scratch, torch.get_num_threads())
        return True
    # A narrow layer does too little with what it gathers to pass that from core to core.
    shares = np.array_split(places, count)
    sums = [out, *(torch.empty_like(out) for _ in shares[1:])]

    def sum_shares(task: int, tasks: int) -> None:
        for share, total in zip(shares[task::tasks], sums[task::tasks], strict=True):
            sum_over(share, Grid.of(total), grids.run_alone, 1)

    threads.run(sum_shares, len(places) * rights * LANES * gradient.channels, tasks_per_thread=1)
    for total in sums[1:]:
        out += total
    return True


@kernel
def _gather(
    first: int,
    last: int,
    zeros: int,
    left: int,
    right: int,
    step: int,
    source: Grid,
    window: Window,
    gradient: Grid,
    own: Window,
    places: Array,
) -> None:
    """Copy the input's windows and the output's gradient into panels, for `_sum` to multiply.

    Each becomes (panels, values, places) panels, after Winograd's transform if that is in use.
    """
    clear(zeros, max(source.channels, gradient.channels) * FLOAT)
    taps, tiled = np.empty(window.height * window.width, np.int64), own.stride == TILE
    for side in range(2):
        grid, cells, start = (source, window, right) if side else (gradient, own, left)
        values = VALUES if tiled else cells.height * cells.width
        for place in range(first, last):
            grids.list_taps(taps, grid, cells, places, place, zeros)
            out = start + place * PANEL
            for offset in range(0, grid.channels * FLOAT, PANEL):
                if not tiled:
                    for value in range(values):
                        panels.copy(out + value * step, taps[value] + offset, PANEL)
                elif side:
                    from_window(out, step, address(taps), offset)
                else:
                    from_tile(out, step, address(taps), offset)
                out += values * step


@kernel
def _sum(
    first: int,
    last: int,
    sums: int,
    left: int,
    right: int,
    step: int,
    places: int,
    values: int,
    tiled: int,
    gain: int,
    out: Grid,
    add: int,
    abreast: int,
) -> None:
    """Multiply the gathered panels, and sum over the places into the weights' gradient.

    Each block is sixteen outputs by up to `abreast` panels of inputs.
    """
    row_step = abreast * PANEL
    sums_step = LANES * row_step + PANEL
    staged, across = sums + values * sums_step, -(-out.channels // (abreast * LANES))
    for block in range(first, last):
        outputs, inputs = block // across, block % across * abreast
        count = min(abreast, out.channels // LANES - inputs)
        for value in range(values):
            a = left + (outputs * values + value if tiled else outputs) * step
            b, total = right + (inputs * values + value) * step, sums + value * sums_step
            for done in range(0, places, _DEPTH):
                transposed = a + done * PANEL, LANES, FLOAT, min(_DEPTH, places - done), PANEL
                panels.multiply(
                    total, row_step, transposed, b + done * PANEL, values * step, count, done
                )
        for lane in range(LANES):
            output = outputs * LANES + lane
            factor = panels.read(gain + output * FLOAT) if gain else np.float32(1)
            for n in range(count):
                found, found_step = sums + lane * row_step + n * PANEL, sums_step
                if tiled:
                    to_weights(staged, PANEL, found, sums_step)
                    found, found_step = staged, PANEL
                weights = out.start + output * out.step + (inputs + n) * PANEL
                for tap in range(out.height * out.width):
                    panels.scale(
                        weights + tap * out.channels * FLOAT, found + tap * found_step, factor, add
                    )
