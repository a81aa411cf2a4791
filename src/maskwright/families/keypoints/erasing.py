"""Training views with the objects painted out.

Nobody labels a frame without the animal. Where the animal also fills each frame, a detector would
see no background at all, and learn to put a box on anything.
"""

from dataclasses import replace

import numpy as np
import torch

from maskwright.models.batch import Batch, GroundTruth

_STREAM = 3
"""Sets these random numbers apart from the others that follow from a view's seed."""
_MOST_NOISE = 0.2
"""In standard deviations of the input."""
_HIDDEN = 0.5, 0.85
"""The least and the most of a box that is filled, from one side, if the object is kept."""


def with_objects_erased(batch: Batch, share: float) -> Batch:
    """In this share of the images, at random, fill each object's box with one noisy grey, and
    remove the objects from the truth.

    In as many again, fill only a part of each box and keep the objects. The detector would
    otherwise overlook one that is mostly hidden.
    """
    truth, on_host = batch.truth, batch.truth_on_host
    assert truth and on_host
    rngs = [np.random.default_rng([seed, _STREAM]) for seed in batch.seeds]
    draws = np.array([rng.random() for rng in rngs])
    if not (chosen := np.flatnonzero(draws < 2 * share).tolist()):
        return batch
    images, emptied = batch.images.clone(), np.flatnonzero(draws < share).tolist()
    for image in chosen:
        rng = rngs[image]
        pixels, (width, height) = images[image], batch.sizes[image]
        darkest, brightest = (
            end(pixels[:, :height, :width], (1, 2), keepdim=True)
            for end in (torch.amin, torch.amax)
        )
        grey = torch.lerp(darkest, brightest, rng.random() ** 2)
        noise = rng.random() * _MOST_NOISE
        generator = torch.Generator(images.device).manual_seed(batch.seeds[image])
        hidden, side = 1 if image in emptied else rng.uniform(*_HIDDEN), int(rng.integers(4))
        boxes = on_host.boxes[image].clone()
        boxes[:, side] = torch.lerp(boxes[:, side - 2], boxes[:, side], hidden)
        for x0, y0, x1, y1 in boxes.round().clamp(min=0).long().tolist():
            box = pixels[:, y0:y1, x0:x1]
            box.copy_(box.normal_(0, noise, generator=generator) + grey)
    truth, on_host = (_without_objects(each, emptied) for each in (truth, on_host))
    return replace(batch, images=images, truth=truth, truth_on_host=on_host)


def _without_objects(truth: GroundTruth, images: list[int]) -> GroundTruth:
    boxes = truth.boxes.clone()
    for image in images:
        boxes[image] = 0
    return replace(truth, boxes=boxes)
