"""Recognising, in any dataset, the images that a model was trained on and their relatives."""

import base64
from typing import NamedTuple, Protocol

import numpy as np

from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.splitting.held_out_parts import Parts
from maskwright.datasets.splitting.perceptual_hash import Hashes, hashes_from, near_copies
from maskwright.datasets.splitting.relations import Flags, Relations


class TrainingRecord(Protocol):
    """What a model stores about its training images. `ModelCard` describes the fields."""

    @property
    def trained_on(self) -> list[int]: ...
    @property
    def held_out(self) -> list[int]: ...
    @property
    def held_out_parts(self) -> list[list[int]]: ...
    @property
    def held_out_apart(self) -> bool: ...
    @property
    def trained_files(self) -> list[int]: ...
    @property
    def trained_hashes(self) -> str: ...


class Familiar(NamedTuple):
    """Flags for the images of a dataset that a model has met in training, one for each image.

    Attributes:
        trained: it was trained on this image, or on a window of the slide that may overlap it.
        related: it was trained on this image, a near copy, its stack, or a frame close to it.
        held_out: it was validated on this image, which is not `related`.
    """

    trained: Flags
    related: Flags
    held_out: Flags


def familiar_in(dataset: DatasetColumns, relations: Relations, model: TrainingRecord) -> Familiar:
    """Find the images that a model was trained on, their relatives, and those it held out."""
    exact, held_out = dataset.among(model.trained_on), dataset.among(model.held_out)
    # A window's fingerprint changes when a label moves its edge, but only in the lower 32 bits.
    slides = np.array(model.trained_on, np.uint64) >> np.uint64(32)
    is_window = np.array([origin.window is not None for origin in dataset.stated_origins], bool)
    on_slide = is_window & np.isin(dataset.fingerprints >> np.uint64(32), slides)
    trained = exact | (on_slide & ~held_out)

    files = dataset.file_fingerprints
    known_files = [*model.trained_files, *files[exact & ~dataset.blank_planes()].tolist()]
    # A slide that was read whole is known by the fingerprint of its file.
    in_file = np.isin(files, np.array([*known_files, *model.trained_on], np.uint64))
    copied = np.zeros(len(dataset), bool)
    others = np.flatnonzero(~trained)
    copied[others[near_copies(dataset.perceptual_hashes[others], hashes_in(model))[0]]] = True
    related = trained | in_file | on_slide | copied
    related |= relations.near(trained & ~dataset.blank_planes())
    if model.held_out_apart:  # such as a block of the one stack, with a gap before it
        related &= ~held_out
    return Familiar(trained, related, held_out & ~related)


def hashes_in(model: TrainingRecord) -> Hashes:
    return hashes_from(base64.b64decode(model.trained_hashes))


def packed(hashes: Hashes) -> str:
    """Encode the distinct hashes as text, for `trained_hashes`."""
    return base64.b64encode(b"".join(sorted({*map(bytes, hashes[hashes.any(1)])}))).decode()


def parts_in(model: TrainingRecord) -> Parts:
    return {f: (x0, y0, x1, y1) for f, x0, y0, x1, y1 in model.held_out_parts}
