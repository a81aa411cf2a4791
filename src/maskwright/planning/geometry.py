"""The scale at which a network sees the images, and the data's sizes at that scale."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.pixel_size import length_in_words
from maskwright.core.preprocessing import Preprocessing
from maskwright.planning.choices import Choices
from maskwright.planning.presets import Preset
from maskwright.planning.statistics.profile import Profile

SMALL, LARGE = 0.15, 0.9
"""The quantiles that stand for a dataset's small and large objects."""
_MOST_TILES_ACROSS, _TINIEST_OBJECT = 3, 10
CROP_SLACK = 1.15
"""What is at most this many times as large as a crop counts as fitting in one."""


@dataclass(frozen=True)
class Geometry:
    """The planned scale, and the data's sizes in pixels after scaling.

    The objects' sizes are those on the coarsest of the image's `levels`.
    """

    scaling: Preprocessing
    image_sizes: NDArray[np.float64]
    object_sizes: NDArray[np.float64]
    large_object: float
    long_object: float
    """By the longer side, where the others go by the square root of the area."""
    levels: int

    @classmethod
    def of(cls, profile: Profile, scaling: Preprocessing, levels: int) -> "Geometry":
        factors = scale_factors(scaling, profile)
        coarsest = factors[profile.object_images] / 2 ** (levels - 1)
        sizes, lengths = profile.object_sizes * coarsest, profile.object_sides.max(1) * coarsest
        large, long = (profile.quantile(values, LARGE) for values in (sizes, lengths))
        return cls(scaling, profile.image_sizes * factors[:, None], sizes, large, long, levels)

    @property
    def typical_pixels(self) -> float:
        """The median image's number of pixels."""
        return float(np.median(self.image_sizes.prod(1)))


@dataclass(frozen=True)
class Resolution:
    """How finely a task needs to see its smallest things.

    Args:
        noun: what the plan's reasons call those things.
        pixels: the size that they are scaled to.
        most_enlargement: the largest factor that may be used for that.
    """

    noun: str
    pixels: float
    most_enlargement: float


def plan_scale(
    profile: Profile, preset: Preset, needed: Resolution, choices: Choices
) -> Preprocessing:
    """Choose between one longer side and one factor for all images, and choose its value."""
    if choices.given.image_size:
        return Preprocessing(image_size=choices.pick("image_size", 0, ""))
    if choices.given.scale:
        return Preprocessing(scale=choices.pick("scale", 1.0, ""))

    longer, typical = profile.image_sizes.max(1), profile.typical_side
    noun, target, most = needed.noun, needed.pixels, needed.most_enlargement
    share = profile.quantile(profile.object_sizes / longer[profile.object_images], SMALL)
    side = multiple_of_32(min(max(target / share, preset.shortest_image), most * typical))
    # Photographs from many cameras show a scene at any resolution; one instrument has one scale.
    mixed = profile.has_mixed_sizes
    limit = preset.longest_whole_image * (2 if mixed else 1)
    # Where the objects need all the pixels there are, a larger image must not be shrunk to fit.
    physical = _size_is_physical(profile) or (mixed and side > 0.75 * typical)
    if side <= limit and not physical and not (choices.given.crop and not mixed):
        reason = f"pixels on the longer side; {noun} then measure {share * side:.0f}"
        return Preprocessing(image_size=choices.pick("image_size", side, reason))
    small = profile.quantile(profile.object_sizes, SMALL)
    # An image that takes many tiles anyway is enlarged only as far as its objects need.
    most = min(most, max(_MOST_TILES_ACROSS * preset.tile / typical, _TINIEST_OBJECT / small, 1))
    scale = rounded(min(max(target / small, min(preset.shortest_image / typical, 1)), most))
    reason = f"the factor on every image; {noun} then measure {small * scale:.0f} pixels"
    return Preprocessing(scale=choices.pick("scale", scale, reason))


def kept_scale(source: Preprocessing, profile: Profile, choices: Choices) -> Preprocessing | None:
    """Return the scaling that the model of `--init` applies to these images, if fine-tuning must
    keep it."""
    if not source.is_kept_in_fine_tuning or choices.given.scale or choices.given.image_size:
        return None
    sizes, reason = profile.image_sizes.tolist(), "as the model of --init sees these images"
    if source.image_size and all(max(source.scaled(size)) == source.image_size for size in sizes):
        return Preprocessing(image_size=choices.pick("image_size", source.image_size, reason))
    factor = float(f"{np.median(scale_factors(source, profile)):.3g}")
    return Preprocessing(scale=choices.pick("scale", factor, reason))


def at_one_pixel_size(scaling: Preprocessing, profile: Profile, choices: Choices) -> Preprocessing:
    """Add to the scaling the pixel size that images are resampled to.

    None is added if they state none, or if fields of different widths are brought to one size.
    """
    if not profile.pixel_metres or (scaling.image_size and not _has_one_size(profile)):
        return scaling
    reason = "as the images state it; new images are matched to it"
    if profile.magnifications > 1:
        reason = f"the images state {profile.magnifications} sizes, and are resampled to this one"
    choices.note("pixel size", length_in_words(profile.pixel_metres[0]), reason)
    return replace(scaling, pixel_metres=profile.pixel_metres)


def scale_factors(scaling: Preprocessing, profile: Profile) -> NDArray[np.float64]:
    """The factor by which each image is scaled."""
    return np.array([scaling.factor(size) for size in profile.image_sizes.tolist()])


def rounded(value: float) -> float:
    """Round to two significant digits."""
    return float(f"{value:.2g}")


def multiple_of_32(length: float) -> int:
    """Round a length to the nearest multiple of 32, and to at least 64."""
    return max(round(length / 32), 2) * 32


def _size_is_physical(profile: Profile) -> bool:
    """Whether larger images clearly show more of the scene, and not the same scene larger."""
    if profile.pixel_metres and not _has_one_size(profile):
        return True
    sizes = np.log(profile.object_sizes)
    shares = sizes - np.log(profile.image_sizes.max(1))[profile.object_images]
    return profile.has_slides or bool(shares.var() > 1.2 * sizes.var() + 0.01)


def _has_one_size(profile: Profile) -> bool:
    longer = profile.image_sizes.max(1)
    return bool(longer.max() <= 1.1 * longer.min())
