"""Vector instructions over *panels*: sixteen neighbouring float32 channels, one cache line.

As in `rows`, everything is given by address, steps are in bytes, and nothing is checked.
"""

import inspect
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config

from maskwright.ops.cpu.compiler import Array, helper
from maskwright.ops.cpu.rows import intrinsic

FLOAT = 4
LANES = 16
PANEL = LANES * FLOAT
ROWS = 6
"""Rows of a product whose sums fit in AVX2's registers."""
_ASKED_FOR = getattr(config, "CPU_FEATURES", None)
FEATURES = codegen.get_host_cpu_features() if _ASKED_FOR is None else _ASKED_FOR
"""The instruction sets that kernels are compiled for, as in "+avx2,-avx512f"."""
ABREAST = 4 if "+avx512f" in FEATURES else 1
"""How many panels a product computes at once, with all their sums in registers."""

Matrix = tuple[int, int, int, int, int]
"""A strided matrix: its address, its rows and their step, and its columns and their step."""

_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class Code:
    """Emits LLVM instructions on vectors of `width` floats."""

    def __init__(self, builder: Any, width: int = LANES) -> None:
        self.builder, self.kind = builder, ir.VectorType(_F32, width)

    def at(self, start: Any, index: Any, step: Any) -> Any:
        index, step = (_I64(n) if isinstance(n, int) else n for n in (index, step))
        return self.builder.add(start, self.builder.mul(index, step))

    def load(self, place: Any, kind: Any = None) -> Any:
        pointer = self.builder.inttoptr(place, (kind or self.kind).as_pointer())
        return self.builder.load(pointer, align=FLOAT)

    def store(self, value: Any, place: Any) -> None:
        self.builder.store(value, self.builder.inttoptr(place, value.type.as_pointer()), FLOAT)

    def shuffle(self, a: Any, b: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(_I32, len(lanes))(list(lanes)))

    def repeated(self, value: Any) -> Any:
        single = self.builder.insert_element(self.kind(ir.Undefined), value, _I32(0))
        return self.shuffle(single, single, [0] * self.kind.count)

    def multiply_add(self, a: Any, b: Any, total: Any) -> Any:
        form, name = (
            ir.FunctionType(self.kind, [self.kind] * 3),
            f"llvm.fmuladd.v{self.kind.count}f32",
        )
        function = cgutils.get_or_insert_function(self.builder.module, form, name)
        return self.builder.call(function, [a, b, total])

    def combination(self, factors: Sequence[float], vectors: Sequence[Any]) -> Any:
        terms = [(f, vector) for f, vector in zip(factors, vectors, strict=True) if f]
        (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = self.builder.fmul(total, self.repeated(_F32(factor)))
        for factor, vector in rest:
            total = self.multiply_add(vector, self.repeated(_F32(factor)), total)
        return total

    def transformed(self, matrix: Sequence[Sequence[float]], vectors: Sequence[Any]) -> list[Any]:
        """Emit `matrix @ vectors`, sharing work between rows or columns that differ in signs."""
        factors, vectors = np.array(matrix), list(vectors)
        for i, j in _mirrored(factors.T):
            pair, alike = (vectors[i], vectors[j]), factors[:, i] == factors[:, j]
            vectors[i], vectors[j] = self.builder.fadd(*pair), self.builder.fsub(*pair)
            factors[:, j], factors[:, i] = factors[:, i] * ~alike, factors[:, i] * alike
        results = {}
        for i, j in _mirrored(factors):
            alike = factors[i] == factors[j]
            unit = float(factors[i, ~alike][0])
            even = self.combination((factors[i] * alike).tolist(), vectors)
            odd = self.combination((factors[i] * ~alike / unit).tolist(), vectors)
            for row, factor in ((i, unit), (j, -unit)):
                results[row] = self.multiply_add(odd, self.repeated(_F32(factor)), even)
        return [
            results[row] if row in results else self.combination(own.tolist(), vectors)
            for row, own in enumerate(factors)
        ]

    def unless_null(self, value: Any) -> Any:
        return self.builder.if_then(self.builder.icmp_signed("!=", value, _I64(0)))


def _mirrored(matrix: Array) -> list[tuple[int, int]]:
    """Find the pairs of rows that are equal but for some, and not all, of their signs."""
    return [
        (i, j)
        for (i, a), (j, b) in combinations(enumerate(matrix), 2)
        if (abs(a) == abs(b)).all() and (a * b > 0).any() and (a * b < 0).any()
    ]


def instruction(result: Any = types.void, **kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """Decorate `emit(code, ...)` as a numba intrinsic, with int64 arguments unless in `kinds`."""

    def define(emit: Callable[..., Any]) -> Any:
        declared = inspect.signature(emit)
        signature = result(*(kinds.get(name, types.int64) for name in [*declared.parameters][1:]))

        def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return emit(Code(builder), *values)

        def typer(*_: Any, **__: Any) -> Any:
            return signature, lower

        typer.__signature__, typer.__name__ = declared, emit.__name__  # type: ignore[attr-defined]
        return intrinsic(typer)

    return define


@instruction(types.float32)
def read(code: Code, place: Any) -> Any:
    """Load the float32 at an address."""
    return code.load(place, _F32)


@instruction(value=types.float32)
def write(code: Code, place: Any, value: Any) -> None:
    """Store a float32 at an address."""
    code.store(value, place)


@instruction(types.boolean)
def is_zero(code: Code, panel: Any) -> Any:
    """Whether all sixteen floats of a panel are zero."""
    zeros = code.builder.fcmp_ordered("==", code.load(panel), code.kind(None))
    bits = ir.IntType(LANES)
    return code.builder.icmp_signed("==", code.builder.bitcast(zeros, bits), bits(-1))


@instruction()
def copy(code: Code, out: Any, source: Any, size: Any) -> None:
    """Copy `size` bytes from the address `source` to `out`."""
    out, source = (code.builder.inttoptr(place, cgutils.voidptr_t) for place in (out, source))
    cgutils.raw_memcpy(code.builder, out, source, size, 1)


@helper
def copy_short(out: int, source: int, size: int) -> None:
    """Copy `size` bytes, at least a panel's, without a call to memcpy for up to two panels."""
    if size > 2 * PANEL:
        copy(out, source, size)
    else:
        copy(out, source, PANEL)
        copy(out + size - PANEL, source + size - PANEL, PANEL)


@instruction()
def greatest(
    code: Code, out: Any, corner: Any, rows: Any, row_step: Any, columns: Any, column_step: Any
) -> None:
    """Store in `out` the elementwise maximum of a rectangle of panels. NaN propagates."""
    builder = code.builder
    best = cgutils.alloca_once_value(builder, code.load(corner))
    with cgutils.for_range(builder, rows) as row, cgutils.for_range(builder, columns) as column:
        line = code.at(corner, row.index, row_step)
        old, new = builder.load(best), code.load(code.at(line, column.index, column_step))
        is_nan = builder.fcmp_unordered("uno", new, new)
        wins = builder.or_(builder.fcmp_ordered(">", new, old), is_nan)
        builder.store(builder.select(wins, new, old), best)
    code.store(builder.load(best), out)


@instruction(factor=types.float32)
def scale(code: Code, out: Any, panel: Any, factor: Any, add: Any) -> None:
    """Store `factor * panel` in `out` or, with `add`, add it to `out`."""
    product = code.builder.fmul(code.load(panel), code.repeated(factor))
    total = cgutils.alloca_once_value(code.builder, product)
    with code.unless_null(add):
        code.builder.store(code.builder.fadd(product, code.load(out)), total)
    code.store(code.builder.load(total), out)


@instruction()
def transpose(code: Code, out: Any, source: Any, source_step: Any) -> None:
    """Transpose an 8 x 8 block of floats into the first halves of eight panels."""
    code = Code(code.builder, 8)
    rows = [code.load(code.at(source, row, source_step)) for row in range(8)]
    for distance, lower, shift in (
        (1, (0, 8, 1, 9, 4, 12, 5, 13), 2),
        (2, (0, 1, 8, 9, 4, 5, 12, 13), 2),
        (4, (0, 1, 2, 3, 8, 9, 10, 11), 4),
    ):
        for row in (row for row in range(8) if not row & distance):
            pair = rows[row], rows[row + distance]
            rows[row] = code.shuffle(*pair, lower)
            rows[row + distance] = code.shuffle(*pair, [lane + shift for lane in lower])
    for column, vector in zip((0, 2, 1, 3, 4, 6, 5, 7), rows, strict=True):
        code.store(vector, code.at(out, column, PANEL))


@instruction(floor=types.float32)
def finish(
    code: Code, out: Any, sums: Any, gain: Any, bias: Any, shortcut: Any, floor: Any, count: Any
) -> None:
    """Store `max(sums * gain + bias + shortcut, floor)` in `out`, for `count` floats.

    A gain, bias or shortcut at address zero is left out. NaN stays NaN.
    """
    builder, done = code.builder, _I64(0)
    for width in (LANES, 1):
        code, end = Code(builder, width), builder.and_(count, _I64(-width))
        with cgutils.for_range_slice(builder, done, end, _I64(width)) as (first, _):
            total = cgutils.alloca_once_value(builder, code.load(code.at(sums, first, FLOAT)))
            for row, apply in ((gain, "fmul"), (bias, "fadd"), (shortcut, "fadd")):
                with code.unless_null(row):
                    terms = builder.load(total), code.load(code.at(row, first, FLOAT))
                    builder.store(getattr(builder, apply)(*terms), total)
            value, least = builder.load(total), code.repeated(floor)
            value = builder.select(builder.fcmp_ordered("<", value, least), least, value)
            code.store(value, code.at(out, first, FLOAT))
        done = end


def _product(rows: int, count: int) -> Any:
    """Build the GEMM micro-kernel for a block of `rows` rows by `count` panels."""

    @instruction()
    def product(
        code: Code,
        out: Any,
        out_step: Any,
        left: Any,
        row_step: Any,
        depth_step: Any,
        right: Any,
        right_step: Any,
        depth: Any,
        add: Any,
    ) -> None:
        builder = code.builder
        totals = {
            (row, n): cgutils.alloca_once_value(builder, code.kind(None))
            for row in range(rows)
            for n in range(count)
        }
        with cgutils.for_range(builder, depth) as loop:
            first, column = code.at(right, loop.index, PANEL), code.at(left, loop.index, depth_step)
            loaded = [code.load(code.at(first, n, right_step)) for n in range(count)]
            for row in range(rows):
                factor = code.repeated(code.load(code.at(column, row, row_step), _F32))
                for n, panel in enumerate(loaded):
                    total = totals[row, n]
                    builder.store(code.multiply_add(factor, panel, builder.load(total)), total)
        places = [code.at(code.at(out, row, out_step), n, PANEL) for row, n in totals]
        with code.unless_null(add):
            for place, total in zip(places, totals.values(), strict=True):
                builder.store(builder.fadd(builder.load(total), code.load(place)), total)
        for place, total in zip(places, totals.values(), strict=True):
            code.store(builder.load(total), place)

    return product


def _products(count: int) -> Any:
    six, four = _product(ROWS, count), _product(4, count)

    @helper
    def products(
        out: int, out_step: int, left: Matrix, right: int, right_step: int, add: int
    ) -> None:
        at, rows, row_step, depth, depth_step = left
        while rows > 8 or 4 < rows <= ROWS:
            six(out, out_step, at, row_step, depth_step, right, right_step, depth, add)
            out, at, rows = out + ROWS * out_step, at + ROWS * row_step, rows - ROWS
        while rows > 0:
            four(out, out_step, at, row_step, depth_step, right, right_step, depth, add)
            out, at, rows = out + 4 * out_step, at + 4 * row_step, rows - 4

    return products


_one_panel, _two_panels, _four_panels = map(_products, (1, 2, 4))


@helper
def multiply(
    out: int, out_step: int, left: Matrix, right: int, right_step: int, count: int, add: int
) -> None:
    """Multiply the matrix `left` by `count` packed columns of panels, into `out`.

    Each row of `out` becomes `count` panels; with `add`, they are added to it. Rows are rounded up
    to an even number of at least four, and must have room for that.
    """
    while count > 0:
        if ABREAST >= 4 and count >= 4:
            _four_panels(out, out_step, left, right, right_step, add)
            done = 4
        elif ABREAST >= 2 and count >= 2:
            _two_panels(out, out_step, left, right, right_step, add)
            done = 2
        else:
            _one_panel(out, out_step, left, right, right_step, add)
            done = 1
        out, right, count = out + done * PANEL, right + done * right_step, count - done


def sandwich(matrix: Sequence[Sequence[float]], *, listed: bool = False) -> Any:
    """Build an intrinsic for `matrix @ square @ matrix.T`, where a square's elements are panels.

    Its arguments are (out, out_step, source, source_step), with elements in reading order. With
    `listed`, `source` instead holds each element's address, and `source_step` is added to those.
    """
    outputs, inputs = len(matrix), len(matrix[0])

    @instruction()
    def transform(code: Code, out: Any, out_step: Any, source: Any, source_step: Any) -> None:
        builder = code.builder
        between = builder.ptrtoint(cgutils.alloca_once(builder, code.kind, outputs * inputs), _I64)

        def element(index: Any) -> Any:
            if listed:
                return builder.add(code.load(code.at(source, index, 8), _I64), source_step)
            return code.at(source, index, source_step)

        with cgutils.for_range(builder, _I64(inputs)) as loop:
            column = [code.load(element(code.at(loop.index, n, inputs))) for n in range(inputs)]
            for n, vector in enumerate(code.transformed(matrix, column)):
                code.store(vector, code.at(between, code.at(loop.index, n, inputs), PANEL))
        with cgutils.for_range(builder, _I64(outputs)) as loop:
            start = code.at(between, loop.index, inputs * PANEL)
            row = [code.load(code.at(start, n, PANEL)) for n in range(inputs)]
            for n, vector in enumerate(code.transformed(matrix, row)):
                code.store(vector, code.at(out, code.at(_I64(n), loop.index, outputs), out_step))

    return transform
