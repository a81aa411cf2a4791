"""Writing decoded images as TIFFs that are read back with the same pixels."""

import io
from pathlib import Path
from typing import IO, Any

import numpy as np

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.decoder import Decoder


def as_tiff(pixels: Pixels, palette: Pixels | None = None) -> bytes:
    """Encode pixels as a TIFF, with this (values, 3) palette if one is given."""
    import tifffile

    file, count = io.BytesIO(), pixels.shape[2]
    if count == 1:
        table = None if palette is None else palette.T * np.uint16(257)
        tifffile.imwrite(file, pixels[..., 0], colormap=table)
    else:
        colours = "rgb" if count == 3 else "minisblack"
        tifffile.imwrite(file, pixels, photometric=colours, planarconfig="contig")
    return file.getvalue()


def write_imagej_tiff(file: Path | IO[bytes], image: Decoder, plane: int | None = None) -> None:
    """Write one plane of an image, or all, with its scale, time step and channel names."""
    import tifffile

    origin, axes = image.origin(plane or 0), image.axes if plane is None else {}
    numbers = range(image.plane_count) if plane is None else [plane]
    labels = list(origin.channel_names) * len(numbers)
    notes: dict[str, Any] = {"Labels": labels} if labels and not image.is_rgb else {}
    if size := origin.pixel_size:
        notes |= {"unit": size.unit} | ({"spacing": size.depth} if size.depth else {})
    if origin.frame_seconds:
        notes["finterval"] = origin.frame_seconds
    planes = (image.shown(image.values(number)) for number in numbers)
    is_rgb = image.is_rgb and image.count == 3 and image.dtype == np.uint8
    points = axes.get("T", 1)
    shape = (points, len(numbers) // points, 1 if is_rgb else image.count, *image.size[::-1])
    tifffile.imwrite(
        file,
        planes if is_rgb else (page for each in planes for page in np.moveaxis(each, 2, 0)),
        shape=(*shape, 3 if is_rgb else 1),
        dtype=image.dtype,
        imagej=True,
        photometric="rgb" if is_rgb else "minisblack",
        resolution=(1 / size.width, 1 / size.height) if size else None,
        metadata={"axes": "TZCYXS"} | notes,
    )
