"""Video files, read and written a frame at a time through PyAV."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import upright
from maskwright.inference.sources.frames import Frame as Frame

logger = logging.getLogger(__name__)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv"}
)
_USUAL_RATE = 25
_BT709, _LIMITED_RANGE = 1, 1


@dataclass(frozen=True)
class Timing:
    """A video's frame rate and pixel aspect ratio, so that a copy plays as the original."""

    frame_rate: Fraction
    pixel_aspect: Fraction

    @property
    def tick_seconds(self) -> Fraction:
        """Fine enough for an uneven pace, and a whole number of them to a regular frame."""
        per_second = self.frame_rate.numerator
        return Fraction(1, per_second * max(90_000 // per_second, 1))


@dataclass(frozen=True)
class VideoFrame(Frame):
    """One decoded frame of a video."""

    pixels: NDArray[np.uint8]
    """RGB, upright as a player shows it."""
    tick: int
    """The presentation time stamp (PTS), in `timing.tick_seconds`."""
    timing: Timing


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
        for number, raw in enumerate(self._decoded()):
            if not number:
                size, start, turn = (raw.width, raw.height), raw.pts or 0, _orientation(raw)
                aspect = Fraction(self._stream.sample_aspect_ratio or 1)
                timing = Timing(self._rate, 1 / aspect if turn > 4 else aspect)
            seconds = number / self._rate if raw.pts is None else self._seconds(raw.pts - start)
            tick = max(round(seconds / timing.tick_seconds), tick + 1)
            pixels = np.ascontiguousarray(upright(raw.reformat(*size, "rgb24").to_ndarray(), turn))
            yield VideoFrame(
                number, round(float(tick * timing.tick_seconds), 4), pixels, tick, timing
            )
        if number < 0:
            raise self._unreadable("none of its frames can be decoded")
        # A trimmed file may list a few frames that are never shown.
        is_short = number + 1 < 0.9 * self._stream.frames
        if not self._stream.frames:
            is_short = seconds + 1 / self._rate < 0.9 * self._length_seconds
        if self._damaged or is_short:
            message = "%s is damaged or cut short. The %d frames that can be decoded are used."
            logger.warning(message, self._path, number + 1)

    def _seconds(self, stamp: int) -> Fraction:
        """Some containers round to milliseconds, which would make an even pace uneven."""
        unit = Fraction(self._stream.time_base)
        regular = round(stamp * unit * self._rate) / self._rate
        return regular if abs(regular - stamp * unit) <= unit else stamp * unit

    def _decoded(self) -> Iterator[Any]:
        try:
            for packet in self._file.demux(self._stream):
                try:
                    yield from packet.decode()
                except self._failure:
                    self._damaged = True
        except self._failure:
            self._damaged = True

    def _unreadable(self, cause: str) -> MaskwrightError:
        return MaskwrightError(
            f"{self._path}: it can't be read as a video ({cause}). "
            "Replace it with a good copy, or remove it."
        )


def _orientation(frame: Any) -> int:
    """The EXIF orientation that equals the display matrix, by which a phone sets frames upright."""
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
