"""The part of the plan that follows from sizes: scale, crops, tiles and anchors."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.pixel_size import length_in_words
from maskwright.core.preprocessing import Preprocessing
from maskwright.training.planning.choices import Choices
from maskwright.training.planning.presets import Preset
from maskwright.training.planning.profile import Profile

_SMALL, _LARGE = 0.15, 0.9
"""The quantiles that stand for a dataset's small and large objects."""
_MOST_TILES_ACROSS, _TINIEST_OBJECT = 3, 10
_VARIED = 0.4
"""The deviation of the log of a class's sizes above which unseen ones, too, will be of any size."""
_COMFORTABLE_OBJECT = 64
"""Where no object is larger than this, a coarser level of the image has nothing to add."""


@dataclass(frozen=True)
class Geometry:
    """The planned scale, crop and tiles, and the data's sizes in pixels after scaling.

    The objects' sizes are those on the coarsest of the image's `levels`.
    """

    scaling: Preprocessing
    image_sizes: NDArray[np.float64]
    object_sizes: NDArray[np.float64]
    large_object: float
    long_object: float
    """By the longer side, where the others go by the square root of the area."""
    levels: int = 1
    crop: int = 0
    tile: int = 0
    tile_overlap: int = 0


def plan_geometry(
    profile: Profile, preset: Preset, choices: Choices, source: Preprocessing | None = None
) -> Geometry:
    """`source` is the preprocessing of the model of `--init`."""
    scaling = _imported_scaling(source, profile, choices) or _scaling(profile, preset, choices)
    scaling, levels = _levels(scaling, profile, preset, choices)
    scaling = _at_one_pixel_size(scaling, profile, choices)
    factors = _factors(scaling, profile)
    coarsest = factors[profile.object_images] / 2 ** (levels - 1)
    sizes, lengths = profile.object_sizes * coarsest, profile.object_sides.max(1) * coarsest
    large, long = (profile.quantile(values, _LARGE) for values in (sizes, lengths))
    geometry = Geometry(scaling, profile.image_sizes * factors[:, None], sizes, large, long, levels)
    crop = _crop(geometry, profile, preset, choices)
    tile = max(preset.tile, crop or math.ceil(geometry.image_sizes.max()))
    if levels > 2:  # the coarser levels are of no use on a part of a photograph
        tile = max(tile, scaling.image_size or 0)
    context = 1.5 * large * 2 ** (levels - 1) if profile.has_instances else crop / 2
    overlap = min(max(_multiple(context), 96), tile // 3)
    return replace(geometry, crop=crop, tile=tile, tile_overlap=overlap)


def plan_anchors(
    profile: Profile, geometry: Geometry, levels: int, choices: Choices
) -> tuple[list[float], list[float]]:
    """Sizes for a pyramid of so many levels, or for a single map; and ratios."""
    low, high = (profile.quantile(geometry.object_sizes, share) for share in (0.05, 0.98))
    # A finer level of the image answers for objects of more than the comfortable size.
    high = max(high, min(high * 2 ** (geometry.levels - 1), 1.5 * _COMFORTABLE_OBJECT))
    if levels > 1:
        smallest = min(max(low, 8), 32)
        sizes = np.geomspace(smallest, max(smallest * 2 ** (levels - 1), high / 1.3), levels)
    else:
        smallest = max(low, 16)
        largest = max(high, 2 * smallest)
        sizes = np.geomspace(smallest, largest, math.ceil(1.5 * math.log2(largest / smallest)) + 1)
    reason = f"most objects are {low:.0f} to {high:.0f} pixels after scaling"
    chosen = choices.pick("anchor_sizes", sizes.round().tolist(), reason)

    flat, tall = (math.exp(profile.quantile(log_aspects(profile), q)) for q in (0.05, 0.95))
    middle, spread = math.sqrt(flat * tall), max(math.sqrt(tall / flat), 1.5)
    ratios = np.geomspace(middle / spread, middle * spread, 3 if spread < 3 else 5)
    reason = f"most objects are {flat:.2g} to {tall:.2g} times as tall as wide"
    return chosen, choices.pick("anchor_ratios", [rounded(r) for r in ratios], reason)


def log_aspects(profile: Profile) -> NDArray[np.float64]:
    return np.log(profile.object_sides[:, 1] / profile.object_sides[:, 0])


def rounded(value: float) -> float:
    """To two significant digits."""
    return float(f"{value:.2g}")


def _imported_scaling(
    source: Preprocessing | None, profile: Profile, choices: Choices
) -> Preprocessing | None:
    """The scale at which an imported model sees these images, which its anchors were chosen for."""
    if not (source and source.toolkit) or choices.given.scale or choices.given.image_size:
        return None
    sizes, reason = profile.image_sizes.tolist(), "as the model of --init sees these images"
    if source.image_size and all(max(source.scaled(size)) == source.image_size for size in sizes):
        return Preprocessing(image_size=choices.pick("image_size", source.image_size, reason))
    factor = float(f"{np.median(_factors(source, profile)):.3g}")
    return Preprocessing(scale=choices.pick("scale", factor, reason))


def _scaling(profile: Profile, preset: Preset, choices: Choices) -> Preprocessing:
    if choices.given.image_size:
        return Preprocessing(image_size=choices.pick("image_size", 0, ""))
    if choices.given.scale:
        return Preprocessing(scale=choices.pick("scale", 1.0, ""))

    longer = profile.image_sizes.max(1)
    typical = profile.typical_side
    dense = not profile.has_instances
    target, most = (preset.small_object / 2, 1.0) if dense else (preset.small_object, 2.0)
    if not dense and _has_one_map(choices):
        target = preset.small_object_on_one_map
    noun = "thin regions" if dense else "small objects"

    share = profile.quantile(profile.object_sizes / longer[profile.object_images], _SMALL)
    side = _multiple(min(max(target / share, preset.shortest_image), most * typical))
    # Photographs from many cameras show a scene at any resolution; one instrument has one scale.
    mixed = profile.has_mixed_sizes
    limit = preset.longest_whole_image * (2 if mixed else 1)
    # Where the objects need all the pixels there are, a larger image must not be shrunk to fit.
    physical = _size_is_physical(profile) or (mixed and side > 0.75 * typical)
    if side <= limit and not physical and not (choices.given.crop and not mixed):
        reason = f"the longer side that makes {noun} {share * side:.0f} pixels"
        return Preprocessing(image_size=choices.pick("image_size", side, reason))
    small = profile.quantile(profile.object_sizes, _SMALL)
    # An image that takes many tiles anyway is enlarged only as far as its objects need.
    most = min(most, max(_MOST_TILES_ACROSS * preset.tile / typical, _TINIEST_OBJECT / small, 1))
    scale = rounded(min(max(target / small, min(preset.shortest_image / typical, 1)), most))
    reason = f"{noun} of {small:.0f} pixels become {small * scale:.0f}, in an image of any size"
    return Preprocessing(scale=choices.pick("scale", scale, reason))


def _levels(
    scaling: Preprocessing, profile: Profile, preset: Preset, choices: Choices
) -> tuple[Preprocessing, int]:
    """The finest scale, and how many sizes of the image the objects are looked for at."""
    if not profile.has_instances:
        return scaling, 1
    if choices.given.image_size or choices.given.scale:
        return scaling, choices.pick("image_levels", 1, "the one size that you set")
    if preset.as_published or _has_one_map(choices):
        return scaling, choices.pick("image_levels", 1, "as published")
    sizes = profile.object_sizes * _factors(scaling, profile)[profile.object_images]
    logs, labels = np.log(sizes), profile.object_labels
    means = np.bincount(labels, logs) / np.maximum(np.bincount(labels), 1)
    if (logs - means[labels]).std() < _VARIED:
        return scaling, choices.pick("image_levels", 1, "the objects of a class are of one size")

    levels, zoom = 2, 1.0
    most = choices.given.image_levels or 3
    if (side := scaling.image_size) and most > 1:
        # Things that come at any distance will also come smaller than those that were labelled.
        typical = profile.typical_side
        finest = max(side, min(preset.finest_image, _multiple(typical)))
        if (
            preset.magnified
            and most > 2
            and finest == preset.finest_image
            and typical > 1.5 * finest
        ):
            levels, finest = 3, 2 * finest
        if (zoom := finest / side) > 1:
            reason = "the longer side at which small and far objects are looked for"
            scaling = Preprocessing(image_size=choices.pick("image_size", finest, reason))
    low, high = (zoom * profile.quantile(sizes, share) for share in (0.02, 0.98))
    reason = f"objects are {low:.0f} to {high:.0f} pixels, and each level halves the image"
    levels = levels if high > _COMFORTABLE_OBJECT or levels > 2 else 1
    return scaling, choices.pick("image_levels", levels, reason)


def _factors(scaling: Preprocessing, profile: Profile) -> NDArray[np.float64]:
    return np.array([scaling.factor(size) for size in profile.image_sizes.tolist()])


def _has_one_map(choices: Choices) -> bool:
    return (
        "none" in (choices.given.neck, choices.decided.get("neck")) or choices.given.model == "rfcn"
    )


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


def _at_one_pixel_size(scaling: Preprocessing, profile: Profile, choices: Choices) -> Preprocessing:
    """With the images' pixel size, unless fields of different widths are brought to one size."""
    if not profile.pixel_metres or (scaling.image_size and not _has_one_size(profile)):
        return scaling
    reason = "as the images state it; new images are matched to it"
    if profile.magnifications > 1:
        reason = f"the images state {profile.magnifications} sizes, and are resampled to this one"
    choices.note("pixel size", length_in_words(profile.pixel_metres[0]), reason)
    return replace(scaling, pixel_metres=profile.pixel_metres)


def _crop(geometry: Geometry, profile: Profile, preset: Preset, choices: Choices) -> int:
    largest = math.sqrt(geometry.image_sizes.prod(1).max())
    if choices.given.image_size:
        return choices.pick("crop", 0, "whole images, as --image-size asks")
    if not profile.has_instances:
        side, reason = preset.crop, "many small views a step teach more than one large"
    else:
        side = min(max(preset.crop, _multiple(1.4 * geometry.large_object)), preset.tile)
        reason = f"room for large objects, of {geometry.large_object:.0f} pixels"
        if geometry.image_sizes.max() <= preset.longest_whole_image:
            side = _multiple(largest) + 32
    if side * 1.15 >= largest:
        return choices.pick("crop", 0, "whole images are small enough")
    return choices.pick("crop", side, reason)


def _multiple(length: float) -> int:
    return max(round(length / 32), 2) * 32
