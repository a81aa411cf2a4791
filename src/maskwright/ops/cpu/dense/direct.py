"""Direct convolution: a few unfolded windows at a time, multiplied by packed weights."""

from maskwright.ops.cpu.compiler import Array, kernel
from maskwright.ops.cpu.dense import grids, panels
from maskwright.ops.cpu.dense.grids import Epilogue, Grid, Window
from maskwright.ops.cpu.dense.panels import FLOAT, LANES, PANEL
from maskwright.ops.cpu.rows import clear

_DEPTH = 256
"""How many panels of weights are used at once, so that they stay in the first-level cache."""
_PLACES = 48


def convolve(
    source: Grid,
    weights: Grid,
    gain: int,
    target: Grid,
    epilogue: Epilogue,
    places: Array,
    window: Window,
) -> None:
    """Convolve `source` with `weights`, and write the result to `target` at the `places`.

    `gain` is as for `grids.pack`.
    """
    depth = weights.height * weights.width * weights.channels
    count = -(-weights.items // LANES)
    chunk = grids.even_chunk_size(len(places), _PLACES)
    with grids.scratch(count * depth * PANEL) as packed:
        grids.run_with_scratch(_pack, 16 * weights.items * depth, count, 0, packed, weights, gain)
        grids.run_with_scratch(
            _convolve,
            len(places) * weights.items * depth,
            -(-len(places) // chunk),
            chunk * (depth * FLOAT + (count + 3) * PANEL),
            *(source, packed, target, epilogue, places, window, chunk),
        )


@kernel
def _pack(first: int, last: int, _: int, packed: int, weights: Grid, gain: int) -> None:
    tap_step = weights.channels * PANEL
    for panel in range(first, last):
        out = packed + panel * weights.height * weights.width * tap_step
        grids.pack(out, tap_step, weights, gain, panel * LANES)


@kernel
def _convolve(
    first: int,
    last: int,
    unfolded: int,
    source: Grid,
    packed: int,
    target: Grid,
    epilogue: Epilogue,
    places: Array,
    window: Window,
    chunk: int,
) -> None:
    size = source.channels * FLOAT
    depth = window.height * window.width * source.channels
    count = -(-target.channels // LANES)
    # An odd panel keeps rows from falling into the same sets of the cache.
    row_step, sums_step = (-(-depth // LANES) | 1) * PANEL, (count | 1) * PANEL
    sums = unfolded + chunk * row_step
    adjoining, line = window.dilation * source.column_step == size, window.width * size
    for start in range(first * chunk, last * chunk, chunk):
        rows = min(chunk, len(places) - start)
        for place in range(rows):
            out = unfolded + place * row_step
            corner = grids.tap(source, window, places, start + place, 0, 0)
            far = grids.tap(
                source, window, places, start + place, window.height - 1, window.width - 1
            )
            if adjoining & (corner != 0) & (far != 0) & (line >= PANEL):
                for row in range(window.height):
                    found = corner + row * window.dilation * source.row_step
                    panels.copy_short(out + row * line, found, line)
                continue
            for row in range(window.height):
                end = grids.tap(source, window, places, start + place, row, window.width - 1)
                column = 0
                while column < window.width:
                    found = grids.tap(source, window, places, start + place, row, column)
                    run = window.width - column if adjoining & (found != 0) & (end != 0) else 1
                    if found:
                        panels.copy(out, found, run * size)
                    else:
                        clear(out, size)
                    out, column = out + run * size, column + run
        for done in range(0, depth, _DEPTH):
            left = unfolded + done * FLOAT, rows, row_step, min(_DEPTH, depth - done), FLOAT
            right = packed + done * PANEL
            panels.multiply(sums, sums_step, left, right, depth * PANEL, count, done)
        for place in range(start, start + rows):
            out = grids.cell(target, places[place, 0], places[place, 1], places[place, 2])
            done = sums + (place - start) * sums_step
            grids.finish_cell(out, done, target, epilogue, 0, target.channels)
