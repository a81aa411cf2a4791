"""Video files, read and written a frame at a time through PyAV."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import upright
from maskwright.inference.sources.series import Frame

logger = logging.getLogger(__name__)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv"}
)
_USUAL_RATE = 25
_WITHOUT_PRESENTATION_TIMES = ("avi", "asf")
_BT709, _LIMITED_RANGE = 1, 1


@dataclass(frozen=True)
class Timing:
    """A video's frame rate and pixel aspect ratio, so that a copy plays as the original."""

    frame_rate: Fraction
    pixel_aspect: Fraction

    @property
    def tick_seconds(self) -> Fraction:
        """The unit of time stamps: about 1/90,000 s, and a whole number of them to a frame."""
        per_second = self.frame_rate.numerator
        return Fraction(1, per_second * max(90_000 // per_second, 1))


@dataclass(frozen=True)
class VideoFrame(Frame):
    """One decoded frame of a video."""

    pixels: NDArray[Any]
    """Upright as a player shows it: 8-bit RGB, or the values of a deep grey or RGB recording."""
    tick: int
    """The presentation time stamp (PTS), in `timing.tick_seconds`."""
    timing: Timing
    values: NDArray[np.uint16] | None = None
    """The file's own values, where it has more than the eight bits of `pixels`."""


class VideoReader:
    """An open video: yields the frames that can be decoded, and warns of those that can't."""

    def __init__(self, path: Path) -> None:
        try:
            import av
        except ImportError:
            raise MaskwrightError(
                f"{path} is a video, and reading one needs PyAV: `pip install av`."
            ) from None
        self._path, self._failure, self._damaged = path, av.FFmpegError, False
        # Before version 19, a title that isn't UTF-8 is an error unless this is given.
        lenient: Any = (
            {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
        )
        try:
            # A playlist under a video's name must not fetch anything.
            self._file: Any = av.open(
                str(path.absolute()), container_options={"protocol_whitelist": "file"}, **lenient
            )
        except MemoryError:  # FFmpeg's own is one too, and says nothing of the file.
            raise
        except av.FFmpegError as error:
            raise self._unreadable(str(error.strerror)) from None
        self._stream: Any = self._file.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self.close()
            raise self._unreadable("it has no picture in a known codec")
        self._rate = Fraction(self._stream.guessed_rate or _USUAL_RATE)
        self._length_seconds = Fraction(self._file.duration or 0, av.time_base)
        self.expected_frames: int = self._stream.frames or round(self._length_seconds * self._rate)

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[VideoFrame]:
        number, tick = -1, -1
        for number, (raw, seconds) in enumerate(self._timed()):
            if not number:
                size, turn = (raw.width, raw.height), _orientation(raw)
                aspect = Fraction(self._stream.sample_aspect_ratio or 1)
                timing = Timing(self._rate, 1 / aspect if turn > 4 else aspect)
            tick = max(round(seconds / timing.tick_seconds), tick + 1)
            pixels, values = _pixels_of(raw, size, turn)
            moment = round(float(tick * timing.tick_seconds), 4)
            yield VideoFrame(number, moment, pixels, tick, timing, values)
        if number < 0:
            raise self._unreadable("none of its frames can be decoded")
        if self._damaged:
            message = "%s is damaged or cut short. The %d frames that can be decoded are used."
            logger.warning(message, self._path, number + 1)

    def _timed(self) -> Iterator[tuple[Any, Fraction]]:
        """Yield each decoded frame with its seconds from the first."""
        # Such a file's presentation times are FFmpeg's guesses, out of order if it has B-frames.
        by_decoding = self._file.format.name in _WITHOUT_PRESENTATION_TIMES
        start, seconds = None, -1 / self._rate
        for raw in self._decoded():
            stamp = raw.dts if by_decoding else raw.pts
            start = stamp if start is None else start
            seconds = seconds + 1 / self._rate if stamp is None else self._seconds(stamp - start)
            yield raw, seconds

    def _seconds(self, stamp: int) -> Fraction:
        """Convert a time stamp to seconds, undoing the rounding of containers that count in ms."""
        unit = Fraction(self._stream.time_base)
        regular = round(stamp * unit * self._rate) / self._rate
        return regular if abs(regular - stamp * unit) <= unit else stamp * unit

    def _decoded(self) -> Iterator[Any]:
        """Yield the frames that decode, and note whether the file is damaged or ends early."""
        packets, end_seconds = 0, Fraction(0)
        try:
            for packet in self._file.demux():
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = (stamp + (packet.duration or 0)) * packet.time_base
                    end_seconds = max(end_seconds, end)
                if packet.stream.index == self._stream.index:
                    packets += packet.size > 0
                    try:
                        yield from packet.decode()
                    except self._failure as error:
                        self._note_damage(error)
        except self._failure as error:
            self._note_damage(error)
        # A trimmed file lists frames that are never shown, and the sound may outlast the picture.
        is_early = end_seconds + 1 / self._rate < 0.9 * self._length_seconds
        if (listed := self._stream.frames) and self._file.format.name == "avi":
            is_early = end_seconds * self._rate < 0.9 * listed  # Its length is only an estimate.
        self._damaged |= is_early and packets < (listed or math.inf)

    def _note_damage(self, error: Exception) -> None:
        if isinstance(error, MemoryError):
            raise error
        self._damaged = True

    def _unreadable(self, cause: str) -> MaskwrightError:
        return MaskwrightError(
            f"{self._path}: it can't be read as a video ({cause}). "
            "Replace it with a good copy, or remove it."
        )


def _pixels_of(
    frame: Any, size: tuple[int, int], orientation: int
) -> tuple[NDArray[Any], NDArray[np.uint16] | None]:
    """Convert a decoded frame to its upright `pixels` and `values`, as in `VideoFrame`."""

    def converted(layout: str) -> NDArray[Any]:
        pixels = np.atleast_3d(frame.reformat(*size, layout).to_ndarray())
        return np.ascontiguousarray(upright(pixels, orientation))

    components = frame.format.components
    if (bits := min(components[0].bits, 16)) <= 8:
        return converted("rgb24"), None
    values = converted("gray16le" if len(components) < 3 else "rgb48le") >> (16 - bits)
    # Deep YUV is what phones record, and a model that was trained on photos expects eight bits.
    is_yuv = len(components) > 2 and not frame.format.is_rgb
    return (converted("rgb24"), values) if is_yuv else (values, None)


def _orientation(frame: Any) -> int:
    """Convert the display matrix that sets a phone's frame upright to an EXIF orientation."""
    if (stored := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return ((5, 6), (8, 7))[b < 0][c < 0]
    return ((1, 2), (4, 3))[d < 0][a < 0]


class VideoWriter:
    """Writes H.264 in MP4 as YUV 4:2:0, the one colour layout that every player takes."""

    def __init__(self, path: Path) -> None:
        import av

        self._av = av
        self._file: Any = av.open(
            str(path.absolute()), "w", "mp4", container_options={"movflags": "faststart"}
        )
        self._stream: Any = None

    def add(self, frame: VideoFrame) -> None:
        """Encode one RGB frame at its own time."""
        # That layout has no odd sizes, so the last row or column is repeated.
        height, width, _ = frame.pixels.shape
        pixels = np.pad(frame.pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self._stream is None:
            self._start(pixels.shape[1], pixels.shape[0], frame.timing)
        coded = self._av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
            format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
        )
        coded.pts, coded.time_base = frame.tick, frame.timing.tick_seconds
        self._file.mux(self._stream.encode(coded))

    def _start(self, width: int, height: int, timing: Timing) -> None:
        options = {"crf": "18", "preset": "veryfast"}
        self._stream = self._file.add_stream("libx264", timing.frame_rate, options)
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base, codec.sample_aspect_ratio = timing.tick_seconds, timing.pixel_aspect
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE

    def close(self) -> None:
        with self._file:
            if self._stream is not None:
                self._file.mux(self._stream.encode())
