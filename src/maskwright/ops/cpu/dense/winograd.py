"""3x3 convolution in a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray, 2016.

A 6x6 window of the map and the 3x3 weights are each transformed into 36 values, which multiply one
to one; the sums over channels are transformed back into a 4x4 tile.
"""

import math

import numpy as np
import torch

from maskwright.ops.cpu.compiler import Array, helper, kernel
from maskwright.ops.cpu.dense import grids, panels
from maskwright.ops.cpu.dense.grids import Epilogue, Grid, Window
from maskwright.ops.cpu.dense.panels import FLOAT, LANES, PANEL
from maskwright.ops.cpu.rows import address, clear

TILE = 4
VALUES = 36
WINDOW = Window(6, 6, TILE, 1, 1, 1)

_TILES = 48
_NARROW = 64
"""Up to this many inputs, half as many tiles are taken at once, to stay in cache."""
_TILES_WITH_OWN_WEIGHTS = 96
_PANELS_AT_ONCE = 4
_OWN_DEPTH = 256 // panels.ABREAST
"""The inputs whose weights are transformed at a time, where they aren't ready."""
_LARGEST_TRANSFORMED = 12_000_000
"""Bytes of transformed weights that are worth reading back from memory."""


def _matrices() -> tuple[Array, Array, Array]:
    """Build Winograd's three transform matrices: for the window, the weights and the tile.

    They are Toom-Cook's, at infinity and at points that round less than the usual 0, ±1 and ±2.
    """
    points = np.array([0, 5 / 8, -5 / 8, 3 / 2, -3 / 2])
    others = [np.delete(points, n) for n in range(5)]
    window = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    weights, tile = (np.vstack([np.vander(points, n, True), np.eye(n)[-1]]) for n in (3, TILE))
    weights[:5] /= np.prod(points[:, None] - others, 1)[:, None]
    return np.array(window), weights, tile


_OF_WINDOW, _OF_WEIGHTS, _OF_TILE = _matrices()
from_window = panels.sandwich(_OF_WINDOW.tolist(), listed=True)
from_tile = panels.sandwich(_OF_TILE.tolist(), listed=True)
to_weights = panels.sandwich(_OF_WEIGHTS.T.tolist())
_from_weights = panels.sandwich(_OF_WEIGHTS.tolist())
_to_tile = panels.sandwich(_OF_TILE.T.tolist())


def convolve(
    source: Grid, weights: Grid, gain: int, target: Grid, epilogue: Epilogue, tiles: Array
) -> None:
    """Convolve `source` with 3x3 `weights` by Winograd's method, into the `tiles` of `target`.

    The channels must be multiples of 16. `gain` is as for `grids.pack`.
    """
    count, step = weights.items // LANES, (weights.channels + 1) * PANEL
    work = VALUES * weights.items * weights.channels
    threads = torch.get_num_threads()
    # With few tiles, each panel of weights is transformed as it is needed and never leaves the
    # cache; the threads then share out the panels.
    ahead = len(tiles) > 2 * _TILES and count * VALUES * step < _LARGEST_TRANSFORMED
    most = _TILES // 2 if weights.channels <= _NARROW else _TILES
    chunk = grids.even_chunk_size(len(tiles), most if ahead else _TILES_WITH_OWN_WEIGHTS)
    chunks = -(-len(tiles) // chunk)
    parts = 1 if ahead else min(threads // math.gcd(chunks, threads), count)
    size = 10 * step + VALUES * (chunk * (step // LANES + 6 * PANEL) + 2 * PANEL)
    size += panels.ABREAST * VALUES * (_OWN_DEPTH + 1) * PANEL
    with grids.scratch(ahead * count * VALUES * step) as ready:
        if ahead:
            grids.run_with_scratch(_transform, 8 * work, count, 9 * step, ready, weights, gain)
        grids.run_with_scratch(
            _convolve,
            work * len(tiles),
            chunks * parts,
            size + TILE * TILE * _PANELS_AT_ONCE * PANEL,
            *(source, weights, gain, ahead * ready, target, epilogue, tiles, WINDOW, chunk, parts),
        )


@kernel
def _transform(first: int, last: int, packed: int, out: int, weights: Grid, gain: int) -> None:
    """Apply Winograd's transform to panels of weights, each into (36, inputs + 1) panels."""
    step = (weights.channels + 1) * PANEL
    for panel in range(first, last):
        grids.pack(packed, step, weights, gain, panel * LANES)
        for offset in range(0, weights.channels * PANEL, PANEL):
            _from_weights(out + panel * VALUES * step + offset, step, packed + offset, step)


@helper
def _write_tile(
    staged: int, target: Grid, epilogue: Epilogue, tiles: Array, tile: int, first: int, count: int
) -> None:
    for index in range(TILE * TILE):
        y, x = tiles[tile, 1] * TILE + index // TILE, tiles[tile, 2] * TILE + index % TILE
        out = grids.cell(target, tiles[tile, 0], y, x)
        if out:
            sums = staged + index * _PANELS_AT_ONCE * PANEL
            grids.finish_cell(out, sums, target, epilogue, first * LANES, count * LANES)


@kernel
def _convolve(
    first: int,
    last: int,
    packed: int,
    source: Grid,
    weights: Grid,
    gain: int,
    ready: int,
    target: Grid,
    epilogue: Epilogue,
    tiles: Array,
    window: Window,
    chunk: int,
    parts: int,
) -> None:
    depth, count = source.channels, target.channels // LANES
    # An odd panel keeps rows from falling into the same sets of the cache.
    weights_step, row_step = (depth + 1) * PANEL, depth * FLOAT + PANEL
    sums_row = _PANELS_AT_ONCE * PANEL
    windows_step, sums_step = chunk * row_step + PANEL, chunk * sums_row + PANEL
    zeros = packed + 9 * weights_step
    own = zeros + weights_step
    windows = own + panels.ABREAST * VALUES * (_OWN_DEPTH + 1) * PANEL
    sums = windows + VALUES * windows_step
    staged = sums + VALUES * sums_step
    clear(zeros, row_step)
    taps = np.empty(VALUES, np.int64)
    for piece in range(first, last):
        start, part = piece // parts * chunk, piece % parts
        rows = min(chunk, len(tiles) - start)
        for row in range(rows if piece == first or part == 0 else 0):
            grids.list_taps(taps, source, window, tiles, start + row, zeros)
            for offset in range(0, depth * FLOAT, PANEL):
                from_window(windows + row * row_step + offset, windows_step, address(taps), offset)
        end = count * (part + 1) // parts
        for panel in range(count * part // parts, end, _PANELS_AT_ONCE):
            some = min(_PANELS_AT_ONCE, end - panel)
            abreast, stretch = (some, depth) if ready else (panels.ABREAST, _OWN_DEPTH)
            for n in range(0, some, abreast):
                for done in range(0, depth, stretch):
                    wide, deep = min(abreast, some - n), min(stretch, depth - done)
                    step = (deep + 1) * PANEL
                    origin = ready if ready else own - (panel + n) * VALUES * step
                    if not ready:
                        inputs = grids.some_channels(weights, done, deep)
                        factors = gain + done * FLOAT if gain else 0
                        _transform(panel + n, panel + n + wide, packed, origin, inputs, factors)
                    for value in range(VALUES):
                        out = sums + value * sums_step + n * PANEL
                        cells = windows + value * windows_step + done * FLOAT
                        left = cells, rows, row_step, deep, FLOAT
                        right = origin + ((panel + n) * VALUES + value) * step
                        panels.multiply(out, sums_row, left, right, VALUES * step, wide, done)
            for row in range(rows):
                for offset in range(0, some * PANEL, PANEL):
                    _to_tile(staged + offset, sums_row, sums + row * sums_row + offset, sums_step)
                _write_tile(staged, target, epilogue, tiles, start + row, panel, some)
    taps[0] = 0  # Only its address was passed on, so this keeps it alive until here.
