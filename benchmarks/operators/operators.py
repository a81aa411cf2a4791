"""Time the CPU operators against torchvision's: python benchmarks/operators/operators.py [WORD ...]

Words choose the cases whose names contain them. Exits with 1 if a case misses its target.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torchvision.ops as peer
from torch import Tensor
from torch.nn.functional import conv2d, pad

from maskwright import ops


class Race(NamedTuple):
    name: str
    ours: Callable[[], object]
    theirs: Callable[[], object]
    target: float = 0.0


def features(*shape: int) -> Tensor:
    return torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()


def boxes(count: int, width: int, height: int, sides: tuple[int, int]) -> Tensor:
    size = torch.tensor([width, height])
    extents = torch.minimum(torch.empty(count, 2).uniform_(*sides), size)
    starts = torch.rand(count, 2) * (size - extents)
    return torch.cat([starts, starts + extents], 1)


def both_ways(forward: Callable[[], Tensor], *leaves: Tensor) -> Callable[[], object]:
    """Make a step that runs `forward` and then its backward pass."""
    upstream: list[Tensor] = []

    def step() -> object:
        out = forward()
        if not upstream:
            upstream.append(torch.randn_like(out))
        return torch.autograd.grad(out, leaves, upstream)

    return step


def pooling(name: str, operator: str, input: Tensor, *arguments: object, target: float) -> Race:
    ours, theirs = getattr(ops, operator), getattr(peer, operator)
    return Race(
        name,
        both_ways(lambda: ours(input, *arguments), input),
        both_ways(lambda: theirs(input, *arguments), input),
        target,
    )


def pyramid(count: int, size: int) -> Race:
    scales = [1 / 4, 1 / 8, 1 / 16, 1 / 32]
    maps = [features(1, 64, int(384 * scale), int(512 * scale)) for scale in scales]
    rois = pad(boxes(count, 512, 384, (8, 200)), (1, 0))
    levels = (peer.box_area(rois[:, 1:]).sqrt() / 14).log2().long().clamp(0, 3)

    def level_by_level() -> Tensor:
        return torch.cat(
            [
                peer.roi_align(maps[level], rois[levels == level], size, scale, 2, True)
                for level, scale in enumerate(scales)
            ]
        )

    return Race(
        f"pyramid RoIAlign, {count} boxes at {size}x{size}, 64 channels",
        both_ways(lambda: ops.pyramid_roi_align(maps, rois, levels, size, scales, 2, True), *maps),
        both_ways(level_by_level, *maps),
    )


def convolutions() -> Iterator[Race]:
    input, offset, mask = (features(1, channels, 100, 168) for channels in (128, 18, 9))
    weight = features(128, 128, 3, 3)

    def deformable(operator: Callable[..., Tensor]) -> Callable[[], object]:
        leaves = input, offset, weight, mask
        return both_ways(lambda: operator(input, offset, weight, padding=1, mask=mask), *leaves)

    ours = deformable(ops.deform_conv2d)
    yield Race("deform_conv2d, modulated, 128x100x168", ours, deformable(peer.deform_conv2d), 6)
    plain = both_ways(lambda: conv2d(input, weight, padding=1), input, weight)
    yield Race("deform_conv2d against a plain convolution", ours, plain)


def against_reference(name: str, step: Callable[[], object]) -> Race:
    return Race(f"{name} against its reference", step, ops.reference_only()(step))


def poolers_without_a_peer() -> Iterator[Race]:
    rois = [boxes(300, 1000, 600, (32, 500))]
    scores, input = features(1, 21 * 49, 38, 63), features(1, 256, 38, 63)
    offset = features(300, 2, 7, 7)
    yield against_reference(
        "position_sensitive_pool",
        both_ways(lambda: ops.position_sensitive_pool(scores, rois, 7, 1 / 16), scores),
    )
    yield against_reference(
        "deform_roi_pool",
        both_ways(lambda: ops.deform_roi_pool(input, rois, offset, 7, 1 / 16), input, offset),
    )


def races() -> Iterator[Race]:
    arguments = [boxes(512, 1344, 800, (16, 160))], 7, 1 / 4, 2, True
    fine = features(1, 256, 200, 336)
    yield pooling("roi_align, 512 boxes, 256x200x336", "roi_align", fine, *arguments, target=8)
    yield pyramid(512, 7)
    yield pyramid(64, 14)
    arguments = [boxes(300, 1000, 600, (32, 500))], 7, 1 / 16
    coarse = features(1, 512, 38, 63)
    yield pooling("roi_pool, 300 boxes, 512x38x63", "roi_pool", coarse, *arguments, target=4)
    yield from poolers_without_a_peer()
    yield from convolutions()
    found = boxes(8000, 1344, 800, (16, 300)), torch.rand(8000)
    yield Race("nms, 8,000 boxes", lambda: ops.nms(*found, 0.7), lambda: peer.nms(*found, 0.7), 3)
    groups = torch.randint(5, (8000,))
    yield Race(
        "best 1,000 of 8,000 boxes in 5 groups",
        lambda: ops.best_boxes(*found, groups, 0.7, 1000),
        lambda: peer.batched_nms(*found, groups, 0.7)[:1000],
    )


def milliseconds(step: Callable[[], object]) -> float:
    """Return a step's median time, each run straight after a PyTorch operator, as in a network."""
    step()
    other_work = torch.ones(1 << 17)
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        other_work.abs_()
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main(words: list[str]) -> int:
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"{'':52}{'ours, ms':>10}{'peer, ms':>10}{'speed-up':>10}")
    missed = False
    for race in races():
        if all(word in race.name for word in words):
            ours, theirs = milliseconds(race.ours), milliseconds(race.theirs)
            target = f"  target {race.target:g}" if race.target else ""
            print(f"{race.name:52}{ours:10.2f}{theirs:10.2f}{theirs / ours:10.2f}{target}")
            missed |= theirs / ours < race.target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
