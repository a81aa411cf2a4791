"""The end of a run: measuring what its images look like to the model, and storing that in it."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from maskwright.core.images.resampling import resample
from maskwright.core.preprocessing import Preprocessing
from maskwright.datasets import Dataset
from maskwright.evaluation.spread import SpreadImage, spread_images
from maskwright.inference.brightness.levels import levels_of
from maskwright.inference.brightness.meter import ExposureMeter
from maskwright.models.appearance import (
    STORED_UNIT,
    VIEW_SIDE,
    Appearance,
    Descriptors,
    Fault,
    descriptors_of,
    distances,
)
from maskwright.models.batch import Batch, View
from maskwright.models.frame_check import FrameLimits, statistics_of
from maskwright.models.model_file import ModelCard, load_model, save_model
from maskwright.models.network import Network

_FEWEST_VIEWS, _MOST_VIEWS, _DRAWS_FOR_A_VIEW = 16, 256, 20
"""One view is described for every so many that training drew, within these bounds."""
_IMAGES_FOR_A_VIEW = 4
"""So many are decoded, since the frame check's limits need more of them and cost less."""
_FAULTY_VIEWS, _MOST_EXEMPLARS = 12, 64
_GREY_STEPS, _LUMA = 33, (0.299, 0.587, 0.114)
_BLUR = 2.5
"""The deviation of the blur, in scaled pixels."""
_ZOOMS: dict[Fault, float] = {"magnified": 2, "shrunk": 0.5}
_MARGIN, _LEAST_RADIUS = 1.5, 0.17
"""Images of the same kind from another day lie further off than those of one set do."""
_DRIFT = 0.06
"""How far such images may lie in any one direction."""


def store_appearance(
    model: Path, datasets: list[Dataset], draws: int, hflip: bool, device: torch.device
) -> tuple[ModelCard, Network]:
    """Add an `Appearance` and `FrameLimits` to a model file that has none, and return the model.

    Args:
        datasets: the training and validation images.
        draws: how many views the run has trained on, which sets how long this may take.
        hflip: whether it trained on mirror images.
    """
    card, network = load_model(model)
    if not card.appearance:
        count = min(max(draws // _DRAWS_FOR_A_VIEW, _FEWEST_VIEWS), _MOST_VIEWS)
        card = replace(card, preprocessing=_with_pixel_size(card.preprocessing, datasets[0]))
        card = _with_appearance(card, network.to(device), datasets, count, hflip)
        save_model(model, card, network)
    return card, network


def _with_pixel_size(steps: Preprocessing, training: Dataset) -> Preprocessing:
    """Add the pixel size that the training images share, if the model has stored none.

    That is so for a run that began under release 0.2.
    """
    metres, longer = training.pixel_metres, training.sizes.max(1)
    is_one_scale = not steps.image_size or longer.min() == longer.max()
    if steps.pixel_metres or not (is_one_scale and np.allclose(metres / metres[0], 1)):
        return steps
    return replace(steps, pixel_metres=metres[0].tolist())


def _with_appearance(
    card: ModelCard, network: Network, datasets: list[Dataset], count: int, hflip: bool
) -> ModelCard:
    """Measure the training images' `Appearance` from `count` random views, and their
    `FrameLimits`. The card gets neither if no image can be read."""
    steps, rng = card.preprocessing, np.random.default_rng(0)
    sizes = [steps.nominal_sizes(each.sizes, each.pixel_metres) for each in datasets]
    side, blur = VIEW_SIDE * card.architecture.shrink, _BLUR * card.architecture.shrink
    levels, swatches, sound, quarters, samples = [], [], list[Descriptors](), [], []
    statistics = []
    for image in spread_images(steps, datasets, _IMAGES_FOR_A_VIEW * count, count):
        statistics.append(statistics_of(image.pixels, steps))
        if image.views:
            levels.append(levels_of(image.pixels, steps.range_of(image.pixels.dtype)))
        for _ in range(image.views):
            cut = partial(_view, steps, image, side, rng.random(3), hflip and rng.random() < 0.5)
            whole, parts = _described(card, network, view := cut())
            if len(sound) % math.ceil(count / _FAULTY_VIEWS) == 0 and not levels[-1].is_blank:
                zoomed = {fault: cut(zoom) for fault, zoom in _ZOOMS.items()}
                samples.append((view, image.pixels.dtype, zoomed, whole))
            swatches.append(view[::8, ::8].reshape(-1, view.shape[2]))
            sound.append(whole)
            quarters.append(parts)
    if not sound:
        return card
    views, longer = np.concatenate(sound), np.concatenate(sizes).max(1)
    # Some quarters are barer, and some more crowded, than any whole view: new images may be too.
    exemplars = [_k_centres(each) for each in (views, np.concatenate(quarters))]
    appearance = Appearance(
        levels=np.round(levels, 5).tolist(),
        colours=_colours_by_grey(swatches),
        sides=[float(longer.min()), float(longer.max())],
        exemplars=(STORED_UNIT * np.concatenate(exemplars)).round().astype(int).tolist(),
        radii=_radii(*exemplars).round(4).tolist(),
        faults={},
    )
    changes: dict[Fault, list[Descriptors]] = {}
    for view, kind, faulty, whole in samples:
        faulty["blurred"] = ndimage.gaussian_filter(view, (blur, blur, 0))
        faulty["inverted"] = _as_predicted(replace(card, appearance=appearance), 1 - view, kind)
        for fault, each in faulty.items():
            changes.setdefault(fault, []).append(_described(card, network, each)[0] - whole)
    classifiers = {fault: _classifier(views, np.concatenate(c)) for fault, c in changes.items()}
    faults = {name: w.round(5).tolist() for name, w in classifiers.items() if w is not None}
    limits = FrameLimits.around(statistics)
    return replace(card, appearance=replace(appearance, faults=faults), frame_limits=limits)


def _as_predicted(
    card: ModelCard, view: NDArray[np.float32], kind: np.dtype[Any]
) -> NDArray[np.float32]:
    """Apply to a view the correction of exposure that it would get in prediction."""
    low, high = card.preprocessing.range_of(kind)
    values = low + view * (high - low)
    if kind.kind != "f":
        values = values.clip(0, np.iinfo(kind).max)
    pixels, size = values.astype(kind), (view.shape[1], view.shape[0])
    exposure = ExposureMeter(card, pixels).correction
    return exposure.brightness(pixels, (0, 0, *size), size)[0] if exposure else view


def _view(
    steps: Preprocessing,
    image: SpreadImage,
    side: int,
    place: NDArray[np.float64],
    is_flipped: bool,
    zoom: float = 1,
) -> NDArray[np.float32]:
    """Cut a view out of an image, as brightness. `place` has its x, its y and its size, each from 0
    to 1."""
    scaled = np.multiply(image.scaled, zoom)
    size = np.minimum(scaled, np.minimum(image.scaled, side) * min(0.7 + 0.6 * place[2], 1))
    width, height = np.maximum(size.round(), 1).astype(int).tolist()
    corner = place[:2] * (scaled - size)
    window = np.r_[corner, corner + size] * np.tile(image.pixels.shape[1::-1] / scaled, 2)
    view = steps.brightness(resample(image.pixels, (width, height), tuple(window)))
    return view[:, ::-1] if is_flipped else view


@torch.no_grad()
def _described(
    card: ModelCard, network: Network, view: NDArray[np.float32]
) -> tuple[Descriptors, Descriptors]:
    """Run the backbone on a view, and return its descriptor and those of its four quarters."""
    device = next(network.parameters()).device
    batch = Batch.of([View(card.preprocessing.standardised(view))], device)
    maps, size = network.backbone_maps(batch.images), batch.sizes[0]
    describe = partial(descriptors_of, maps, size, shrink=card.architecture.shrink)
    return describe(), describe(grid=(2, 2))


def _colours_by_grey(swatches: list[NDArray[np.float32]]) -> list[list[float]]:
    """Compute the mean colour at each grey level, from samples of the views' pixels. Empty unless
    all are in colour."""
    if not all(each.shape[1] == 3 and np.ptp(each, axis=1).any() for each in swatches):
        return []
    colours, steps = np.concatenate(swatches), np.linspace(0, 1, _GREY_STEPS)
    greys = colours @ _LUMA
    weights = (1 - abs(greys - steps[:, None]) * (_GREY_STEPS - 1)).clip(0)
    # A grey that was hardly met stays grey.
    tints = weights @ (colours - greys[:, None]) / (weights.sum(1, keepdims=True) + 1)
    return (steps[:, None] + tints).round(4).tolist()


def _k_centres(views: Descriptors) -> Descriptors:
    """Pick a varied subset of the descriptors by greedy k-centres, so that rare kinds of image keep
    one."""
    between, chosen = distances(views, views), [0]
    while len(chosen) < min(len(views), _MOST_EXEMPLARS):
        gaps = between[chosen].min(0)
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    return views[chosen]


def _radii(whole: Descriptors, quarters: Descriptors) -> NDArray[np.float64]:
    """Choose for each exemplar the distance within which a view counts as like it.

    It follows from how far nine views in ten lie from their nearest other, and is wider around rare
    kinds.
    """
    between = np.sort(distances(whole, whole), 1).astype(np.float64)
    nearest, third = (between[:, min(rank, len(whole) - 1)] for rank in (1, 3))
    usual = max(_MARGIN * float(np.quantile(nearest, 0.9)), _LEAST_RADIUS)
    return np.r_[(1.25 * third).clip(usual, 1.5 * usual), np.full(len(quarters), usual)]


def _classifier(sound: Descriptors, changes: Descriptors) -> NDArray[np.float64] | None:
    """Fit Fisher's linear discriminant that tells views with a fault from sound ones, as weights
    and a bias.

    `changes` are what the fault does to descriptors.

    None if the sound views themselves differ as much in that way, as photographs do in scale; or
    if the network hardly notices the fault.
    """
    centre, change = sound.mean(0, np.float64), changes.mean(0, np.float64)

    def direction(views: Descriptors) -> NDArray[np.float64]:
        parts = [part - part.mean(0, np.float64) for part in (views, changes)]
        covariance = sum(part.T @ part / len(part) for part in parts)
        # There are far fewer views than channels, so the covariance is shrunk.
        shrinkage = np.trace(covariance) / len(views) + 1e-9
        weights = np.linalg.solve(covariance + shrinkage * np.eye(len(change)), change)
        return weights / max(weights @ change, 1e-12)

    # Each quarter is judged by a discriminant that has not seen it, as new images will be.
    quarters = [
        rows for rows in np.array_split(np.arange(len(sound)), 4) if 0 < len(rows) < len(sound)
    ]
    unseen = [(sound[rows] - centre) @ direction(np.delete(sound, rows, 0)) for rows in quarters]
    threshold = max(0.6, 3 * float(np.sqrt(np.mean(np.concatenate([[0], *unseen]) ** 2))))
    threshold = max(threshold, _DRIFT / (np.sqrt(np.mean(change**2)) + 1e-12))
    if threshold > 1:
        return None
    weights = direction(sound)
    return np.r_[weights, -weights @ centre] / threshold
