"""Vector instructions over *rows*: the channels of one cell, which lie side by side in memory.

These are written in LLVM's own vector types, which it maps to AVX or NEON. Unlike a loop left to
the auto-vectoriser, they keep sums in registers, need no overlap checks and compile quickly.
Rows are given by address, and nothing here checks one. `rows` is an int64 array of addresses, of
which the first `count` are used.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

# Its declared type keeps the first parameter, which numba supplies and callers leave out.
intrinsic: Any = extending.intrinsic

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class _Lanes:
    """Emits LLVM instructions on `width` neighbouring channels, from channel `first` on."""

    def __init__(self, builder: Any, scalar: Any, width: int, first: Any) -> None:
        self.builder, self.scalar, self.width, self.first = builder, scalar, width, first

    def load(self, row: Any) -> Any:
        return self.builder.load(self._pointer(row, self.scalar), align=1)

    def store(self, vector: Any, row: Any) -> None:
        self.builder.store(vector, self._pointer(row, vector.type.element), align=1)

    def repeated(self, value: Any) -> Any:
        blank = ir.VectorType(value.type, self.width)(ir.Undefined)
        single = self.builder.insert_element(blank, value, _I32(0))
        return self.builder.shuffle_vector(single, blank, ir.VectorType(_I32, self.width)(None))

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, self.repeated(value))

    def multiply_add(self, a: Any, b: Any, total: Any) -> Any:
        product = self.builder.fmul(a, b, flags=["contract"])
        return self.builder.fadd(product, total, flags=["contract"])

    def _pointer(self, row: Any, scalar: Any) -> Any:
        start = self.builder.gep(self.builder.inttoptr(row, scalar.as_pointer()), [self.first])
        return self.builder.bitcast(start, ir.VectorType(scalar, self.width).as_pointer())


def _sweep(builder: Any, scalar: Any, channels: Any, widths: tuple[int, ...]) -> Iterator[_Lanes]:
    """Emit loops over the channels: the widest vectors first, and narrower for the remainder."""
    done = _I64(0)
    for width in widths:
        end = builder.and_(channels, _I64(-width))
        with cgutils.for_range_slice(builder, done, end, _I64(width)) as (first, _):
            yield _Lanes(builder, scalar, width, first)
        done = end


@contextmanager
def _each(builder: Any, count: Any, *arrays: Any) -> Iterator[list[Any]]:
    """Emit a loop over the first `count` elements of the arrays."""
    with cgutils.for_range(builder, count) as loop:
        yield [builder.load(builder.gep(data, [loop.index])) for data in arrays]


def _unboxed(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return an intrinsic's arguments, with each array replaced by a pointer to its data."""
    return [
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, values, strict=True)
    ]


@intrinsic
def blend(_: Any, out: Any, rows: Any, weights: Any, count: Any, channels: Any) -> Any:
    """Store in `out` the weighted sum of `count` rows of channels."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, rows, weights, count, channels = _unboxed(context, builder, signature, values)
        scalar = context.get_value_type(signature.args[2].dtype)
        for lanes in _sweep(builder, scalar, channels, (64, 32, 8, 1)):
            total = lanes.variable(scalar(0))
            with _each(builder, count, rows, weights) as (row, weight):
                terms = lanes.load(row), lanes.repeated(weight), builder.load(total)
                builder.store(lanes.multiply_add(*terms), total)
            lanes.store(builder.load(total), out)

    return types.void(types.int64, rows, weights, types.int64, types.int64), emit


@intrinsic
def spread(_: Any, source: Any, rows: Any, weights: Any, count: Any, channels: Any) -> Any:
    """Add `weights[i] * source` to each of `count` rows, which is the transpose of `blend`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, rows, weights, count, channels = _unboxed(context, builder, signature, values)
        scalar = context.get_value_type(signature.args[2].dtype)
        for lanes in _sweep(builder, scalar, channels, (32, 8, 1)):
            shared = lanes.load(source)
            with _each(builder, count, rows, weights) as (row, weight):
                total = lanes.multiply_add(shared, lanes.repeated(weight), lanes.load(row))
                lanes.store(total, row)

    return types.void(types.int64, rows, weights, types.int64, types.int64), emit


@intrinsic
def dot(_: Any, a: Any, b: Any, channels: Any, start: Any) -> Any:
    """Return `start` plus the dot product of two rows of the same type as `start`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, channels, start = values
        scalar = start.type
        totals = {
            width: _Lanes(builder, scalar, width, None).variable(scalar(0)) for width in (16, 1)
        }
        for lanes in _sweep(builder, scalar, channels, tuple(totals)):
            total = totals[lanes.width]
            terms = lanes.load(a), lanes.load(b), builder.load(total)
            builder.store(lanes.multiply_add(*terms), total)
        for total in totals.values():
            start = builder.fadd(start, _sum_of_lanes(builder, builder.load(total)))
        return start

    return start(types.int64, types.int64, types.int64, start), emit


def _sum_of_lanes(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        lower, upper = (
            builder.shuffle_vector(vector, vector, ir.VectorType(_I32, half)(list(lanes)))
            for lanes in (range(half), range(half, 2 * half))
        )
        vector = builder.fadd(lower, upper)
    return builder.extract_element(vector, _I32(0))


@intrinsic
def greatest(
    _: Any, out: Any, winners: Any, table: Any, cells: Any, count: Any, channels: Any
) -> Any:
    """Store each channel's maximum over the `cells` in `out`, and its cell in `winners`.

    A winner is int32: the first cell that has the maximum, or -1.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, winners, table, cells, count, channels = _unboxed(context, builder, signature, values)
        dtype = signature.args[2].dtype
        scalar = context.get_value_type(dtype)
        for lanes in _sweep(builder, scalar, channels, (32, 8, 1)):
            best = lanes.variable(scalar(float(np.finfo(dtype.name).min)))
            winner = lanes.variable(_I32(-1))
            with _each(builder, count, cells) as (cell,):
                row = builder.gep(table, [builder.mul(cell, channels)])
                value = lanes.load(builder.ptrtoint(row, _I64))
                better = builder.fcmp_ordered(">", value, builder.load(best))
                for new, old in (
                    (value, best),
                    (lanes.repeated(builder.trunc(cell, _I32)), winner),
                ):
                    builder.store(builder.select(better, new, builder.load(old)), old)
            lanes.store(builder.load(best), out)
            lanes.store(builder.load(winner), winners)

    return types.void(types.int64, types.int64, table, cells, types.int64, types.int64), emit


@intrinsic
def clear(_: Any, start: Any, size: Any) -> Any:
    """Set `size` bytes to zero, from the address `start` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(values[0], cgutils.voidptr_t), values[1], 0)

    return types.void(types.int64, types.int64), emit


@intrinsic
def address(_: Any, array: Any) -> Any:
    """Return the address of an array's data."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(_unboxed(context, builder, signature, values)[0], _I64)

    return types.int64(array), emit
