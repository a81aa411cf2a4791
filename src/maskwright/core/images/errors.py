"""The limits on an image's size, and the error for an image that can't be used."""

from collections.abc import Iterator
from contextlib import contextmanager

from maskwright.core.errors import MaskwrightError

MAX_PIXELS = 500_000_000
MAX_CHANNELS = 512
_MAX_SAMPLES = 4 * MAX_PIXELS


class ImageError(MaskwrightError):
    """An image that can't be read. `damaged` is false if it is sound, but needs a decision."""

    def __init__(self, name: str, cause: str, damaged: bool = True) -> None:
        super().__init__(name, cause, damaged)
        self.name, self.cause, self.damaged = name, cause, damaged

    def __str__(self) -> str:
        cure = " Replace it with a good copy, or remove it." if self.damaged else ""
        return f"{self.name}: {self.cause}.{cure}"


class UnusableError(Exception):
    """A sound image that needs a decision. `naming` turns it into an ImageError."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises in this block into an ImageError about `name`."""
    try:
        yield
    except MaskwrightError:
        raise
    except UnusableError as error:
        raise ImageError(name, str(error), damaged=False) from None
    except MemoryError:
        cause = "there is not enough free memory to read it. Close other programs, or cut it up"
        raise ImageError(name, cause, damaged=False) from None
    except Exception as error:  # Decoders raise nearly every type on damaged bytes.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ImageError(name, f"it can't be read ({cause})") from error


def check_size(height: int, width: int, count: int) -> None:
    """Refuse an image that has no pixels, or more pixels or channels than the limits."""
    if min(height, width, count) < 1:
        raise ValueError("it has no pixels")
    if height * width > MAX_PIXELS or count > MAX_CHANNELS or height * width * count > _MAX_SAMPLES:
        raise UnusableError(
            f"at {width} x {height} it is past the limit of {MAX_PIXELS:,} pixels, {MAX_CHANNELS} "
            f"channels and {_MAX_SAMPLES:,} values an image. Cut it into tiles, or scale it down"
        )
