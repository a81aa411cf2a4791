"""The options of `predict`, which are its flags too. `--help` reads them without torch."""

from dataclasses import dataclass
from typing import Literal

from maskwright.core.options.checking import Options, Positive, Share

Style = Literal["overlay", "splash"]


@dataclass(frozen=True, kw_only=True)
class PredictOptions(Options):
    """The options of `predict`: how to predict, measure and draw."""

    min_score: Share | None = None
    """Leave out objects, or a label map's pixels, that score lower. Default: the model's own."""
    scale: Positive | None = None
    """The objects are this many times as large, in pixels, as in training. Default: worked out
    from the pixel size, or by trying scales."""
    pixel_size: str | None = None
    """For the scale, and for real units: 0.25um, or 0.25x0.5um as width by height; also nm, mm,
    cm and m. Default: what the file states; none turns that off."""
    min_area: str | None = None
    """Leave out smaller objects: 50 is in pixels, and 12.5um2 in real units."""
    exclude_edges: bool = False
    """Leave out objects that touch the edge of the image."""
    track: bool = False
    """Follow each object through a video or a stack, and write tracks.csv."""
    uncertainty: bool = False
    """For label maps, also write uncertainty/: 0 where the model is sure, 255 where it isn't."""
    quick: bool = False
    """Leave out the slow parts of an accurate model, such as SAM: for videos and slides."""
    style: Style = "overlay"
    """overlay draws outlines and numbers; splash keeps colour only inside the results."""
