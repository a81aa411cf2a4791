"""Convolution in 8-bit integers, for prediction on processors with VNNI.

Maps stay float32. Each small block of a map is rounded to 256 levels between its own least and
greatest value, just before it is used. So nothing needs calibrating, a bright spot costs no
precision elsewhere, and no image or region affects another. The sums are exact integers.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from maskwright.ops.cpu.compiler import helper, kernel
from maskwright.ops.cpu.dense import grids, panels
from maskwright.ops.cpu.dense.grids import Grid, Window
from maskwright.ops.cpu.dense.panels import FLOAT, LANES, PANEL, ROWS, Code, instruction
from maskwright.ops.cpu.rows import address

IS_NATIVE = "+avx512vnni" in panels.FEATURES or "+avxvnni" in panels.FEATURES
_WIDTH = LANES if "+avx512vnni" in panels.FEATURES else LANES // 2
"""The sums in one register."""
_ABREAST = 4 if _WIDTH == LANES else 1
_BLOCK = 16, 32
"""The most rows and columns of outputs that share a scale."""
_FEWEST_AT_ONCE = 48
"""Smaller blocks are taken several at a time, so that weights are read once for so many outputs."""
_ENTRY = 24
"""Bytes of an entry in the list of outputs: the address of its window, its own address, and the
float32 step and least value of its block."""
_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class Weights(NamedTuple):
    """The addresses of a layer's packed weights. Whoever makes it keeps the memory alive."""

    levels: int
    """(outputs / 16, rows of the window, quads in a row, 16, 4) int8."""
    factors: int
    """(outputs / 16, 3, 16) float32: each output's step, the sum of its weights, and its bias."""
    quads: int
    """A row of the window has so many groups of four inputs, the last padded with zeros."""


def convolve(
    source: Grid,
    weights: Weights,
    target: Grid,
    window: Window,
    shortcut: int,
    *,
    relu: bool,
    pools: bool,
) -> None:
    """Convolve `source` into `target`, whose channels must be a multiple of 16.

    Args:
        shortcut: zero, or the address of a map to add, which is laid out as the target is.
        pools: `target` takes the maxima of 3x3 windows of the result, at a stride of 2.
    """
    rows, columns = (
        grids.even_chunk_size(side, most, 1)
        for side, most in zip((target.height, target.width), _BLOCK, strict=True)
    )
    blocks = target.items * -(-target.height // rows) * -(-target.width // columns)
    high, wide = (2 * rows + 1, 2 * columns + 1) if pools else (rows, columns)
    together = 1 if pools else -(-_FEWEST_AT_ONCE // (high * wide))
    line = ((wide - 1) * window.stride + window.width) * source.channels
    patch = -(-((high - 1) * window.stride + window.height) * line // PANEL) * PANEL + PANEL
    listed = -(-(together * high * wide + ROWS) * _ENTRY // PANEL) * PANEL
    staged = pools * high * wide * target.channels * FLOAT
    grids.run_with_scratch(
        _convolve,
        blocks * high * wide * target.channels * window.height * weights.quads,
        -(-blocks // together),
        together * patch + listed + staged,
        *(source, weights, target, window, shortcut and shortcut - target.start, int(relu)),
        *(int(pools), _Layout(rows, columns, together, line, patch, listed)),
    )


class _Layout(NamedTuple):
    """How the target is cut into blocks, and the bytes that each part of the scratch takes."""

    rows: int
    columns: int
    together: int
    line: int
    patch: int
    listed: int


@instruction()
def _widen(code: Code, bounds: Any, source: Any, count: Any) -> None:
    """Widen two panels, of least and of greatest values, to take in `count` floats."""
    builder, done = code.builder, _I64(0)
    for width in (LANES, 1):
        code, end = Code(builder, width), builder.and_(count, _I64(-width))
        places = {"<": bounds, ">": code.at(bounds, 1, PANEL)}
        best = {k: cgutils.alloca_once_value(builder, code.load(at)) for k, at in places.items()}
        with cgutils.for_range_slice(builder, done, end, _I64(width)) as (first, _):
            new = code.load(code.at(source, first, FLOAT))
            for order, held in best.items():
                old = builder.load(held)
                builder.store(builder.select(builder.fcmp_ordered(order, old, new), old, new), held)
        for order, held in best.items():
            code.store(builder.load(held), places[order])
        done = end


@instruction(least=types.float32, gain=types.float32)
def _round(code: Code, out: Any, source: Any, count: Any, least: Any, gain: Any) -> None:
    """Store `(value - least) * gain` for `count` floats, each rounded to a byte."""
    builder, done = code.builder, _I64(0)
    for width in (LANES, 1):
        code, end = Code(builder, width), builder.and_(count, _I64(-width))
        with cgutils.for_range_slice(builder, done, end, _I64(width)) as (first, _):
            value = builder.fsub(code.load(code.at(source, first, FLOAT)), code.repeated(least))
            # From 2**23 on, a float's lowest bits are its rounded value.
            value = code.multiply_add(value, code.repeated(gain), code.repeated(_F32(2.0**23)))
            bits = builder.bitcast(value, ir.VectorType(_I32, width))
            levels = builder.trunc(bits, ir.VectorType(ir.IntType(8), width))
            pointer = builder.inttoptr(builder.add(out, first), levels.type.as_pointer())
            builder.store(levels, pointer, 1)
        done = end


@instruction()
def _fill(code: Code, out: Any, level: Any, count: Any) -> None:
    """Set `count` bytes to one level."""
    builder = code.builder
    pointer = builder.inttoptr(out, cgutils.voidptr_t)
    cgutils.memset(builder, pointer, count, builder.trunc(level, ir.IntType(8)))


@instruction()
def _note(code: Code, place: Any, value: Any) -> None:
    """Store an int64 at an address."""
    code.store(value, place)


def _product(count: int) -> Any:
    """Build the micro-kernel that finishes `count` panels of six listed outputs."""

    @instruction(floor=types.float32)
    def product(
        code: Code,
        entries: Any,
        levels: Any,
        factors: Any,
        rows: Any,
        quads: Any,
        line: Any,
        skipped: Any,
        to_shortcut: Any,
        floor: Any,
    ) -> None:
        builder, code = code.builder, Code(code.builder, _WIDTH)
        sums = ir.VectorType(_I32, _WIDTH)
        dot, prefetch = (
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(*form), name)
            for name, *form in (
                (f"llvm.x86.avx512.vpdpbusd.{32 * _WIDTH}", sums, [sums] * 3),
                ("llvm.prefetch.p0", ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32]),
            )
        )
        listed = [code.at(entries, row, _ENTRY) for row in range(ROWS)]
        windows = [code.load(entry, _I64) for entry in listed]
        outs = [builder.add(code.load(code.at(entry, 1, 8), _I64), skipped) for entry in listed]
        for out in outs:
            for panel in range(count):
                wanted = code.at(builder.add(out, to_shortcut), panel, PANEL)
                pointer = builder.inttoptr(wanted, cgutils.voidptr_t)
                builder.call(prefetch, [pointer, _I32(0), _I32(3), _I32(1)])

        parts = [(n, at) for n in range(count) for at in range(0, PANEL, _WIDTH * FLOAT)]
        totals = [[cgutils.alloca_once_value(builder, sums(None)) for _ in parts] for _ in listed]
        panel_step = builder.mul(builder.mul(rows, quads), _I64(PANEL))
        with cgutils.for_range(builder, rows) as row, cgutils.for_range(builder, quads) as quad:
            first = code.at(levels, code.at(quad.index, row.index, quads), PANEL)
            loaded = [
                code.load(code.at(code.at(first, n, panel_step), at, 1), sums) for n, at in parts
            ]
            offset = code.at(builder.mul(row.index, line), quad.index, 4)
            for window, held in zip(windows, totals, strict=True):
                pointer = builder.inttoptr(builder.add(window, offset), _I32.as_pointer())
                four = builder.insert_element(sums(None), builder.load(pointer, align=1), _I32(0))
                four = code.shuffle(four, four, [0] * _WIDTH)
                for total, weights in zip(held, loaded, strict=True):
                    builder.store(builder.call(dot, [builder.load(total), four, weights]), total)

        for entry, out, held in zip(listed, outs, totals, strict=True):
            step, least = (code.repeated(code.load(code.at(entry, n, FLOAT), _F32)) for n in (4, 5))
            values = []
            for total, (n, at) in zip(held, parts, strict=True):
                own, weight_sum, bias = (
                    code.load(code.at(factors, (3 * n + k) * PANEL + at, 1)) for k in range(3)
                )
                value = builder.fmul(builder.sitofp(builder.load(total), code.kind), step)
                value = code.multiply_add(value, own, code.multiply_add(least, weight_sum, bias))
                values.append(cgutils.alloca_once_value(builder, value))
            places = [code.at(out, n * PANEL + at, 1) for n, at in parts]
            with code.unless_null(to_shortcut):
                for value, place in zip(values, places, strict=True):
                    added = code.load(builder.add(place, to_shortcut))
                    builder.store(builder.fadd(builder.load(value), added), value)
            for value, place in zip(values, places, strict=True):
                done, lowest = builder.load(value), code.repeated(floor)
                is_below = builder.fcmp_ordered("<", done, lowest)
                code.store(builder.select(is_below, lowest, done), place)

    return product


_one_panel, _two_panels, _four_panels = map(_product, (1, 2, 4))


@helper
def _round_patch(
    patch: int, line: int, source: Grid, image: int, span: tuple[int, int, int, int], bounds: int
) -> tuple[np.float32, np.float32]:
    """Round the cells in a span of top, left, bottom and right to bytes, in lines of `line` bytes.
    Cells off the map are zeros. Returns the step between levels, and the value of level 0."""
    top, left, bottom, right = span
    y0, x0 = max(top, 0), max(left, 0)
    y1, x1 = min(bottom, source.height), min(right, source.width)
    is_padded = (y0 != top) | (x0 != left) | (y1 != bottom) | (x1 != right)
    corner, count = grids.cell(source, image, y0, x0), (x1 - x0) * source.channels
    least = greatest = np.float32(0) if is_padded else panels.read(corner)
    for lane in range(2 * LANES):
        panels.write(bounds + lane * FLOAT, least)
    for y in range(y1 - y0):
        _widen(bounds, corner + y * source.row_step, count)
    for lane in range(LANES):
        least = min(least, panels.read(bounds + lane * FLOAT))
        greatest = max(greatest, panels.read(bounds + PANEL + lane * FLOAT))
    step = max((greatest - least) / np.float32(255), np.float32(1e-30))
    if is_padded:
        _fill(patch, int(0.5 - least / step), (bottom - top) * line)
    out = patch + (y0 - top) * line + (x0 - left) * source.channels
    for y in range(y1 - y0):
        _round(out + y * line, corner + y * source.row_step, count, least, np.float32(1) / step)
    return step, least


@kernel
def _convolve(
    first: int,
    last: int,
    patches: int,
    source: Grid,
    weights: Weights,
    target: Grid,
    window: Window,
    to_shortcut: int,
    relu: int,
    pools: int,
    layout: _Layout,
) -> None:
    rows, columns, together, line, patch_size, listed_size = layout
    down, across = -(-target.height // rows), -(-target.width // columns)
    stride, size = window.stride, target.channels * FLOAT
    height = (source.height + 2 * window.top - window.height) // stride + 1
    width = (source.width + 2 * window.left - window.width) // stride + 1
    entries = patches + together * patch_size
    staged, floor = entries + listed_size, np.float32(0 if relu else -np.inf)
    bounds, blocks = np.empty(2 * LANES, np.float32), target.items * down * across
    for piece in range(first, last):
        end, patch = entries, patches
        image = top = left = bottom = right = y0 = x0 = y1 = x1 = 0
        for block in range(piece * together, min((piece + 1) * together, blocks)):
            image = block // (down * across)
            y0, x0 = top, left = block // across % down * rows, block % across * columns
            y1, x1 = bottom, right = min(y0 + rows, target.height), min(x0 + columns, target.width)
            out, row_step = grids.cell(target, image, top, left), target.row_step
            if pools:
                y0, x0 = max(2 * top - 1, 0), max(2 * left - 1, 0)
                y1, x1 = min(2 * bottom, height), min(2 * right, width)
                out, row_step = staged, (x1 - x0) * size
            span = (
                y0 * stride - window.top,
                x0 * stride - window.left,
                (y1 - 1) * stride - window.top + window.height,
                (x1 - 1) * stride - window.left + window.width,
            )
            step, least = _round_patch(patch, line, source, image, span, address(bounds))
            for y in range(y1 - y0):
                for x in range(x1 - x0):
                    _note(end, patch + (y * line + x * source.channels) * stride)
                    _note(end + 8, out + y * row_step + x * size)
                    panels.write(end + 16, step)
                    panels.write(end + 20, least)
                    end += _ENTRY
            patch += patch_size
        for spare in range(ROWS - 1):  # The last six are filled up by repeating an output.
            panels.copy(end + spare * _ENTRY, end - _ENTRY, _ENTRY)

        panel, count = 0, target.channels // LANES
        while panel < count:
            some = min(_ABREAST, count - panel)
            some -= some == 3
            levels = weights.levels + panel * window.height * weights.quads * PANEL
            layer = levels, weights.factors + 3 * panel * PANEL, window.height, weights.quads, line
            for six in range(entries, end, ROWS * _ENTRY):
                if _ABREAST == 4 and some == 4:
                    _four_panels(six, *layer, panel * PANEL, to_shortcut, floor)
                elif _ABREAST == 4 and some == 2:
                    _two_panels(six, *layer, panel * PANEL, to_shortcut, floor)
                else:
                    _one_panel(six, *layer, panel * PANEL, to_shortcut, floor)
            panel += some

        for y in range(top, bottom if pools else top):
            above, below = max(2 * y - 1, y0), min(2 * y + 2, y1)
            for x in range(left, right):
                before, after = max(2 * x - 1, x0), min(2 * x + 2, x1)
                out, row_step = grids.cell(target, image, y, x), (x1 - x0) * size
                corner = staged + (above - y0) * row_step + (before - x0) * size
                for at in range(0, size, PANEL):
                    panels.greatest(
                        out + at, corner + at, below - above, row_step, after - before, size
                    )
    bounds[0] = 0  # Only its address was passed on, so this keeps it alive until here.
