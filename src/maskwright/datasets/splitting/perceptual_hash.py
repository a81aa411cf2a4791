"""Perceptual hashes (pHash), which find near copies of a picture.

A hash holds the signs of the 16 x 16 lowest cosine frequencies of the grey picture. Saving it
again, resizing, recolouring or slightly shifting it changes few of these bits. Mirroring it, or
turning it by a right angle, flips or reorders them in a known way.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Hashes = NDArray[np.uint8]
"""(images, HASH_BYTES). All zero for a blank picture, and for one that was not decoded."""
Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]

_FREQUENCIES, _SIDE = 16, 64
_BITS = _FREQUENCIES**2
HASH_BYTES = _BITS // 8
COPY_DISTANCE = 0.25
"""The largest share of bits in which copies differ. Unrelated pictures differ in 0.5 +- 0.04."""
_COPY_RATIO, _NEIGHBOUR_RANK, _SAMPLE_SIZE = 0.55, 12, 512
_MOST_EXHAUSTIVE_PAIRS, _PAIRS_AT_ONCE, _MOST_FROM_A_BUCKET = 1 << 23, 1 << 21, 8
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DCT = np.cos(np.pi / _SIDE * np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5))


def perceptual_hash(pixels: NDArray[Any]) -> bytes:
    """Compute the perceptual hash of a picture of height x width x channels."""
    step = max(min(pixels.shape[:2]) // 256, 1)
    channels = np.moveaxis(pixels[::step, ::step], 2, 0).astype(np.float32, order="C")
    if len(channels) == 3:
        channels *= _LUMA[:, None, None]
    grey = Image.fromarray(channels.sum(0))
    small = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BOX), np.float64)
    frequencies = _DCT @ (small - small.min()) @ _DCT.T
    # A frequency that a symmetric picture lacks must not get its sign from rounding.
    return np.packbits(frequencies > 1e-9 * frequencies[0, 0]).tobytes()


def hashes_from(packed: bytes) -> Hashes:
    return np.frombuffer(packed, np.uint8).reshape(-1, HASH_BYTES)


def distances(first: Hashes, second: Hashes) -> NDArray[np.float64]:
    """Return the Hamming distance of each pair of rows, as a share of the bits."""
    words = np.ascontiguousarray(first ^ second).view(np.uint64)
    return np.bitwise_count(words).sum(1) / _BITS


def near_copies(queries: Hashes, known: Hashes) -> Pairs:
    """Find the rows of `queries` and of `known` that show the same picture, in any orientation.

    Different parts under a fixed camera have close hashes too. So a copy must also be much closer
    than the picture's twelfth nearest neighbour (Lowe's ratio test).

    Up to a few thousand pictures all pairs are compared. Beyond that, only those that agree in a
    band of bits are (locality-sensitive hashing), which can miss a strongly changed copy.
    """
    asked, kept = np.flatnonzero(queries.any(1)), np.flatnonzero(known.any(1))
    if not len(asked) or not len(kept):
        return asked[:0], kept[:0]
    queries, known = queries[asked], known[kept]
    search = _all_pairs if len(asked) * len(kept) <= _MOST_EXHAUSTIVE_PAIRS else _banded_pairs
    rows, columns = np.concatenate([*search(queries, known, _thresholds(queries, known))], axis=1)
    return asked[rows], kept[columns]


def _thresholds(queries: Hashes, known: Hashes) -> NDArray[np.float64]:
    """For each query, the distance under which a known picture is its copy."""
    if len(known) < _NEIGHBOUR_RANK / 2:  # too few to show how alike different pictures are
        return np.full(len(queries), _COPY_RATIO * COPY_DISTANCE)
    sample = known[np.random.default_rng(0).permutation(len(known))[:_SAMPLE_SIZE]]
    rank = min(_NEIGHBOUR_RANK, 2 * len(sample) // 3)
    usual = [
        np.partition(table, rank)[:, rank].copy() for _, table in _distance_blocks(queries, sample)
    ]
    return np.minimum(_COPY_RATIO * np.concatenate(usual), COPY_DISTANCE)


def _distance_blocks(queries: Hashes, known: Hashes) -> Iterator[tuple[int, NDArray[np.floating]]]:
    """Yield the matrix of all distances in blocks of queries, each with its first row's index."""

    def signs(hashes: Hashes) -> NDArray[np.float32]:
        return np.unpackbits(hashes, axis=1).astype(np.float32) * 2 - 1

    columns, step = signs(known).T / (2 * _BITS), _PAIRS_AT_ONCE // max(len(known), _BITS) + 1
    for start in range(0, len(queries), step):
        yield start, 0.5 - signs(queries[start : start + step]) @ columns


def _all_pairs(queries: Hashes, known: Hashes, limits: NDArray[np.float64]) -> Iterator[Pairs]:
    for turned in _orientations(queries):
        for start, table in _distance_blocks(turned, known):
            rows, columns = np.nonzero(table < limits[start : start + len(table), None])
            yield rows + start, columns


def _banded_pairs(queries: Hashes, known: Hashes, limits: NDArray[np.float64]) -> Iterator[Pairs]:
    """Yield the near copies among the pairs that agree in all bits of one of 16 bands."""
    # Neighbouring frequencies are correlated, so each band takes its bits from all over.
    scattered = np.random.default_rng(0).permutation(_BITS)
    buckets = 1 << min(math.ceil(math.log2(len(known))), 16)

    def bands(hashes: Hashes) -> NDArray[np.uint16]:
        bits = np.take(np.unpackbits(hashes, axis=1), scattered, axis=1)
        return np.packbits(bits, axis=1).view("<u2").T & np.uint16(buckets - 1)

    tables = [
        (np.argsort(keys, kind="stable"), np.bincount(keys, minlength=buckets))
        for keys in bands(known)
    ]
    for turned in _orientations(queries):
        for keys, (order, sizes) in zip(bands(turned), tables, strict=True):
            counts = np.minimum(sizes[keys], _MOST_FROM_A_BUCKET)
            rows = np.repeat(np.arange(len(keys)), counts)
            shifts = (sizes.cumsum() - sizes)[keys] - (counts.cumsum() - counts)
            columns = order[np.arange(len(rows)) + shifts[rows]]
            apart = distances(np.take(turned, rows, axis=0), np.take(known, columns, axis=0))
            yield rows[apart < limits[rows]], columns[apart < limits[rows]]


def _orientations(hashes: Hashes) -> Iterator[Hashes]:
    """The hashes of the eight mirror images and quarter turns of the pictures."""
    bits = np.unpackbits(hashes, axis=1).reshape(-1, _FREQUENCIES, _FREQUENCIES)
    transposed = np.packbits(bits.transpose(0, 2, 1).reshape(len(hashes), -1), axis=1)
    # Mirroring negates the odd frequencies along its axis.
    vflip, hflip = (np.packbits(odd) for odd in np.indices(bits.shape[1:]) % 2)
    for start in (hashes, transposed):
        yield from (start, start ^ hflip, start ^ vflip, start ^ hflip ^ vflip)
