"""Choosing the image to label next: by uncertainty sampling, and by diversity."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from maskwright.labelling.project.pictures import Picture

Descriptor = NDArray[np.float64]
"""Roots of histograms of colour and of texture, so that their distance is Hellinger's."""

_COLOUR_BINS = 16
_STEPS_PX, _CONTRAST_EDGES = (1, 4, 16), (0, 2, 4, 8, 16, 32, 64, 256)


def descriptor_of(picture: Picture) -> Descriptor:
    """Describe an image by the square roots of its colour and texture histograms."""
    rgb = picture.shown(picture.sample, None)
    grey = rgb.mean(2)
    counts = [np.histogram(rgb[..., at], _COLOUR_BINS, (0, 256))[0] for at in range(3)]
    for step in _STEPS_PX:
        changes = [abs(each[step:] - each[:-step]).ravel() for each in (grey, grey.T)]
        counts.append(np.histogram(np.concatenate(changes), _CONTRAST_EDGES)[0])
    return np.sqrt(np.concatenate([each / max(each.sum(), 1) for each in counts]))


def most_informative(
    candidates: Mapping[str, tuple[float, Descriptor]], seen: Sequence[Descriptor]
) -> str:
    """Return the image with the highest sum of its ranks in uncertainty and in novelty."""
    uncertainties = np.array([uncertainty for uncertainty, _ in candidates.values()])
    descriptors = np.array([descriptor for _, descriptor in candidates.values()])
    novelty = np.zeros(len(uncertainties))
    if seen:
        novelty = np.linalg.norm(descriptors[:, None] - np.array(seen), axis=2).min(1)
    ranks = sum((values[:, None] > values).sum(1) for values in (uncertainties, novelty))
    return list(candidates)[int(np.argmax(ranks))]
