"""The operators' forms for ONNX export. Nothing outside `ops` asks whether one is under way.

An export traces the ordinary code once. In a trace, the entries of `tensor.shape` are tensors and
stay variable, but `len`, `min` and `split` freeze what they saw. `lengths`, `at_most`, `highest`
and `in_pieces` stand in for those, in and out of an export.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count, product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from maskwright.ops.arguments import Boxes, Size, pair

OPSET = 18
"""The ONNX opset of exports: the first that has antialiased resizing."""

_TAKING_AXES = (Tensor.flatten, Tensor.all)
_under_way = ContextVar("exporting", default=False)
_as_exported = ContextVar("as_exported", default=False)


@contextmanager
def recording() -> Iterator[None]:
    """Make every operator called from this thread record its ONNX form, and compute nothing."""
    token = _under_way.set(True)
    try:
        with _AxesFromFront():
            yield
    finally:
        _under_way.reset(token)


class _AxesFromFront(TorchFunctionMode):
    """A torch function mode that makes the axes of `flatten` and `all` positive.

    For zero rows, negative ones export badly, or are ignored by all but the newest ONNX Runtime.
    """

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function in _TAKING_AXES:
            tensor, *axes = arguments
            arguments = tensor, *(a % tensor.ndim if type(a) is int else a for a in axes)
        return function(*arguments, **keywords or {})


def under_way() -> bool:
    """Whether this thread is tracing a model for export."""
    return _under_way.get()


@contextmanager
def as_exported() -> Iterator[None]:
    """Make this thread compute what an exported graph does, so that the two can be compared."""
    token = _as_exported.set(True)
    try:
        yield
    finally:
        _as_exported.reset(token)


def is_like_a_graph() -> bool:
    """Whether this thread is being exported, or computes what an exported graph does."""
    return under_way() or _as_exported.get()


def may_take_shortcuts(tensor: Tensor) -> bool:
    """Whether work on this tensor may be left out by its values. A graph can't branch on them, and
    a GPU would have to be waited for."""
    return tensor.is_cpu and not is_like_a_graph()


def lengths(values: Sequence[int], device: torch.device) -> Tensor:
    """Make an int64 tensor of sizes, which stay variable in an exported graph."""
    if under_way():
        return torch.stack([v if isinstance(v, Tensor) else torch.tensor(v) for v in values])
    return torch.tensor(values, device=device)


def at_most(length: int, limit: int) -> int:
    """Return `min(length, limit)`, in a way that stays variable in an exported graph."""
    if under_way():
        smaller: Any = lengths([length, limit], torch.device("cpu")).min()
        return smaller
    return min(length, limit)


def highest(scores: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Return the values and indices of the top `limit` scores, or of all if there are fewer."""
    return scores.topk(at_most(scores.shape[-1], limit))


def in_pieces(
    function: Callable[..., Sequence[Tensor]],
    rows: int,
    *columns: Tensor,
    may_be_empty: bool = True,
) -> list[Tensor]:
    """Apply a row-wise function to `rows` rows at a time, and concatenate its results.

    An export applies it to all rows at once.
    """
    if under_way() and not may_be_empty:
        return [*function(*columns)]
    if under_way():
        # In one piece, with a spare row, since ONNX can't reshape an empty tensor.
        padded = (torch.cat([c, c.new_zeros(1, *c.shape[1:])]) for c in columns)
        return [result[:-1] for result in function(*padded)]
    pieces = zip(*(column.split(rows) for column in columns), strict=True)
    return [torch.cat(parts) for parts in zip(*(function(*piece) for piece in pieces), strict=True)]


def remembering(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Memoise a row-wise function, so that it computes each distinct row once. CPU only."""
    places: dict[bytes, int] = {}
    answers: list[Tensor] = []

    def recall(rows: Tensor) -> Tensor:
        if under_way() or not rows.is_cpu or not len(rows):
            return function(rows)
        keys = rows.detach().contiguous().numpy().view(f"V{rows[0].nbytes}").ravel().tolist()
        new = {key: row for row, key in enumerate(keys) if key not in places}
        if new:
            answers.append(function(rows[torch.tensor([*new.values()], device="cpu")]))
            places.update(zip(new, count(len(places))))
        return torch.cat(answers)[torch.tensor([*map(places.get, keys)], device="cpu")]

    return recall


def resized(maps: Tensor, size: Tensor) -> Tensor:
    """Resize (B, C, h, w) maps as Pillow would, to a height and width that stay variable in an
    exported graph."""
    if under_way():
        return resize(maps, size, antialias=True)
    return F.interpolate(maps, size.tolist(), mode="bilinear", antialias=True)


def resize(maps: Tensor, size: Tensor, antialias: bool) -> Tensor:
    """Record an ONNX bilinear resize, which with `antialias` matches Pillow's."""
    shape = torch.cat([lengths(maps.shape[:2], maps.device), size])
    return _node(
        "Resize",
        [maps, None, None, shape],
        maps.new_zeros(shape.tolist()),
        mode_s="linear",
        antialias_i=int(antialias),
        exclude_outside_i=int(antialias),
    )


def pyramid_roi_align(
    maps: Sequence[Tensor],
    rois: Boxes,
    levels: Tensor | None,
    output_size: Size,
    scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Record an ONNX RoiAlign for each pyramid level, and put the boxes back in order."""
    assert isinstance(rois, Tensor)
    height, width = pair(output_size, "output_size")

    def align(level: Tensor, rois: Tensor, scale: float) -> Tensor:
        return _node(
            "RoiAlign",
            [level, rois[:, 1:], rois[:, 0].long()],
            level.new_zeros(len(rois), level.shape[1], height, width),
            output_height_i=height,
            output_width_i=width,
            spatial_scale_f=scale,
            sampling_ratio_i=max(sampling_ratio, 0),
            coordinate_transformation_mode_s="half_pixel" if aligned else "output_half_pixel",
        )

    if levels is None:
        return align(maps[0], rois, scales[0])
    groups = [(levels == level).nonzero()[:, 0] for level in range(len(maps))]
    pooled = [align(m, rois[rows], s) for m, rows, s in zip(maps, groups, scales, strict=True)]
    return torch.cat(pooled)[torch.cat(groups).argsort()]


def roi_pool(input: Tensor, rois: Boxes, output_size: Size, scale: float) -> Tensor:
    """Record RoIPool as ONNX's MaxRoiPool."""
    assert isinstance(rois, Tensor)
    bins = pair(output_size, "output_size")
    result = input.new_zeros(len(rois), input.shape[1], *bins)
    return _node("MaxRoiPool", [input, rois], result, pooled_shape_i=bins, spatial_scale_f=scale)


def best_boxes(
    boxes: Tensor, scores: Tensor, groups: Tensor | None, iou_threshold: float, limit: int
) -> Tensor:
    """Record NMS within `groups` as one ONNX NonMaxSuppression, keeping up to `limit` boxes."""
    if groups is not None:  # shifted apart, so that one pass serves them all
        reach = torch.cat([boxes.abs().flatten(), boxes.new_zeros(1)]).max()
        boxes = boxes + groups[:, None].float() * (2 * reach + 1)
    limits = lengths([limit], boxes.device), torch.tensor([iou_threshold])
    result = torch.zeros(min(len(boxes), int(limit)), 3, dtype=torch.int64)
    return _node("NonMaxSuppression", [boxes[None], scores[None, None], *limits], result)[:, 2]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Sequence[tuple[int, int]],
    mask: Tensor | None,
) -> Tensor:
    """Express a deformable convolution as grid sampling and a 1x1 convolution, for ONNX.

    Few runtimes have ONNX's own DeformConv.

    `geometry` is the stride, padding and dilation. All channels share their offsets.
    """
    outputs, shared, *kernel = (int(side) for side in weight.shape)
    images, _, height, width = offset.shape
    taps = torch.tensor(list(product(*map(range, kernel))))
    cells = torch.arange(height)[:, None], torch.arange(width)
    places = []
    for axis, (stride, padding, dilation) in enumerate(zip(*geometry, strict=True)):
        rest = cells[axis] * stride - padding + taps[:, axis, None, None] * dilation
        places.append((2 * (rest.float() + offset[:, axis::2]) + 1) / input.shape[2 + axis] - 1)
    grid = torch.stack(places[::-1], -1).reshape(images, -1, width, 2)
    samples = F.grid_sample(input, grid, align_corners=False)
    channels = int(input.shape[1])
    samples = samples.reshape(images, channels, -1, height, width)
    if mask is not None:
        samples = samples * mask[:, None]
    columns = samples.reshape(images, -1, height, width)
    return F.conv2d(columns, weight.reshape(outputs, -1, 1, 1), bias, groups=channels // shared)


def max_pool_with_argmax(
    input: Tensor, kernel: tuple[int, int], strides: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Record an ONNX MaxPool with SAME padding; return the maxima and their indices."""
    corners = input[..., :: strides[0], :: strides[1]]
    values, indices = _node(
        "MaxPool",
        [input],
        (torch.zeros_like(corners), torch.zeros_like(corners, dtype=torch.int64)),
        kernel_shape_i=kernel,
        strides_i=strides,
        auto_pad_s="SAME_UPPER",
    )
    # ONNX counts places from the first channel on.
    return values, indices % (input.shape[2] * input.shape[3])


def max_unpool(input: Tensor, indices: Tensor, size: Any) -> Tensor:
    """Express max unpooling as a scatter, for ONNX."""
    planes, (height, width) = input.shape[:2], size[-2:]
    cells = input.new_zeros(*planes, height * width)
    return cells.scatter(2, indices.flatten(2), input.flatten(2)).reshape(*planes, height, width)


def _node(name: str, inputs: Sequence[Tensor | None], result: Any, **attributes: Any) -> Any:
    """Record one ONNX operator. The trace goes on with `result`, of which only the shape matters.

    An attribute's name ends in its type: `_i`, `_f` or `_s`.
    """

    # Described in plain numbers, since a traced tensor can't be used inside the node.
    several = result if isinstance(result, tuple) else (result,)
    forms = [([int(side) for side in each.shape], each.dtype) for each in several]

    class Node(torch.autograd.Function):
        """Autograd function that traces as the ONNX operator, and returns zeros."""

        @staticmethod
        def forward(_: Any, *__: Tensor) -> Any:
            zeros = tuple(torch.zeros(shape, dtype=dtype) for shape, dtype in forms)
            return zeros if len(zeros) > 1 else zeros[0]

        @staticmethod
        def symbolic(graph: Any, *values: Any) -> Any:
            given = iter(values)
            slots = [_omitted_input(graph) if each is None else next(given) for each in inputs]
            return graph.op(name, *slots, outputs=len(forms), **attributes)

    return Node.apply(*(each for each in inputs if each is not None))


def _omitted_input(graph: Any) -> Any:
    """Return the graph value that stands for an omitted optional input."""
    return graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
