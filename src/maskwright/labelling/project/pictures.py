"""Images as the person sees them: any window, with the chosen contrast and channels."""

import io
import math
import threading
import weakref
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import ImageReader, stored_at
from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size
from maskwright.core.options.checking import Natural
from maskwright.datasets.formats.project.stored import Colour
from maskwright.labelling.project.listing import Listing, UnknownImageError

PixelBox = tuple[int, int, int, int]
TILE_SIDE = 512
_IMAGES_KEPT_OPEN, _BINS, _SAMPLE_SIDE = 6, 64, 384
_COLOURS = {1: ["#ffffff"], 2: ["#00ff00", "#ff00ff"], 3: ["#ff0000", "#00ff00", "#0000ff"]}
_Level = Annotated[float, Meta(ge=-1e30, le=1e30)]


class Layer(Struct, frozen=True, omit_defaults=True):
    """A channel on show. `low` is black and `high` is its full colour; default: by the image."""

    channel: Natural
    colour: Colour
    low: _Level | None = None
    high: _Level | None = None


class Look(Struct, frozen=True):
    """An image's display settings: which channels are shown, and how.

    The layers are added up, as in a microscope's composite.
    """

    layers: Annotated[tuple[Layer, ...], Meta(max_length=512)]
    gamma: Annotated[float, Meta(ge=0.1, le=10)] = 1.0


class Channel(Struct):
    """A channel's extremes, the levels that it is shown between, and its counts in equal bins."""

    least: float
    most: float
    low: float
    high: float
    histogram: list[int]


class Picture:
    """One open image, or one plane of a stack. `stamp` changes when its file does.

    Attributes:
        sample: a small view of all of it, from which the usual contrast comes.
    """

    def __init__(self, path: Path, plane: int, stamp: str = "") -> None:
        self.reader, self.plane, self.stamp = ImageReader(path), plane, stamp
        # Not on leaving the cache, when another thread may still be reading.
        weakref.finalize(self, self.reader.close)
        self.size: Size = self.reader.size
        if plane >= self.reader.plane_count:
            raise UnknownImageError(f"{path} has no plane {plane + 1}.")
        step = math.ceil(max(self.size) / _SAMPLE_SIDE)
        if self.reader.is_slide:
            width, height = (math.ceil(side / step) for side in self.size)
            self.sample = self.reader.read(size=(width, height))
        else:
            self.sample = self.reader.read(plane=plane)[::step, ::step]
        self.channels = [_channel(values) for values in np.moveaxis(self.sample, 2, 0)]
        colours = _COLOURS[min(len(self.channels), 3)]
        self.usual_look = Look(tuple(Layer(at, colour) for at, colour in enumerate(colours)))

    def render(self, window: PixelBox, size: Size, look: Look | None) -> NDArray[np.uint8]:
        """Read a window at the given size, and return it as (height, width, 3) RGB."""
        return self.shown(self.reader.read(window, size, self.plane), look)

    def shown(self, pixels: Pixels, look: Look | None) -> NDArray[np.uint8]:
        """Map raw pixels to 8-bit RGB with the given channels, levels and gamma."""
        if look is None and pixels.dtype == np.uint8 and pixels.shape[2] == 3:
            return pixels
        look = look or self.usual_look
        light = np.zeros((*pixels.shape[:2], 3), np.float32)
        for layer in look.layers:
            if layer.channel >= pixels.shape[2]:
                raise MaskwrightError(f"{self.reader.name} has no channel {layer.channel}.")
            channel = self.channels[layer.channel]
            low = channel.low if layer.low is None else layer.low
            high = channel.high if layer.high is None else layer.high
            values = (pixels[..., layer.channel].astype(np.float32) - low) / (high - low or 1)
            values = values.clip(0, 1) ** look.gamma
            for at, strength in enumerate(bytes.fromhex(layer.colour[1:])):
                if strength:
                    light[..., at] += values * strength
        return (light + 0.5).clip(0, 255).astype(np.uint8)

    def tile(self, level: int, column: int, row: int, look: Look | None) -> tuple[bytes, str]:
        """Return a tile's bytes and media type. Level n is shrunk by 2^n; 0 is lossless."""
        span = TILE_SIDE << level
        x0, y0 = column * span, row * span
        x1, y1 = min(x0 + span, self.size[0]), min(y0 + span, self.size[1])
        if x1 <= x0 or y1 <= y0:
            raise UnknownImageError("The image has no such tile.")
        size = math.ceil((x1 - x0) / 2**level), math.ceil((y1 - y0) / 2**level)
        image, file = Image.fromarray(self.render((x0, y0, x1, y1), size, look)), io.BytesIO()
        if level:
            image.save(file, "JPEG", quality=92, subsampling=0)
        else:
            image.save(file, "PNG", compress_level=1)
        return file.getvalue(), "image/jpeg" if level else "image/png"


class Pictures:
    """Opens images by key, and keeps the last few decoded."""

    def __init__(self, listing: Listing) -> None:
        self.listing, self._open = listing, lru_cache(_IMAGES_KEPT_OPEN)(Picture)
        self._locks: dict[str, threading.Lock] = {}

    def __getitem__(self, key: str) -> Picture:
        path, plane = self.listing.place(key)
        try:
            facts = stored_at(path).stat()
        except OSError as error:
            raise UnknownImageError(f"{path} can't be opened: {error.strerror}.") from None
        # Requests that come together wait for one decoding.
        with self._locks.setdefault(key, threading.Lock()):
            return self._open(path, plane, f"{key} {facts.st_size} {facts.st_mtime_ns}")


def _channel(values: Pixels) -> Channel:
    """Compute a channel's histogram and default levels. 8-bit images are not stretched."""
    least, most = low, high = 0.0, 255.0
    if values.dtype != np.uint8:
        least, low, high, most = np.percentile(values, (0, 0.1, 99.9, 100)).tolist()
        most = most if most > least else least + max(abs(least), 1)
        high = high if high > low else most
    shares = (values.astype(np.float64) - least) / (most - least)
    counts = np.bincount((shares * _BINS).clip(0, _BINS - 1).astype(int).ravel(), minlength=_BINS)
    return Channel(least, most, low, high, counts.tolist())
