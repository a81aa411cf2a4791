"""The conventions that all operators share: box forms, precision and memory layout."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

Boxes = Tensor | Sequence[Tensor]
Size = int | Sequence[int]

# Beyond this a coordinate is nonsense, and a box's extent no longer fits 32 bits.
FAR = 1e9

Uploads = dict[tuple[object, ...], Tensor]
_kept_uploads: ContextVar[Uploads | None] = ContextVar("kept_uploads", default=None)


def pair(size: Size, name: str, minimum: int = 1) -> tuple[int, int]:
    """Turn one integer or two into a pair, raising ValueError if one is below `minimum`."""
    sizes = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sizes) != 2 or min(sizes) < minimum:
        raise ValueError(f"{name} must be one or two integers of at least {minimum}, not {size}")
    return int(sizes[0]), int(sizes[1])


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the CPU to a device, without waiting for a GPU's queued work."""
    if not tensor.is_cpu:
        return tensor
    if (kept := _kept_uploads.get()) is not None:
        key = tensor.dtype, tensor.shape, tensor.numpy().tobytes()
        if key not in kept:
            kept[key] = tensor.to(device)
        return kept[key]
    is_cuda = device.type == "cuda"
    return (tensor.pin_memory() if is_cuda else tensor).to(device, non_blocking=is_cuda)


@contextmanager
def keeping_uploads(kept: Uploads) -> Iterator[None]:
    """Make `upload` copy each value once, and keep it. A CUDA graph can then read the copy."""
    token = _kept_uploads.set(kept)
    try:
        yield
    finally:
        _kept_uploads.reset(token)


def constant(values: Sequence[object], like: Tensor) -> Tensor:
    """Make a tensor of `values` with the dtype and device of `like`, without a GPU sync."""
    return upload(torch.tensor(values, dtype=like.dtype, device="cpu"), like.device)


def precision(tensor: Tensor) -> torch.dtype:
    """Return the dtype that operators compute in: float64 for float64, and else float32."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def widened(tensor: Tensor) -> Tensor:
    """Cast a tensor to float32, unless it is float64."""
    return tensor.to(precision(tensor))


def planar(features: Tensor) -> Tensor:
    """Convert a map to contiguous NCHW in float32 or float64, for torchvision's kernels.

    They have no bfloat16, and with float16 maps they would round the boxes too.
    """
    return features.to(precision(features), memory_format=torch.contiguous_format)


def feature_map(input: Tensor) -> Tensor:
    """Return the input, after checking that it is a floating-point (N, C, H, W) tensor."""
    if input.ndim != 4 or not input.is_floating_point():
        raise ValueError(
            f"input must be floating point and (N, C, H, W), not {input.dtype} {tuple(input.shape)}"
        )
    return input


def shaped_like(input: Tensor, result: Tensor) -> Tensor:
    """Convert `result` to the dtype and memory layout of `input`."""
    is_channels_last = input.stride(1) == 1 and input.stride(3) > 1
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    return result.to(input.dtype, memory_format=layout).contiguous(memory_format=layout)


def regions(boxes: Boxes, features: Tensor) -> tuple[Tensor, Tensor]:
    """Split RoIs into their (K,) image indices and (K, 4) xyxy corners.

    They come as (K, 5) rows, or as a (k, 4) tensor for each image.

    A box with a non-finite coordinate, or of no image in the batch, is moved far off the first
    map. So it pools to zeros in every back end, and no device has to report back to the host.
    """
    dtype = precision(features)
    if not isinstance(boxes, Tensor):
        if any(of_image.shape[1:] != (4,) for of_image in boxes):
            raise ValueError("each tensor in a list of boxes must be (k, 4): x1, y1, x2, y2")
        rows = [
            torch.nn.functional.pad(of_image.to(dtype), (1, 0), value=image)
            for image, of_image in enumerate(boxes)
        ]
        boxes = torch.cat(rows) if rows else features.new_empty((0, 5))
    if boxes.shape[1:] != (5,):
        raise ValueError(f"boxes must be (K, 5): image, x1, y1, x2, y2; not {tuple(boxes.shape)}")
    if len(boxes) and not features.numel():
        raise ValueError(f"there are boxes, but the input {tuple(features.shape)} is empty")
    boxes = boxes.detach().to(dtype)
    images = boxes[:, 0]
    usable = (boxes.abs().amax(1) <= FAR) & (images >= 0) & (images < len(features))
    return images.where(usable, 0).long(), boxes[:, 1:].where(usable[:, None], -FAR)


def rounded(values: Tensor) -> Tensor:
    """Round halves away from zero, as C does. `torch.round` rounds them to even."""
    whole = values.trunc()
    return whole + (2 * (values - whole)).trunc()
