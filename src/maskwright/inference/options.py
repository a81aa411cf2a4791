"""The options of `predict`, which are its flags too. `--help` reads them without torch."""

from dataclasses import dataclass
from typing import Literal

from maskwright.core.options.checking import Options, Positive, Share

Style = Literal["overlay", "splash", "none"]


@dataclass(frozen=True, kw_only=True)
class PredictOptions(Options):
    """The options of `predict`: how to predict, measure and draw."""

    min_score: Share | None = None
    """Leave out objects, or a label map's pixels, that score lower. Default: the model's own."""
    scale: Positive | None = None
    """The objects are this many times as large, in pixels, as in training. Default: worked out
    from the pixel size, or by trying scales."""
    pixel_size: str | None = None
    """For the scale, and for real units: 0.25um, or 0.25x0.5um as width by height, or 9x9x50nm
    with the slices' spacing; also mm, cm and m. Default: what the file states; none turns that
    off."""
    min_area: str | None = None
    """Leave out smaller objects: 50 is in pixels, and 12.5um2 in real units."""
    exclude_edges: bool = False
    """Leave out objects that touch the edge of the image."""
    track: bool = False
    """Follow each object and its divisions through a video, a stack or a folder of numbered
    frames, and write tracks.csv."""
    frame_interval: str | None = None
    """The time from one frame to the next, as in 30min or 2s. Default: what the file states."""
    volume: bool = False
    """Join the slices of a stack or of a folder into bodies, and write volumes.csv."""
    group_by: str | None = None
    """Compare groups in groups.csv: folder, prefix (the name up to its last _, -, space or dot) or
    a regular expression. Default: folder, if there are several."""
    uncertainty: bool = False
    """For label maps, also write uncertainty/: 0 where the model is sure, 255 where it isn't."""
    quick: bool = False
    """Leave out the slow parts of an accurate model, such as SAM: for videos and slides."""
    style: Style = "overlay"
    """overlay draws outlines and numbers; splash keeps colour only inside the results; none
    writes no pictures."""
