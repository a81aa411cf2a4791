"""DICOM files, through `pydicom`. A file is one image, or a stack if it has several frames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import pixel_array, pixel_dtype

from maskwright.core.images.arrays import Pixels, normalised
from maskwright.core.images.errors import UnusableError
from maskwright.core.images.instruments.series import Series, SeriesImage
from maskwright.core.images.pixel_size import PixelSize, UnusableScaleError, stated_size


@contextmanager
def series_in(path: Path) -> Iterator[list[Series]]:
    """Open a DICOM file, which is one series, or none if it has no pixels."""
    header = pydicom.dcmread(path, stop_before_pixels=True)
    has_pixels = "Rows" in header and "BitsAllocated" in header
    yield [Series("", partial(DicomImage, path, header))] if has_pixels else []


class DicomImage(SeriesImage):
    """A DICOM image. Its values are in the modality's units, such as Hounsfield's for CT."""

    def __init__(self, path: Path, header: Any) -> None:
        self._path, self._header = path, header
        if "TotalPixelMatrixColumns" in header:
            raise UnusableError("it holds the tiles of a slide. Export the slide as an OME-TIFF")
        syntax = header.file_meta.TransferSyntaxUID
        if not get_decoder(syntax).is_available:
            raise UnusableError(f"it is compressed as {syntax.name}. Run: pip install python-gdcm")
        self._colours = header.get("PhotometricInterpretation")
        stored = pixel_dtype(header, as_float="BitsStored" not in header)
        frames, samples = int(header.get("NumberOfFrames") or 1), header.get("SamplesPerPixel", 1)
        self._is_rescaled = samples == 1 and any(map(self._rescales, range(frames)))
        stored = np.dtype(np.float32) if self._is_rescaled else stored
        if self._colours == "PALETTE COLOR":
            stored, samples = apply_color_lut(np.zeros(1, stored), header).dtype, 3
        is_film = "FrameTime" in header or "FrameTimeVector" in header
        axis = "T" if is_film else "Z" if self._slice_spacing() else "I"
        super().__init__((header.Columns, header.Rows), samples, stored, {axis: frames})
        self.is_rgb = samples == 3

    def values(self, plane: int = 0) -> Pixels:
        is_deflated = self._header.file_meta.TransferSyntaxUID.is_deflated  # and so has no index
        source = pydicom.dcmread(self._path) if is_deflated else self._path
        values = pixel_array(source, index=plane)
        if self._colours == "PALETTE COLOR":
            values = apply_color_lut(values, self._header)[..., :3]
        elif self._is_rescaled:
            notes = self._notes("PixelValueTransformationSequence", plane)
            values = apply_modality_lut(values, notes).astype(np.float32)
        return np.atleast_3d(values)

    def shown(self, values: Pixels) -> Pixels:
        pixels = normalised(values)
        if self._colours != "MONOCHROME1":
            return pixels
        # Its lowest value is white. The same radiograph must look the same in either convention.
        return -pixels if pixels.dtype.kind == "f" else (1 << self._header.BitsStored) - 1 - pixels

    def intensities(self, values: Pixels) -> Pixels | None:
        return normalised(values) if self._colours == "MONOCHROME1" else None

    def pixel_size(self, series: int) -> PixelSize | None:
        if spacing := self._notes("PixelMeasuresSequence").get("PixelSpacing"):
            down, across = ((length, "mm") for length in spacing)
            return stated_size(across, down, "DICOM tags", (self._slice_spacing(), "mm"))
        if "ImagerPixelSpacing" in self._header:
            raise UnusableScaleError("states only the pixel size at the detector, which magnifies")
        return None

    def times(self, series: int) -> Sequence[float]:
        if "T" in self.axes and (steps := self._header.get("FrameTimeVector")):
            return [float(milliseconds) / 1000 for milliseconds in accumulate(steps)]
        return self.evenly_timed(float(self._header.get("FrameTime") or 0) / 1000)

    def _notes(self, group: str, frame: int = 0) -> Any:
        """The tags of a functional group for one frame. A classic file has them at the top."""
        for kind, at in (("PerFrame", frame), ("Shared", 0)):
            items = self._header.get(f"{kind}FunctionalGroupsSequence") or ()
            if at < len(items) and items[at].get(group):
                return items[at][group][0]
        return self._header

    def _rescales(self, frame: int) -> bool:
        """Whether a frame's stored values differ from those in the modality's units."""
        notes = self._notes("PixelValueTransformationSequence", frame)
        line = notes.get("RescaleSlope") or 1, notes.get("RescaleIntercept") or 0
        return line != (1, 0) or bool(notes.get("ModalityLUTSequence"))

    def _slice_spacing(self) -> float | None:
        """The millimetres from one slice to the next. Their thickness is not that."""
        if spacing := self._notes("PixelMeasuresSequence").get("SpacingBetweenSlices"):
            return float(spacing)
        if len(offsets := np.ravel(self._header.get("GridFrameOffsetVector") or ())) > 1:
            return float(offsets[1] - offsets[0])
        groups = (self._notes("PlanePositionSequence", frame) for frame in (0, 1))
        first, second = (np.array(g.get("ImagePositionPatient") or 0, float) for g in groups)
        return float(np.linalg.norm(second - first)) or None
