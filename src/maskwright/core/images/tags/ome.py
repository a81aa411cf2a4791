"""What OME-XML says of a series: its pixel size, channel names and times.

`pixels` is always the `Pixels` element of one `Image`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from maskwright.core.images.pixel_size import PixelSize, seconds_in, stated_size


def pixels_of(picture: Any, all_series: Sequence[Any], images: Sequence[Any]) -> Any:
    """Find the `Pixels` element of a tifffile series among the file's `Image` elements.

    tifffile keeps the order of the XML but skips images that it can't read, so only those of the
    picture's size are counted.
    """
    size = picture.keyframe.imagewidth, picture.keyframe.imagelength
    alike = [s for s in all_series if (s.keyframe.imagewidth, s.keyframe.imagelength) == size]
    elements = [
        pixels
        for image in images
        for pixels in image.iterfind("{*}Pixels")
        if (pixels.get("SizeX"), pixels.get("SizeY")) == tuple(map(str, size))
    ]
    pairs = zip(alike, elements, strict=False)
    return next((pixels for series, pixels in pairs if series is picture), None)


def pixel_size(pixels: Any) -> PixelSize | None:
    """Read the pixel size that an OME `Pixels` element states, if it states one."""
    across, down, deep = (
        (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "XYZ"
    )
    if across[0] is None:
        return None
    return stated_size(across, down if down[0] else across, "OME tags", deep)


def channel_names(pixels: Any) -> list[str]:
    return [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]


def interval_seconds(pixels: Any) -> float | None:
    """The planned time from one frame to the next."""
    return _seconds(pixels, "TimeIncrement")


def plane_times(pixels: Any) -> list[float]:
    """When each time point began, in seconds. Empty unless every one of several is stamped."""
    starts: dict[str, float] = {}
    for plane in pixels.iterfind("{*}Plane"):
        if (seconds := _seconds(plane, "DeltaT")) is not None:
            point = plane.get("TheT", "0")
            starts[point] = min(seconds, starts.get(point, seconds))
    is_whole = len(set(starts.values())) > 1 and str(len(starts)) == pixels.get("SizeT")
    return sorted(starts.values()) if is_whole else []


def _seconds(element: Any, name: str) -> float | None:
    """An attribute that holds a time, in seconds. None if it is missing or damaged."""
    with suppress(KeyError, ValueError):
        if unit := seconds_in(element.get(f"{name}Unit", "s")):
            return float(element.attrib[name]) * unit
    return None
